"""A run's spans as the history events that the gates read."""

import json
from bisect import bisect
from collections.abc import Iterator
from functools import cached_property

from attrs import Factory, define, evolve, fields

from retryproof.audit.operations import Attempt, Operation, operations, payload_of
from retryproof.audit.otlp import Span
from retryproof.model import history
from retryproof.model.graph import TERMINAL, State
from retryproof.model.policy import RetryPolicy

_RAW = "raw"
"""Stands for a raw key or payload, which the audit recognises but does not keep."""
_POLICY = tuple(field.name for field in fields(RetryPolicy))
_Timed = tuple[float, int, list[history.RunEvent]]
"""Events at a time. Among equal times, the lower rank comes first."""
_ASK, _DECIDE, _ATTEMPT, _LOOKUP = range(4)


@define
class Recording:
    name: str
    tenant: str
    spans: list[Span]
    operations: list[Operation]
    loose_effects: list[Span]
    root: Span | None
    """The last span that states how the run stands."""
    policy: RetryPolicy | None
    payloads: dict[str, object] = Factory(dict)
    """Those that a contract spells out, by their hashes."""

    @classmethod
    def of(cls, name: str, tenant: str, spans: list[Span]) -> "Recording":
        stating = (span for span in spans if "state" in span.facts)
        root = max(stating, key=lambda it: (it.facts["state"] in TERMINAL, it.end), default=None)
        declared = next((span.facts for span in spans if "attempts" in span.facts), None)
        # What the spans leave out of a policy sets no limit.
        lenient = {"backoff": 0.0, "multiplier": 1.0, "jitter": 1.0, "deadline": float("inf")}
        given = declared and lenient | {it: declared[it] for it in _POLICY if it in declared}
        policy = RetryPolicy(**given) if given else None
        return cls(name, tenant, spans, *operations(spans), root, policy)

    @property
    def state(self) -> str | None:
        stated = self.root.facts["state"] if self.root else None
        return State.WAITING_APPROVAL if stated not in TERMINAL and self.waiting else stated

    @property
    def waiting(self) -> Operation | None:
        """The last operation, if it has been asked about and neither decided nor attempted."""
        last = self.operations[-1] if self.operations else None
        unanswered = last and {span.facts["approval"] for span in last.checks} == {"pending"}
        return last if last and unanswered and not last.attempts else None

    @cached_property
    def claims_approval(self) -> bool:
        """Whether each attempt that lacks an approval span says itself that it was approved."""
        for operation in self.operations:
            states = {span.facts["approval"] for span in operation.checks}
            claims = {attempt.span.facts.get("approval") for attempt in operation.attempts}
            if claims - {"not_required"} and "rejected" in states:
                return False
            if claims - {"approved", "not_required"} and (states or claims - {None}):
                return False
        return any(it.facts.get("approval") == "approved" for it in self.spans)

    @cached_property
    def shows_loss(self) -> bool:
        """Whether a parent or an attempt is missing."""
        ids = {None, *(span.id for span in self.spans)}
        return any(span.parent not in ids for span in self.spans) or any(
            attempt.span.facts.get("number", 0) > len(operation.attempts)
            for operation in self.operations
            for attempt in operation.attempts
        )

    def events(self) -> Iterator[history.RunEvent]:
        yield history.RunStarted(0, self.name, self.policy, private=(_RAW,))
        yield from self._exports()
        yield history.StepTaken(0, self.name, "plan")
        ids: dict[int, int] = {}
        timed = [it for operation in self.operations for it in self._of(operation)]
        for _, _, events in sorted(timed, key=lambda it: it[:2]):
            for event in events:
                if isinstance(event, history.AttemptSent | history.AttemptAnswered):
                    # Operations may overlap, so an id only has to be new, not higher.
                    event = evolve(event, attempt_id=ids.setdefault(event.attempt_id, len(ids) + 1))
                yield event
        yield from self._ending()

    def _exports(self) -> Iterator[history.RunEvent]:
        keys = {span.facts["key"] for span in self.spans if "key" in span.facts}
        for span in sorted(self.spans, key=lambda it: (bool(it.links), it.start, it.id)):
            leaks = span.facts.get("arguments") or not keys.isdisjoint(span.marks)
            identity = (span.name, span.trace, span.id, span.parent, span.links)
            yield history.SpanExported(span.end, self.name, *identity, _RAW if leaks else "")

    def _of(self, operation: Operation) -> Iterator[_Timed]:
        yield from self._approvals(operation)
        effects: dict[str, list[float]] = {}
        for time, attempt in operation.effects():
            effects.setdefault(attempt.span.id, []).append(time)
        for index, attempt in enumerate(operation.attempts):
            yield attempt.span.start, _ATTEMPT, list(self._attempt(operation, index))
            gated = bool(operation.checks) or "approval" in attempt.span.facts
            gated &= attempt.span.facts.get("approval") != "not_required"
            for time in effects.get(attempt.span.id, ()):
                about = self._about(operation, attempt.span)
                yield time, _LOOKUP, [history.EffectCommitted(time, *about, "made", gated)]
        looked_after = set()
        for span in operation.lookups:
            # Several lookups in a row are one reconciliation.
            sent = bisect(operation.attempts, span.start, key=lambda it: it.span.start)
            if sent not in looked_after:
                looked_after.add(sent)
                yield span.start, _LOOKUP, [history.StepTaken(span.start, self.name, "reconcile")]

    def _approvals(self, operation: Operation) -> Iterator[_Timed]:
        checks = [span for span in operation.checks if span.facts["approval"] != "not_required"]
        # An attempt's own word counts against it, but is no proof of an approval.
        owned_up = [it.span for it in operation.attempts if not is_cleared(it)]
        names: dict[str, str] = {}
        for index, span in enumerate((*checks, *owned_up)):
            about, state = self._about(operation, span), span.facts["approval"]
            events: list[history.RunEvent] = []
            if about[2] not in names and index < len(checks):
                events.append(history.StepTaken(span.start, self.name, "approval_check"))
            first = names.setdefault(about[2], span.facts.get("approval_id", ""))
            name = span.facts.get("approval_id", first) if first else ""
            yield span.start, _ASK, [*events, history.ApprovalRequested(span.start, *about, name)]
            if state != "pending":
                approved = state == "approved"
                sent = history.DecisionSent(span.end, *about, approved)
                stands = history.DecisionAcknowledged(span.end, *about, approved)
                yield span.end, _DECIDE, [sent, stands]

    def _attempt(self, operation: Operation, index: int) -> Iterator[history.RunEvent]:
        attempt = operation.attempts[index]
        span, about = attempt.span, self._about(operation, attempt.span)
        if span.facts.get("reason") == "worker_lost":
            yield history.RunDisrupted(span.start, self.name)
        if index:
            yield history.StepTaken(span.start, self.name, "retry")
        key = operation.key_of(attempt)
        tool, number = span.facts.get("tool", span.name), hash(span.facts.get("attempt", span.id))
        yield history.AttemptSent(span.start, *about, tool, number, key and f"{self.tenant}/{key}")
        arguments = json.dumps(self.payloads.get(about[2], {}))
        yield history.StepTaken(span.start, self.name, "effect_call", arguments)
        if all(span.end <= it.span.start for it in operation.attempts[index + 1 : index + 2]):
            wait = span.facts.get("retry_after", 0.0)
            yield history.AttemptAnswered(span.end, *about, number, attempt.outcome, wait)

    def _ending(self) -> Iterator[history.RunEvent]:
        now, state = max(span.end for span in self.spans), self.state
        if state in TERMINAL:
            yield history.StepTaken(
                now, self.name, "complete" if state == State.SUCCEEDED else "stop"
            )
        if state:
            waiting = self.waiting
            pending = self._about(waiting, waiting.checks[-1])[1:] if waiting else None
            yield history.RunRecorded(now, self.name, state, self._results(), pending)
        yield history.RunSettled(now, self.name)

    def _results(self) -> tuple[str, ...] | None:
        """One for each change that the run holds to be done."""
        changes = sum(it.is_declared for it in self.operations)
        if self.root is None or self.state not in TERMINAL or not changes:
            return None
        unfinished = self.state != State.SUCCEEDED
        done: int = self.root.facts.get("completed", changes - unfinished)
        return ("made",) * min(done, changes + 1)

    def _about(self, operation: Operation, span: Span) -> tuple[str, int, str]:
        return self.name, operation.number, payload_of(span) or operation.payload


def is_cleared(attempt: Attempt) -> bool:
    return attempt.span.facts.get("approval") not in ("pending", "rejected")
