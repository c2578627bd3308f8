"""A step of a run's log."""

from enum import StrEnum

from attrs import frozen


class Kind(StrEnum):
    START = "start"
    REPLY = "reply"
    """A turn of the model, with the tools that it means to call."""
    PLAN = "plan"
    TOOL_RESULT = "tool_result"
    RETRY = "retry"
    APPROVAL_TIMEOUT = "approval_timeout"
    DEMOTION = "demotion"
    INTERVENTION = "intervention"
    DIFF = "diff"
    CLOSING = "closing"


ATTRIBUTED = frozenset({Kind.REPLY, Kind.PLAN, Kind.TOOL_RESULT, Kind.RETRY})
"""The kinds that are work on the plan. The others manage the run, and never have an index."""


@frozen
class StepRecord:
    number: int
    """Its place in the run's log, from 1."""
    kind: str
    plan_step_index: int | None
    """The plan step that was in progress when it was written, from 0."""
    data: str
    """The runner's own JSON text."""
