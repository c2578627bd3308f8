"""The seven gates. Each reads the events of one run, and knows nothing of the runner."""

from collections.abc import Iterable

from attrs import Factory, define, field

from retryproof.model import history, rules
from retryproof.model.gates.approval import ApprovalGate
from retryproof.model.gates.contract import Contract, Gate
from retryproof.model.gates.idempotency import IdempotencyGate
from retryproof.model.gates.output import OutputGate
from retryproof.model.gates.retry import RetryGate
from retryproof.model.gates.terminal import TerminalGate
from retryproof.model.gates.trace import TraceGate
from retryproof.model.gates.trajectory import TrajectoryGate
from retryproof.model.history import Violation

__all__ = ["Contract", "RunChecker"]


@define
class RunChecker:
    contract: Contract = field(factory=Contract, repr=False)
    runs: dict[str, dict[str, Gate]] = Factory(dict)
    key_owners: dict[str, tuple[str, int]] = Factory(dict)

    def observe(self, event: history.Event) -> list[Violation]:
        if not isinstance(event, history.RunEvent):
            return []
        gates = self.runs.get(event.run) or self._open(event.run)
        return [found for gate in gates.values() if (found := gate.observe(event))]

    def judged(self) -> set[str]:
        return {name for run in self.runs.values() for name, gate in run.items() if gate.judged}

    def results(self, violations: Iterable[Violation]) -> dict[str, str]:
        failed = {rules.RULES[violation.rule].gate for violation in violations}
        judged = self.judged()
        return {
            gate: "fail" if gate in failed else "pass" if gate in judged else "not-applicable"
            for gate in rules.GATES
        }

    def _open(self, run: str) -> dict[str, Gate]:
        self.runs[run] = {
            rules.OUTPUT: OutputGate(self.contract),
            rules.TRAJECTORY: TrajectoryGate(self.contract),
            rules.RETRY: RetryGate(),
            rules.IDEMPOTENCY: IdempotencyGate(self.key_owners),
            rules.APPROVAL: ApprovalGate(),
            rules.TRACE: TraceGate(),
            rules.TERMINAL_STATE: TerminalGate(),
        }
        return self.runs[run]
