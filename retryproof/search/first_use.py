"""The example that comes before any search. It meets no fault, and lets lazy imports happen."""

import functools

from retryproof import worlds
from retryproof.errors import Inconclusive
from retryproof.search.trial import Failure, failure_of, play
from retryproof.simulation.stage import Stage
from retryproof.worlds.actions import Action
from retryproof.worlds.base import World
from retryproof.worlds.keys import KeyWorld

_FIRST_CALL = Action.of("call", "A", key="k", payload={"amount": 1})


def first_use(stage: Stage, world: str) -> Failure | None:
    if world == "agents":
        _warm_up(stage)
    return _probe(stage) if world == "keys" else None


def _probe(stage: Stage) -> Failure | None:
    """One call that meets no fault. What goes wrong here is no race, and is worded as such."""

    def make(*args: object, **named: object) -> World:
        world = KeyWorld(stage, *args, **named)  # type: ignore[arg-type]
        world.probing = True
        return world

    touches = stage.backend.touches
    failure = failure_of(play(make, [_FIRST_CALL]))
    stage.notice_imports()
    if not failure and not stage.backend.preempts_lines and stage.backend.touches == touches:
        # Its next example would fail for a reason that says nothing, or it would meet no fault.
        failure = failure_of(play(make, [_FIRST_CALL, _FIRST_CALL._replace(worker="B")]))
        if not failure:
            raise Inconclusive("no statement reached the store at env.dsn, so none can be stepped")
    return failure


def _warm_up(stage: Stage) -> None:
    """Frameworks import and build much on first use, which no later example would repeat."""
    run = {"tenant": "acme", "run": "run-0"}
    calls = [{"order": "order-0", "amount": 1250}]
    start = Action.of("start", "A", None, **run, together=False, calls=calls)
    approve = Action.of("decide", "A", None, **run, request=0, approved=True)
    play(functools.partial(worlds.named("agents"), stage), [start, Action("finish", "A"), approve])
    stage.notice_imports()
