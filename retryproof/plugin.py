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
    add("--postgres-dsn", help="make scratch databases on this server, instead of starting one")


def pytest_configure(config: pytest.Config) -> None:
    chosen = getattr(config, "workerinput", {}).get("chaos_seed", config.getoption("chaos_seed"))
    config.stash[SEED] = int.from_bytes(os.urandom(4)) % 1_000_000 if chosen is None else chosen
    config.addinivalue_line("markers", "chaos: a test that retryproof made")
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
    if shard := config.getoption("chaos_shard"):
        from retryproof.testing import keep_shard

        keep_shard(config, items, shard)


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

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if text := getattr(report, "retryproof", None):
            self._outcomes.append(pickle.loads(text.encode("latin-1")))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._outcomes or hasattr(self._config, "workerinput"):
            return
        from retryproof.report.summary import summarise

        missing = sorted({it for it in self._outcomes if isinstance(it, str)})
        findings = [it for it in self._outcomes if not isinstance(it, str)]
        seed, profile = self._config.stash[SEED], self._config.getoption("chaos_profile")
        terminalreporter.section("retryproof")
        for line in (*summarise(findings, seed, profile), *(f"NOT RUN: {it}" for it in missing)):
            terminalreporter.write_line(line)
