"""Every interleaving and every placement of faults, fewest faults and switches first.

The search walks over numbered states, and runs real code only for a transition that is new.
"""

import resource
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from attrs import define
from sortedcontainers import SortedDict

from retryproof.model.history import Checker, Violation
from retryproof.search.scenarios import Scenario
from retryproof.search.transitions import State, Trail, Transitions
from retryproof.search.trial import Failure, confirm, failure_of
from retryproof.worlds.actions import Action
from retryproof.worlds.base import MakeWorld, Violated, step
from retryproof.worlds.tally import Tally

_SETTLE = Action("settle", "Z")
_LONGEST_RACE = 100
_MOST_WAITS = 3
"""How often time passes because nobody can step, before faults stop and it passes freely."""


@define
class Result:
    failure: Failure | None = None
    exhausted: bool = False
    completed: str = ""
    """For a search that was cut short, the bound that it did complete."""
    switches: int | None = None
    """The bound on switches that was exhausted, if the search could not afford to have none."""
    states: int = 0
    executions: int = 0
    peak_megabytes: int = 0


class _Used(NamedTuple):
    choices: int = 0
    """A bit for each that has been made."""
    faults: int = 0
    jumps: int = 0
    waits: int = 0


_Move = tuple[Action, int, _Used]
"""An action, its worker's view, and what has been used up after it."""


def explore(
    make: MakeWorld,
    scenario: Scenario,
    tally: Tally,
    *,
    progress: Callable[[str], None] = lambda text: None,
    reduce: bool = True,
    endings: list[Checker | Violation] | None = None,
) -> Result:
    """To test the reductions: without `reduce` there are none, and `endings` collects outcomes."""
    first = race(make, scenario, tally) if endings is None else None
    if first:
        progress("found a counterexample; looking for the smallest")
    jobs = Counter(choice.actions[0].worker for choice in scenario.choices)
    reused = {worker for worker, count in jobs.items() if count > 1}
    while True:
        with closing(Transitions(make, tally, reused, reduce=reduce)) as transitions:
            search = _Search(transitions, scenario, reduce, endings)
            trail = search.run(tally, progress)
            tally.gates.update(transitions.gates())
        result = search.result
        result.states, result.executions = len(search.seen), transitions.executions
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        result.peak_megabytes = peak >> (20 if sys.platform == "darwin" else 10)
        result.failure = confirm(make, trail.schedule()) if trail else None
        if first and not (result.failure or result.exhausted):
            result.failure = confirm(make, first.schedule)
        if result.failure or not trail:
            result.executions += 1
            return result


def race(make: MakeWorld, scenario: Scenario, tally: Tally) -> Failure | None:
    """All workers in lockstep. It shows most races at once, however small the budget is."""
    with make(tally) as world, suppress(Violated):
        for choice in scenario.choices:
            world.apply(choice.actions[0])
        for _ in range(_LONGEST_RACE):
            if not sum(world.apply(step(name)) for name in list(world.workers)):
                break
        world.settle()
    return failure_of(world)


class _Search:
    def __init__(
        self,
        transitions: Transitions,
        scenario: Scenario,
        reduce: bool,
        endings: list[Checker | Violation] | None,
    ) -> None:
        self.result = Result()
        self.seen: dict[tuple[State, int, _Used], tuple[str, ...]] = {}
        """Each state, with the workers that have been the last to act on the way to it."""
        self._transitions, self._scenario, self._endings = transitions, scenario, endings
        self._bounds = scenario.bounds
        timed = any(choice.actions[0].do == "advance" for choice in scenario.choices)
        self._fuses = reduce and not timed and not scenario.bounds.clock_jumps
        self._frontier: SortedDict[tuple[int, int], list[tuple[Trail, int, _Move]]] = SortedDict()

    def run(self, tally: Tally, progress: Callable[[str], None]) -> Trail | None:
        """The trail to the first violation, if there is one."""
        transitions, bounds, seen = self._transitions, self._bounds, self.seen
        self._expand(Trail(transitions.start), 0, _Used(), "A", 0, only_last=False)
        while self._frontier:
            cost, entries = self._frontier.peekitem(0)
            faults, switches = self._ordered(*cost)
            while entries:
                if transitions.executions > bounds.max_executions or len(seen) > bounds.max_states:
                    self.result.completed = _completed(faults, switches)
                    return None
                if 0 < self._scenario.affordable_steps < tally.steps:
                    self.result.switches = switches - 1 if switches else None
                    self.result.completed = "" if switches else "no bound"
                    return None
                parent, checker, (action, actor, used) = entries.pop()
                if not (followed := transitions.follow(parent, action, actor)):
                    continue
                state, outcome = followed
                trail = parent.then(action, state)
                verdict = transitions.judge(checker, outcome.events) if outcome.events else checker
                if isinstance(verdict, Violation):
                    if self._endings is None:
                        return trail
                    self._endings.append(verdict)
                elif action is _SETTLE:
                    if self._endings is not None:
                        self._endings.append(transitions.checkers[verdict])
                else:
                    # A call that has not reached the store yet could as well have begun later.
                    fused = self._fuses and action.do == "call" and outcome.store is None
                    self._visit(trail, verdict, used, switches, fused=fused)
                    if not len(seen) % 256:
                        progress(f"{len(seen):,} states, {transitions.executions:,} executions")
            del self._frontier[cost]
        self.result.exhausted = True
        return None

    def _ordered(self, one: int, other: int) -> tuple[int, int]:
        """Faults and switches as a cost, or the reverse."""
        return (other, one) if self._scenario.affordable_steps else (one, other)

    def _visit(self, trail: Trail, checker: int, used: _Used, switches: int, fused: bool) -> None:
        assert trail.action
        last, node = trail.action.worker, (trail.state, checker, used)
        if fused and any(self._can_step(view, last) for view in trail.state.views):
            self._expand(trail, checker, used, last, switches, only_last=True)
        elif last not in (before := self.seen.get(node, ())):
            self.seen[node] = (*before, last)
            # Met again, a state is only cheaper to leave by the worker that needs no switch.
            self._expand(trail, checker, used, last, switches, only_last=bool(before))

    def _can_step(self, number: int, worker: str) -> bool:
        view = self._transitions.views[number]
        return view.name == worker and len(view.moves) > 1

    def _expand(
        self, trail: Trail, checker: int, used: _Used, last: str, switches: int, *, only_last: bool
    ) -> None:
        frontier, most = self._frontier, self._scenario.most_switches
        for move in self._moves(trail.state, used):
            action, _, after = move
            if only_last and last and action.worker != last:
                continue
            switch = bool(action.branch or (last and action.worker and action.worker != last))
            if switches + switch <= most or action is _SETTLE:
                cost = self._ordered(after.faults + after.jumps, switches + switch)
                if cost not in frontier:
                    frontier[cost] = []
                frontier[cost].append((trail, checker, move))

    def _moves(self, state: State, used: _Used) -> Iterator[_Move]:
        bounds, views = self._bounds, self._transitions.views
        numbers = {views[number].name: number for number in state.views}
        faulted = _Used(used.choices, used.faults + 1, used.jumps, used.waits)
        can_step = False
        for name, number in sorted(numbers.items()):
            for action in views[number].moves:
                if action.fault is None and action.do == "step":
                    can_step = True
                    yield action, number, used
                elif used.faults < bounds.faults and self._may_inject(action, used):
                    yield action, number, faulted
            if used.jumps < bounds.clock_jumps and views[number].busy and views[number].entangled:
                yield Action("finish", name), number, used._replace(jumps=used.jumps + 1)
        if used.jumps < bounds.clock_jumps and used.choices:
            for seconds in self._scenario.jumps:
                yield Action("advance", seconds=seconds), -1, used._replace(jumps=used.jumps + 1)
        if not can_step and used.choices:
            yield _SETTLE, -1, used
            wait = self._transitions.next_deadline(state) - state.now
            if used.waits < _MOST_WAITS and wait < 1e9:
                yield Action("advance", seconds=wait), -1, used._replace(waits=used.waits + 1)
        for index, choice in enumerate(self._scenario.choices):
            if not used.choices >> index & 1 and all(used.choices >> it & 1 for it in choice.after):
                made = used._replace(choices=used.choices | 1 << index)
                for action in choice.actions:
                    number = numbers.get(action.worker, -1)
                    if action.do == "finish" or number < 0 or not views[number].busy:
                        yield action, number, made

    def _may_inject(self, action: Action, used: _Used) -> bool:
        """Shards divide the first fault by worker and kind, so that they share few states."""
        if action.injects not in self._bounds.fault_kinds:
            return False
        mine, shards = self._bounds.shard
        if used.faults or shards == 1:
            return True
        assert action.injects
        kind = list(type(action.injects)).index(action.injects)
        return (sum(action.worker.encode()) + kind * 3) % shards == mine - 1


def _completed(faults: int, switches: int) -> str:
    whole = f"every schedule with at most {faults - 1} faults or jumps, and " if faults else ""
    return f"{whole}every one with {faults} and fewer than {switches} switches"
