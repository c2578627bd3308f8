"""One process: it takes work from the queue and gives it to the real runner."""

import asyncio
import functools
import inspect
import os
import random
import time
from collections.abc import Callable
from typing import Any

from attrs import frozen
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from retryproof.interface import Attempt, RunRecord
from retryproof.model import history
from retryproof.model.faults import Fault
from retryproof.model.graph import State
from retryproof.real.staging import records
from retryproof.real.staging.broker import Broker, Delivery
from retryproof.real.staging.provider import Copy, Provider
from retryproof.real.staging.site import Site
from retryproof.real.staging.workload import CREDENTIAL, POLICY, Order
from retryproof.runner.run import Run
from retryproof.runner.runner import Runner
from retryproof.worlds import observer

_BATCH = 16
_BATCHES_LOST = 0.1


@frozen
class Decision:
    run: str
    approval_id: str
    operation: int
    payload: str
    approved: bool


class Worker:
    def __init__(self, site: Site, seed: str) -> None:
        self.site, self.broker = site, site.broker()
        self.wounded = False
        """Whether it has met an error of its store. Not every driver connects again."""
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        chance = random.Random(seed)
        self.provider = Provider(self, chance)
        self._store = _RecordedStore(self)
        self.exporter = _LossyExporter(self.broker, self._store, chance)
        store: Any = self._store
        parts = (store, self.provider, observer.private_tracer(self.exporter), self._ask)
        self._runner: Runner = getattr(site.adapter, "runner", Runner)(*parts, POLICY, CREDENTIAL)

    @functools.cached_property
    def adapter(self) -> Any:
        return self.site.adapter(self.site.env)

    @functools.cached_property
    def runs(self) -> Any:
        kind, env = self.site.run_store
        return self.adapter if kind is self.site.adapter else kind(env)

    def finish(self, outcome: Any) -> Any:
        return self._loop.run_until_complete(outcome) if inspect.isawaitable(outcome) else outcome

    def serve(self) -> None:
        """Until the driver says stop."""
        self._attempt(self._runner.recover)
        while not self.broker.ask(b"EXISTS", b"stop"):
            for delivery in self.broker.take(b"%d" % os.getpid()):
                if self._attempt(functools.partial(self._handle, delivery)):
                    self.broker.acknowledge(delivery)
        self.exporter.force_flush()

    def _attempt(self, job: Callable[[], object]) -> object:
        self.provider.unsaved.clear()
        try:
            return job()
        except Exception as error:
            self.broker.record(records.Refused("", type(error).__name__))
            if self._store.subject:
                self.broker.record(history.RunDisrupted(time.time(), self._store.subject))
            self.wounded = True
            return False
        finally:
            self.exporter.flush_if_full()
            self._store.subject = ""
            if self.wounded:
                self._reconnect()

    def _reconnect(self) -> None:
        for name in ("adapter", "runs"):
            vars(self).pop(name, None)
        self.wounded = False
        time.sleep(0.05)

    def _handle(self, delivery: Delivery) -> bool:
        """Returns whether the work is done. If not, the queue delivers it again."""
        message, runner = delivery.message, self._runner
        if delivery.again:
            self.broker.count(Fault.DUPLICATE_DELIVERY.value)
        if isinstance(message, Copy):
            self.provider.serve(message.request, message.sent)
            return True
        order: Order = self.site.orders[message if isinstance(message, str) else message.run]
        where = (order.tenant, order.run_id)
        if isinstance(message, Decision):
            about = (order.name, message.operation, message.payload)
            self.broker.record(history.DecisionSent(time.time(), *about, message.approved))
            standing = runner.decide(*where, message.approval_id, message.approved)
            self.broker.record(history.DecisionAcknowledged(time.time(), *about, standing))
            runner.resume(*where)
        else:
            runner.start(*where, "Refund the customer", order.calls)
        record = self._store.load_run(*where)
        return record is not None and (record.finished or record.state == State.WAITING_APPROVAL)

    def _ask(self, run: Run, approval_id: str) -> None:
        name = f"{run.tenant}/{run.run_id}"
        about = (run.position, run.payload_hash)
        self.broker.record(history.ApprovalRequested(time.time(), name, *about, approval_id))
        if run.state == State.WAITING_APPROVAL:
            for answer in self.site.orders[name].answers(run.position):
                self.broker.submit(Decision(name, approval_id, *about, answer))


class _RecordedStore:
    """Whoever reads a version records it before acting, so versions are first seen in order."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.subject = ""

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self._call, name)

    def _call(self, method: str, *arguments: Any) -> Any:
        return self._worker.finish(getattr(self._worker.runs, method)(*arguments))

    def _turn_to(self, tenant: str, run_id: str) -> None:
        if self.subject != f"{tenant}/{run_id}":
            self.subject = f"{tenant}/{run_id}"
            self._worker.broker.record(records.Touched(os.getpid(), self.subject))

    def save_run(self, run: RunRecord, attempt: Attempt | None = None) -> bool:
        self._turn_to(run.tenant, run.run_id)
        saved, provider = bool(self._call("save_run", run, attempt)), self._worker.provider
        if saved:
            self._worker.broker.record(*provider.unsaved, records.Seen(time.time(), run))
        provider.unsaved.clear()
        return saved

    def load_run(self, tenant: str, run_id: str) -> RunRecord | None:
        self._turn_to(tenant, run_id)
        record: RunRecord | None = self._call("load_run", tenant, run_id)
        if record:
            self._worker.broker.record(records.Seen(time.time(), record))
        return record

    def request_approval(self, tenant: str, approval_id: str) -> bool | None:
        decision = self._call("request_approval", tenant, approval_id)
        return None if decision is None else bool(decision)

    def decide(self, tenant: str, approval_id: str, approved: bool) -> bool:
        return bool(self._call("decide", tenant, approval_id, approved))


class _LossyExporter(SpanProcessor):
    """Exports in batches, and drops some. A kill takes the unfinished batch."""

    def __init__(self, broker: Broker, store: _RecordedStore, chance: random.Random) -> None:
        self._broker, self._store, self._chance = broker, store, chance
        self._batch: list[history.SpanExported] = []

    def on_end(self, span: ReadableSpan) -> None:
        self._batch.append(observer.exported(time.time(), self._store.subject, span))

    def flush_if_full(self) -> None:
        if len(self._batch) >= _BATCH:
            self.force_flush()

    def force_flush(self, timeout_millis: int = 0) -> bool:
        events: list[history.RunEvent] = list(self._batch)
        if events and self._chance.random() < _BATCHES_LOST:
            self._broker.count(Fault.SPAN_EXPORT_LOST.value)
            events = [history.SpanLost(span.time, span.run) for span in events]
        self._broker.record(*events, records.Flushed(os.getpid()))
        self._batch.clear()
        return True
