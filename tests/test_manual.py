"""The manual's code runs, and what it draws from data is current."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from retryproof.model import graph, rules

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_tutorial_does_what_it_says(tmp_path):
    page, printed = (ROOT / "docs/tutorial.md").read_text(), ""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for file, language, body in re.findall(r"(?:`(\S+\.py)`:\n\n)?```(\w+)\n(.*?)```", page, re.S):
        if file:
            (tmp_path / file).write_text(body)
        elif language == "text":
            assert body in printed
        for line in body.splitlines() if language == "sh" else ():
            done = subprocess.run(
                line, shell=True, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True
            )
            printed = done.stdout.decode()
            assert done.returncode == line.endswith("exits 1"), printed + done.stderr.decode()
    assert "3 passed" in printed


def test_the_graph_and_the_rules_are_those_of_the_model():
    page = (ROOT / "docs/gates.md").read_text()
    assert graph.mermaid() in page
    for name, rule in rules.RUN_RULES.items():
        assert f"| `{rule.gate}` | `{name}` | {rule.meaning} |" in page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in file.read_text().lower()
