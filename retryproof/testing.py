"""Certifications, fixtures and regressions as pytest items."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest
from attrs import evolve

from retryproof import api
from retryproof.errors import Unavailable, UsageError, unknown
from retryproof.fixtures.document import SUFFIXES
from retryproof.plugin import OUTCOME, SEED, deselect
from retryproof.report.summary import explain
from retryproof.search.findings import Finding
from retryproof.search.parts import Part, parts_of
from retryproof.search.scenarios import Bounds, parse_shard
from retryproof.search.settings import REGRESSIONS, Settings
from retryproof.search.subjects import Subject, load

_under_test: dict[str, dict[Subject, None]] = {}
"""By the label that a regression carries."""


def certification(
    subject: Subject | str, *, exhaustive: Bounds | None = None, shards: int = 1
) -> Callable[..., None]:
    """A test with an item for each part. Give it a name that begins with `test_`.

    With `exhaustive`, only that search runs, split into `shards` items.
    """
    chosen = load(subject) if isinstance(subject, str) else subject
    if shards == 1:
        parts = parts_of(chosen, exhaustive)
    else:
        parts = [
            evolve(part, name=f"{part.name}-{number}")
            for number in range(1, shards + 1)
            for part in parts_of(chosen, evolve(exhaustive or Bounds(), shard=(number, shards)))
        ]
    if not parts:
        raise UsageError(f"shards must be a whole number from 1, not {shards!r}")
    _under_test.setdefault(chosen.__name__, {})[chosen] = None
    # The longest goes first, so that xdist's other workers do not wait for it at the end.
    parts.sort(key=lambda part: not part.name.startswith("runs-exhaustive"))

    @pytest.mark.chaos
    @pytest.mark.parametrize("part", parts, ids=[part.name for part in parts])
    def test(part: Part, request: pytest.FixtureRequest) -> None:
        judge(request.node, lambda settings: api.check_and_keep(chosen, part, settings), chosen)

    return test


def fixture_tests(
    folder: api.File, stores: Iterable[Subject | str] = ("memory", "sqlite", "postgres")
) -> Callable[..., None]:
    """A test with an item for each fixture in the folder, on each store."""
    files = sorted(it for it in Path(folder).rglob("*") if it.suffix.lower() in SUFFIXES)
    if not files:
        raise UsageError(f"{folder}: holds no fixture")

    @pytest.mark.chaos
    @pytest.mark.parametrize("file", files, ids=[file.stem for file in files])
    @pytest.mark.parametrize("store", list(stores))
    def test(store: Subject | str, file: Path, request: pytest.FixtureRequest) -> None:
        chosen = load(store) if isinstance(store, str) else store

        def run(settings: Settings) -> Finding:
            return api.run_fixture(file, chosen, postgres_dsn=settings.postgres_dsn).finding

        judge(request.node, run, chosen)

    return test


def judge(item: pytest.Item, check: Callable[[Settings], Finding], subject: Subject) -> None:
    """End the item as its finding says, and hand the finding to the summary."""
    config = item.config
    root = config.rootpath if config.inipath else config.invocation_params.dir
    settings = Settings(
        profile=config.getoption("chaos_profile"),
        seed=config.stash[SEED],
        postgres_dsn=config.getoption("postgres_dsn"),
        regressions=root / REGRESSIONS,
    )
    try:
        finding = item.stash[OUTCOME] = check(settings)
        problem = "" if finding.verdict == "pass" else explain(finding)
    except Unavailable as error:
        problem = item.stash[OUTCOME] = str(error)
        # To skip a user's own adapter, or anything in CI, would be an empty pass.
        if subject.__module__.startswith("retryproof.") and not os.environ.get("CI"):
            pytest.skip(problem)
    except UsageError as error:
        problem = f"usage error: {error}"
    if problem:
        pytest.fail(problem, pytrace=False)


def keep_shard(config: pytest.Config, items: list[pytest.Item], text: str) -> None:
    try:
        mine, shards = parse_shard(text)
    except UsageError as error:
        raise pytest.UsageError(f"--chaos-shard: {error}") from None
    ours = [item for item in items if item.get_closest_marker("chaos")]
    others = {item for number, item in enumerate(ours) if number % shards != mine - 1}
    deselect(config, items, others)


class RegressionFile(pytest.File):
    @classmethod
    def collect_from(cls, path: Path, parent: pytest.Collector) -> "RegressionFile | None":
        is_data = path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
        return cls.from_parent(parent, path=path) if is_data else None

    def collect(self) -> Iterator[pytest.Item]:
        item = _Regression.from_parent(self, name="replay")
        item.add_marker("chaos")
        yield item


class _Regression(pytest.Item):
    def runtest(self) -> None:
        from retryproof.fixtures.regression import load
        from retryproof.fixtures.replay import replay

        label = load(self.path).subject
        if label not in _under_test:
            self._import_neighbours()
        if label not in _under_test:
            problem = unknown("adapter", label, _under_test)
            raise UsageError(f"{self.path.name}: {problem}. Add a `certification` of it to chaos/")
        for subject in _under_test[label]:
            judge(self, lambda settings, it=subject: replay(self.path, it, settings), subject)  # type: ignore[misc]

    def _import_neighbours(self) -> None:
        """When only the regression was selected, the tests that name adapters are not loaded."""
        chaos = next(folder for folder in self.path.parents if folder.name == "chaos")
        for pattern in self.config.getini("python_files"):
            for path in sorted(chaos.glob(pattern)):
                pytest.Module.from_parent(self.session, path=path).obj  # noqa: B018

    def repr_failure(self, excinfo: Any, style: Any = None) -> Any:
        if isinstance(excinfo.value, UsageError | pytest.fail.Exception):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name
