"""Runs that the reference runner drives over an adapter's store."""

import functools
import inspect
import json
from collections.abc import Callable, Hashable
from typing import Any, ClassVar

from attrs import evolve
from opentelemetry import context
from opentelemetry.sdk.trace import ReadableSpan

from retryproof.interface import Adapter, implements
from retryproof.model import history
from retryproof.model.faults import Fault
from retryproof.model.gates import RunChecker
from retryproof.model.graph import TERMINAL, State
from retryproof.model.policy import RetryPolicy
from retryproof.model.profiles import PROFILES, Profile
from retryproof.runner import tracing
from retryproof.runner.run import Call, Run
from retryproof.runner.runner import SEND_WINDOW, Runner
from retryproof.simulation.stage import Stage
from retryproof.simulation.tasks import Process, here
from retryproof.worlds import observer
from retryproof.worlds.actions import Action, Schedule
from retryproof.worlds.approver import Approver, Question
from retryproof.worlds.base import FOR_EVER, STORE_FAULTS, World
from retryproof.worlds.provider import SimulatedProvider
from retryproof.worlds.tally import Tally
from retryproof.worlds.workers import Worker

APPROVALS = {"not_required": None, "pending": None, "approved": True, "rejected": False}
"""What a call may say about approval, and the answer that the person gives on the spot."""
_CREDENTIAL = "credential-of-the-simulated-provider"
_SWEEPS = 6
_RUN = {"tenant": str, "run": str}
_CALL = {"tool": str, "payload": dict, "approval": tuple(APPROVALS)}
POLICY = {
    "attempts?": int,
    **dict.fromkeys(("backoff?", "multiplier?", "jitter?", "deadline?"), float),
}


def deduplicates(adapter: type[Adapter]) -> bool:
    """Whether the adapter's `execute` can stand as a provider that makes no effect twice."""
    return adapter.promise != "at-least-once" and not inspect.iscoroutinefunction(adapter.execute)


class RunWorld(World):
    name = "runs"
    arguments: ClassVar = {
        "configure": {"provider": tuple(PROFILES), "policy": POLICY},
        "start": _RUN | {"input": str, "calls": [_CALL]},
        "deliver": _RUN,
        "recover": {},
        "decide": _RUN | {"request": int, "approved": bool},
        "edit": _RUN | {"payload": dict},
        "lose_span": {},
    }
    checker: RunChecker
    lease = SEND_WINDOW + PROFILES["store"].longest_flight
    loop_bound = 60

    def __init__(self, stage: Stage, tally: Tally | None = None, *, explain: bool = False) -> None:
        self._tracer = observer.tracer()
        super().__init__(stage, tally, explain=explain)
        self.simulation.on_span = self._span_ended
        self.checker = RunChecker()
        self.asynchronous = inspect.iscoroutinefunction(getattr(stage.adapter, "save_run", None))
        self.runner: type[Runner] = getattr(stage.adapter, "runner", Runner)
        self.policy = RetryPolicy()
        self.provider = SimulatedProvider(self, PROFILES["stripe"])
        self.observer = observer.Observer(self)
        self.approver = Approver(self)
        self.started: dict[str, Action] = {}
        self.spans: list[ReadableSpan] = []
        self.deduplicated = False
        self._loses_span = False

    @classmethod
    def cited(cls, adapter: type[Adapter]) -> tuple[type, ...]:
        return (getattr(adapter, "runner", Runner),)

    @classmethod
    def fits(cls, adapter: type[Adapter], schedule: Schedule) -> bool:
        calls = (call for action in schedule for call in action.arguments.get("calls", ()))
        asks = any(call["approval"] != "not_required" for call in calls)
        return implements(adapter, "approvals" if asks else "runs")

    def _state(self) -> Hashable:
        mine = (frozenset(self.started), self._loses_span, self.policy)
        seen = (frozenset(self.observer.seen), frozenset(self.observer.checked))
        return hash((mine, seen, self.provider.state(), self.approver.state()))

    def needs_approval(self, run: str, operation: int) -> bool:
        return self._approval(run, operation) != "not_required"

    def took_step(self, run: str, name: str, arguments: dict[str, Any] | None = None) -> None:
        self.record(history.StepTaken(self.simulation.now, run, name, json.dumps(arguments or {})))

    def stop(self, worker: Worker) -> None:
        self._disrupted(worker)
        self.provider.forget(worker)
        super().stop(worker)

    # Actions.

    def _configure(self, action: Action) -> bool:
        adapter, arguments = self.stage.adapter, action.arguments
        profile: Profile = PROFILES[arguments["provider"]]
        if self.started or (profile.name == "store" and not deduplicates(adapter)):
            return False
        if profile.name == "store" and adapter.ttl:
            profile = evolve(profile, retention=adapter.ttl)
        self.provider.profile, self.policy = profile, RetryPolicy(**arguments["policy"])
        self.note("", "setting", f"provider {profile.name}")
        return True

    def _start(self, action: Action) -> bool:
        given, name = action.arguments, _name(action)
        if self.busy(action.worker) or self.started.get(name, action).data != action.data:
            return False
        calls = [
            Call(call["tool"], call["payload"], call["approval"] != "not_required")
            for call in given["calls"]
        ]
        self.fired(Fault.DUPLICATE_DELIVERY, name in self.started)
        if name not in self.started:
            self.started[name] = action
            private = tuple(text for call in calls for text in _telltales(call, name))
            now = self.simulation.now
            self.record(history.RunStarted(now, name, self.policy, (_CREDENTIAL,), private))
        return self._work(
            action,
            f"starts {name}: {', '.join(call.tool for call in calls)}",
            lambda runner: runner.start(given["tenant"], given["run"], given["input"], calls),
        )

    def _deliver(self, action: Action) -> bool:
        given, name = action.arguments, _name(action)
        if self.busy(action.worker) or name not in self.observer.latest:
            return False
        taken = any(worker.job and worker.subject == name for worker in self.workers.values())
        self.fired(Fault.DUPLICATE_DELIVERY, taken)
        self.fired(Fault.TRACE_CONTEXT_LOST, action.fault)
        traceparent = "" if action.fault else self.observer.latest[name].traceparent

        def resume(runner: Runner) -> None:
            token = context.attach(tracing.context(traceparent))
            try:
                runner.resume(given["tenant"], given["run"])
            finally:
                context.detach(token)

        without = " with no trace context" if action.fault else ""
        return self._work(action, f"is handed {name}{without}", resume)

    def _recover(self, action: Action) -> bool:
        return self._work(action, "sweeps for unfinished runs", lambda runner: runner.recover())

    def _decide(self, action: Action) -> bool:
        given, name = action.arguments, _name(action)
        questions = self.approver.questions.get(name, [])
        if self.busy(action.worker) or not 0 <= given["request"] < len(questions):
            return False
        question, run = questions[given["request"]], self.observer.latest[name]
        late = run.state in TERMINAL or (run.position, run.payload_hash) != question[1:]
        self.approver.send(name, question, action, late=late)

        def decide(runner: Runner) -> None:
            where = (given["tenant"], given["run"])
            standing = runner.decide(*where, question.approval_id, given["approved"])
            self.approver.acknowledged(name, question, action, standing)
            runner.resume(*where)

        verb = "approval" if given["approved"] else "rejection"
        return self._work(action, f"gets the {verb} of request {given['request'] + 1}", decide)

    def _edit(self, action: Action) -> bool:
        given = action.arguments
        if self.busy(action.worker) or _name(action) not in self.observer.latest:
            return False
        self.fired(Fault.ARGUMENTS_EDITED)
        return self._work(
            action,
            f"edits the next call to {json.dumps(given['payload'])}",
            lambda runner: runner.edit(given["tenant"], given["run"], given["payload"]),
        )

    def _lose_span(self, action: Action) -> bool:
        self._loses_span = True
        return True

    def _work(self, action: Action, text: str, job: Callable[[Runner], None]) -> bool:
        if self.busy(action.worker):
            return False
        worker = self.assign(action.worker, action, functools.partial(self._run, job))
        worker.subject = _name(action)
        if text:
            self.note(worker.name, "call", text)
        return True

    def _run(self, job: Callable[[Runner], None], worker: Worker) -> None:
        try:
            if Runner not in worker.process.own:
                store: Any = observer.WatchedStore(self, worker)
                parts = (store, self.provider, self._tracer, self._ask, self.policy, _CREDENTIAL)
                worker.process.own[Runner] = self.runner(*parts)
            job(worker.process.own[Runner])
        except Exception as error:
            worker.task.check_alive()
            self._disrupted(worker)
            if not worker.wounded:
                self.tally.notes[f"{type(error).__name__} escapes from work that met no fault"] += 1
            if self.simulation.journal is not None:
                self.note(worker.name, "return", f"raises {self.stage.scope.describe_error(error)}")

    # What happens around the runner.

    def _approval(self, run: str, operation: int) -> str:
        return str(self.started[run].arguments["calls"][operation]["approval"])

    def _ask(self, run: Run, approval_id: str) -> bool | None:
        name = f"{run.tenant}/{run.run_id}"
        answer = APPROVALS[self._approval(name, run.position)]
        self.approver.asked(name, Question(approval_id, run.position, run.payload_hash), answer)
        if answer is not None and here.task:
            self.note(here.task.process.name, "approval", "approved" if answer else "rejected")
        return answer

    def _span_ended(self, process: Process, span: ReadableSpan) -> None:
        run, now = self.workers[process.name].subject, self.simulation.now
        if self._loses_span:
            self.fired(Fault.SPAN_EXPORT_LOST)
            self._loses_span = False
            self.record(history.SpanLost(now, run))
        else:
            self.spans.append(span)
            self.record(observer.exported(now, run, span))

    def _interrupted(self, worker: Worker, fault: Fault) -> None:
        if fault in STORE_FAULTS:
            self._disrupted(worker)

    def _disrupted(self, worker: Worker) -> None:
        if worker.job and worker.subject in self.started:
            self.record(history.RunDisrupted(self.simulation.now, worker.subject))

    def _time_passed(self) -> None:
        for worker in self.workers.values():
            if worker.process.points or self.stage.backend.holds(worker.process):
                self._disrupted(worker)
        self.provider.time_passed()

    # Progress.

    def _finish_everything(self, fresh: str) -> None:
        worker = fresh or "A"
        self._await_work()
        for wounded in [each for each in self.workers.values() if each.wounded]:
            self.stop(wounded)
        for sweep in range(_SWEEPS):
            # Whoever got no acknowledgement asks again.
            unstored = [it for name, it in self.started.items() if name not in self.observer.latest]
            for action in (*unstored, *self.approver.unacknowledged.values()):
                self.apply(action._replace(worker=worker))
                self._await_work()
            if self._all_are(TERMINAL):
                break
            if sweep:
                self.apply(Action("advance", seconds=self.lease + 1))
            self.apply(Action("recover", worker))
            self._await_work()
            if sweep and self._all_are(TERMINAL | {State.WAITING_APPROVAL}):
                break
        for name, start in sorted(self.started.items()):
            self._inspect(name, start._replace(worker=worker))

    def _all_are(self, states: frozenset[State]) -> bool:
        latest = self.observer.latest
        return all(name in latest and latest[name].state in states for name in self.started)

    def _await_work(self) -> None:
        self.drain(lambda: not any(map(self.busy, self.workers)), FOR_EVER)
        for worker in [worker for worker in self.workers.values() if worker.job]:
            self.note(worker.name, "return", f"hangs{self.simulation.locate(worker.task)}")
            self.stop(worker)

    def _inspect(self, name: str, start: Action) -> None:
        where = (start.arguments["tenant"], start.arguments["run"])
        logged: list[int] = []

        def read(runner: Runner) -> None:
            self.workers[start.worker].process.quiet = True
            runner.store.load_run(*where)
            logged.extend(attempt.attempt_id for attempt in runner.store.attempts(*where))
            self.workers[start.worker].process.quiet = False

        self._work(start, "", read)
        self.simulation.wake()
        self._await_work()
        run = self.observer.latest.get(name)
        output = run.output if run and run.state in TERMINAL else None
        self.record(history.RunSettled(self.simulation.now, name, output, tuple(logged)))


def _name(action: Action) -> str:
    return "{tenant}/{run}".format_map(action.arguments) if action.do != "recover" else ""


def _telltales(call: Call, run: str) -> list[str]:
    """Text that shows a payload in a span, and is too long to turn up there by chance."""
    texts = [json.dumps(call.payload), repr(call.payload), *call.payload.values()]
    long = (text for text in texts if isinstance(text, str) and len(text) >= 16)
    return [text for text in long if text not in call.tool and text not in run]
