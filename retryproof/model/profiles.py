"""How each kind of provider treats an idempotency key."""

import math

from attrs import frozen

from retryproof.model.faults import Fault

DAY = 86_400.0

_ANY_PROVIDER = (
    Fault.TIMEOUT_BEFORE_COMMIT,
    Fault.RESPONSE_LOST,
    Fault.CONNECTION_RESET,
    Fault.RATE_LIMITED,
    Fault.SERVER_ERROR,
    Fault.SERVER_ERROR_AFTER_COMMIT,
    Fault.PERMISSION_ERROR,
    Fault.VALIDATION_ERROR,
    Fault.LATE_ARRIVAL,
)
_DEDUPLICATING = (*_ANY_PROVIDER, Fault.DUPLICATE_REQUEST, Fault.PAYLOAD_CHANGED)


@frozen
class Profile:
    name: str
    retention: float
    """Seconds for which a key is honoured, from its first use."""
    faults: tuple[Fault, ...] = _DEDUPLICATING
    """What a correct runner can survive here."""
    key_length: int = 255
    conflict_status: int = 422
    replays_errors: bool = False
    longest_flight: float = 30.0
    """Seconds after which a request can no longer land."""


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("stripe", retention=DAY, conflict_status=400, replays_errors=True),
        # A task that stops at once leaves the shortest retention: its life plus one hour.
        Profile("ecs", retention=3600.0, key_length=64, conflict_status=400),
        Profile("ietf", retention=DAY, replays_errors=True),
        Profile("none", retention=0.0, faults=_ANY_PROVIDER),
        Profile("store", retention=math.inf),
    )
}
