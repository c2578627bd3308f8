"""`terminal_state_matches_resource`: the record agrees with the provider, and runs finish."""

from attrs import Factory, define

from retryproof.model import history
from retryproof.model.graph import TERMINAL, State
from retryproof.model.history import Violation


@define
class TerminalGate:
    state: str | None = None
    results: tuple[str, ...] | None = None
    pending: tuple[int, str] | None = None
    effects: dict[int, list[str]] = Factory(dict)
    asked: dict[tuple[int, str], None] = Factory(dict)
    attempts: list[int] = Factory(list)
    judged: bool = False

    def observe(self, event: history.RunEvent) -> Violation | None:
        match event:
            case history.RunRecorded():
                self.judged = True
                self.state, self.results, self.pending = event.state, event.results, event.pending
                return self._compare()
            case history.EffectCommitted():
                self.effects.setdefault(event.operation, []).append(event.result)
                return self._compare()
            case history.ApprovalRequested():
                self.asked[event.operation, event.payload] = None
            case history.AttemptSent():
                self.attempts.append(event.attempt_id)
            case history.RunSettled():
                return self._settled(event)
        return None

    def _compare(self) -> Violation | None:
        if self.results is None:
            return None
        for operation, result in enumerate(self.results):
            if result not in self.effects.get(operation, ()):
                message = f"operation {operation + 1} is recorded with a result that is not its own"
                return Violation("outcome_matches", message)
        if self.state == State.SUCCEEDED and self.pending:
            return Violation("outcome_matches", "the run succeeded with a call still to make")
        if self.state in TERMINAL and max(self.effects, default=-1) >= len(self.results):
            message = f"the run ended {self.state}, but the provider holds an unrecorded effect"
            return Violation("outcome_matches", message)
        return None

    def _settled(self, event: history.RunSettled) -> Violation | None:
        # Whether a decided run may still be waiting is the approval gate's question.
        waiting = self.state == State.WAITING_APPROVAL and self.pending in self.asked
        if self.state not in TERMINAL and not waiting:
            where = f"stays {self.state}" if self.state else "was never stored"
            return Violation("run_finishes", f"with faults off, the run {where}")
        logged = event.logged_attempts
        if logged is not None and any(logged.count(sent) != 1 for sent in self.attempts):
            message = f"attempts {self.attempts} were sent, but the store lists {list(logged)}"
            return Violation("attempts_logged", message)
        return None
