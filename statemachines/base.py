"""What every machine does: hold a world, and interleave its workers.

Hypothesis chooses a rule and a seed. The rule then plays a short story of many actions, drawing
the details from that seed, because a draw from Hypothesis costs more than an action does.
"""

import math
import random
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, ClassVar, TypeVar

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from retryproof.errors import UsageError
from retryproof.interface import Adapter
from retryproof.model.faults import Fault
from retryproof.model.history import Violation
from retryproof.simulation.stage import Stage
from retryproof.worlds.actions import Action
from retryproof.worlds.base import World, step
from retryproof.worlds.tally import Tally

WORKERS = ("A", "B", "C")
Rates = Mapping[str, float]
"""The chance of a fault at each kind of step, and under "crash" of a crash before any step."""
CALM: Rates = {}
_SEEDS = st.integers(0, 2**32)
Self = TypeVar("Self", bound="Machine")


def story(play: Callable[[Self], None]) -> Any:
    """A rule that draws whatever it needs from `self.random`."""

    def seeded(self: Self, seed: int) -> None:
        self.random.seed(self.random.getrandbits(64) ^ seed)
        play(self)

    seeded.__name__, seeded.__doc__ = play.__name__, play.__doc__
    return rule(seed=_SEEDS)(seeded)


class Machine(RuleBasedStateMachine):
    adapter: ClassVar[type[Adapter]]
    """Set in a subclass that is run by itself."""
    world_type: ClassVar[type[World]]
    effort: ClassVar[float] = 1.0
    """Its share of a profile's examples."""
    stage: ClassVar[Stage | None] = None
    """Set by the driver. Without one, as under `TestCase`, each example opens its own."""
    world: World

    def __init__(self) -> None:
        super().__init__()
        self.random = random.Random(0)
        self._resources = ExitStack()
        self._joint = ""
        if self.stage is None:
            if not hasattr(self, "adapter"):
                raise UsageError(f"{type(self).__name__} must set `adapter`")
            stage = self._resources.enter_context(Stage.open(self.adapter))
            self.attach(self.world_type(stage))

    def attach(self, world: World) -> World:
        """Begin an example."""
        self.world = self._resources.enter_context(world)
        self.require(world.tally)
        if self.invariants:
            world.after_action = self._check_own_invariants
        return world

    def require(self, tally: Tally) -> None:
        """Name the faults and situations without which a pass would be empty."""
        tally.faults.setdefault(Fault.CRASH, 0)

    def teardown(self) -> None:
        with self._resources:
            if sys.exception() is None:
                self.world.settle()

    def _check_own_invariants(self) -> None:
        for invariant in self.invariants:
            try:
                if all(holds(self) for holds in invariant.preconditions):
                    invariant.function(self)
            except AssertionError as error:
                message = f"{invariant.function.__name__} does not hold: {error}"
                self.world.report(Violation("invariant", message.partition("\n")[0].rstrip(": ")))

    # The parts of a story.

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def name_run(self, number: int) -> tuple[str, str]:
        """A tenant and a run id. Two runs in turn share the id, or read alike when joined."""
        run, second = f"r{number // 2 + 1}", number % 2
        if not second:
            self._joint = self.random.choice(":::-|._") if number and self.chance(0.6) else ""
        if joint := self._joint:
            return (f"acme{joint}eu", run) if second else ("acme", f"eu{joint}{run}")
        return ("acme", "globex")[second], run

    def free_worker(self, *others: str) -> str:
        """A worker with no job, and not one of `others`. If all are at work, one is stopped."""
        world = self.world
        names = [name for name in WORKERS if name not in others]
        name = self.random.choice([name for name in names if not world.busy(name)] or names)
        if world.busy(name) and self.chance(0.7):
            self.interleave([name])
        wounded = name in world.workers and world.workers[name].wounded
        if world.busy(name) or self.chance(0.7 if wounded else 0.04):
            self.crash(name)
        return name

    def crash(self, name: str) -> None:
        self.world.apply(Action("crash", name))

    def pass_time(self, seconds: float) -> None:
        if 0 < seconds < math.inf:
            self.world.apply(Action("advance", seconds=round(seconds, 3) or seconds))

    def take_step(self, name: str, rates: Rates = CALM, most: int = 1) -> int:
        """Returns the steps taken, which may be up to `most` where no fault can strike."""
        points = self.world.points(name)
        if not points:
            return 0
        branch, fault = self.random.randrange(len(points)) if points[1:] else 0, None
        point, fired = points[branch], self.world.tally.faults
        if rates and self.chance(rates.get("crash", 0)):
            self.crash(name)
            return 1
        if point.faults:
            # A fault that is seldom possible is not left to luck.
            rarest = min(point.faults, key=fired.__getitem__)
            if not fired[rarest] and self.chance(0.3):
                fault = rarest
            elif rates and self.chance(rates.get(point.kind, 0)):
                fault = self.random.choice(point.faults)
        if fault:
            return self.world.apply(step(name, fault, branch))
        return self.world.run_on(name, 1 if rates else most, branch)

    def reach_faultable(self, name: str) -> tuple[Fault, ...]:
        """Go on to the next step that can be faulted, and return its faults."""
        for _ in range(12):
            if (points := self.world.points(name)) and points[0].faults:
                return points[0].faults
            self.take_step(name, most=12)
        return ()

    def strike(self, name: str, *, last: bool = False) -> None:
        """A step's `last` fault is the one that loses its reply, if it has such a fault."""
        if faults := self.reach_faultable(name):
            self.world.apply(step(name, faults[-1] if last else self.random.choice(faults)))

    def take_steps(self, name: str, count: int, until: str = "") -> int:
        """Stop early before a step of the kind `until`. Returns the number taken."""
        taken = 0
        while taken < count and (points := self.world.points(name)) and points[0].kind != until:
            taken += self.take_step(name, most=count - taken)
        return taken

    def interleave(self, names: Iterable[str], rates: Rates = CALM, most: int = 80) -> None:
        """Step these workers until none can step: in long turns, in short ones, or in lockstep."""
        world, names = self.world, list(names)
        switching, turn = self.random.choice((0.15, 0.3, 0.5, 0.9, 1.0)), self.random.randrange(6)
        while most > 0:
            ready = [name for name in names if world.busy(name) and world.points(name)]
            if not ready:
                return
            if ready[1:] and self.chance(switching):
                turn += 1
            most -= self.take_step(ready[turn % len(ready)], rates, 1 if ready[1:] else most)
