"""`approval`: nothing happens that a person did not approve, and their word is kept."""

from attrs import Factory, define

from retryproof.model import history
from retryproof.model.graph import State
from retryproof.model.history import Violation


@define
class _Request:
    approval_id: str
    possible: tuple[bool, ...] = ()
    """The decisions that may be the first: several, while they race or a reply is lost."""
    acknowledged: bool = False

    def settle(self, decision: bool) -> bool:
        """Narrow the possibilities to `decision`, if it is one of them."""
        if decision not in self.possible:
            return False
        self.possible, self.acknowledged = (decision,), True
        return True


@define
class ApprovalGate:
    secrets: tuple[str, ...] = ()
    requests: dict[tuple[int, str], _Request] = Factory(dict)
    """By operation and payload, so that changed parameters have no approval."""
    waiting_for: tuple[int, str] | None = None
    judged: bool = False

    def observe(self, event: history.RunEvent) -> Violation | None:
        match event:
            case history.RunStarted():
                self.secrets = event.secrets
            case history.ApprovalRequested():
                self.judged = True
                call = (event.operation, event.payload)
                known = self.requests.setdefault(call, _Request(event.approval_id))
                if known.approval_id != event.approval_id:
                    return Violation("pause_keeps_identity", "a pending call came back renamed")
            case history.DecisionSent():
                request = self.requests[event.operation, event.payload]
                if not request.acknowledged:
                    request.possible = tuple(sorted({*request.possible, event.approved}))
            case history.DecisionAcknowledged():
                request = self.requests[event.operation, event.payload]
                request.acknowledged = True
                if event.standing is not None and not request.settle(event.standing):
                    return Violation("first_decision_stands", "the first decision was replaced")
            case history.CallDropped():
                # If a rejection raced with an approval, the run has now said which came first.
                self.requests[event.operation, event.payload].settle(False)
            case history.EffectCommitted() if event.needs_approval:
                return self._effect(event)
            case history.RunRecorded():
                return self._recorded(event)
            case history.RunSettled() if self.waiting_for in self.requests:
                if self.requests[self.waiting_for].acknowledged:
                    return Violation("decision_survives", "a decided run still waits for approval")
        return None

    def _effect(self, event: history.EffectCommitted) -> Violation | None:
        self.judged = True
        request = self.requests.get((event.operation, event.payload))
        if request and request.settle(True):
            return None
        if request:
            why = "after a rejection" if request.possible else "while approval was pending"
        elif any(operation == event.operation for operation, _ in self.requests):
            why = "with arguments that nobody approved"
        else:
            why = "without asking for approval"
        return Violation("approved_before_effect", f"an effect was made {why}")

    def _recorded(self, event: history.RunRecorded) -> Violation | None:
        self.waiting_for = event.pending if event.state == State.WAITING_APPROVAL else None
        if any(secret in event.serialised for secret in self.secrets):
            return Violation("no_stored_credential", "the stored run holds a credential")
        if event.state == State.REJECTED and event.pending:
            request = self.requests.get(event.pending)
            if not (request and request.settle(False)):
                return Violation("first_decision_stands", "a call that nobody refused was rejected")
        return None
