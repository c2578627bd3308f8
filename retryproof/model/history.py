"""The events that checkers read. Payloads appear as hashes and results as JSON text."""

import json
from typing import Any, Protocol

from attrs import frozen

from retryproof.model.policy import Outcome, RetryPolicy


@frozen
class Event:
    time: float


@frozen
class Violation:
    rule: str
    message: str


class Checker(Protocol):
    """Reads a history one event at a time. Its repr is its whole state."""

    def observe(self, event: Event) -> list[Violation]: ...

    def judged(self) -> set[str]:
        """The gates for which the history has given evidence."""


# Calls to an adapter's `execute`.


@frozen
class CallStarted(Event):
    call: str
    key: str
    payload: str


@frozen
class CallInterrupted(Event):
    call: str
    crashed: bool


@frozen
class EffectLanded(Event):
    call: str
    payload: str
    result: str


@frozen
class CallEnded(Event):
    call: str
    result: str | None = None
    conflict: bool = False


@frozen
class CallerStarved(Event):
    """With faults off, a caller retried for as long as the promise allows, unanswered."""

    key: str
    detail: str
    after_ttl: bool = False


# Runs.


@frozen
class RunEvent(Event):
    run: str


@frozen
class RunStarted(RunEvent):
    policy: RetryPolicy | None = None
    secrets: tuple[str, ...] = ()
    """Credentials, which belong in neither stored state nor spans."""
    private: tuple[str, ...] = ()
    """Payload text, which does not belong in spans."""


@frozen
class RunRecorded(RunEvent):
    """The run's stored state, as somebody wrote or read it."""

    state: str
    results: tuple[str, ...] | None = None
    """The result of each operation that is recorded as done, if known."""
    pending: tuple[int, str] | None = None
    """The operation and payload that come next."""
    serialised: str = ""


@frozen
class StepTaken(RunEvent):
    name: str
    arguments: str = "{}"

    @property
    def decoded(self) -> Any:
        return json.loads(self.arguments)


@frozen
class OperationEvent(RunEvent):
    operation: int
    payload: str


@frozen
class ApprovalRequested(OperationEvent):
    approval_id: str


@frozen
class DecisionSent(OperationEvent):
    approved: bool


@frozen
class DecisionAcknowledged(OperationEvent):
    standing: bool | None = None
    """The decision that the system says stands, if it says."""


@frozen
class CallDropped(OperationEvent):
    """The run has reported that it finished without this call, which it never attempted."""


@frozen
class AttemptSent(OperationEvent):
    tool: str
    attempt_id: int
    key: str


@frozen
class AttemptAnswered(OperationEvent):
    attempt_id: int
    outcome: Outcome
    retry_after: float = 0.0


@frozen
class EffectCommitted(OperationEvent):
    result: str
    needs_approval: bool


@frozen
class RunDisrupted(RunEvent):
    """A worker on this run crashed, stalled or lost its store, so it may have lost a reply."""


@frozen
class SpanExported(RunEvent):
    name: str
    trace_id: str
    span_id: str
    parent_id: str | None
    linked_traces: tuple[str, ...] = ()
    text: str = ""
    """Every attribute and event of the span."""


@frozen
class SpanLost(RunEvent):
    """An export was dropped."""


@frozen
class RunSettled(RunEvent):
    """Faults have stopped, and the run has had every chance to finish."""

    output: str | None = None
    logged_attempts: tuple[int, ...] | None = None
