"""A scripted model keeps a plan, under crashes, retries and approvals that nobody answers."""

import math
import random
from collections.abc import Callable
from typing import Any

from retryproof.model.faults import Fault
from retryproof.model.plans import situations
from retryproof.statemachines import scripts
from retryproof.statemachines.base import CALM, Machine, Rates, story
from retryproof.worlds.actions import Action
from retryproof.worlds.plans import OPTIONS, TOOL_FAULTS, PlanWorld
from retryproof.worlds.steplog import RACE
from retryproof.worlds.tally import Tally

_FLAKY_TOOLS = {"request": 0.45}
_STORMY = {"request": 0.35, "statement": 0.04, "crash": 0.02}


class PlanMachine(Machine):
    world_type = PlanWorld
    world: PlanWorld
    effort = 0.15

    def __init__(self) -> None:
        super().__init__()
        self.begun: list[Action] = []

    def require(self, tally: Tally) -> None:
        super().require(tally)
        tally.faults.update(dict.fromkeys((*TOOL_FAULTS, Fault.DUPLICATE_DELIVERY), 0))
        tally.situations.update(dict.fromkeys((*situations.names(), RACE), 0))

    @story
    def model_forgets_to_mark_steps(self) -> None:
        self.work([self.begin(scripts.forgetful)], _STORMY)

    @story
    def model_changes_its_mind(self) -> None:
        self.work([self.begin(scripts.fickle)])

    @story
    def model_pushes_against_its_graph(self) -> None:
        self.work([self.begin(scripts.reckless)], _FLAKY_TOOLS)

    @story
    def approvals_go_unanswered(self) -> None:
        """Mostly. An answer may also come in time, or while the request is being closed."""
        self.work([self.begin(scripts.insistent)])
        if self.chance(0.5):
            self.work([self.hand_over("intervene", message="m1")])
        for _ in range(2):
            names, answers = [], self.chance(0.25)
            if not answers or self.chance(0.5):
                self.pass_time(OPTIONS.approval_timeout + 1)
                names.append(self.hand_over("resume"))
                self.take_steps(names[0], self.random.randrange(3))
            if answers:
                names.append(self.hand_over("answer", *names, approved=self.chance(0.6)))
            self.work(names, _STORMY if self.chance(0.2) else CALM)

    @story
    def writes_fail(self) -> None:
        """Again and again a worker crashes or loses its store, and another carries on."""
        name = self.begin(self.random.choice((scripts.forgetful, scripts.fickle, scripts.reckless)))
        for _ in range(3):
            self.take_steps(name, self.random.randint(1, 4))
            if self.chance(0.35):
                self.crash(name)
            else:
                self.strike(name, last=self.chance(0.7))
                self.take_steps(name, self.random.randrange(4))
            if not self.world.busy(name):
                name = self.hand_over("resume")
        self.work([name], _FLAKY_TOOLS)

    @story
    def messages_arrive_at_once(self) -> None:
        """Two different steps want the same number."""
        first = self.begin(scripts.brief)
        self.take_steps(first, 20, until="request")
        for turn in "mn":
            one = self.hand_over("intervene", first, message=f"{turn}1")
            self.work([one, self.hand_over("intervene", first, one, message=f"{turn}2")])
        self.work([first])

    @story
    def writers_race(self) -> None:
        """The run is delivered again, and the user speaks up, while a worker is at it."""
        first = self.begin(self.random.choice((scripts.brief, scripts.fickle, scripts.reckless)))
        names = [first]
        self.take_steps(first, self.random.randrange(7))
        names.append(self.free_worker(*names))
        self.world.apply(self.begun[-1]._replace(worker=names[-1]))
        self.take_steps(names[-1], self.random.randrange(3))
        names.append(self.hand_over("intervene", *names, message="m1"))
        if self.chance(0.2):
            self.pass_time(self.world.lease + 1)
        self.work(names, _STORMY if self.chance(0.3) else _FLAKY_TOOLS)

    def begin(self, script: Callable[[random.Random], list[scripts.Turn]]) -> str:
        tenant, run = self.name_run(len(self.begun))
        for turn in script(self.random):
            self.world.apply(Action.of("script", "", None, tenant=tenant, run=run, **turn))
        name, on = self.free_worker(), self.chance(0.8)
        self.begun.append(Action.of("begin", name, tenant=tenant, run=run, auto_advance=on))
        self.world.apply(self.begun[-1])
        return name

    def hand_over(self, do: str, *others: str, **data: Any) -> str:
        """Give a worker a job that concerns the latest run."""
        name, given = self.free_worker(*others), self.begun[-1].arguments
        self.world.apply(Action.of(do, name, tenant=given["tenant"], run=given["run"], **data))
        return name

    def work(self, names: list[str], rates: Rates = CALM) -> None:
        """Interleave through the workers' backoffs."""
        for _ in range(12):
            self.interleave(names, rates)
            wait = self.world.simulation.next_deadline() - self.world.simulation.now
            if wait == math.inf or not any(map(self.world.busy, names)):
                return
            self.world.apply(Action("advance", seconds=wait))
