"""Random schedules with the same calls and faults as a saved one.

For where the exhaustive search cannot finish: a long schedule, or an agent, whose handlers are too
slow and whose frameworks hold too much hidden state.
"""

import random
from collections.abc import Iterator

from retryproof.model.faults import Fault
from retryproof.search.scenarios import Scenario
from retryproof.search.settings import EXAMPLES, Settings
from retryproof.search.trial import Failure, confirm
from retryproof.worlds.actions import Action
from retryproof.worlds.base import MakeWorld, Violated, World, step
from retryproof.worlds.tally import Tally

_MOST_STEPS = 200


def search(scenario: Scenario, make: MakeWorld, tally: Tally, settings: Settings) -> Failure | None:
    chance, longest = random.Random(settings.seed), 1
    for _ in range(EXAMPLES[settings.profile]):
        with make(tally) as world:
            try:
                for action in _schedule(world, scenario, chance, longest):
                    world.apply(action)
                longest = max(longest, world.moves)
                world.settle()
            except Violated:
                pass
        if world.violations and (failure := confirm(make, tuple(world.log))):
            return failure
    return None


def _schedule(
    world: World, scenario: Scenario, chance: random.Random, longest: int
) -> Iterator[Action]:
    faults, kinds = scenario.bounds.faults, scenario.bounds.fault_kinds
    for choice in scenario.choices:
        [action] = choice.actions
        if world.busy(action.worker):
            yield Action("finish", action.worker)
        if action.do != "finish":
            yield action
        last = choice is scenario.choices[-1]
        for _ in range(_MOST_STEPS if last or chance.random() < 0.7 else chance.randrange(longest)):
            ready = [name for name in sorted(world.workers) if world.points(name)]
            if not ready:
                break
            name = chance.choice(ready)
            branch = chance.randrange(len(world.points(name)))
            point = world.points(name)[branch]
            possible = sorted(kinds & {*point.faults, Fault.CRASH})
            rate = 0.5 if point.kind == "request" else 1.5 / (longest + 1)
            fault = chance.choice(possible) if faults and possible else None
            fault = fault if chance.random() < rate else None
            faults -= bool(fault)
            yield Action("crash", name) if fault is Fault.CRASH else step(name, fault, branch)
