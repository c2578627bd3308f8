"""Puts the catalogue to the test, for the tests and for `bench/detection`."""

from importlib import import_module

from retryproof import replay
from retryproof.fixtures.replay import keep
from retryproof.report import timeline
from retryproof.search.parts import check, parts_of
from retryproof.search.settings import Settings

from . import stores

MODULES = ("stores", "runs", "plans", "agents")


def defects():
    modules = (import_module(f".{name}", __package__) for name in MODULES)
    return {defect.broken.__name__: defect for module in modules for defect in module.DEFECTS}


def correct():
    twins = (defect.twin for defect in defects().values())
    return {adapter.__name__: adapter for adapter in (*stores.CORRECT, *twins)}


def generated(adapter, seed):
    """The findings of the machines alone, so that the exhaustive search gets no credit."""
    parts = [part for part in parts_of(adapter) if "exhaustive" not in part.name]
    # Passing through the parts that cannot show a defect would only take time.
    parts.sort(key=lambda part: part.name not in getattr(adapter, "shows_in", ()))
    return (check(adapter, part, Settings(seed=seed)) for part in parts)


def find(broken, seed):
    return next((finding for finding in generated(broken, seed) if finding.counterexample), None)


def alarm(adapter, seed):
    return next(
        (finding for finding in generated(adapter, seed) if finding.verdict != "pass"), None
    )


def lengths(finding):
    """The steps of the shrunk counterexample, and those that its timeline shows."""
    rows = timeline.without_repeats(timeline.rows(finding.counterexample.journal))
    return tuple(sum(bool(row.number) for row in some) for some in (rows, timeline.telling(rows)))


def replays(defect, finding, folder):
    """The verdicts of the saved regression on the broken code and on its twin."""
    keep(finding, defect.broken, Settings(regressions=folder))
    path = finding.counterexample.path
    return tuple(replay(path, adapter).verdict for adapter in (defect.broken, defect.twin))
