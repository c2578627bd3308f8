"""`trajectory_policy`: the right steps, with allowed tools, and none too early."""

from attrs import Factory, define, field

from retryproof.model import history
from retryproof.model.gates.contract import Contract
from retryproof.model.history import Violation
from retryproof.model.trajectory import Step


@define
class TrajectoryGate:
    contract: Contract = field(repr=False)
    steps: list[list[Step]] = Factory(list)
    approved: bool = False
    judged: bool = False

    def observe(self, event: history.RunEvent) -> Violation | None:
        contract = self.contract
        match event:
            case history.DecisionSent():
                self.approved |= event.approved
            case history.AttemptSent() if contract.allowed_tools is not None:
                self.judged = True
                if event.tool not in contract.allowed_tools:
                    return Violation("allowed_tools", f"{event.tool} is not an allowed tool")
            case history.StepTaken():
                self.judged |= bool(contract.forbidden_before_approval)
                if contract.trajectory:
                    self.steps.append([Step(event.name, event.decoded)])
                if event.name in contract.forbidden_before_approval and not self.approved:
                    message = f"{event.name} came before approval"
                    return Violation("nothing_forbidden_before_approval", message)
            case history.RunSettled() if contract.trajectory:
                self.judged = True
                if not contract.trajectory.matches(self.steps):
                    taken = ", ".join(step.name for (step,) in self.steps)
                    message = f"the steps [{taken}] do not match ({contract.trajectory.mode})"
                    return Violation("steps_match", message)
        return None
