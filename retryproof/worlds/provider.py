"""The service that makes a run's effects, and the network on the way to it.

Faults: every one that its profile lists. A request that is held up for longer than the longest
flight never lands, and if the adapter is at work on it by then, that process is killed.
"""

import json
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from attrs import evolve

from retryproof.interface import InProgress, KeyConflict, OutcomeUnknown
from retryproof.model import history
from retryproof.model.faults import Fault
from retryproof.model.identity import payload_hash
from retryproof.model.policy import classify
from retryproof.model.profiles import Profile
from retryproof.runner.provider import Reply, Request
from retryproof.simulation.tasks import here
from retryproof.worlds.actions import Action
from retryproof.worlds.workers import Worker

if TYPE_CHECKING:
    from retryproof.worlds.runs import RunWorld

_REFUSALS: dict[Fault | None, Reply] = {
    Fault.RATE_LIMITED: Reply(429, retry_after=7.0),
    Fault.SERVER_ERROR: Reply(500),
    Fault.PERMISSION_ERROR: Reply(403),
    Fault.VALIDATION_ERROR: Reply(400),
}
_STORED_ERROR = Reply(500, should_retry=False)


class SimulatedProvider:
    def __init__(self, world: "RunWorld", profile: Profile) -> None:
        self._world = world
        self.profile = profile
        self._replies: dict[tuple[str, str], tuple[float, str, Reply]] = {}
        """For each tenant and key: its first use, its payload, and the reply that is replayed."""
        self._made: dict[tuple[str, str], tuple[float, Any]] = {}
        self._in_store: dict[str, float] = {}
        """When the request that each worker's adapter is serving was sent."""
        self._strays = 0

    def state(self) -> Hashable:
        parts = (self._replies, self._made, self._in_store)
        return repr([sorted(part.items()) for part in parts]), self._strays, self.profile

    def lookup(self, tenant: str, key: str) -> Any:
        assert here.task
        here.task.pause("request", "look the operation up", detail=key)
        _, result = self._made.get((tenant, key), (0, None))
        here.task.process.observe(repr(result))
        self._world.note(here.task.process.name, "reply", "found" if result else "not found")
        return result

    def send(self, request: Request) -> Reply:
        world, task, sent = self._world, here.task, self._world.simulation.now
        assert task
        hashed = self._hash(request.payload)
        about = (f"{request.tenant}/{request.run_id}", request.operation, hashed)
        world.record(
            history.AttemptSent(sent, *about, request.tool, request.attempt_id, request.key)
        )
        world.took_step(about[0], "effect_call", request.payload)
        faults = self._faults(request)
        text = f"{request.tool}, attempt {request.attempt_id}"
        fault = task.pause("request", text, faults, detail=(request.key, hashed, faults))
        reply = self._carry(request, sent, fault)
        task.process.observe(repr(reply))
        outcome = classify(reply.status, reply.should_retry) if reply else classify(None)
        wait = reply.retry_after if reply else 0.0
        world.record(
            history.AttemptAnswered(world.simulation.now, *about, request.attempt_id, outcome, wait)
        )
        if reply is None:
            raise ConnectionResetError if fault is Fault.CONNECTION_RESET else TimeoutError
        world.deduplicated |= reply.deduplicated
        if fault not in _REFUSALS and (reply.deduplicated or reply.status >= 300):
            world.note(
                task.process.name, "reply", "replayed" if reply.result else str(reply.status)
            )
        return reply

    def time_passed(self) -> None:
        now = self._world.simulation.now
        if 0 < self.profile.retention < 1e9:
            expired = any(now >= made + self.profile.retention for made, _ in self._made.values())
            self._world.fired(Fault.KEY_EXPIRY, expired)
        for name, sent in list(self._in_store.items()):
            if now > sent + self.profile.longest_flight:
                self._world.note(name, "crash", "is killed: its request has run out of time")
                self._world.stop(self._world.workers[name])

    def forget(self, worker: Worker) -> None:
        self._in_store.pop(worker.name, None)

    def _hash(self, payload: dict[str, Any]) -> str:
        """How the history names a payload."""
        return payload_hash(payload)

    def _faults(self, request: Request) -> tuple[Fault, ...]:
        """No runner can stop an altered payload unless the provider holds the original."""
        made, _ = self._made.get((request.tenant, request.key), (None, None))
        latest = self._world.simulation.now + 2 * self.profile.longest_flight + 1
        if request.key and made is not None and latest < made + self.profile.retention:
            return self.profile.faults
        return tuple(fault for fault in self.profile.faults if fault is not Fault.PAYLOAD_CHANGED)

    def _carry(self, request: Request, sent: float, fault: Fault | None) -> Reply | None:
        if fault in (Fault.LATE_ARRIVAL, Fault.DUPLICATE_REQUEST):
            self._go_astray(request, sent)
        lost = (Fault.TIMEOUT_BEFORE_COMMIT, Fault.CONNECTION_RESET, Fault.LATE_ARRIVAL)
        if fault in lost or self._world.simulation.now > sent + self.profile.longest_flight:
            return None
        if fault is Fault.PAYLOAD_CHANGED:
            request = evolve(request, payload=request.payload | {"altered in transit": True})
        known = self._replay(request) is not None
        reply = _REFUSALS.get(fault) or self._serve(request, sent)
        if fault in (Fault.SERVER_ERROR, Fault.SERVER_ERROR_AFTER_COMMIT):
            if self.profile.replays_errors and not known:
                self._remember(request, _STORED_ERROR)
            return Reply(500)
        return None if fault is Fault.RESPONSE_LOST else reply

    def _go_astray(self, request: Request, sent: float) -> None:
        def arrive(worker: Worker) -> None:
            text = f"{request.tool}, attempt {request.attempt_id}, arrives"
            worker.task.pause("request", text, detail=(repr(request), sent))
            self._carry(request, sent, None)

        self._strays += 1
        self._world.assign(f"N{self._strays}", Action("arrive"), arrive)

    def _serve(self, request: Request, sent: float) -> Reply:
        if len(request.key) > self.profile.key_length:
            return Reply(400)
        if self.profile.name == "store":
            return self._serve_from_store(request, sent)
        if reply := self._replay(request):
            return reply
        result, land = self._effect(request, request.payload, self._world.simulation.now)
        land()
        self._remember(request, Reply(200, result, deduplicated=True))
        return Reply(200, result)

    def _remember(self, request: Request, reply: Reply) -> None:
        record = (self._world.simulation.now, payload_hash(request.payload), reply)
        if request.key:
            self._replies[request.tenant, request.key] = record

    def _replay(self, request: Request) -> Reply | None:
        used, hashed, reply = self._replies.get((request.tenant, request.key), (0.0, "", None))
        if reply is None or self._world.simulation.now >= used + self.profile.retention:
            return None
        same = hashed == payload_hash(request.payload)
        return reply if same else Reply(self.profile.conflict_status)

    def _serve_from_store(self, request: Request, sent: float) -> Reply:
        assert here.task
        worker, made = self._world.workers[here.task.process.name], []

        def effect(payload: dict[str, Any], *, sql: Callable[[str], Any] | None = None) -> Any:
            result, land = self._effect(request, payload, sent)
            made.append(result)
            if sql:
                sql(self._world.effect_statement(result["effect"], land))
            else:
                land()
            return dict(result)

        self._in_store[worker.name] = sent
        try:
            adapter = self._world.adapter_of(worker)
            given = (request.key, dict(request.payload), effect)
            if hasattr(adapter, "execute_for"):
                result = adapter.execute_for(request.tenant, *given)
            else:
                result = adapter.execute(*given)
        except KeyConflict:
            return Reply(self.profile.conflict_status)
        except InProgress:
            return Reply(409)
        except OutcomeUnknown:
            return _STORED_ERROR
        except Exception:
            return Reply(500)
        finally:
            self.forget(worker)
        return Reply(200, result, deduplicated=result not in made)

    def _effect(
        self, request: Request, payload: dict[str, Any], key_used: float
    ) -> tuple[dict[str, str], Callable[[], None]]:
        """A result that no other effect has, and the way to make the effect land."""
        assert here.task
        world, process = self._world, here.task.process
        count = process.own[SimulatedProvider] = process.own.get(SimulatedProvider, 0) + 1
        result = {"effect": f"{process.name}{process.life}-{count}"}

        def land() -> None:
            run = f"{request.tenant}/{request.run_id}"
            self._made.setdefault((request.tenant, request.key), (key_used, result))
            about = (world.simulation.now, run, request.operation, self._hash(payload))
            needs_approval = world.needs_approval(run, request.operation)
            world.record(history.EffectCommitted(*about, json.dumps(result), needs_approval))
            world.note(process.name, "landed", "effect made")

        return result, land
