"""Turns what a runner stores and exports into history, so that it need report nothing itself."""

import functools
import json
import os
from typing import TYPE_CHECKING, Any
from unittest import mock

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.trace import Tracer

from retryproof.interface import Attempt, RunRecord
from retryproof.model import history
from retryproof.model.graph import State, edge_name
from retryproof.runner import tracing
from retryproof.runner.run import Run
from retryproof.simulation.tasks import here
from retryproof.worlds.workers import Worker

if TYPE_CHECKING:
    from retryproof.worlds.runs import RunWorld

_STEP_ON_ENTERING = {
    State.RETRY_SCHEDULED: "retry",
    State.RECONCILIATION_REQUIRED: "reconcile",
    State.SUCCEEDED: "complete",
    State.FAILED_PERMANENT: "stop",
    State.REJECTED: "stop",
}


class Observer:
    """A version is seen when it is written or, if its writer never learnt of that, next read."""

    def __init__(self, world: "RunWorld") -> None:
        self._world = world
        self.seen: set[tuple[str, int, str]] = set()
        self.latest: dict[str, Run] = {}
        self.checked: set[tuple[str, str]] = set()

    def saw(self, name: str, record: RunRecord, worker: Worker) -> None:
        if (name, record.version, record.data) in self.seen:
            return
        self.seen.add((name, record.version, record.data))
        world, before = self._world, self.latest.get(name)
        run = self.latest[name] = Run.from_record(record)
        results = tuple(json.dumps(result) for result in run.results)
        pending = (run.position, run.payload_hash) if run.position < len(run.calls) else None
        now = world.simulation.now
        world.record(history.RunRecorded(now, name, str(run.state), results, pending, record.data))
        if before is None:
            world.took_step(name, "plan")
        elif before.state != run.state:
            world.tally.edges[edge_name(before.state, run.state)] += 1
            world.note(worker.name, "state", run.state)
            if run.state in _STEP_ON_ENTERING:
                world.took_step(name, _STEP_ON_ENTERING[run.state])


class WatchedStore:
    def __init__(self, world: "RunWorld", worker: Worker) -> None:
        self._world, self._worker = world, worker
        self._adapter = world.adapter_of(worker)

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self._call, name)

    def _call(self, method: str, *arguments: Any, returns: Any = object) -> Any:
        process = self._worker.process
        before, process.blind = process.digest, False
        value = self._worker.finish(getattr(self._adapter, method)(*arguments))
        if self._world.simulation.watching:
            self._forget_how(before, value)
        if not isinstance(value, returns):
            raise self._world.misuse(f"returns a {type(value).__name__} from {method}")
        return value

    def _forget_how(self, before: int, value: object) -> None:
        """Of all that a memory store's method saw, only its result and its own state remain."""
        world, process = self._world, self._worker.process
        if self._worker.loop or process.tasks[1:] or world.provider.profile.name == "store":
            return
        own = world.stage.backend.own_state(self._adapter)
        if own is not None and not world.stage.globals_changed():
            process.digest = hash((before, repr(value), own, world.simulation.now))
            process.blind, process.last_saw = True, None

    def save_run(self, run: RunRecord, attempt: Attempt | None = None) -> bool:
        name = self._worker.subject = f"{run.tenant}/{run.run_id}"
        saved: bool = self._call("save_run", run, attempt, returns=int)
        if saved:
            self._world.observer.saw(name, run, self._worker)
        return saved

    def load_run(self, tenant: str, run_id: str) -> RunRecord | None:
        name = self._worker.subject = f"{tenant}/{run_id}"
        record: RunRecord | None = self._call("load_run", tenant, run_id, returns=RunRecord | None)
        if record:
            self._world.observer.saw(name, record, self._worker)
        return record

    def request_approval(self, tenant: str, approval_id: str) -> bool | None:
        check = (self._worker.subject, approval_id)
        if check not in self._world.observer.checked:
            self._world.observer.checked.add(check)
            self._world.took_step(self._worker.subject, "approval_check")
        decision = self._call("request_approval", tenant, approval_id, returns=int | None)
        return None if decision is None else bool(decision)

    def decide(self, tenant: str, approval_id: str, approved: bool) -> bool:
        return bool(self._call("decide", tenant, approval_id, approved, returns=int))


class _Exporter(SpanProcessor):
    def on_end(self, span: ReadableSpan) -> None:
        if here.task and not here.task.killed:
            here.task.simulation.on_span(here.task.process, span)


@functools.cache
def tracer() -> Tracer:
    return private_tracer(_Exporter())


def private_tracer(processor: SpanProcessor) -> Tracer:
    # The spans go nowhere but to the gates, which need them even where telemetry is off.
    with mock.patch.dict(os.environ, OTEL_SDK_DISABLED="false"):
        return tracing.tracer(processor)


def exported(time: float, run: str, span: ReadableSpan) -> history.SpanExported:
    assert span.context
    values = [span.name, span.status.description, *(span.attributes or {}).values()]
    for event in span.events:
        values += (event.name, *(event.attributes or {}).values())
    return history.SpanExported(
        time,
        run,
        span.name,
        f"{span.context.trace_id:032x}",
        f"{span.context.span_id:016x}",
        f"{span.parent.span_id:016x}" if span.parent else None,
        tuple(f"{link.context.trace_id:032x}" for link in span.links),
        "\n".join(map(str, values)),
    )
