"""Runs that retry, crash and recover, against each kind of provider."""

import math
from typing import Any, ClassVar

from retryproof.model.faults import Fault
from retryproof.model.graph import EDGES, State, edge_name
from retryproof.model.profiles import DAY, PROFILES
from retryproof.statemachines.base import CALM, Machine, Rates, story
from retryproof.worlds.actions import Action
from retryproof.worlds.base import FOR_EVER, step
from retryproof.worlds.runs import RunWorld
from retryproof.worlds.tally import Tally

STORMY = {"request": 0.55, "statement": 0.03, "crash": 0.02}
_POLICIES: tuple[dict[str, Any], ...] = (
    {},
    {},
    {"attempts": 1},
    {"attempts": 2},
    {"attempts": 4, "backoff": 10.0, "deadline": 60.0},
    {"backoff": 2 * DAY, "deadline": 20 * DAY},
    {"attempts": 2, "backoff": 3 * DAY, "deadline": 20 * DAY},
)


class RunMachine(Machine):
    world_type = RunWorld
    world: RunWorld
    effort = 0.5
    providers: ClassVar[tuple[str, ...]] = ("stripe", "ecs", "ietf", "none")
    approvals: ClassVar[tuple[str, ...]] = ("not_required",)
    """What a call may say about approval."""

    def __init__(self) -> None:
        super().__init__()
        self.runs: list[Action] = []

    def require(self, tally: Tally) -> None:
        super().require(tally)
        faults = (Fault.KEY_EXPIRY, Fault.TRACE_CONTEXT_LOST, Fault.SPAN_EXPORT_LOST)
        more = (Fault.DUPLICATE_DELIVERY, Fault.PAUSE_PAST_LEASE, *PROFILES["stripe"].faults)
        tally.faults.update(dict.fromkeys((*faults, *more), 0))
        edges = (edge_name(*edge) for edge in EDGES if State.WAITING_APPROVAL not in edge)
        tally.edges.update(dict.fromkeys(edges, 0))

    @story
    def provider_misbehaves(self) -> None:
        if self.chance(0.2):
            self.world.apply(Action("lose_span"))
        self.drive([self.start_run()], STORMY)

    @story
    def outcome_is_unknown(self) -> None:
        """Attempt after attempt goes unanswered. Late requests land at the worst moment."""
        self.keep_failing(self.random.choice((Fault.RESPONSE_LOST, Fault.LATE_ARRIVAL)))

    @story
    def provider_refuses(self) -> None:
        refusals = (Fault.RATE_LIMITED, Fault.VALIDATION_ERROR, Fault.PERMISSION_ERROR)
        self.keep_failing(self.random.choice((*refusals, Fault.RATE_LIMITED, Fault.SERVER_ERROR)))

    @story
    def worker_crashes(self) -> None:
        """And another takes the run up, or two do."""
        name = self.start_run()
        self.drive(
            [name], {"request": 0.6}, most=self.some_steps() // self.random.choice((1, 1, 4))
        )
        self.crash(name)
        if self.chance(0.7):
            self.pass_time(self.world.lease + 1)
        self.drive(self.take_up(self.random.choice((1, 1, 2))), STORMY)

    @story
    def worker_stalls(self) -> None:
        """It comes back to life while another is taking its run over."""
        for steps in (self.some_steps() // 8 + 1, self.some_steps() // 3 + 2):
            name = self.start_run()
            self.take_steps(name, 60, until="request")
            if self.chance(0.8):
                self.take_step(name, {"request": 0.2})
                self.take_steps(name, self.random.choice((0, 0, 0, 1, 2)))
            self.pass_time(self.world.lease + 1)
            others = self.take_up(1, name)
            self.drive(others, most=steps)
            self.interleave([name])
            self.drive([name, *others], STORMY if self.chance(0.3) else CALM)

    @story
    def run_is_delivered_twice(self) -> None:
        name = self.start_run()
        self.drive([name], STORMY, most=self.random.choice((0, self.some_steps())))
        self.drive([name, *self.take_up(self.random.choice((1, 2)), name)], STORMY)

    def keep_failing(self, fault: Fault) -> None:
        world, name = self.world, self.start_run()
        for _ in range(self.random.choice((1, 2, 5))):
            if not world.drain(lambda: self._at_request(name), FOR_EVER, only=name):
                break
            world.apply(step(name, fault))
            if self.chance(0.2):
                self.take_steps(name, 20, until="request")
                self.pass_time(world.policy.deadline * (not world.points(name)))
        self.take_steps(name, 60)
        self.drive([name])

    def _at_request(self, name: str) -> bool:
        points = self.world.points(name)
        return not self.world.busy(name) or bool(points and points[0].kind == "request")

    def some_steps(self) -> int:
        """A line of Python does less than a statement does."""
        return self.random.randrange(36 if self.world.stage.backend.preempts_lines else 16)

    def start_run(self) -> str:
        """Operations share payloads, which does not make them the same."""
        choice = self.random.choice
        if not self.runs:
            setting = {"provider": choice(self.providers), "policy": choice(_POLICIES)}
            self.world.apply(Action.of("configure", "", None, **setting))
        tenant, run = self.name_run(len(self.runs))
        calls = [
            {"tool": "refund", "payload": self.payload(), "approval": choice(self.approvals)}
            for _ in range(choice((1, 1, 2)))
        ]
        name = self.free_worker()
        given = {"tenant": tenant, "run": run, "input": "Refund the order", "calls": calls}
        self.runs.append(Action.of("start", name, None, **given))
        self.world.apply(self.runs[-1])
        return name

    def payload(self) -> dict[str, Any]:
        return {"amount": self.random.choice((1, 1, 2)), "card": "4242 4242 4242 4242"}

    def about_run(self, do: str, name: str, fault: Fault | None = None, **data: Any) -> bool:
        """Give a worker a job that concerns the latest run."""
        given = self.runs[-1].arguments
        action = Action.of(do, name, fault, tenant=given["tenant"], run=given["run"], **data)
        return self.world.apply(action)

    def take_up(self, count: int, *others: str) -> list[str]:
        """Workers that come to the latest run: by a queue, by a sweep, or by a repeated request."""
        names: list[str] = []
        for _ in range(count):
            names.append(name := self.free_worker(*others, *names))
            way = self.random.random()
            fault = Fault.TRACE_CONTEXT_LOST if way < 0.2 else None
            if way > 0.6:
                self.world.apply(Action("recover", name))
            elif way > 0.45 or not self.about_run("deliver", name, fault):
                self.world.apply(self.runs[-1]._replace(worker=name))
        return names

    def drive(self, names: list[str], rates: Rates = CALM, most: int = 150) -> None:
        """Interleave through the workers' sleeps, which some oversleep. Stray requests join in."""
        world, limit = self.world, self.world.steps + most
        while world.steps < limit:
            strays = [name for name in world.workers if name[0] == "N" and self.chance(0.5)]
            self.interleave([*names, *strays], rates, limit - world.steps)
            wait = world.simulation.next_deadline() - world.simulation.now
            if world.steps >= limit or wait == math.inf or not any(map(world.busy, names)):
                return
            if rates and self.chance(0.15):
                wait += self.random.choice((world.policy.deadline, 2 * DAY))
            world.apply(Action("advance", seconds=wait))
