"""What workers write into the history besides plain events. `judge` makes events of these."""

from attrs import frozen

from retryproof.interface import RunRecord
from retryproof.model import history


@frozen
class Seen:
    """A version of a run, which the store has acknowledged or returned."""

    time: float
    record: RunRecord


@frozen
class Made:
    """An effect was asked for. One in a transaction counts only if the database holds it."""

    name: str
    in_transaction: bool
    for_key: history.EffectLanded
    for_run: history.EffectCommitted


@frozen
class Touched:
    """A process works on a run, so if it dies it may take spans of that run with it."""

    pid: int
    run: str


@frozen
class Flushed:
    pid: int


@frozen
class Died:
    time: float
    pid: int


@frozen
class Refused:
    """A call to `execute` met an error, of its store or of its effect."""

    call: str
    error: str
