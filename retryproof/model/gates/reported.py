"""`terminal_state_matches_resource`, for a run that is known only by what it reports."""

from attrs import define, frozen

from retryproof.model import history, rules
from retryproof.model.gates import RunChecker
from retryproof.model.gates.contract import Gate
from retryproof.model.gates.terminal import TerminalGate
from retryproof.model.history import Violation


@frozen
class FinishReported(history.RunEvent):
    done: frozenset[int] | None
    """The operations that the run says have happened, if it says."""
    owed: frozenset[int]
    """The operations that nothing gave it a reason to leave undone."""


@define
class ReportedGate(TerminalGate):
    def observe(self, event: history.RunEvent) -> Violation | None:
        if not isinstance(event, FinishReported):
            return super().observe(event)
        made = set(self.effects)
        done = made if event.done is None else event.done
        problems = {
            "reports a refund that the provider does not hold": done - made,
            "finished, but the provider holds a refund that it does not report": made - done,
            "finished without a refund that nobody refused and nothing stopped": event.owed - made,
        }
        text = next((text for text, operations in problems.items() if operations), None)
        return Violation("outcome_matches", f"the run {text}") if text else None


class ReportChecker(RunChecker):
    def _open(self, run: str) -> dict[str, Gate]:
        gates = super()._open(run)
        gates[rules.TERMINAL_STATE] = ReportedGate()
        return gates
