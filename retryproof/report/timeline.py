"""A counterexample as a few lines of text."""

import itertools
import os
import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from attrs import Factory, define, evolve

from retryproof.model.faults import DESCRIPTIONS
from retryproof.search.findings import Counterexample, Finding
from retryproof.simulation.journal import Entry
from retryproof.simulation.scope import cite

_STEPS = ("statement", "line", "effect", "request", "crash", "time")
_HEADINGS = ("call", "settle", "setting")
_DOZEN = 12
_WIDTH = 64


@define
class Row:
    """A step and what it led to, or a heading that says what a worker has been given to do."""

    entry: Entry
    text: str
    number: int | None = None
    remarks: list[str] = Factory(list)
    weight: int = 0
    """How much it would be missed."""


def rows(journal: list[Entry]) -> list[Row]:
    result: list[Row] = []
    latest: dict[str, Row] = {}
    numbers, now, effects = itertools.count(1), 0.0, 0
    for entry in journal:
        if entry.kind in _STEPS or entry.kind in _HEADINGS or entry.worker not in latest:
            text = f"{duration(entry.time - now)} pass" if entry.kind == "time" else entry.text
            before = latest.get(entry.worker)
            row = latest[entry.worker] = Row(entry, text)
            row.number = next(numbers) if entry.kind in _STEPS else None
            row.remarks += [DESCRIPTIONS[entry.fault]] if entry.fault in DESCRIPTIONS else []
            changed = bool(entry.added or entry.removed)
            row.weight = 4 if entry.fault else 3 if entry.kind == "time" else 2 * changed
            if changed and before and entry.text.upper().startswith("COMMIT"):
                before.weight = max(before.weight, 2)  # It says what was written.
            result.append(row)
        else:
            row, effects = latest[entry.worker], effects + (entry.kind == "landed")
            row.remarks.append(f"effect {effects}" if entry.kind == "landed" else entry.text)
            row.weight = max(row.weight, {"landed": 4, "wait": 1}.get(entry.kind, 2))
        now = entry.time
    steps = [row for row in result if row.number]
    for row, following in itertools.pairwise(steps):
        if row.entry.worker != following.entry.worker:  # Where a race is decided.
            row.weight, following.weight = max(row.weight, 2), max(following.weight, 1)
    for row in steps[-1:]:
        row.weight = 5
    return result


def without_repeats(all_rows: list[Row]) -> list[Row]:
    """Once faults stop, a caller retries until it is answered. Only the last retry is news."""
    kinds = [row.entry.kind for row in all_rows]
    settle = kinds.index("settle") if "settle" in kinds else len(kinds)
    calls = [number for number in range(settle, len(kinds)) if kinds[number] == "call"]
    repeats = all_rows[calls[0] : calls[-1]] if calls else []
    if len(calls) < 3 or any(row.weight > 3 for row in repeats):
        return all_rows
    first, last = repeats[0].entry, all_rows[calls[-1]].entry
    gap = f"{len(calls) - 1} earlier retries, over {duration(last.time - first.time)}"
    note = Row(Entry(first.time, "", "settle", gap), gap)
    numbers = itertools.count(1)
    kept = [*all_rows[: calls[0]], note, *all_rows[calls[-1] :]]
    return [evolve(row, number=row.number and next(numbers)) for row in kept]


def telling(all_rows: list[Row]) -> list[Row]:
    """The dozen steps that matter most, with the headings above them."""
    steps = [row for row in all_rows if row.number]
    kept = {row.number for row in sorted(steps, key=lambda row: -row.weight)[:_DOZEN]}
    shown: list[Row] = []
    needed: set[str] = set()
    for row in reversed(all_rows):
        worker = row.entry.worker
        if row.number in kept:
            needed.add(worker)
        elif row.number or not (worker in needed or not worker or len(steps) <= _DOZEN):
            continue
        else:
            needed.discard(worker)
        shown.append(row)
    return shown[::-1]


def render(finding: Finding) -> str:
    example = finding.counterexample
    assert example
    all_rows = without_repeats(rows(example.journal))
    steps = sum(bool(row.number) for row in all_rows)
    shrunk = f" (shrunk from {example.found_steps} steps to {steps})" * (
        example.found_steps > steps
    )
    lines = [f"FAIL {example.gate}: {example.violation.message}{shrunk}"]
    lines += _table(telling(all_rows))
    if steps > _DOZEN:
        lines.append(
            f"       {steps - _DOZEN} lesser steps are left out; the HTML report has them all"
        )
    if not example.repeats:
        lines.append(
            "       A subclass's own rule had a part in this. Above are the steps without it."
        )
    if example.path:
        lines += [f"saved   {os.path.relpath(example.path)}", f"replay  {replay_command(finding)}"]
    return "\n".join(map(printable, lines))


def replay_command(finding: Finding) -> str:
    example: Counterexample | None = finding.counterexample
    assert example and example.path
    return shlex.join(["retryproof", "replay", os.path.relpath(example.path), finding.target])


def lane(entry: Entry) -> str:
    if not entry.worker:
        return "clock" if entry.kind == "time" else ""
    return "network" if entry.worker[0] == "N" else f"worker {entry.worker}"


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600)):
        if seconds >= 2 * size:
            return f"{seconds / size:.4g} {unit}"
    return f"{seconds:.5g} s"


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)


def labelled(sections: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Paragraphs under labels. An empty section is left out."""
    for label, paragraphs in sections.items():
        lines = (
            line
            for it in paragraphs
            for line in textwrap.wrap(
                it, 88, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
            )
        )
        for number, line in enumerate(lines):
            yield f"  {'' if number else label:<10}{printable(line)}"


def _table(shown: list[Row]) -> Iterator[str]:
    width = min(max((len(row.text) for row in shown if row.number), default=0), _WIDTH)
    for row in shown:
        text = _cut(row.text, width).ljust(width) if row.number else _cut(row.text, 3 * _WIDTH)
        where = cite(row.entry.where) if row.entry.where else ""
        cells = filter(None, (text, where, "; ".join(row.remarks)))
        yield f"{row.number or '':>5}  {lane(row.entry):<8}  {'  '.join(cells)}".rstrip()


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
