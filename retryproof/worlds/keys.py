"""Callers who send keys and payloads to an adapter's `execute`."""

import asyncio
import functools
import gc
import inspect
import json
from collections.abc import Callable, Hashable, Iterator
from typing import Any, ClassVar

from attrs import define

from retryproof.errors import Inconclusive
from retryproof.interface import Adapter, InProgress, KeyConflict, OutcomeUnknown, implements
from retryproof.model import history
from retryproof.model.faults import Fault
from retryproof.model.promises import TOLERANCE, PromiseChecker
from retryproof.simulation import loops
from retryproof.simulation.stage import Stage
from retryproof.simulation.tasks import Process, here
from retryproof.worlds.actions import Action, Schedule
from retryproof.worlds.base import FOR_EVER, World
from retryproof.worlds.tally import Tally
from retryproof.worlds.workers import Worker

_TIMEOUTS = (Fault.TIMEOUT_BEFORE_COMMIT, Fault.RESPONSE_LOST)
_canonical = json.JSONEncoder(sort_keys=True).encode


@define
class _Call:
    name: str
    action: Action
    key: str
    """The key, with its tenant if it has one."""
    payload: str
    effects: int = 0
    answered: bool = False
    interrupted: bool = False
    timed_out: bool = False
    outcome: str = ""


class KeyWorld(World):
    name = "keys"
    arguments: ClassVar = {"call": {"key": str, "payload": dict, "tenant?": str}}
    checker: PromiseChecker

    def __init__(self, stage: Stage, tally: Tally | None = None, *, explain: bool = False) -> None:
        super().__init__(stage, tally, explain=explain)
        adapter = stage.adapter
        self.lease, self.ttl = adapter.lease, adapter.ttl
        self.checker = PromiseChecker(adapter.promise, adapter.lease, adapter.ttl)
        self.asynchronous = inspect.iscoroutinefunction(adapter.execute)
        self.probing = False
        """Set while nothing has gone wrong yet, so that a hang or a slip is no race."""
        self._calls: dict[str, _Call] = {}
        self._latest: dict[tuple[str, str], _Call] = {}
        self._first_used: dict[str, float] = {}
        self._unawaited = 0

    @classmethod
    def fits(cls, adapter: type[Adapter], schedule: Schedule) -> bool:
        return implements(adapter, "tenants") or all(
            "tenant" not in it.arguments for it in schedule
        )

    def _state(self) -> Hashable:
        return tuple(sorted(call.action.data for call in self._latest.values()))

    # Calls.

    def _call(self, action: Action) -> bool:
        if self.busy(action.worker):
            return False
        arguments = action.arguments
        tenant, key, payload = arguments.get("tenant"), arguments["key"], arguments["payload"]
        scoped = key if tenant is None else f"{tenant}\0{key}"
        call = _Call("", action, scoped, _canonical(payload))
        self._count_situations(call)
        worker = self.assign(action.worker, action, functools.partial(self._run, call, arguments))
        worker.subject = call.name = f"{worker.name}{worker.process.life}.{worker.jobs}"
        self._calls[call.name] = self._latest[call.key, call.payload] = call
        now = self.simulation.now
        self._first_used.setdefault(call.key, now)
        self.record(history.CallStarted(now, call.name, call.key, call.payload))
        if worker.wounded:
            self._interrupted(worker, Fault.STORE_RESET)
        if self.simulation.journal is not None:
            given = (tenant, key, payload) if tenant is not None else (key, payload)
            shown = ", ".join(json.dumps(each, ensure_ascii=False) for each in given)
            self.note(worker.name, "call", f"execute{'_for' * (tenant is not None)}({shown})")
        return True

    def _count_situations(self, call: _Call) -> None:
        rivals = [other for (key, _), other in self._latest.items() if key == call.key]
        situations = self.tally.situations
        situations["two calls on one key overlap"] += any(not it.outcome for it in rivals)
        situations["a finished key is used again"] += any(it.answered for it in rivals)
        if self.ttl:
            age = self.simulation.now - self._first_used.get(call.key, self.simulation.now)
            self.fired(Fault.KEY_EXPIRY, age > self.ttl)
        self.fired(Fault.PAYLOAD_CHANGED, any(it.payload != call.payload for it in rivals))

    def _run(self, call: _Call, arguments: dict[str, Any], worker: Worker) -> None:
        effect = functools.partial(self._async_effect if worker.loop else self._effect, call)
        given = (arguments["key"], arguments["payload"], effect)
        worker.process.given = {id(each): each for each in given}
        result, conflict = None, False
        try:
            adapter = self.adapter_of(worker)
            if "tenant" in arguments:
                returned = worker.finish(adapter.execute_for(arguments["tenant"], *given))
            else:
                returned = worker.finish(adapter.execute(*given))
        except (Exception, asyncio.CancelledError) as error:
            worker.task.check_alive()
            conflict = isinstance(error, KeyConflict)
            call.outcome = f"raises {type(error).__name__}"
            if not isinstance(error, KeyConflict | InProgress | OutcomeUnknown):
                self._unexpected(call, error)
        else:
            worker.task.check_alive()
            result = self._as_json(returned, "returns")
            call.outcome = f"returns {result}"
        if self._unawaited and self.probing:
            raise self.misuse("is async, so it must await `effect(payload)`")
        if self.stage.backend.holds(worker.process):
            gc.collect(0)  # A connection that the call has dropped would soon be collected.
        call.answered = conflict or result is not None
        self.note(worker.name, "return", call.outcome)
        if call.timed_out and not call.answered:
            call.interrupted = True
            self.record(history.CallInterrupted(self.simulation.now, call.name, False))
        self.record(history.CallEnded(self.simulation.now, call.name, result, conflict))

    def _unexpected(self, call: _Call, error: BaseException) -> None:
        if not call.interrupted:
            self.tally.notes[f"{type(error).__name__} escapes from a call that met no fault"] += 1
        if self.settling or self.simulation.journal is not None:
            call.outcome = f"raises {self.stage.scope.describe_error(error)}"

    def _as_json(self, value: object, verb: str) -> str:
        try:
            return _canonical(value)
        except (TypeError, ValueError):
            hint = "; declare it `async def`, and await" if inspect.isawaitable(value) else ""
            raise self.misuse(f"{verb} a {type(value).__name__}, which is not JSON{hint}") from None

    # Effects.

    def _effect(self, call: _Call, /, *given: Any, **named: Any) -> Any:
        payload, sql = self._accept(given, named)
        assert here.task
        fault = here.task.pause("effect", "effect(payload)", _TIMEOUTS, payload)
        result, statement = self._make(call, payload, fault, in_transaction=sql is not None)
        if sql and inspect.isawaitable(sql(statement)):
            raise self.misuse("passes an async `sql`, so its `execute` must be `async def`")
        return _unless_lost(result, fault)

    def _async_effect(self, call: _Call, /, *given: Any, **named: Any) -> Any:
        payload, sql = self._accept(given, named)
        self._unawaited += 1

        async def effect() -> Any:
            self._unawaited -= 1
            fault = await loops.pause("effect", "effect(payload)", _TIMEOUTS, payload)
            result, statement = self._make(call, payload, fault, in_transaction=sql is not None)
            if sql and inspect.isawaitable(running := sql(statement)):
                await running
            return _unless_lost(result, fault)

        return effect()

    def _accept(
        self, given: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[str, Callable[[str], object] | None]:
        if here.task is None:
            raise self.misuse("calls the effect from a thread that `threading` did not start")
        sql = named.pop("sql", None)
        given += (named.pop("payload"),) if "payload" in named else ()
        if len(given) != 1 or named or not (sql is None or callable(sql)):
            problem = "must call `effect(payload)` or `effect(payload, sql=connection.execute)`"
        else:
            payload = self._as_json(given[0], "gives the effect")
            if any(payload == known for _, known in self._latest):
                return payload, sql
            problem = f"gives the effect {payload:.80}, which is not a payload that it was given"
        raise self.misuse(problem + self.simulation.locate(here.task))

    def _make(
        self, call: _Call, payload: str, fault: Fault | None, *, in_transaction: bool
    ) -> tuple[dict[str, str], str]:
        if fault is Fault.TIMEOUT_BEFORE_COMMIT:
            raise TimeoutError("the effect timed out")
        call.effects += 1
        result = {"effect": f"{call.name}-{call.effects}"}

        def landed() -> None:
            self.note(call.action.worker, "landed", "effect made")
            event = history.EffectLanded(
                self.simulation.now, call.name, payload, _canonical(result)
            )
            self.record(event)

        if in_transaction:
            return result, self.effect_statement(result["effect"], landed)
        landed()
        return dict(result), ""

    def _interrupted(self, worker: Worker, fault: Fault) -> None:
        if worker.job:
            call, crashed = self._calls[worker.subject], fault is Fault.CRASH
            call.interrupted, call.outcome = True, "crashes" if crashed else ""
            self.record(history.CallInterrupted(self.simulation.now, worker.subject, crashed))

    def _timed_out(self, process: Process) -> None:
        """Tiring of a lock excuses a call that then fails, not one that goes on to its effect."""
        worker = self.workers.get(process.name)
        if worker and worker.job and not self._calls[worker.subject].effects:
            self._calls[worker.subject].timed_out |= not self.settling
        else:
            super()._timed_out(process)

    # Progress.

    def _finish_everything(self, fresh: str) -> None:
        leased = self.lease if self.checker.promise == "at-least-once" else None
        limit = 2 * (leased or max((self.ttl or 2 * FOR_EVER) / 4, self.lease or 0)) + TOLERANCE
        began = self.simulation.now
        self._await_calls(limit)
        for worker in [worker for worker in self.workers.values() if worker.wounded]:
            self.stop(worker)
        waiting = [self._latest[each] for each in sorted(self._latest)]
        for pause in _pauses(leased, limit):
            waiting = self._retry(waiting, fresh, limit, pause)
            if not waiting:
                return
            if self.simulation.now - began >= limit and pause:
                break
        for call in waiting:
            self._starved(call, f"still {call.outcome} after {_duration(limit)} of retries")
        self._judge()
        if self.ttl and self.checker.promise == "at-most-once":
            waiting = self._retry(waiting, fresh, limit, self.ttl + 2 * TOLERANCE)
            for call in self._retry(waiting, fresh, limit, TOLERANCE):
                self._starved(call, f"still {call.outcome} after the TTL", after_ttl=True)

    def _retry(self, calls: list[_Call], fresh: str, limit: float, pause: float) -> list[_Call]:
        """Wait, make each call again, and return those that are left without an answer."""
        if pause and calls:
            self.apply(Action("advance", seconds=pause))
        for call in calls:
            self.apply(call.action._replace(worker=fresh or call.action.worker))
            self._await_calls(limit)
        latest = (self._latest[call.key, call.payload] for call in calls)
        return [call for call in latest if not call.answered]

    def _await_calls(self, limit: float) -> None:
        # The margin lets a poller finish its last sleep.
        self.drain(lambda: not any(map(self.busy, self.workers)), limit + 60)
        for worker in [worker for worker in self.workers.values() if worker.job]:
            place = self.simulation.locate(worker.task)
            if self.probing:
                raise Inconclusive(f"the code never returns from a call that meets no fault{place}")
            self._calls[worker.subject].outcome = f"hangs{place}"
            self._starved(self._calls[worker.subject], f"hangs{place}")
            self._judge()
            self.record(history.CallInterrupted(self.simulation.now, worker.subject, True))
            self.stop(worker)

    def _starved(self, call: _Call, what: str, *, after_ttl: bool = False) -> None:
        detail = f"with faults off, a call {what}"
        self.record(history.CallerStarved(self.simulation.now, call.key, detail, after_ttl))


def _unless_lost(result: Any, fault: Fault | None) -> Any:
    if fault is Fault.RESPONSE_LOST:
        raise TimeoutError("the effect timed out")
    return result


def _pauses(lease: float | None, limit: float) -> Iterator[float]:
    """Between retries: less than a lease, or ever longer. They add up to `limit` or more."""
    yield 0.0
    if lease:
        yield from [lease * 0.4] * 5 + [TOLERANCE]
    else:
        yield from (limit / 100_000, limit / 1000, limit / 30, limit)


def _duration(seconds: float) -> str:
    return f"{seconds / 86_400:.0f} days" if seconds > 172_800 else f"{seconds:g} s"
