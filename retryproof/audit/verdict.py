"""Audit trace files, and add their runs up to one verdict."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from attrs import Factory, define

from retryproof.audit import gather, otlp, promote, vocabulary
from retryproof.audit.events import Recording
from retryproof.audit.judge import Judge, Judgement
from retryproof.errors import UsageError, unknown
from retryproof.fixtures import fixture
from retryproof.model import rules
from retryproof.model.history import Violation
from retryproof.model.identity import payload_hash
from retryproof.model.policy import RetryPolicy
from retryproof.search.findings import overall

FORMAT_VERSION = 1
MOST_EXAMPLES = 20
"""Runs that are named for each rule, and fixtures that are promoted for each gate."""
File = str | os.PathLike[str]


@define
class Audit:
    spans: int = 0
    runs: int = 0
    results: dict[str, Counter[str]] = Factory(lambda: {gate: Counter() for gate in rules.GATES})
    """For each gate, the number of runs with each result."""
    violations: dict[str, dict[str, Any]] = Factory(dict)
    doubts: dict[str, dict[str, Any]] = Factory(dict)
    truncated: list[str] = Factory(list)
    waived: list[str] = Factory(list)
    fixtures: dict[str, str] = Factory(dict)
    """The text of a fixture for each way in which a run failed, by name."""

    @property
    def gates(self) -> dict[str, str]:
        return {gate: overall(results) for gate, results in self.results.items()}

    @property
    def verdict(self) -> str:
        """`pass`, `fail` or `inconclusive`."""
        return overall([*self.gates.values(), "inconclusive" if self._gaps() else "pass"])

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT_VERSION,
            "grader_version": rules.GRADER_VERSION,
            "verdict": self.verdict,
            "gates": self.gates,
            "spans": self.spans,
            "runs": self.runs,
            "runs_by_result": {gate: dict(sorted(it.items())) for gate, it in self.results.items()},
            "violations": list(self.violations.values()),
            "doubts": list(self.doubts.values()),
            "inconclusive": self._gaps(),
            "waived": self.waived,
        }

    def add(self, run: Recording, judgement: Judgement) -> None:
        self.runs += 1
        for gate, result in judgement.gates.items():
            self.results[gate][result] += 1
        _note(self.violations, run, judgement.violations)
        _note(self.doubts, run, judgement.doubts)
        if judgement.violations:
            document = promote.fixture(run, judgement)
            name = document["fixture_id"]
            kind = name.rpartition("-")[0]
            has_room = sum(it.startswith(kind) for it in self.fixtures) < MOST_EXAMPLES
            if has_room and name not in self.fixtures:
                self.fixtures[name] = promote.text(document)

    def _gaps(self) -> list[str]:
        judged = set(self.gates.values()) != {"not-applicable"}
        return self.truncated + ["no span has the attributes that a gate needs"] * (not judged)


def _note(table: dict[str, dict[str, Any]], run: Recording, found: list[Violation]) -> None:
    for rule, message in {it.rule: it.message for it in reversed(found)}.items():
        blank = {"gate": rules.RULES[rule].gate, "rule": rule, "runs": 0, "examples": []}
        entry = table.setdefault(rule, blank)
        entry["runs"] += 1
        if len(entry["examples"]) < MOST_EXAMPLES:
            traces = sorted({span.trace for span in run.spans})[:MOST_EXAMPLES]
            entry["examples"].append({"run": run.name, "traces": traces, "message": message})


def audit(
    *traces: File,
    mapping: File | None = None,
    contract: File | None = None,
    complete: bool = False,
    waive: Iterable[str] = (),
    progress: Callable[[str], None] = lambda text: None,
) -> Audit:
    """Judge every run in the files. The options are those of `retryproof audit`."""
    result = Audit(waived=sorted({rule.lower() for rule in waive}))
    for rule in set(result.waived) - rules.RUN_RULES.keys():
        raise UsageError(unknown("rule", rule, rules.RUN_RULES))
    names = vocabulary.load(Path(mapping)) if mapping else vocabulary.ATTRIBUTES
    judge = Judge(waived=frozenset(result.waived))
    if contract:
        declared = fixture.load(Path(contract))
        from retryproof.fixtures.grading import contract_of

        judge.contract, judge.policy = contract_of(declared), RetryPolicy(**declared.retry_policy)
        judge.payloads = {payload_hash(declared.payload): declared.payload}
    judged = 0
    for name, spans in gather.runs(_read([Path(it) for it in traces], names, result, progress)):
        judge.complete = complete and not result.truncated
        run = Recording.of(str(name), name.tenant, spans)
        result.add(run, judge.judge(name, run))
        judged += len(spans)
        progress(f"judging: {judged:,} of {result.spans:,} spans")
    return result


def _read(
    paths: Sequence[Path],
    names: vocabulary.Vocabulary,
    result: Audit,
    progress: Callable[[str], None],
) -> Iterator[otlp.Span]:
    done = 0

    def advanced(size: int) -> None:
        nonlocal done
        done += size
        progress(f"reading: {done >> 20:,} MB, {result.spans:,} spans")

    for path in paths:
        try:
            for span in otlp.read(path, names, advanced):
                result.spans += 1
                yield span
        except otlp.Truncated as error:
            result.truncated.append(str(error))
    if not result.spans:
        where = "resourceSpans, scopeSpans, spans"
        problem = f"{', '.join(map(str, paths))}: no span found under {where}, as in OTLP JSON"
        raise UsageError("; ".join(result.truncated) or problem)
    progress(f"sorting {result.spans:,} spans into runs")
