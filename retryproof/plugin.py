"""The pytest plugin. It imports the rest of retryproof only when a run makes use of it."""

import os
import pickle
from collections.abc import Generator
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

OUTCOME = pytest.StashKey[object]()
"""An item's finding, or the reason for which its backend is missing."""
SEED = pytest.StashKey[int]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("retryproof").addoption
    add(
        "--chaos-profile",
        choices=("quick", "default", "thorough"),
        default="default",
        help="how long the random search goes on",
    )
    add("--chaos-seed", type=int, help="repeat the run that printed this seed")
    add("--chaos-shard", metavar="I/N", help="run only the Ith of N shares of retryproof's tests")
    add("--chaos-html", metavar="FILE", help="write a report that opens offline in a browser")
    add("--chaos-markdown", metavar="FILE", help="write a summary for a CI job's page")
    add("--postgres-dsn", help="make scratch databases on this server, instead of starting one")


def pytest_configure(config: pytest.Config) -> None:
    chosen = getattr(config, "workerinput", {}).get("chaos_seed", config.getoption("chaos_seed"))
    config.stash[SEED] = int.from_bytes(os.urandom(4)) % 1_000_000 if chosen is None else chosen
    config.addinivalue_line("markers", "chaos: a test that retryproof made")
    config.addinivalue_line("markers", "staging: real processes and kills; select with -m staging")
    config.pluginmanager.register(_Summary(config))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["chaos_seed"] = node.config.stash[SEED]


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    folders = file_path.parts[:-1]
    if ("chaos", "regressions") not in pairwise(folders):
        return None
    from retryproof.testing import RegressionFile

    return RegressionFile.collect_from(file_path, parent)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    # The staging tier takes real time. Other people's tests may use the same word as a marker.
    if "staging" not in config.getoption("markexpr"):
        staged = (item for item in items if item.get_closest_marker("staging"))
        deselect(config, items, {item for item in staged if item.get_closest_marker("chaos")})
    if shard := config.getoption("chaos_shard"):
        from retryproof.testing import keep_shard

        keep_shard(config, items, shard)


def deselect(config: pytest.Config, items: list[pytest.Item], unwanted: set[pytest.Item]) -> None:
    if unwanted:
        config.hook.pytest_deselected(items=list(unwanted))
        items[:] = [item for item in items if item not in unwanted]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    report = yield
    if report.when == "call" and OUTCOME in item.stash:
        # As text, which xdist can send from a worker to the controller.
        report.retryproof = pickle.dumps(item.stash[OUTCOME]).decode("latin-1")
    return report


class _Summary:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._outcomes: list[Any] = []
        self._gaps: list[str] = []
        """Why the findings are not the whole story."""
        self._written: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if text := getattr(report, "retryproof", None):
            self._outcomes.append(pickle.loads(text.encode("latin-1")))
        judged = text and not isinstance(self._outcomes[-1], str)
        # A worker that dies leaves a report with no keywords.
        ours = "chaos" in report.keywords or not report.keywords
        if report.failed and ours and not judged:
            self._gaps.append(f"{report.nodeid} ended without a verdict")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._gaps.append(f"{report.nodeid} could not be collected")

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        config = self._config
        given = {name: config.getoption(f"chaos_{name}") for name in ("html", "markdown")}
        paths = {
            name: os.path.normpath(config.invocation_params.dir / it)
            for name, it in given.items()
            if it
        }
        if not paths or hasattr(config, "workerinput"):
            return
        from retryproof.errors import UsageError
        from retryproof.report.files import write_reports
        from retryproof.search.findings import overall

        findings, missing = self._sorted()
        stopped = session.shouldfail or exitstatus == pytest.ExitCode.INTERRUPTED
        gaps = self._gaps + ["pytest stopped early"] * bool(stopped)
        gaps += ["no retryproof test gave a verdict"] * (not findings)
        report = {
            "verdict": overall([it.verdict for it in findings] + ["inconclusive"] * bool(gaps)),
            "profile": config.getoption("chaos_profile"),
            "seed": config.stash[SEED],
            "gaps": gaps + [f"Not run: {it}" for it in missing],
        }
        try:
            write_reports(paths, findings, report, config.getoption("postgres_dsn"))
            self._written = [f"  report    {path}" for path in paths.values()]
        except UsageError as error:
            self._written = [f"ERROR: {error}"]
            session.exitstatus = exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not (self._outcomes or self._written) or hasattr(self._config, "workerinput"):
            return
        from retryproof.report.summary import summarise

        findings, missing = self._sorted()
        seed, profile = self._config.stash[SEED], self._config.getoption("chaos_profile")
        lines = [*summarise(findings, seed, profile), *(f"NOT RUN: {it}" for it in missing)]
        terminalreporter.section("retryproof")
        for line in lines + self._written:
            terminalreporter.write_line(line)

    def _sorted(self) -> tuple[list[Any], list[str]]:
        """The findings, and the reasons for which backends are missing."""
        missing = sorted({it for it in self._outcomes if isinstance(it, str)})
        return [it for it in self._outcomes if not isinstance(it, str)], missing
