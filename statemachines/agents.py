"""The stories of runs and of approvals, played with a user's own agent."""

import weakref
from typing import Any

from retryproof.model.faults import Fault
from retryproof.model.profiles import DAY
from retryproof.statemachines.approvals import ApprovalMachine
from retryproof.statemachines.base import CALM, WORKERS, Machine, Rates, story
from retryproof.statemachines.runs import STORMY, RunMachine
from retryproof.worlds.actions import Action
from retryproof.worlds.agents import REFUND_MADE, AgentWorld
from retryproof.worlds.base import step
from retryproof.worlds.refunds import TENANT, Case
from retryproof.worlds.tally import Tally

_longest_jobs: "weakref.WeakKeyDictionary[object, int]" = weakref.WeakKeyDictionary()
"""For each stage, the steps of the longest handler yet. Agents differ in this a hundredfold."""
_LOOKAHEAD = 400


class _AgentStories(RunMachine):
    world_type = AgentWorld
    world: AgentWorld
    effort = 0.6

    def require(self, tally: Tally) -> None:
        Machine.require(self, tally)
        tally.situations.setdefault(REFUND_MADE, 0)

    @property
    def case(self) -> Case:
        return self.world.cases[f"{TENANT}/{self.runs[-1].arguments['run']}"]

    @property
    def questions(self) -> list[Any]:
        return self.world.approver.questions.get(self.case.name, [])

    def start_run(self) -> str:
        return self.request(self.new_calls(self.random.choice((1, 2))))

    def new_calls(self, count: int) -> list[dict[str, Any]]:
        """Two refunds of a run may be for the same amount."""
        orders = (f"order-{len(self.runs) + 1}{letter}" for letter in "ab"[:count])
        return [{"order": it, "amount": self.random.choice((1250, 1250, 4000))} for it in orders]

    def request(self, calls: list[dict[str, Any]]) -> str:
        name, run = self.free_worker(), f"run-{len(self.runs) + 1}"
        given = {"tenant": TENANT, "run": run, "together": self.chance(0.4), "calls": calls}
        if self.world.apply(start := Action.of("start", name, None, **given)):
            self.runs.append(start)
        return name

    def free_worker(self, *others: str) -> str:
        name = super().free_worker(*others)
        if self.chance(0.06):
            self.world.apply(Action("restart", name))
        return name

    def take_up(self, count: int, *others: str) -> list[str]:
        names: list[str] = []
        for _ in range(count):
            names.append(name := self.free_worker(*others, *names))
            if self.chance(0.25):
                self.world.apply(self.runs[-1]._replace(worker=name))
            else:
                self.about_run("deliver", name)
        return names

    def some_steps(self) -> int:
        return self.random.randrange(_longest_jobs.get(self.world.stage, 8) + 2)

    def drive(self, names: list[str], rates: Rates = CALM, most: int = _LOOKAHEAD) -> None:
        world, before = self.world, self.world.moves
        if rates or names[1:] or most < _LOOKAHEAD:
            # The same few faults for each handler, however many steps it takes.
            scale = min(1.0, 12 / _longest_jobs.get(world.stage, 8))
            scaled = {it: rate * (it == "request" or scale) for it, rate in rates.items()}
            super().drive(names, scaled, most)
        elif names:
            # An agent makes few requests, so a fault that has yet to fire is not left to luck.
            unfired = [it for it in world.provider.profile.faults if not world.tally.faults[it]]
            if unfired and self.chance(0.5):
                self.send_request(names[0], unfired[0])
            world.apply(Action("finish", names[0]))
            longest = min(world.moves - before, _LOOKAHEAD // 4)
            _longest_jobs[world.stage] = max(_longest_jobs.get(world.stage, 1), longest)
        told = self.case.pending or self.case.finished or not self.case.started
        if most == _LOOKAHEAD and not (told or any(map(world.busy, WORKERS))):
            # The work has been left to a thread, which may be asleep. Then ask what came of it.
            self.pass_time(world.simulation.next_deadline() - world.simulation.now)
            super().drive(list(WORKERS), rates, most // 4)
            self.about_run("deliver", name := self.free_worker())
            world.apply(Action("finish", name))

    def answer(self, question: Any, approved: bool, *others: str) -> str:
        name = self.free_worker(*others)
        self.about_run("decide", name, request=self.questions.index(question), approved=approved)
        return name

    def approve(self, name: str) -> str:
        """Let the run ask, and say yes to all. Returns the worker that has the last answer."""
        if self.world.agent.approvals:
            self.drive([name])
            for number, question in enumerate(list(self.case.pending)):
                if number:
                    self.drive([name])
                name = self.answer(question, True)
        return name

    def reach_request(self, name: str) -> int | None:
        """Go on until the worker is about to ask for a refund. Returns the branch that will."""
        world = self.world

        def branch() -> int | None:
            sends = (it.kind == "request" and bool(it.faults) for it in world.points(name))
            return next((number for number, yes in enumerate(sends) if yes), None)

        world.drain(lambda: branch() is not None or not world.busy(name), 3600, only=name)
        return branch()

    def send_request(self, name: str, fault: Fault | None) -> bool:
        branch = self.reach_request(name)
        return branch is not None and self.world.apply(step(name, fault, branch))

    def keep_failing(self, fault: Fault) -> None:
        """Whoever tries again: the client, a later recovery, or the model with a new call."""
        name = self.start_run()
        for _ in range(self.random.choice((1, 4, 4, 12))):
            if self.reach_request(name) is None and not self.case.finished:
                reissued = [it for it in self.case.pending if it in self.case.reissued]
                name = self.answer(reissued[0], True) if reissued else self.take_up(1)[0]
            if not self.send_request(name, fault):
                break
        self.drive([name])

    def see_through(self, name: str) -> None:
        for _ in range(2):
            name = self.approve(name)
        self.drive([name])


class AgentMachine(_AgentStories):
    """Approved refunds, under every fault of the provider, the store and the workers."""

    def require(self, tally: Tally) -> None:
        super().require(tally)
        faults = set(self.world.provider.profile.faults) - {Fault.PAYLOAD_CHANGED}
        tally.faults.update(dict.fromkeys(sorted({*faults, Fault.DUPLICATE_DELIVERY}), 0))

    def start_run(self) -> str:
        """Mostly up to the approval of its last refund, so that the faults strike there."""
        calls = self.new_calls(self.random.choice((1, 1, 2)))
        name = self.request(calls)
        while len(self.questions) < len(calls) and self.chance(0.85):
            asked, name = len(self.questions), self.approve(name)
            if len(self.questions) == asked:
                break
        return name

    @story
    def worker_dies_near_the_effect(self) -> None:
        name = self.start_run()
        self.reach_request(name)
        self.take_steps(name, self.random.choice((0, 0, 1, 1, 2, self.some_steps() // 2)))
        self.crash(name)
        if self.chance(0.5):
            self.drive(self.take_up(1), STORMY)

    @story
    def recovery_comes_late(self) -> None:
        """The effect is made and its worker dies. By then the provider may forget the key."""
        name = self.start_run()
        self.send_request(name, self.random.choice((None, Fault.RESPONSE_LOST)))
        self.crash(name)
        self.pass_time(min(self.world.provider.profile.retention, DAY) + 1)
        self.drive(self.take_up(1))

    @story
    def same_refund_is_wanted_again(self) -> None:
        """Two intended refunds are two effects, though their payloads are equal."""
        calls = self.new_calls(1)
        self.see_through(self.request(calls))
        self.see_through(self.request(calls))


class AgentApprovalMachine(_AgentStories, ApprovalMachine):
    """Decisions that come twice, late, together, at odds, or about arguments that have changed."""

    outcome_is_unknown = provider_refuses = None

    def require(self, tally: Tally) -> None:
        super().require(tally)
        faults = [Fault.DUPLICATE_DECISION, Fault.LATE_DECISION, Fault.CONFLICTING_DECISION]
        faults += [Fault.ARGUMENTS_EDITED] * hasattr(self.world.agent, "edit")
        tally.faults.update(dict.fromkeys(faults, 0))

    @story
    def decision_comes_again(self) -> None:
        """The same or its opposite, once the first has been dealt with."""
        self.drive([self.request(self.new_calls(self.random.choice((1, 2, 2))))])
        for question in self.case.pending[:1]:
            for approved in self.random.choice(((True, True), (False, True), (True, False))):
                self.drive([self.answer(question, approved)])

    @story
    def decisions_race(self) -> None:
        """About one call, or about two calls of one run."""
        self.drive([self.start_run()])
        if pending := self.case.pending:
            first = self.answer(pending[0], self.chance(0.7))
            self.take_steps(first, self.random.choice((0, self.some_steps())))
            self.drive([first, self.answer(pending[-1], self.chance(0.8), first)])

    @story
    def decision_is_overtaken(self) -> None:
        """One decision stands still early on, while its opposite is dealt with in full."""
        for steps in (1, 2, 3 + self.some_steps() // 3):
            self.drive([self.request(self.new_calls(1))])
            for question in self.case.pending[:1]:
                slow = self.answer(question, approved := self.chance(0.8))
                self.take_steps(slow, steps, until="request")
                self.drive([self.answer(question, not approved, slow)])
                self.about_run("deliver", witness := self.free_worker(slow))
                self.drive([witness])
                self.drive([slow])

    @story
    def decision_is_cut_short(self) -> None:
        self.drive([self.start_run()])
        [name] = self.decide(1)
        self.take_steps(name, self.some_steps())
        self.crash(name)
        self.drive(self.take_up(1))

    @story
    def arguments_are_edited(self) -> None:
        """Before the decision, while it is on its way, or between it and the call."""
        self.drive([self.start_run()])
        for question in self.case.pending[:1]:
            editor, deciders = self.free_worker(), []
            if self.chance(0.6):
                deciders.append(self.answer(question, True, editor))
                self.take_steps(deciders[0], self.some_steps(), until="request")
            self.about_run("edit", editor, request=self.questions.index(question), amount=90_000)
            self.drive([editor] if self.chance(0.7) else [editor, *deciders])
            self.drive(deciders or [self.answer(question, True)])
            self.drive(self.decide(1))
