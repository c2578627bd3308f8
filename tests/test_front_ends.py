"""The command line and the pytest plugin, as a user meets them."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import psycopg
import pytest

from retryproof.simulation.backends.servers import start_postgres

RACY = files("retryproof.cli.templates").joinpath("double_refund.py").read_text()
FIXED = files("retryproof.cli.templates").joinpath("sqlite_adapter.py").read_text()
QUICK = ("--chaos-profile", "quick")


def cli(*arguments):
    return [sys.executable, "-m", "retryproof", *arguments]


@pytest.mark.parametrize("backend", ["memory", "sqlite", "postgres", "redis"])
def test_what_init_writes_runs_as_it_is(backend, pytester, command):
    assert command("init", pytester.path, "--backend", backend)[0] == 0
    os.chdir(pytester.path)
    pytester.runpytest_subprocess("chaos", *QUICK).assert_outcomes(passed=2)
    status, text = command("init")
    assert status == 2 and "exists already" in text


def test_the_demo_explains_a_double_refund_and_saves_nothing(command, tmp_path):
    status, text = command("demo")
    assert status == 0 and "one operation made 2 effects" in text and "double_refund.py:" in text
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.py:Store"], "nowhere.py: no such file"),
        (["racy.py"], "It has: Refunds"),
        (["racy.py:Refund"], "did you mean 'Refunds'"),
        (["racy.py:json"], "is not a subclass of retryproof.Adapter"),
        (["broken.py:Store"], "broken.py, line 2: cannot be imported: ZeroDivisionError"),
        (["sqlit"], "did you mean 'sqlite'"),
        (["sqlite", "--workers", "3"], "--workers needs --exhaustive"),
        (["sqlite", "--exhaustive", "--workers", "0"], "workers must be a whole number from 1"),
        (["sqlite", "--exhaustive", "--shard", "5/4"], "a shard is written as"),
        (["sqlite", "--exhaustive", "--fault-kinds", "crsh"], "did you mean 'crash'"),
        (["postgres", "--postgres-dsn", "postgresql://u:hunter2@[/x"], "neither a URL nor"),
    ],
)
def test_bad_usage_exits_2(arguments, message, command, tmp_path):
    (tmp_path / "racy.py").write_text(RACY)
    (tmp_path / "broken.py").write_text("\n1 / 0")
    status, text = command("certify", *arguments)
    assert status == 2 and message in text and "hunter2" not in text


def test_json_stays_json_when_the_adapter_prints(command, tmp_path):
    (tmp_path / "noisy.py").write_text(
        FIXED.replace("        if json", "        print(key)\n        if json")
    )
    status, facts = command("certify", "noisy.py:Refunds", "--exhaustive", "--json")
    assert (status, facts["verdict"], facts["exhausted"]) == (0, "pass", True)
    assert facts["executions"] > 1


def test_a_failure_under_xdist_is_saved_once_then_replayed_then_fixed(pytester):
    test = "import refunds, retryproof\ntest_it = retryproof.certification(refunds.Refunds)"
    pytester.makepyfile(**{"chaos/refunds": RACY, "chaos/test_it": test})
    result = pytester.runpytest_subprocess("-n2", "chaos", *QUICK, "--chaos-seed", "5")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(
        ["replay  retryproof replay chaos/*", "idempotency * fail", "*seed * 5 *"]
    )
    [saved] = (pytester.path / "chaos/regressions").iterdir()
    pytester.runpytest_subprocess(saved).assert_outcomes(failed=1)

    pytester.makepyfile(**{"chaos/refunds": FIXED})
    pytester.runpytest_subprocess("chaos", *QUICK, "--chaos-shard", "1/2").assert_outcomes(passed=2)
    saved.write_text(saved.read_text().replace("Refunds", "Refund"))
    result = pytester.runpytest_subprocess(saved)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*unknown adapter 'Refund'; did you mean 'Refunds'*"])


def test_the_plugin_loads_nothing_else_until_it_is_used(pytester):
    pytester.makepyfile("""
        import sys
        def test_it():
            ours = {name for name in sys.modules if name.startswith("retryproof")}
            assert ours == {"retryproof", "retryproof.plugin"}
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.parametrize(("ci", "outcome"), [("", "skipped"), ("1", "failed")])
def test_without_postgres_the_rest_runs(ci, outcome, pytester, monkeypatch):
    monkeypatch.setenv("CI", ci)
    pytester.makeconftest("""
        from retryproof.simulation.backends import servers
        servers.postgres_programs = lambda: None
    """)
    result = pytester.runpytest_subprocess(
        "--pyargs", "retryproof.chaos.test_matrix", "-k", "happy"
    )
    result.assert_outcomes(passed=2, **{outcome: 1})
    result.stdout.fnmatch_lines(["NOT RUN: *apt-get install postgresql*"])


def test_on_the_users_server_only_a_scratch_database_is_touched():
    scratch, dsn = start_postgres()
    try:
        with scratch.connect(lambda: psycopg.connect(dsn, autocommit=True), psycopg.Error) as db:
            db.execute("CREATE TABLE runs AS SELECT 'precious' AS it")
            before = db.execute("SELECT datname FROM pg_database").fetchall()
            target = "retryproof.cli.templates.postgres_adapter:Refunds"
            options = ("--profile=quick", "--seed=837520", "--postgres-dsn", dsn)
            subprocess.run(cli("certify", target, *options), check=True)
            assert db.execute("SELECT datname FROM pg_database").fetchall() == before
            assert db.execute("TABLE runs").fetchall() == [("precious",)]
    finally:
        scratch.close()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_cluster_is_private_and_goes_when_we_do(how):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o1777)
        with subprocess.Popen(
            cli("certify", "postgres"), env=os.environ | {"TMPDIR": name}
        ) as process:
            [socket] = eventually(lambda: list(folder.glob("*/.s.PGSQL.5432")))
            assert socket.parent.stat().st_mode & 0o077 == 0
            time.sleep(1)
            process.send_signal(how)
        eventually(lambda: not list(folder.iterdir()))
