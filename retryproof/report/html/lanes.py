"""A timeline as a chart: a lane for each party, and for each step an arrow between two of them."""

import linecache
import re

from attrs import Factory, define

from retryproof.model.graph import State
from retryproof.model.history import Violation
from retryproof.report import timeline
from retryproof.search.findings import Course
from retryproof.simulation.journal import Entry
from retryproof.simulation.scope import cite

STORE, PROVIDER, APPROVER = "store", "provider", "approver"
_REACHES = {"statement": STORE, "line": STORE, "effect": PROVIDER, "request": PROVIDER}
_DECISION = re.compile(r"gets (the|an?) (approval|rejection)")


@define
class Line:
    row: timeline.Row
    entries: list[Entry]
    """The step, and what it led to."""
    is_telling: bool
    breaches: list[Violation] = Factory(list)

    @property
    def origin(self) -> str:
        return APPROVER if self._is_decision else timeline.lane(self.row.entry)

    @property
    def targets(self) -> list[str]:
        if self._is_decision:
            return [timeline.lane(self.row.entry)]
        reached = {_REACHES.get(self.row.entry.kind)}
        for entry in self.entries:
            waits = entry.kind == "state" and entry.text == State.WAITING_APPROVAL
            reached.add(APPROVER if waits or entry.kind == "approval" else None)
            reached.add(PROVIDER if entry.kind == "landed" else None)
        return [lane for lane in (STORE, PROVIDER, APPROVER) if lane in reached]

    @property
    def marks(self) -> list[str]:
        found = {
            "fault": any(entry.fault or entry.kind == "crash" for entry in self.entries),
            "wait": any(entry.kind == "wait" for entry in self.entries),
            "clock": self.row.entry.kind == "time",
            "breach": bool(self.breaches),
        }
        return [mark for mark, present in found.items() if present]

    @property
    def source(self) -> tuple[str, str] | None:
        where = self.row.entry.where
        return (cite(where), linecache.getline(*where).strip()) if where else None

    @property
    def changes(self) -> list[tuple[str, str]]:
        removed = [("-", row) for entry in self.entries for row in entry.removed]
        return removed + [("+", row) for entry in self.entries for row in entry.added]

    def cells(self, lanes: list[str]) -> list[str]:
        """For each lane, the classes that draw its piece of the arrow."""
        if self.origin not in lanes:
            return [""] * len(lanes)
        start, ends = lanes.index(self.origin), [lanes.index(lane) for lane in self.targets]
        first, last = min([start, *ends]), max([start, *ends])
        cells = []
        for at in range(len(lanes)):
            end = (
                "from" if at == start else "" if at not in ends else "to" if at > start else "back"
            )
            cells.append(
                " ".join(
                    filter(None, ("l" * (first < at <= last), "r" * (first <= at < last), end))
                )
            )
        return cells

    @property
    def _is_decision(self) -> bool:
        return self.row.entry.kind == "call" and bool(_DECISION.match(self.row.entry.text))


@define
class Chart:
    lanes: list[str]
    lines: list[Line]
    steps: int


def chart(course: Course, world: str) -> Chart:
    rows = timeline.rows(course.journal)
    telling = {id(row) for row in timeline.telling(rows)}
    lines = {id(row.entry): Line(row, [], id(row) in telling) for row in rows}
    latest: dict[str, Line] = {}
    culprits: list[Line | None] = [None]  # The last step, for each length of the journal.
    for entry in course.journal:
        line = latest[entry.worker] = lines.get(id(entry)) or latest[entry.worker]
        line.entries.append(entry)
        culprits.append(line if line.row.number else culprits[-1])
    for length, violation in course.breaches:
        if culprit := culprits[length]:
            culprit.breaches.append(violation)
            culprit.is_telling = True
    workers = {timeline.lane(row.entry) for row in rows if row.entry.worker}
    ordered = sorted(workers, key=lambda lane: (not lane.startswith("worker"), lane))
    # Nobody approves a bare call to `execute`.
    lanes = [*ordered, STORE, PROVIDER, *[APPROVER] * (world != "keys")]
    return Chart(lanes, list(lines.values()), sum(bool(row.number) for row in rows))
