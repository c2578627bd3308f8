"""The outcome of a staging check."""

from typing import Any

from attrs import Factory, asdict, define

from retryproof.model.history import Violation
from retryproof.model.rules import RULES
from retryproof.report import timeline
from retryproof.report.summary import counts

FORMAT_VERSION = 1


@define
class Breach:
    gate: str
    first: str
    times: int = 0


@define
class StagingReport:
    adapter: str
    backend: str
    seed: int
    workers: int
    runs: int = 0
    operations: int = 0
    acknowledged: int = 0
    """Operations that the store said were done. The others were rejected, invalid or given up."""
    effects: int = 0
    duplicates: int = 0
    unapproved: int = 0
    lost: int = 0
    kills: int = 0
    overruns: int = 0
    """Further workers that were killed because a request took too long."""
    restarts: int = 0
    events: int = 0
    seconds: float = 0.0
    faults: dict[str, int] = Factory(dict)
    errors: dict[str, int] = Factory(dict)
    """The exceptions that the adapter raised, by class."""
    gates: dict[str, str] = Factory(dict)
    broken: dict[str, Breach] = Factory(dict)
    """By rule."""
    doubts: list[str] = Factory(list)

    @property
    def verdict(self) -> str:
        return "fail" if self.broken else "inconclusive" if self.doubts else "pass"

    def broke(self, violation: Violation, run: str) -> None:
        first = f"{violation.message}{f' ({run})' * bool(run)}"
        self.broken.setdefault(violation.rule, Breach(RULES[violation.rule].gate, first)).times += 1

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT_VERSION, "verdict": self.verdict, **asdict(self)}

    def __str__(self) -> str:
        work = f"{self.operations:,} operations in {self.runs:,} runs, {self.workers} workers"
        blows = f"{self.kills} SIGKILLs, {self.overruns} overruns"
        harm = f"{self.duplicates} duplicate, {self.unapproved} unapproved"
        sections = {
            "doubt": self.doubts,
            "broken": [
                f"{rule}: {it.first}; {it.times} in all" for rule, it in self.broken.items()
            ],
            "gates": [", ".join(f"{gate} {result}" for gate, result in self.gates.items())],
            "work": [f"{work}, {self.events:,} events, {self.seconds:g} s, seed {self.seed}"],
            "effects": [
                f"{self.effects:,} made: {harm}; {self.acknowledged:,} acknowledged: "
                f"{self.lost} lost"
            ],
            "crashes": [f"{blows}, {self.restarts} hard stops of PostgreSQL"],
            "faults": [counts(self.faults) or "none"],
            "errors": [counts(self.errors)] * bool(self.errors),
        }
        heading = timeline.printable(f"{self.verdict.upper()}  {self.adapter} on {self.backend}")
        return "\n".join([heading, *timeline.labelled(sections)])
