"""`retry_classification`: only edges of the graph, and only retries that the policy allows."""

from attrs import Factory, define

from retryproof.model import history
from retryproof.model.graph import EDGES, State
from retryproof.model.history import Violation
from retryproof.model.policy import Outcome, RetryPolicy

_ROUNDING = 0.01


@define
class _Operation:
    first_sent: float
    last_sent: float
    attempts: int = 0
    answer: history.AttemptAnswered | None = None
    disrupted: bool = False
    """The runner may have lost the last answer before it could store it."""


@define
class RetryGate:
    policy: RetryPolicy | None = None
    state: str | None = None
    last_attempt_id: int = 0
    operations: dict[int, _Operation] = Factory(dict)

    @property
    def judged(self) -> bool:
        return self.state is not None or bool(self.operations)

    def observe(self, event: history.RunEvent) -> Violation | None:
        match event:
            case history.RunStarted():
                self.policy = event.policy
            case history.RunRecorded() if event.state != self.state:
                edge, self.state = (self.state or State.PENDING, event.state), event.state
                if edge[0] != edge[1] and edge not in EDGES:
                    return Violation("graph_edges", "the run went from {} to {}".format(*edge))
            case history.AttemptSent():
                return self._sent(event)
            case history.AttemptAnswered() if event.attempt_id == self.last_attempt_id:
                self.operations[event.operation].answer = event
            case history.RunDisrupted():
                for operation in self.operations.values():
                    operation.disrupted = True
        return None

    def _sent(self, event: history.AttemptSent) -> Violation | None:
        operation = self.operations.setdefault(event.operation, _Operation(event.time, event.time))
        violation = self._retry(operation, event.time) if operation.attempts else None
        if event.attempt_id <= self.last_attempt_id:
            violation = Violation("within_policy", f"attempt id {event.attempt_id} was used again")
        self.last_attempt_id = event.attempt_id
        self.operations[event.operation] = _Operation(
            operation.first_sent, event.time, operation.attempts + 1
        )
        return violation

    def _retry(self, operation: _Operation, now: float) -> Violation | None:
        answer = None if operation.disrupted else operation.answer
        if answer and answer.outcome == Outcome.PERMANENT:
            return Violation("no_permanent_retry", "a permanent error was retried")
        if answer and answer.retry_after and now < answer.time + answer.retry_after - _ROUNDING:
            return Violation("within_policy", "a retry came before Retry-After")
        if self.policy is None:
            return None
        if operation.attempts >= self.policy.attempts:
            message = f"attempt {operation.attempts + 1} of {self.policy.attempts} was sent"
            return Violation("within_policy", message)
        if now < operation.last_sent + self.policy.delay(operation.attempts, 1) - _ROUNDING:
            return Violation("within_policy", "a retry came before its backoff had passed")
        if now > operation.first_sent + self.policy.deadline + _ROUNDING:
            return Violation("within_policy", "a retry came after the deadline")
        return None
