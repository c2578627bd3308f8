"""Callers who send keys and payloads to `execute`, while everything goes wrong around them."""

from typing import Any

from attrs import evolve, frozen

from retryproof.model.faults import Fault
from retryproof.model.promises import TOLERANCE
from retryproof.statemachines import data
from retryproof.statemachines.base import CALM, WORKERS, Machine, story
from retryproof.worlds.actions import Action
from retryproof.worlds.keys import KeyWorld
from retryproof.worlds.tally import Tally

_STORMY = {"statement": 0.12, "effect": 0.3, "crash": 0.04}
_DAY = 86_400.0
_LONG_WAITS = (3.0, 100.0, 4000.0, 2 * _DAY, 40 * _DAY, 400 * _DAY)
_LONGEST_EXAMPLE = 2000 * _DAY
"""Keeps the clock short of 2038, which is not what is being tested."""


@frozen
class Operation:
    key: str
    payload: dict[str, Any]
    began: float
    tenant: str | None = None


class KeyMachine(Machine):
    world_type = KeyWorld
    world: KeyWorld

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self._steps_to_effect = 3

    def require(self, tally: Tally) -> None:
        super().require(tally)
        faults = [Fault.PAYLOAD_CHANGED, Fault.TIMEOUT_BEFORE_COMMIT, Fault.RESPONSE_LOST]
        faults += [Fault.PAUSE_PAST_LEASE] * bool(self.world.lease)
        faults += [Fault.KEY_EXPIRY] * bool(self.world.ttl and self.world.ttl < _LONGEST_EXAMPLE)
        tally.faults.update(dict.fromkeys(faults, 0))

    @story
    def callers_race(self) -> None:
        operation = self.new_operation() if self.chance(0.8) else self.known_operation()
        names = self.call_at_once(operation, self.random.choice((2, 2, 3)))
        self.interleave(names, _STORMY if self.chance(0.35) else CALM)

    @story
    def owner_fails(self) -> None:
        """A call crashes or meets an error, and others come while its claim ages."""
        operation = self.new_operation()
        for _ in range(self.random.choice((1, 1, 1, 2))):
            owner = self.call_partway(operation)
            if self.chance(0.5):
                self.crash(owner)
            else:
                self.strike(owner)
                self.interleave([owner], _STORMY if self.chance(0.2) else CALM)
            self.visit_as_time_passes(operation)

    @story
    def owner_stalls(self) -> None:
        operation = self.new_operation()
        self.stall(self.call_partway(operation), operation)

    @story
    def effect_is_slow(self) -> None:
        operation = self.new_operation()
        self.take_steps(owner := self.call(operation), 60, until="effect")
        self.stall(owner, operation)

    @story
    def latecomer_stalls(self) -> None:
        """A second call looks, and acts only once the owner has finished and time has passed."""
        limit, margin = self.world.lease or self.world.ttl or 0, 2 * TOLERANCE
        places = range(1, self._steps_to_effect + 2)
        for steps in self.random.sample(places, min(len(places), 3)):
            operation = self.new_operation()
            owner = self.call_partway(operation)
            self.pass_time((limit - margin) * self.chance(0.8))
            [latecomer] = self.call_at_once(operation, 1, owner, changes=0.1)
            self.take_steps(latecomer, steps)
            if self.chance(0.25):
                self.strike(owner)
            self.interleave([owner])
            self.pass_time(2 * margin * self.chance(0.9))
            if self.chance(0.25):
                self.call_partway(operation, latecomer)
            self.interleave([latecomer])

    @story
    def former_owner_returns(self) -> None:
        """A call outlives its lease and then ends, while its successor is still at work."""
        operation = self.new_operation()
        self.take_steps(owner := self.call(operation), 60, until="effect")
        self.pass_time((self.world.lease or self.random.choice(_LONG_WAITS)) + 2 * TOLERANCE)
        successor = self.call(operation, self.free_worker(owner))
        self.take_steps(successor, 60, until="effect")
        if self.chance(0.7):
            self.strike(owner)
        self.interleave([owner])
        self.interleave([self.call(operation, self.free_worker(successor))])
        self.interleave([successor])

    @story
    def waiter_gives_up(self) -> None:
        """A second call waits for as long as it will, and the owner goes on within its lease."""
        operation = self.new_operation()
        self.take_steps(owner := self.call(operation), 60, until="effect")
        waiter = self.call(operation, self.free_worker(owner))
        self.world.apply(Action("finish", waiter, seconds=0.8 * (self.world.lease or 150)))
        self.interleave([owner, waiter])

    @story
    def every_attempt_fails(self) -> None:
        """However many attempts have failed, the next may succeed."""
        operation, crashing = self.new_operation(), self.chance(0.5)
        for _ in range(self.random.choice((3, 6))):
            self.take_steps(name := self.call(operation), 60, until="effect")
            (self.crash if crashing else self.strike)(name)
            self.interleave([name])
            self.pass_time((self.world.lease or 0) + 2 * TOLERANCE)

    @story
    def each_step_fails(self) -> None:
        """One call after another, each struck a step later than the last, and then retried."""
        first, crashing = self.random.randrange(3), self.chance(0.4)
        for position in range(4):
            operation = self.new_operation()
            name = self.call(operation)
            if crashing:
                self.take_steps(name, 60, until="effect")
                self.take_steps(name, position + 1)
            for _ in range(0 if crashing else first + position):
                self.reach_faultable(name)
                self.take_step(name)
            if not self.world.busy(name):
                return
            if crashing:
                self.crash(name)
            self.strike(name, last=self.chance(0.7))
            self.interleave([name])
            self.interleave([self.call(operation)])

    @story
    def caller_returns(self) -> None:
        """A key is used again and again, with equal payloads and with others."""
        self.visit_as_time_passes(self.known_operation())

    @story
    def similar_keys_arrive(self) -> None:
        operation = self.new_operation()
        if self.chance(0.3):
            operation = evolve(operation, key=operation.key.ljust(data.LONGEST_KEY, "x"))
        self.interleave([self.call(operation)])
        others = self.similar_operations(operation)
        for other in self.random.sample(others, min(len(others), 8)):
            self.interleave([self.call(self.vary(other))])

    @story
    def anything_happens(self) -> None:
        operations = [self.new_operation(), self.new_operation(), *self.operations[-3:]]
        for _ in range(24):
            name, operation = self.random.choice(WORKERS), self.random.choice(operations)
            if self.chance(0.06):
                self.pass_time_for(operation)
            elif self.world.busy(name):
                self.take_step(name, _STORMY)
            elif self.chance(0.6):
                self.call(self.vary(operation), name)

    def new_operation(self) -> Operation:
        key = data.new_key(self.random, len(self.operations))
        self.operations.append(
            Operation(key, data.new_payload(self.random), self.world.simulation.now)
        )
        return self.operations[-1]

    def known_operation(self) -> Operation:
        if not self.operations or self.chance(0.3):
            self.interleave([self.call(self.new_operation())])
        return self.random.choice(self.operations[-2:])

    def similar_operations(self, operation: Operation) -> list[Operation]:
        return [evolve(operation, key=key) for key in data.similar_keys(operation.key)]

    def vary(self, operation: Operation, changes: float = 0.25) -> Operation:
        change = data.changed if self.chance(changes) else data.reordered
        return evolve(operation, payload=change(self.random, operation.payload))

    def call(self, operation: Operation, name: str = "") -> str:
        name = name or self.free_worker()
        scope = {} if operation.tenant is None else {"tenant": operation.tenant}
        self.world.apply(
            Action.of("call", name, None, **scope, key=operation.key, payload=operation.payload)
        )
        return name

    def call_at_once(
        self, operation: Operation, count: int, *others: str, changes: float = 0.25
    ) -> list[str]:
        names: list[str] = []
        for _ in range(count):
            names.append(
                self.call(self.vary(operation, changes), self.free_worker(*others, *names))
            )
        return names

    def stall(self, owner: str, operation: Operation) -> None:
        """A call stands still while time passes and others come, and then goes on."""
        if self.chance(0.2):
            self.pass_time_for(operation)
            others = [self.call_partway(operation, owner)]
        else:
            others = self.visit_as_time_passes(operation, owner)
        if self.chance(0.25):  # Whoever waits for the owner runs out of patience.
            self.world.apply(Action("finish", others[0], seconds=self.world.lease or 120))
        if self.chance(0.5):
            self.strike(owner)
        self.interleave([owner] if self.chance(0.6) else [owner, *others])
        self.interleave([*others, self.call(operation, self.free_worker(*others[:1]))])

    def visit_as_time_passes(self, operation: Operation, *others: str) -> list[str]:
        """Callers come on either side of each limit in turn. Returns the last who came."""
        world, margin = self.world, 2 * TOLERANCE
        limits = sorted({limit for limit in (world.lease, world.ttl) if limit})
        ages = [age for limit in limits for age in (limit - margin, limit + margin)]
        ages = ages[: 2 if world.lease and self.chance(0.7) else 4]
        if not ages or self.chance(0.2):
            ages.append(max([0, *ages]) + self.random.choice(_LONG_WAITS))
        names: list[str] = []
        for age in [age for age in (0.0, *ages) if self.chance(0.7 if age else 0.4)] or ages[-1:]:
            self.pass_time(operation.began + age - world.simulation.now)
            if self.chance(0.4):
                other = evolve(operation, payload=data.changed(self.random, operation.payload))
                self.interleave([self.call(other, self.free_worker(*others))])
            count = self.random.choice((1, 2, 2) if age else (1, 1, 2))
            names = self.call_at_once(operation, count, *others, changes=0.1)
            self.interleave(names, _STORMY if self.chance(0.1) else CALM)
        return names

    def call_partway(self, operation: Operation, *others: str) -> str:
        """Stop the call before its effect, at it, or soon after it."""
        name, where = self.call(operation, self.free_worker(*others)), self.random.random()
        if where < 0.2:
            self.take_steps(name, self.random.randint(1, self._steps_to_effect))
            return name
        self._steps_to_effect = max(self.take_steps(name, 60, until="effect"), 1)
        if where > 0.5:
            self.take_step(name)
            while self.chance(0.45) and self.take_step(name):
                pass
        return name

    def pass_time_for(self, operation: Operation) -> None:
        """To well before, just before or past a limit. Undeclared limits are looked for too."""
        world, now = self.world, self.world.simulation.now
        limits = [limit for limit in (world.lease, world.lease, world.ttl) if limit]
        if limits and self.chance(0.9):
            limit, margin = self.random.choice(limits), 2 * TOLERANCE
            ages = (limit * 0.3, limit - margin, limit + margin, limit + margin, limit * 2.5)
            target = operation.began + self.random.choice(ages)
            seconds = target - now if target > now else self.random.choice(ages)
        else:
            seconds = self.random.choice(_LONG_WAITS)
        self.pass_time(seconds)

    def pass_time(self, seconds: float) -> None:
        if self.world.simulation.now + seconds < _LONGEST_EXAMPLE:
            super().pass_time(seconds)


class TenantMachine(KeyMachine):
    """The same through `execute_for`, where two tenants may use one key."""

    effort = 0.25
    # These try the protocol, which `KeyMachine` does at length, more than the scope.
    effect_is_slow = latecomer_stalls = former_owner_returns = waiter_gives_up = None
    every_attempt_fails = None

    def new_operation(self) -> Operation:
        operation = super().new_operation()
        separator = self.random.choice(":/-|._")
        key = f"b{separator}{operation.key}"[:200]
        self.operations[-1] = evolve(operation, key=key, tenant=self.random.choice(("a", "acme")))
        return self.operations[-1]

    def similar_operations(self, operation: Operation) -> list[Operation]:
        tenant, key = operation.tenant or "", operation.key
        return [
            evolve(operation, tenant="other"),
            evolve(operation, tenant=tenant.upper()),
            evolve(operation, tenant=f"{tenant}{key[1]}b", key=key[2:]),
            evolve(operation, tenant=f"{tenant}b", key=key[1:]),
            self.random.choice(super().similar_operations(operation)),
        ]
