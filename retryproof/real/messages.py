"""What the scheduler's process and a real worker's process say to each other."""

import operator
from types import SimpleNamespace
from typing import Any, NamedTuple

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Link, SpanContext, Status

from retryproof.real.shared import Description
from retryproof.runner.plans import PlanRunner
from retryproof.runner.runner import Runner
from retryproof.simulation.tasks import Place, Task, here

RUNNERS = {"runner": Runner, "plan_runner": PlanRunner}
"""The members by which an adapter may name a runner of its own, with their defaults."""
side = SimpleNamespace(peer=None)
"""In a worker's process, `side.peer` is the scheduler."""


class Launch(NamedTuple):
    door: int
    """A socket through which the worker hands over a link for each of its threads."""
    target: str
    world: str
    dsn: str
    preempts_lines: bool
    name: str
    life: int


class ToWorker(NamedTuple):
    now: float
    skew: float
    living: dict[str, int]
    changes: int
    shared: list[Description]


class FromWorker(NamedTuple):
    changed: bool
    """Whether it may have released a lock on a SQLite file."""
    holds: bool
    line: Place | None
    shared: list[Description]
    problem: str = ""
    """Why it cannot go on, if it cannot."""


# Carried out in the worker's process.


def build_adapter(service: Any) -> Any:
    return side.peer.build_adapter(service)


def build_runner(member: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(side.peer.stage.adapter, member, RUNNERS[member])(*args, **kwargs)


class Pending(NamedTuple):
    """A coroutine of the world's, which the worker can await."""

    coroutine: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return await_remote, (self.coroutine,)


def await_remote(coroutine: Any) -> Any:
    return side.peer.await_remote(coroutine)


async def awaited(awaitable: Any) -> Any:
    return await awaitable


def flatten(span: ReadableSpan) -> dict[str, Any]:
    def ids(context: Any) -> tuple[int, int] | None:
        return (context.trace_id, context.span_id) if context else None

    return {
        "name": span.name,
        "context": ids(span.context),
        "parent": ids(span.parent),
        "attributes": dict(span.attributes or {}),
        "events": [(it.name, dict(it.attributes or {}), it.timestamp) for it in span.events],
        "links": [ids(it.context) for it in span.links],
        "status": (span.status.status_code, span.status.description),
        "start_time": span.start_time,
        "end_time": span.end_time,
    }


# Carried out in the scheduler's process, by the twin of the thread that asks.


def _twin() -> Task:
    assert here.task
    return here.task


def through_task(method: str, /, *args: Any, **kwargs: Any) -> Any:
    return operator.attrgetter(method)(_twin())(*args, **kwargs)


def reached(line: Place) -> None:
    _twin().line = line


def lock_timed_out() -> None:
    _twin().simulation.on_lock_timeout(_twin().process)


def thread_started(body: Any) -> None:
    through_task("simulation.add_twin", _twin().process, body)


def span_ended(fields: dict[str, Any]) -> None:
    def context(ids: tuple[int, int] | None) -> Any:
        return ids and SpanContext(*ids, is_remote=False)

    fields.update(
        context=context(fields["context"]),
        parent=context(fields["parent"]),
        events=[Event(*each) for each in fields["events"]],
        links=[Link(context(each)) for each in fields["links"]],
        status=Status(*fields["status"]),
    )
    _twin().simulation.on_span(_twin().process, ReadableSpan(**fields))
