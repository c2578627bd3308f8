"""Turns what the workers recorded into one history, and has the usual checkers read it."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from retryproof.interface import RunRecord
from retryproof.model import history, rules
from retryproof.model.gates import RunChecker
from retryproof.model.history import Event, Violation
from retryproof.model.promises import PromiseChecker
from retryproof.real.staging import records
from retryproof.real.staging.broker import Broker
from retryproof.real.staging.report import StagingReport
from retryproof.real.staging.site import Site
from retryproof.runner.run import Run


class Final(NamedTuple):
    """What the database holds when everything has stopped."""

    runs: dict[str, tuple[RunRecord | None, tuple[int, ...]]]
    """Each run, with the ids of its logged attempts."""
    effects: set[str]


def judge(
    site: Site, broker: Broker, final: Final, report: StagingReport, *, settled: bool
) -> None:
    adapter = site.adapter
    promises, runs = PromiseChecker(adapter.promise, adapter.lease, adapter.ttl), RunChecker()
    reader = _Reader(final, repeats_allowed=adapter.promise == "at-least-once")
    found: list[tuple[str, Violation]] = []
    for event in reader.events(broker, settled=settled):
        report.events += 1
        about = event.run if isinstance(event, history.RunEvent) else ""
        found += ((about, it) for it in (*promises.observe(event), *runs.observe(event)))
    lost = reader.lost_operations()
    message = "operation {} was acknowledged, and is gone from the store"
    found += ((run, Violation("outcome_matches", message.format(n + 1))) for run, n in lost)
    found = [(run, violation) for run, violation in found if violation.rule not in adapter.waive]
    for run, violation in found:
        report.broke(violation, run)
    report.gates = runs.results(violation for _, violation in found)
    report.operations = sum(len(site.orders[name].calls) for name in reader.started)
    report.runs, report.lost = len(reader.started), len(lost)
    report.acknowledged = sum(reader.acknowledged.values())
    report.effects = reader.effects.total()
    report.duplicates = report.effects - len(reader.effects)
    report.unapproved = sum(it.rule == "approved_before_effect" for _, it in found)
    report.errors = dict(reader.errors)
    if not reader.answered:
        report.doubts.append("no call to execute returned a result")
    report.doubts += (
        f"the gate {gate} had nothing to judge"
        for gate in (rules.APPROVAL, rules.TRACE)
        if report.gates[gate] == "not-applicable"
    )


class _Reader:
    def __init__(self, final: Final, *, repeats_allowed: bool) -> None:
        self._final, self._repeats_allowed = final, repeats_allowed
        self.started: list[str] = []
        self.effects: Counter[tuple[str, int]] = Counter()
        self.acknowledged: Counter[str] = Counter()
        """How many of each run's operations the store has said are done."""
        self.errors: Counter[str] = Counter()
        self.answered = False
        self._seen: set[int] = set()
        self._touched: defaultdict[int, set[str]] = defaultdict(set)
        self._ended: set[str] = set()
        self._refused: set[str] = set()

    def events(self, broker: Broker, *, settled: bool) -> Iterator[Event]:
        # A kill is recorded after the fact, so a call that meets one is interrupted all along.
        for record in broker.recorded():
            if isinstance(record, history.CallEnded):
                self._ended.add(record.call)
                self.answered |= record.result is not None
            elif isinstance(record, records.Refused):
                self._refused.add(record.call)
                self.errors.update([record.error] if record.error else [])
        for record in broker.recorded():
            yield from self._translate(record)
        now = time.time()
        for name in self.started:
            record, attempts = self._final.runs[name]
            if record:
                yield from self._translate(records.Seen(now, record))
            if settled:
                yield history.RunSettled(now, name, None, attempts)

    def lost_operations(self) -> list[tuple[str, int]]:
        """Acknowledged as done, yet without an effect or missing from the run as it now stands."""
        lost = []
        for name, done in self.acknowledged.items():
            record, _ = self._final.runs[name]
            kept = Run.from_record(record).position if record else 0
            lost += [(name, n) for n in range(done) if n >= kept or (name, n) not in self.effects]
        return lost

    def _translate(self, record: Any) -> Iterator[Event]:
        match record:
            case records.Seen() if hash(record.record) not in self._seen:
                self._seen.add(hash(record.record))
                yield self._recorded(record.time, record.record)
            case records.Made() if not record.in_transaction or record.name in self._final.effects:
                yield record.for_key
                operation = (record.for_run.run, record.for_run.operation)
                self.effects[operation] += 1
                if self.effects[operation] == 1 or not self._repeats_allowed:
                    yield record.for_run
            case records.Touched():
                self._touched[record.pid].add(record.run)
            case records.Flushed():
                self._touched.pop(record.pid, None)
            case records.Died():
                for run in self._touched.pop(record.pid, ()):
                    yield history.SpanLost(record.time, run)
            case history.CallStarted():
                yield record
                if (refused := record.call in self._refused) or record.call not in self._ended:
                    yield history.CallInterrupted(record.time, record.call, crashed=not refused)
            case history.RunStarted():
                self.started.append(record.run)
                yield record
            case Event():
                yield record

    def _recorded(self, now: float, record: RunRecord) -> history.RunRecorded:
        name, run = f"{record.tenant}/{record.run_id}", Run.from_record(record)
        self.acknowledged[name] = max(self.acknowledged[name], run.position)
        results = tuple(json.dumps(result) for result in run.results)
        pending = (run.position, run.payload_hash) if run.position < len(run.calls) else None
        return history.RunRecorded(now, name, str(run.state), results, pending, record.data)
