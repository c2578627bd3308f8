"""What a check found. Reports are made from these alone, so they can cross between processes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from attrs import Factory, define

from retryproof.model.history import SpanExported, Violation
from retryproof.model.rules import RULES
from retryproof.simulation.journal import Entry
from retryproof.worlds.actions import Schedule
from retryproof.worlds.base import World
from retryproof.worlds.tally import Tally

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}


@define
class Counterexample:
    world: str
    violation: Violation
    schedule: Schedule
    journal: list[Entry]
    spans: list[SpanExported]
    found_steps: int = 0
    """Its length before it was shrunk."""
    repeats: bool = True
    """False if its schedule alone does not bring it about, so that it is not worth saving."""
    path: Path | None = None

    @classmethod
    def of(cls, world: World) -> "Counterexample":
        """From a world that was played with `explain`, and broke a rule."""
        spans = [event for event in world.history if isinstance(event, SpanExported)]
        journal = world.simulation.journal or []
        return cls(world.name, world.violations[0], tuple(world.log), journal, spans)

    @property
    def gate(self) -> str:
        return RULES[self.violation.rule].gate


@define
class Course:
    """What happened in one example, whether or not it went wrong."""

    journal: list[Entry]
    spans: list[SpanExported]
    breaches: list[tuple[int, Violation]]
    """Each with the length of the journal when it came to light."""


@define
class Finding:
    subject: str
    """The name of the adapter's class."""
    target: str
    """How the command line names it."""
    store: str
    part: str
    facet: str = ""
    world: str = "runs"
    tally: Tally = Factory(Tally)
    counterexample: Counterexample | None = None
    doubt: str = ""
    """Why it is inconclusive, if it is."""
    search: dict[str, Any] | None = None
    """The bounds and the size of an exhaustive search."""
    fixture: dict[str, Any] | None = None
    """What `retryproof run --json` prints."""
    course: Course | None = None
    """A fixture's run, which goes on past a breach and is worth seeing when it passes too."""
    arcs: dict[str, set[tuple[int, int]]] = Factory(dict)
    """The jumps between the adapter's own lines that were taken, by file."""
    version: str = ""
    """The store's."""
    libraries: frozenset[str] = frozenset()
    """The installed packages that the adapter's own files use."""

    @property
    def verdict(self) -> str:
        return "fail" if self.counterexample else "inconclusive" if self.doubt else "pass"


def overall(verdicts: Iterable[str]) -> str:
    """A failure outweighs a doubt, and a doubt a pass."""
    found = set(verdicts)
    return next((it for it in ("fail", "inconclusive", "pass") if it in found), "not-applicable")
