"""The rules that a store of steps must keep: each step once, and as it was written."""

from collections.abc import Sequence

from attrs import Factory, define

from retryproof.model.history import Violation
from retryproof.model.plans import events
from retryproof.model.plans.steps import StepRecord


@define
class Storage:
    """A step is known when it is acknowledged or, if its writer never learnt of that, next read."""

    known: list[StepRecord] = Factory(list)
    offered: dict[StepRecord, None] = Factory(dict)
    taken: int = 0
    """The highest number that the store has said it holds."""
    owed: dict[str, int] = Factory(dict)
    """For each reader: how many steps the store had admitted to when its read began."""

    def observe(self, event: events.PlanEvent) -> Violation | None:
        match event:
            case events.StepOffered():
                self.offered[event.step] = None
            case events.StepAnswered():
                self.taken = max(self.taken, event.step.number)
                return self._acknowledged(event.step) if event.stored else None
            case events.ReadBegan():
                self.owed[event.reader] = max(self.taken, len(self.known))
            case events.LogRead():
                return self._read(event.steps, self.owed.pop(event.reader))
        return None

    def _acknowledged(self, step: StepRecord) -> Violation | None:
        if step.number == len(self.known) + 1:
            self.known.append(step)
            return _repetition(self.known)
        if self.known[step.number - 1 : step.number] != [step]:
            return Violation("step_once", f"two writers both stored step {step.number}")
        return None

    def _read(self, steps: tuple[StepRecord, ...], owed: int) -> Violation | None:
        if violation := _repetition(steps):
            return violation
        numbers = [step.number for step in steps]
        if numbers != list(range(1, max(len(steps), owed) + 1)):
            message = f"the store held at least {owed} steps, but lists {numbers}"
            return Violation("step_survives", message)
        for step in steps:
            if violation := self._unchanged(step):
                return violation
        self.known += steps[len(self.known) :]
        return None

    def _unchanged(self, step: StepRecord) -> Violation | None:
        known = self.known[step.number - 1 : step.number]
        if step in (known or self.offered):
            return None
        for written in known or self.offered:
            if (written.number, written.kind, written.data) == (step.number, step.kind, step.data):
                return Violation(
                    "step_survives",
                    f"step {step.number} was written with the index {written.plan_step_index}, "
                    f"but is read with {step.plan_step_index!r}",
                )
        return Violation("step_survives", f"step {step.number} is not read as it was written")


def _repetition(steps: Sequence[StepRecord]) -> Violation | None:
    """A step's data names its turn or its call, so no two steps have the same."""
    numbers: set[int] = set()
    contents: set[tuple[str, str]] = set()
    for step in steps:
        if (step.kind, step.data) in contents:
            return Violation("step_once", f"one {step.kind} step is in the log twice")
        if step.number in numbers:
            return Violation("step_once", f"two steps have the number {step.number}")
        numbers.add(step.number)
        contents.add((step.kind, step.data))
    return None
