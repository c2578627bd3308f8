"""What each action does, learnt by running it once.

A process is deterministic: what it does next follows from what it has seen, which its digest
stands for. So an action's outcome depends only on the actor's digest, the world, the store, and
the workers that hold or await something. If it sends nothing to the store, the last two drop out.
"""

import copy
import math
from collections.abc import Hashable
from typing import NamedTuple

from retryproof.model.history import Checker, Event, Violation
from retryproof.search.trial import differs
from retryproof.worlds.actions import Action, Schedule, View
from retryproof.worlds.base import COMMON_ACTIONS, MakeWorld, World
from retryproof.worlds.tally import Tally

_AFFECT_EVERYONE = ("advance", "finish", "configure", "lose_span")


class State(NamedTuple):
    """A world, with each part replaced by its number."""

    store: int
    world: int
    now: float
    views: frozenset[int]


class Trail(NamedTuple):
    state: State
    action: Action | None = None
    parent: "Trail | None" = None
    jobs: int = 0
    """Stands for the jobs given out so far, which a state forgets once they are done."""

    def then(self, action: Action, state: State) -> "Trail":
        return Trail(state, action, self, self.jobs + _job(action))

    def schedule(self) -> Schedule:
        actions, trail = [], self
        while trail.parent and trail.action:
            actions.append(trail.action)
            trail = trail.parent
        return tuple(reversed(actions))


class Outcome(NamedTuple):
    store: int | None
    """None if the action did not involve the store."""
    world: int
    now: float
    gone: frozenset[int]
    new: frozenset[int]
    events: int


class Numbering(dict[Hashable, int]):
    def __missing__(self, value: Hashable) -> int:
        number = self[value] = len(self)
        return number


class Transitions:
    def __init__(self, make: MakeWorld, tally: Tally, reused: set[str], *, reduce: bool) -> None:
        """`reused` names the workers that get a second job, so still matter after the first."""
        self._make, self._tally, self._reused, self._reduce = make, tally, reused, reduce
        self.executions = 0
        self.views: list[View] = []
        self._view_numbers = Numbering()
        self._entangled: set[int] = set()
        self._numbers = Numbering()
        self._events: list[tuple[Event, ...]] = [()]
        self._event_numbers = Numbering({(): 0})
        self._outcomes: dict[Hashable, Outcome | None] = {}
        self._verdicts: dict[tuple[int, int], int | Violation] = {}
        self._live = self._open()
        self.checkers: list[Checker] = [self._live.checker]
        self._checker_numbers = Numbering({repr(self._live.checker): 0})
        self.start = self._at = self._look()

    def close(self) -> None:
        self._live.__exit__()

    def gates(self) -> set[str]:
        return self.checkers[-1].judged()

    def follow(self, trail: Trail, action: Action, actor: int) -> tuple[State, Outcome] | None:
        """Where an action leads, or None if it is not possible. `actor` is its worker's view."""
        state = trail.state
        outcomes = self._outcomes
        local = (action, actor, state.world, state.now)
        outcome = outcomes.get(local)
        if outcome is None:
            everyone = action.do in _AFFECT_EVERYONE or not self._reduce
            full = (local, state.store, state.views if everyone else state.views & self._entangled)
            if full not in outcomes:
                learnt = self._learn(trail, action, actor)
                outcomes[local if learnt and learnt.store is None else full] = learnt
            outcome = outcomes.get(full) or outcomes.get(local)
            if outcome is None:
                return None
        store = state.store if outcome.store is None else outcome.store
        views = state.views - outcome.gone | outcome.new
        return State(store, outcome.world, outcome.now, views), outcome

    def judge(self, checker: int, events: int) -> int | Violation:
        """The number of the checker that has read the events too, unless they break a rule."""
        verdict = self._verdicts.get((checker, events))
        if verdict is None:
            reader = copy.deepcopy(self.checkers[checker])
            waived = self._live.stage.adapter.waive
            found = [it for event in self._events[events] for it in reader.observe(event)]
            verdict = next((it for it in found if it.rule not in waived), None)
            if verdict is None:
                verdict = self._checker_numbers[repr(reader)]
                if verdict == len(self.checkers):
                    self.checkers.append(reader)
            self._verdicts[checker, events] = verdict
        return verdict

    def _learn(self, trail: Trail, action: Action, actor: int) -> Outcome | None:
        self._reach(trail)
        world, before = self._live, self._at
        recorded, touches = len(world.history), world.stage.backend.touches
        if not world.apply(action):
            return None
        events = self._event_numbers[tuple(world.history[recorded:])]
        if events == len(self._events):
            self._events.append(tuple(world.history[recorded:]))
        after = self._at = self._look()
        gone, new = before.views - after.views, after.views - before.views
        involved = (
            world.stage.backend.touches != touches
            or not self._reduce
            or action.do in (*_AFFECT_EVERYONE, "settle")
            or actor in self._entangled
            or not gone <= {actor}
        )
        if before != trail.state:  # Data that differs between runs: forget the old numbers.
            names = {self.views[view].name for view in gone}
            gone = frozenset(it for it in trail.state.views if self.views[it].name in names)
        return Outcome(after.store if involved else None, after.world, after.now, gone, new, events)

    def _reach(self, target: Trail) -> None:
        """Bring the live world to a state: from where it stands, if that is on the way."""
        actions, trail = [], target
        jobs = sum(map(_job, self._live.log))
        while (trail.state, trail.jobs) != (self._at, jobs) or self._live.settling:
            if trail.parent is None or trail.action is None:
                self.close()
                self._live = self._open()
                break
            actions.append(trail.action)
            trail = trail.parent
        else:
            if not actions:
                return
        possible = all(self._live.apply(action) for action in reversed(actions))
        self._at = self._look()
        if not possible or self._shapes(self._at) != self._shapes(target.state):
            self.close()
            raise differs(self._make, target.schedule())

    def _shapes(self, state: State) -> set[Hashable]:
        return {(self.views[view].name, self.views[view].shape) for view in state.views}

    def _open(self) -> World:
        self.executions += 1
        world = self._make(self._tally)
        world.judging, world.simulation.watching = False, True
        return world

    def _look(self) -> State:
        snapshot, views = self._live.snapshot(), []
        for view in snapshot.views:
            if view.busy or view.entangled or view.name in self._reused or not self._reduce:
                number = self._view_numbers[view.name, view.digest, view.entangled]
                if number == len(self.views):
                    self.views.append(view)
                    if view.entangled:
                        self._entangled.add(number)
                views.append(number)
        history = None if self._reduce else tuple(self._live.log)
        store, world = self._numbers[snapshot.store], self._numbers[snapshot.world, history]
        return State(store, world, snapshot.now, frozenset(views))

    def next_deadline(self, state: State) -> float:
        busy = (self.views[view] for view in state.views if self.views[view].busy)
        return min((view.deadline for view in busy), default=math.inf)


def _job(action: Action) -> int:
    return 0 if action.do in COMMON_ACTIONS else hash(action)
