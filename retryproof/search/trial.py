"""Run one schedule from start to end."""

from collections.abc import Iterable

from attrs import frozen

from retryproof.errors import Inconclusive
from retryproof.model.history import Violation
from retryproof.simulation.journal import Entry
from retryproof.simulation.scope import cite
from retryproof.worlds.actions import Action, Schedule
from retryproof.worlds.base import MakeWorld, Violated, World
from retryproof.worlds.tally import Tally

_TRIES_AT_A_RACE = 30


@frozen
class Failure:
    schedule: Schedule
    violation: Violation
    steps: int
    shrunk: bool = False


def play(
    make: MakeWorld, schedule: Iterable[Action], tally: Tally | None = None, explain: bool = False
) -> World:
    """Actions that are not possible are passed over. Returns the world, closed."""
    with make(tally, explain=explain) as world:
        try:
            for action in schedule:
                world.apply(action)
            world.settle()
        except Violated:
            pass
    return world


def failure_of(world: World) -> Failure | None:
    if not world.violations:
        return None
    return Failure(tuple(world.log), world.violations[0], world.moves)


def confirm(make: MakeWorld, schedule: Schedule) -> Failure | None:
    """Replay a failure. None if it came only from hurrying a poller."""
    for _ in range(_TRIES_AT_A_RACE):
        world = play(make, schedule)
        if world.violations or not world.simulation.raced:
            break
    if world.hurried and not world.stage.patient:
        world.stage.patient = True
        world = play(make, schedule)
        # One that is real need not slow the shrinking down.
        world.stage.patient = not world.violations
        return failure_of(world)
    if not world.violations:
        raise differs(make, schedule)
    return failure_of(world)


def check_repeats(make: MakeWorld, schedule: Schedule, runs: int = 2) -> None:
    """Raise Inconclusive, naming the line, if identical runs take different steps."""
    played = [play(make, schedule, explain=True).simulation for _ in range(runs)]
    if any(simulation.raced for simulation in played):
        return  # The server's choice, not the code, may be what differs.
    first, *others = (simulation.journal for simulation in played)
    for other in others:
        assert first is not None and other is not None
        place = ""
        for one, twin in zip([*first, None], [*other, None], strict=False):
            if _shape(one) != _shape(twin):
                cited = [cite(entry.where) for entry in (one, twin) if entry and entry.where]
                at = f" at {' or '.join(dict.fromkeys(cited))}" if cited else place
                raise Inconclusive(f"the code differs between identical runs{at}")
            place = f" after {cite(one.where)}" if one and one.where else place


def differs(make: MakeWorld, schedule: Schedule) -> Inconclusive:
    try:
        check_repeats(make, schedule, runs=12)
    except Inconclusive as error:
        return error
    simulation = play(make, schedule, explain=True).simulation
    if simulation.raced:
        return Inconclusive(
            "two statements wait for a lock at once, and only retryproof's own server "
            "releases them in order: leave out --postgres-dsn"
        )
    journal = simulation.journal or ()
    places = [f", in steps up to {cite(entry.where)}" for entry in journal if entry.where]
    return Inconclusive(f"the code differs between identical runs{''.join(places[-1:])}")


def _shape(entry: Entry | None) -> object:
    """Data may differ, as a thread's id does, so long as the same steps follow."""
    return entry and (entry.worker, entry.kind, entry.where, entry.text.partition(" ")[0])
