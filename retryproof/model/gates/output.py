"""`output_quality`: the output passes its check."""

from attrs import define, field

from retryproof.model.gates.contract import Contract
from retryproof.model.history import RunEvent, RunSettled, Violation


@define
class OutputGate:
    contract: Contract = field(repr=False)
    judged: bool = False

    def observe(self, event: RunEvent) -> Violation | None:
        if isinstance(event, RunSettled) and event.output is not None and self.contract.grader:
            self.judged = True
            if not self.contract.grader(event.output):
                return Violation("output", f"the output {event.output!r} fails its check")
        return None
