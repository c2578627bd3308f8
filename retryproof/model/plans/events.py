"""What happens to a run that keeps a plan. Each of its tool calls is a run of its own as well."""

from attrs import frozen

from retryproof.model.history import RunEvent
from retryproof.model.plans.log import Options
from retryproof.model.plans.steps import StepRecord
from retryproof.model.plans.turns import Tool
from retryproof.model.policy import RetryPolicy


@frozen
class PlanEvent(RunEvent):
    pass


@frozen
class PlanRunStarted(PlanEvent):
    options: Options
    tools: tuple[tuple[str, Tool], ...]
    policy: RetryPolicy
    """For a step that has none of its own."""


@frozen
class StepOffered(PlanEvent):
    step: StepRecord


@frozen
class StepAnswered(PlanEvent):
    step: StepRecord
    stored: bool


@frozen
class ReadBegan(PlanEvent):
    reader: str


@frozen
class LogRead(PlanEvent):
    reader: str
    steps: tuple[StepRecord, ...]


@frozen
class ModelAsked(PlanEvent):
    offered: tuple[str, ...]
    after: int
    """The number of steps that it was shown."""
    answer: str
    """The turn, as JSON text."""


@frozen
class CallBegan(PlanEvent):
    call: str
    """The run that carries the call out."""
    tool: str


@frozen
class PlanRunSettled(PlanEvent):
    """Faults have stopped, and the run has had every chance to close."""
