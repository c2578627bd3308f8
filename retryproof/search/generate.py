"""Random search: Hypothesis drives a machine until its examples are used up or one fails."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import hypothesis
from hypothesis.internal.conjecture import providers
from hypothesis.internal.conjecture.engine import ConjectureRunner
from hypothesis.internal.constants_ast import Constants
from hypothesis.stateful import run_state_machine_as_test

from retryproof.errors import Inconclusive, UsageError
from retryproof.search.settings import EXAMPLES, Settings
from retryproof.search.trial import Failure, check_repeats, confirm, play
from retryproof.simulation.stage import Stage
from retryproof.statemachines.base import Machine
from retryproof.worlds.base import MakeWorld, Violated, World
from retryproof.worlds.tally import Tally

_STORIES_PER_EXAMPLE = 5
_MOST_EXTRA_EXAMPLES = 600
"""How long the search goes on for the sake of a fault or a situation that it has not yet met."""


class _Stop(BaseException):
    """Leaves Hypothesis at once. Schedules shrink far better as schedules than as seeds."""


def maker(machine: type[Machine], stage: Stage) -> MakeWorld:
    """Makes the machine's world, with any invariants that a subclass adds."""
    if not machine.setup_state().invariants:
        return functools.partial(machine.world_type, stage)
    staged = _staged(machine, stage)
    return lambda *args, **named: staged().attach(machine.world_type(stage, *args, **named))


def generate(
    machine: type[Machine], stage: Stage, tally: Tally, settings: Settings
) -> Failure | None:
    make, staged = maker(machine, stage), _staged(machine, stage)
    worlds: list[World] = []
    numbers = itertools.count()

    def begin() -> Machine:
        example, number = staged(), next(numbers)
        example.random.seed(f"{settings.seed}/{number}")
        worlds[1:] = [example.attach(machine.world_type(stage, tally))]
        settings.progress(f"{tally.examples:,} examples, {tally.steps:,} steps")
        return example

    wanted = math.ceil(EXAMPLES[settings.profile] * machine.effort)
    for batch in itertools.count():
        before = tally.examples
        if error := _run(begin, wanted, settings.seed * 1000 + batch):
            if failure := _confirmed(machine, make, worlds[-1], error):
                return failure
            wanted = max(wanted - (tally.examples - before), 1)
            continue
        if not tally.missed() or batch * 10 >= _MOST_EXTRA_EXAMPLES:
            break
        wanted = 10
    for world in worlds:
        check_repeats(make, tuple(world.log))
    return None


def _confirmed(
    machine: type[Machine], make: MakeWorld, world: World, error: Exception
) -> Failure | None:
    if not isinstance(error, Violated):
        raise error from error.__cause__
    schedule = tuple(world.log)
    if not machine.__module__.startswith("retryproof.") and not play(make, schedule).violations:
        # It rests on something that a subclass's own rule did, which a schedule cannot repeat.
        return Failure(schedule, error.violation, world.moves, shrunk=True)
    return confirm(make, schedule)


def _staged(machine: type[Machine], stage: Stage) -> type[Machine]:
    return type(machine.__name__, (machine,), {"stage": stage})


def _run(begin: Callable[[], Machine], examples: int, seed: int) -> Exception | None:
    """Returns what ended an example early, if anything did."""
    errors: list[Exception] = []

    def guard(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (Violated, Inconclusive, UsageError) as error:
            errors.append(error)
            raise _Stop from None

    def guarded() -> Any:
        example = guard(begin)
        example.world.apply = functools.partial(guard, example.world.apply)
        return example

    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=examples,
        stateful_step_count=_STORIES_PER_EXAMPLE,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    try:
        with _evenly():
            run_state_machine_as_test(hypothesis.seed(seed)(guarded), settings=settings)  # type: ignore[arg-type]
    except (_Stop, hypothesis.errors.Flaky):  # It may take the early end for flakiness.
        if not errors:
            raise
    return errors[0] if errors else None


@contextmanager
def _evenly() -> Iterator[None]:
    """Switch off two habits that suit data, but not stories.

    Mining imported modules for constants would tie a seed to whatever is imported. Mutating each
    example, by copying its parts, would spend most of the budget on a few of the rules.
    """
    with (
        mock.patch.object(providers, "_get_local_constants", Constants, create=True),
        mock.patch.object(
            ConjectureRunner, "generate_mutations_from", lambda *_: None, create=True
        ),
    ):
        yield
