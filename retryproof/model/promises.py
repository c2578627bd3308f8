"""The rules of the three promises, judged from calls and effects alone."""

import math

from attrs import Factory, define, field

from retryproof.model import history
from retryproof.model.history import Violation
from retryproof.model.rules import PROMISE_RULES

TOLERANCE = 1.0
"""Within this many seconds of a lease's or a TTL's end, both behaviours are right."""


@define
class _Call:
    key: str
    payload: str
    started: float
    successes_before: tuple[str, ...]
    """Results that had been returned for the key when this call began."""
    running: bool = True
    succeeded: float = math.inf
    interrupted: bool = False


@define
class _Effect:
    call: str
    payload: str
    time: float


@define
class _Key:
    calls: list[str] = Factory(list)
    effects: dict[str, _Effect] = Factory(dict)
    returned: list[str] = Factory(list)
    met_error: bool = False
    outlived_ttl: bool = False
    """A call ran for longer than the TTL, and nothing is promised about what it then does."""


def _for_ever_if_none(seconds: float | None) -> float:
    return seconds or math.inf


@define
class PromiseChecker:
    promise: str
    lease: float = field(converter=_for_ever_if_none)
    ttl: float = field(converter=_for_ever_if_none)
    calls: dict[str, _Call] = Factory(dict)
    keys: dict[str, _Key] = Factory(dict)

    def observe(self, event: history.Event) -> list[Violation]:
        violation = None
        match event:
            case history.CallStarted():
                key = self.keys.setdefault(event.key, _Key())
                key.calls.append(event.call)
                returned = tuple(key.returned) if self.promise == "at-least-once" else ()
                self.calls[event.call] = _Call(event.key, event.payload, event.time, returned)
            case history.CallInterrupted():
                call = self.calls[event.call]
                call.interrupted = True
                self.keys[call.key].met_error |= not event.crashed
            case history.EffectLanded():
                violation = self._effect(event)
            case history.CallEnded():
                violation = self._answer(event)
            case history.CallerStarved() if event.after_ttl or not self._may_starve(event.key):
                violation = Violation("progress", event.detail)
        return [violation] if violation else []

    def judged(self) -> set[str]:
        return {rule.gate for rule in PROMISE_RULES.values()} if self.calls else set()

    def _may_starve(self, key: str) -> bool:
        """At most once, an interrupted call may leave its key unanswerable until the TTL."""
        calls = (self.calls[name] for name in self.keys[key].calls)
        return self.promise == "at-most-once" and any(call.interrupted for call in calls)

    def _effect(self, event: history.EffectLanded) -> Violation | None:
        key = self._key_at(event.call, event.time)
        effect = _Effect(event.call, event.payload, event.time)
        rivals = {
            result: other for result, other in key.effects.items() if self._one_ttl(other, effect)
        }
        key.effects[event.result] = effect
        if key.outlived_ttl:
            return None
        may_release = self.promise == "at-least-once" and key.met_error
        for result, other in rivals.items():
            if other.payload != effect.payload and not may_release:
                return Violation("one_payload", "one key made effects with two payloads")
            if not self._may_repeat(other, result, effect):
                message = f"one operation made {len(rivals) + 1} effects"
                age = effect.time - self.calls[other.call].started
                if self.ttl < math.inf and age > self.ttl / 4:
                    message += f", {age:g} s into a TTL of {self.ttl:g} s"
                return Violation("one_effect", message)
        return None

    def _may_repeat(self, first: _Effect, result: str, second: _Effect) -> bool:
        earlier, later = self.calls[first.call], self.calls[second.call]
        if self.promise != "at-least-once" or result in later.successes_before:
            return False
        # A call that ended without a result may have left its claim to outlive the lease.
        return any(
            call.interrupted
            or min(second.time, call.succeeded) - call.started >= self.lease - TOLERANCE
            for call in (earlier, later)
        )

    def _answer(self, event: history.CallEnded) -> Violation | None:
        key, call = self._key_at(event.call, event.time), self.calls[event.call]
        call.running = False
        if event.conflict and all(self.calls[name].payload == call.payload for name in key.calls):
            return Violation("true_conflict", "KeyConflict for a key that had only one payload")
        if event.result is None:
            return None
        call.succeeded = event.time
        effect = key.effects.get(event.result)
        if effect is None:
            merged = any(event.result in other.effects for other in self.keys.values())
            whose = "another key's" if merged else "no committed effect's"
            return Violation("true_result", f"a call returned {event.result}: {whose} result")
        if key.outlived_ttl:
            return None
        if effect.payload != call.payload:
            return Violation("true_result", "a call returned the result of another payload")
        if event.result not in key.returned:
            key.returned.append(event.result)
            if any(self._one_ttl(key.effects[other], effect) for other in key.returned[:-1]):
                return Violation("same_result", "two calls on one key returned different results")
        return None

    def _one_ttl(self, one: _Effect, other: _Effect) -> bool:
        """Whether the key had to be remembered from the first of these effects to the last."""
        began = min(self.calls[one.call].started, self.calls[other.call].started)
        return max(one.time, other.time) - began < self.ttl - TOLERANCE

    def _key_at(self, call: str, now: float) -> _Key:
        key = self.keys[self.calls[call].key]
        if self.ttl < math.inf:
            running = (self.calls[name] for name in key.calls if self.calls[name].running)
            key.outlived_ttl |= any(now - each.started >= self.ttl - TOLERANCE for each in running)
        return key
