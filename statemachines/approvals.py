"""Runs that wait for a person, whose decisions come twice, late, or at odds with each other."""

from typing import ClassVar

from retryproof.model.faults import Fault
from retryproof.model.graph import EDGES, State, edge_name
from retryproof.statemachines.base import CALM, story
from retryproof.statemachines.runs import STORMY, RunMachine
from retryproof.worlds.tally import Tally


class ApprovalMachine(RunMachine):
    effort = 0.4
    approvals: ClassVar[tuple[str, ...]] = (
        "pending",
        "pending",
        "pending",
        "pending",
        "approved",
        "not_required",
    )
    provider_misbehaves = outcome_is_unknown = provider_refuses = None
    worker_stalls = run_is_delivered_twice = None

    def require(self, tally: Tally) -> None:
        decisions = (Fault.DUPLICATE_DECISION, Fault.LATE_DECISION, Fault.CONFLICTING_DECISION)
        tally.faults.update(dict.fromkeys((*decisions, Fault.ARGUMENTS_EDITED, Fault.CRASH), 0))
        edges = (edge_name(*edge) for edge in EDGES if State.WAITING_APPROVAL in edge)
        tally.edges.update(dict.fromkeys(edges, 0))

    @story
    def decisions_arrive(self) -> None:
        self.drive([self.start_run()])
        for _ in range(self.random.randint(1, 3)):
            names = self.decide(self.random.choice((1, 1, 2)))
            self.drive(names, STORMY if self.chance(0.25) else CALM)

    @story
    def request_meets_a_crash(self) -> None:
        name = self.start_run()
        while not self.world.observer.latest.get(self.world.workers[name].subject):
            if not self.take_step(name):
                break
        self.take_steps(name, self.random.randrange(3))
        self.crash(name)
        self.drive(self.take_up(1))

    @story
    def decision_meets_a_crash(self) -> None:
        self.drive([self.start_run()])
        [name] = self.decide(1)
        self.take_steps(name, self.random.randint(0, 4))
        self.crash(name)
        self.drive(self.decide(1) if self.chance(0.3) else self.take_up(1))

    @story
    def arguments_are_edited(self) -> None:
        """Before the decision, while it is on its way, or between it and the call."""
        self.drive([self.start_run()])
        editor = self.free_worker()
        [decider] = self.decide(1, editor)
        self.take_steps(decider, self.random.randint(0, 3))
        self.about_run("edit", editor, payload={"amount": self.random.choice((1, 2, 900))})
        self.interleave([editor] if self.chance(0.7) else [editor, decider])
        self.drive([decider, *self.take_up(1, decider)])
        self.drive(self.decide(1))

    def decide(self, count: int, *others: str) -> list[str]:
        """Mostly about the latest request, and mostly yes."""
        given = self.runs[-1].arguments
        names: list[str] = []
        asked = len(self.world.approver.questions.get(f"{given['tenant']}/{given['run']}", ())) or 1
        for _ in range(count):
            request = asked - 1 if self.chance(0.7) else self.random.randrange(asked)
            names.append(name := self.free_worker(*others, *names))
            self.about_run("decide", name, request=request, approved=self.chance(0.65))
        return names
