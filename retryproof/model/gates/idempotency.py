"""`idempotency`: an operation has one key, one payload and at most one effect."""

from attrs import Factory, define, field

from retryproof.model import history
from retryproof.model.history import Violation


@define
class IdempotencyGate:
    key_owners: dict[str, tuple[str, int]] = field(repr=False)
    """Shared by all runs, since a key must be unique among them."""
    first: dict[int, tuple[str, str]] = Factory(dict)
    effects: dict[int, int] = Factory(dict)
    judged: bool = False

    def observe(self, event: history.RunEvent) -> Violation | None:
        match event:
            case history.AttemptSent():
                self.judged = True
                key, payload = self.first.setdefault(event.operation, (event.key, event.payload))
                if event.key != key or event.payload != payload:
                    changed = "key" if event.key != key else "payload"
                    return Violation("stable_key", f"a retry was sent with another {changed}")
                owner = (event.run, event.operation)
                if event.key and self.key_owners.setdefault(event.key, owner) != owner:
                    return Violation("stable_key", "two operations were sent with one key")
            case history.EffectCommitted():
                self.judged = True
                count = self.effects[event.operation] = self.effects.get(event.operation, 0) + 1
                if count > 1:
                    message = f"one operation made {count} effects"
                    return Violation("one_effect_per_operation", message)
                if self.first.get(event.operation, ("", event.payload))[1] != event.payload:
                    return Violation("stable_key", "a changed payload made an effect")
        return None
