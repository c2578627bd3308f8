"""The service that makes the effects. The adapter's `execute` is all that deduplicates them.

Faults: a request lost on its way or copied to another worker, a 429, a lost reply, and an effect
that times out before or after it is made.
"""

import inspect
import itertools
import json
import os
import random
import signal
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from attrs import evolve, frozen

from retryproof.interface import InProgress, KeyConflict, OutcomeUnknown
from retryproof.model import history
from retryproof.model.faults import Fault
from retryproof.model.identity import fingerprint, payload_hash
from retryproof.model.policy import classify
from retryproof.model.profiles import PROFILES
from retryproof.real.staging import records
from retryproof.real.staging.broker import URGENT
from retryproof.runner.provider import Reply, Request

if TYPE_CHECKING:
    from retryproof.real.staging.worker import Worker

LONGEST_FLIGHT = 3.0
"""A worker that is still serving a request after this long is killed, so that none lands later."""
_ODDS: dict[Fault | None, int] = {
    None: 70,
    Fault.DUPLICATE_REQUEST: 15,
    Fault.RESPONSE_LOST: 8,
    Fault.TIMEOUT_BEFORE_COMMIT: 4,
    Fault.RATE_LIMITED: 3,
}
_EFFECT_TIMEOUTS = 0.01
_EFFECT_SECONDS = 0.004


@frozen
class Copy:
    request: Request
    sent: float


class Provider:
    def __init__(self, worker: "Worker", chance: random.Random) -> None:
        self._worker, self._broker, self._chance = worker, worker.broker, chance
        retention = worker.site.adapter.ttl or PROFILES["store"].retention
        self.profile = evolve(PROFILES["store"], retention=retention, longest_flight=LONGEST_FLIGHT)
        self.unsaved: list[history.AttemptAnswered] = []
        """An answer binds the runner only once it has had the chance to store it."""
        self._names = (f"{os.getpid()}.{time.time_ns()}.{n}" for n in itertools.count())

    def send(self, request: Request) -> Reply:
        sent, about = time.time(), _about(request)
        attempt = history.AttemptSent(sent, *about, request.tool, request.attempt_id, request.key)
        self._broker.record(*self.unsaved, attempt)
        reply = self._carry(request, sent)
        outcome = classify(reply.status, reply.should_retry) if reply else classify(None)
        answer = (request.attempt_id, outcome, reply.retry_after if reply else 0.0)
        self.unsaved = [history.AttemptAnswered(time.time(), *about, *answer)]
        if reply is None:
            raise TimeoutError
        return reply

    def lookup(self, tenant: str, key: str) -> Any:
        made = self._broker.has_landed(fingerprint(key))
        return _receipt(key) if made or self._worker.site.effects(fingerprint(key)) else None

    def _carry(self, request: Request, sent: float) -> Reply | None:
        if request.payload["amount_in_cents"] < 0:
            self._broker.count(Fault.VALIDATION_ERROR.value)
            return Reply(400)
        [fault] = self._chance.choices(list(_ODDS), list(_ODDS.values()))
        if fault:
            self._broker.count(fault.value)
        if fault is Fault.RATE_LIMITED:
            return Reply(429, retry_after=0.05)
        if fault is Fault.DUPLICATE_REQUEST:
            self._broker.submit(Copy(request, sent), URGENT)
        reply = None if fault is Fault.TIMEOUT_BEFORE_COMMIT else self.serve(request, sent)
        return None if fault is Fault.RESPONSE_LOST else reply

    def serve(self, request: Request, sent: float) -> Reply | None:
        if (left := sent + LONGEST_FLIGHT - time.time()) <= 0:
            return None
        signal.setitimer(signal.ITIMER_REAL, left)
        try:
            return self._execute(request)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _execute(self, request: Request) -> Reply:
        call, worker = next(self._names), self._worker
        self._broker.record(history.CallStarted(time.time(), call, request.key, _about(request)[2]))
        made: list[object] = []
        try:
            adapter = worker.adapter
            given = (request.key, dict(request.payload), self._effect(request, call, made, adapter))
            if hasattr(adapter, "execute_for"):
                result = worker.finish(adapter.execute_for(request.tenant, *given))
            else:
                result = worker.finish(adapter.execute(*given))
            text = json.dumps(result, sort_keys=True)
        except KeyConflict:
            self._broker.record(history.CallEnded(time.time(), call, conflict=True))
            return Reply(self.profile.conflict_status)
        except (InProgress, OutcomeUnknown) as error:
            self._broker.record(history.CallEnded(time.time(), call))
            return Reply(409 if isinstance(error, InProgress) else 500)
        except Exception as error:
            refused = records.Refused(call, type(error).__name__)
            self._broker.record(refused, history.CallEnded(time.time(), call))
            worker.wounded = not isinstance(error, TimeoutError)
            return Reply(500)
        self._broker.record(history.CallEnded(time.time(), call, text))
        return Reply(200, _receipt(request.key), deduplicated=result not in made)

    def _effect(self, request: Request, call: str, made: list[object], adapter: Any) -> Any:
        def make(payload: dict[str, Any], sql: Callable[[str], Any] | None) -> Any:
            self._maybe_time_out(call)
            made.append({"effect": f"{fingerprint(request.key)}/{next(self._names)}"})
            name = self._announce(request, call, payload, made[-1], in_transaction=bool(sql))
            if sql:
                return sql(f"INSERT INTO {self._worker.site.effects_table} VALUES ('{name}')")
            return None

        def finish() -> object:
            time.sleep(self._chance.random() * _EFFECT_SECONDS)
            self._maybe_time_out(call)
            return made[-1]

        def effect(payload: dict[str, Any], *, sql: Callable[[str], Any] | None = None) -> Any:
            make(payload, sql)
            return finish()

        async def async_effect(payload: dict[str, Any], *, sql: Any = None) -> Any:
            if inspect.isawaitable(running := make(payload, sql)):
                await running
            return finish()

        return async_effect if inspect.iscoroutinefunction(adapter.execute) else effect

    def _announce(
        self, request: Request, call: str, payload: Any, result: Any, *, in_transaction: bool
    ) -> str:
        """For an effect outside the store, to be recorded is to land."""
        now, hashed, (run, operation, _) = time.time(), payload_hash(payload), _about(request)
        asks = self._worker.site.orders[run].calls[operation].needs_approval
        receipt = json.dumps(_receipt(request.key))
        made = records.Made(
            result["effect"],
            in_transaction,
            history.EffectLanded(now, call, hashed, json.dumps(result)),
            history.EffectCommitted(now, run, operation, hashed, receipt, asks),
        )
        if in_transaction:
            self._broker.record(made)
        else:
            self._broker.land(fingerprint(request.key), made)
        return made.name

    def _maybe_time_out(self, call: str) -> None:
        if self._chance.random() < _EFFECT_TIMEOUTS:
            self._broker.record(records.Refused(call, ""))
            self._broker.count("effect_timeout")
            raise TimeoutError("the effect timed out")


def _about(request: Request) -> tuple[str, int, str]:
    return f"{request.tenant}/{request.run_id}", request.operation, payload_hash(request.payload)


def _receipt(key: str) -> dict[str, str]:
    """What a run records. Whether `execute` returned the right result is the promise's business."""
    return {"receipt": fingerprint(key)}
