"""Which failures may be retried, and when."""

from enum import StrEnum

from attrs import frozen


class Outcome(StrEnum):
    """What a reply, or its absence, proves about a call."""

    HAPPENED = "happened"
    TRANSIENT = "transient"
    """It certainly did not happen, and may be retried."""
    PERMANENT = "permanent"
    """It certainly did not happen, and is never retried."""
    UNKNOWN = "unknown"
    UNKNOWN_FINAL = "unknown_final"
    """Nobody knows, and sending it again cannot tell."""


def classify(status: int | None, should_retry: bool | None = None) -> Outcome:
    """Classify an HTTP status. None is no reply; `should_retry` is the provider's own advice."""
    if status is not None and status < 300:
        return Outcome.HAPPENED
    # A 409 means that a twin of the request is in flight, and the twin may commit.
    if status is None or status == 409 or status >= 500:
        retryable = status in (None, 409, 500, 502, 503, 504)
        retry = retryable if should_retry is None else should_retry
        return Outcome.UNKNOWN if retry else Outcome.UNKNOWN_FINAL
    retry = status in (408, 425, 429) if should_retry is None else should_retry
    return Outcome.TRANSIENT if retry else Outcome.PERMANENT


@frozen
class RetryPolicy:
    attempts: int = 3
    backoff: float = 1.0
    multiplier: float = 2.0
    jitter: float = 0.5
    """The share of each delay that may be taken off at random."""
    deadline: float = 300.0

    def delay(self, attempts_made: int, chance: float) -> float:
        """Seconds to wait before the next attempt; `chance` is from 0 to 1."""
        return self.backoff * self.multiplier ** (attempts_made - 1) * (1 - self.jitter * chance)
