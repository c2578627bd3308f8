"""What a run's spans say about each of its operations: attempts, approvals, lookups, effects."""

from collections.abc import Iterator
from itertools import count

from attrs import Factory, define

from retryproof.audit.otlp import Span
from retryproof.model.policy import Outcome, classify

_INHERITED = ("tool", "call", "step", "arguments", "payload", "approval")
_NO_REPLY = ("timeout", "timed_out", "connect", "reset", "deadline", "disconnect", "brokenpipe")
MAY_HAVE_HAPPENED = (Outcome.HAPPENED, Outcome.UNKNOWN, Outcome.UNKNOWN_FINAL)


@define
class Attempt:
    span: Span
    effects: list[Span] = Factory(list)

    @property
    def status(self) -> int | None:
        facts = self.span.facts
        error = facts.get("error", "")
        return facts.get("status", int(error) if len(error) == 3 and error.isdecimal() else None)

    @property
    def failed(self) -> bool:
        return self.span.failed or "error" in self.span.facts

    @property
    def outcome(self) -> Outcome:
        """As the caller saw it. An error after a good status may have come from reading it."""
        if (self.status or 0) < 300:
            return Outcome.UNKNOWN if self.failed else Outcome.HAPPENED
        return classify(self.status, self.span.facts.get("advised"))

    @property
    def is_classified(self) -> bool:
        """Whether the span says enough to tell a permanent error from a passing one."""
        error = self.span.facts.get("error", "").lower()
        return not self.failed or bool(self.status) or any(word in error for word in _NO_REPLY)

    @property
    def replays(self) -> list[bool | None]:
        """For each effect that it was told of, whether that was an earlier one replayed."""
        told = self.effects or [self.span] * (self.outcome == Outcome.HAPPENED)
        return [span.facts.get("deduplicated") for span in told]


@define
class Operation:
    number: int = 0
    """Declared ones count from 0, as the results of a run do. The others count down from -1."""
    attempts: list[Attempt] = Factory(list)
    checks: list[Span] = Factory(list)
    lookups: list[Span] = Factory(list)
    key: str = ""
    payload: str = ""
    """The first of each that a span records. They stand in where another span has none."""
    is_declared: bool = False
    """Whether its spans mark it as a change, and not as just any tool call."""

    def effects(self) -> Iterator[tuple[float, Attempt]]:
        """The effects that the spans prove, and when each had happened at the latest."""
        fresh = {self.key_of(it) for it in self.attempts if False in it.replays}
        seen = set()
        for attempt in self.attempts:
            key = self.key_of(attempt)
            for replay in attempt.replays:
                # A replay proves an effect too: that of an attempt whose reply was lost.
                if replay is False or not (key in fresh or key in seen):
                    seen.add(key)
                    yield attempt.span.end, attempt
        found = [span for span in self.lookups if span.facts.get("found")]
        if found and self.attempts and not seen:
            yield found[0].end, self.attempts[0]

    def key_of(self, attempt: Attempt) -> str:
        return str(attempt.span.facts.get("key", self.key))

    @property
    def is_unsettled(self) -> bool:
        """Whether it may have made an effect, which no reply or later lookup shows or rules out."""
        risky = [it.span.end for it in self.attempts if it.outcome in MAY_HAVE_HAPPENED]
        answered = [span.end for span in self.lookups if "found" in span.facts]
        return max(risky, default=-1) > max(answered, default=-1) and not any(self.effects())


def payload_of(span: Span) -> str:
    return str(span.facts.get("payload") or span.facts.get("arguments", ""))


def role(span: Span) -> str:
    facts = span.facts
    if "found" in facts or (span.name == "reconcile" and "step" in facts):
        return "lookup"
    if facts.get("activity") == "execute_tool":
        return "attempt"
    if "intent" in facts:
        return "effect"
    if "number" in facts or "attempt" in facts:
        return "attempt"
    if "approval" in facts and ("approval_id" in facts or "key" not in facts):
        return "check"
    if "key" in facts or ("tool" in facts and "activity" not in facts):
        return "attempt"
    return "effect" if "deduplicated" in facts else ""


def operations(spans: list[Span]) -> tuple[list[Operation], list[Span]]:
    """In the order in which they began, and the effect spans whose attempt is not here."""
    roles = {span.id: role(span) for span in spans}
    enclosing = _enclosing_attempts(spans, roles)
    attempts = {span.id: Attempt(span) for span in spans if roles[span.id] == "attempt"}
    wrappers: set[str] = set()
    loose: list[Span] = []
    for span in spans:
        outer = attempts.get(enclosing[span.id])
        if roles[span.id] == "effect":
            (outer.effects if outer else loose).append(span)
        elif outer and roles[span.id] and not {"call", "activity"} <= span.facts.keys():
            # A tool call with its own requests inside: those are the attempts.
            wrappers |= {outer.span.id} if span.id in attempts else set()
            for fact in outer.span.facts.keys() & _INHERITED:
                span.facts.setdefault(fact, outer.span.facts[fact])
    found: list[Operation] = []
    known: dict[tuple[str, str], Operation] = {}
    for span in sorted(spans, key=_order):
        facts, kind = span.facts, roles[span.id]
        if kind in ("", "effect") or span.id in wrappers:
            continue
        names = [(it, facts[it]) for it in ("step", "call", "approval_id", "key") if it in facts]
        # A step is the caller's own word on which operation this is, so nothing overrides it.
        asked = names[:1] if "step" in facts else names
        operation = next((known[name] for name in asked if name in known), None)
        if operation is None:
            found.append(operation := Operation())
        for name in names:
            known.setdefault(name, operation)
        if kind == "attempt":
            operation.attempts.append(attempts[span.id])
            operation.key = operation.key or facts.get("key", "")
            operation.is_declared |= bool(attempts[span.id].effects)
        else:
            (operation.checks if kind == "check" else operation.lookups).append(span)
        operation.payload = operation.payload or payload_of(span)
        operation.is_declared |= bool(facts.keys() & {"step", "key", "deduplicated"})
    upward, downward = count(), count(-1, -1)
    for operation in found:
        operation.number = next(upward if operation.is_declared else downward)
    return found, loose


def _order(span: Span) -> tuple[float, float, int, int, str]:
    step = span.facts.get("step", "")
    position = int(step) if len(step) < 10 and step.isdecimal() else 0
    return span.start, span.end, position, span.facts.get("number", 0), span.id


def _enclosing_attempts(spans: list[Span], roles: dict[str, str]) -> dict[str, str]:
    """For each span, the nearest attempt above it, or an empty id."""
    parents = {span.id: span.parent or "" for span in spans}
    nearest: dict[str, str] = {}
    for span in spans:
        path, current = {span.id}, parents[span.id]
        while current in parents and roles[current] != "attempt" and current not in path:
            if current in nearest:
                current = nearest[current]
                break
            path.add(current)
            current = parents[current]
        nearest |= dict.fromkeys(path, "" if current in path else current)
    return nearest
