"""Installed as users install it, and run on released libraries."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from retryproof import certify

ROOT = Path(__file__).parent.parent
LIBRARIES = ROOT / "examples/libraries"


def install(target, *what):
    command = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", sys.executable]
    subprocess.run([*command, "--no-deps", "--target", target, *what], check=True)


def data_files(folder):
    return {path for path in folder.rglob("*") if "__pycache__" not in path.parts}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_suite_runs_from_site_packages_beside_a_users_own_adapters(source, tmp_path):
    copy, site, project = (tmp_path / name for name in ("copy", "site-packages", "project"))
    ignore = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    shutil.copytree(ROOT, copy, symlinks=True, ignore=ignore)
    if source == "git":
        for command in ("init -q", "add .", "-c user.name=test -c user.email= commit -qm test"):
            subprocess.run(["git", *command.split()], cwd=copy, check=True)
    install(site, f"git+file://{copy}" if source == "git" else copy)
    assert {path.name.partition("-")[0] for path in site.glob("[!.]*")} == {"bin", "retryproof"}
    (project / "adapters").mkdir(parents=True)
    (project / "adapters/__init__.py").write_text("raise SystemExit('the wrong adapters')")
    before = data_files(site)
    selection = ["-k", "happy or (memory and keys)", "--chaos-profile", "quick", "-v"]
    where = "import retryproof.adapters.sql as it; print(it.__file__)"
    run = {"cwd": project, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    assert subprocess.check_output([sys.executable, "-c", where], **run).startswith(str(site))
    pytest_run = [sys.executable, "-m", "pytest", "--pyargs", "retryproof.chaos", *selection]
    assert "5 passed" in subprocess.check_output(pytest_run, **run)
    assert data_files(site) == before


@pytest.mark.parametrize(
    ("version", "adapter", "rule"),
    [
        ("3.34.0", "Powertools", "one_effect"),
        ("3.35.0", "Powertools", None),
        ("3.37.0", "PowertoolsValidated", "true_conflict"),
        ("3.41.0", "PowertoolsValidated", None),
    ],
)
def test_powertools_bugs_are_found_and_are_gone_once_fixed(version, adapter, rule, tmp_path):
    install(tmp_path / "site-packages", f"aws-lambda-powertools=={version}")
    target = f"{LIBRARIES}/powertools_redis.py:{adapter}"
    output = subprocess.run(
        [sys.executable, "-m", "retryproof", "certify", target, "--json", "--exhaustive"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site-packages")},
        stdout=subprocess.PIPE,
    ).stdout
    facts = json.loads(output)
    assert [failure["rule"] for failure in facts["failures"]] == [rule] * bool(rule)
    assert facts["verdict"] == ("fail" if rule else "pass")


@pytest.mark.parametrize("adapter", ["OnceSqlite", "OncePostgres"])
def test_agent_once_raises_no_alarm(adapter):
    certificate = certify(
        f"{LIBRARIES}/agent_once.py:{adapter}", profile="quick", seed=1, regressions=None
    )
    assert certificate.verdict == "pass", str(certificate)
