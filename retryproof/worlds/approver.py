"""The person who approves calls.

Faults: a decision that is repeated, that contradicts an earlier one, or that comes after the run
has moved on.
"""

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from retryproof.model import history
from retryproof.model.faults import Fault
from retryproof.worlds.actions import Action

if TYPE_CHECKING:
    from retryproof.worlds.runs import RunWorld


class Question(NamedTuple):
    approval_id: str
    operation: int
    payload: str


class Approver:
    def __init__(self, world: "RunWorld") -> None:
        self._world = world
        self.questions: dict[str, list[Question]] = {}
        """What each run has asked, in order."""
        self.answers: set[tuple[str, Question, bool]] = set()
        self.unacknowledged: dict[str, Action] = {}

    def state(self) -> Hashable:
        return repr(sorted(self.questions.items())), frozenset(self.unacknowledged)

    def asked(self, run: str, question: Question, answer: bool | None) -> None:
        """`answer` is given on the spot, if at all."""
        questions = self.questions.setdefault(run, [])
        if question not in questions:
            questions.append(question)
        now, about = self._world.simulation.now, (question.operation, question.payload)
        self._world.record(history.ApprovalRequested(now, run, *about, question.approval_id))
        if answer is not None:
            self._world.record(history.DecisionSent(now, run, *about, answer))

    def send(self, run: str, question: Question, action: Action, *, late: bool) -> None:
        world, approved = self._world, action.arguments["approved"]
        world.fired(Fault.DUPLICATE_DECISION, (run, question, approved) in self.answers)
        world.fired(Fault.CONFLICTING_DECISION, (run, question, not approved) in self.answers)
        world.fired(Fault.LATE_DECISION, late)
        self.answers.add((run, question, approved))
        self.unacknowledged[action.data] = action
        about = (question.operation, question.payload)
        world.record(history.DecisionSent(world.simulation.now, run, *about, approved))

    def acknowledged(
        self, run: str, question: Question, action: Action, standing: bool | None
    ) -> None:
        self.unacknowledged.pop(action.data, None)
        now, about = self._world.simulation.now, (question.operation, question.payload)
        self._world.record(history.DecisionAcknowledged(now, run, *about, standing))
