"""What happened in an example, for people to read."""

from attrs import define

from retryproof.simulation.tasks import Place


@define
class Entry:
    time: float
    worker: str
    """Empty for what no worker does, such as a clock jump."""
    kind: str
    """A step (statement, line, effect, request) or something that a step or the driver caused."""
    text: str
    where: Place | None = None
    fault: str | None = None
    plan_step: int | None = None
    """The plan step that was in progress, in a world that has plans."""
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    """Committed rows that appeared and disappeared."""
