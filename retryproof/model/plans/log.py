"""What a run's steps add up to. The log is the run's only state, so a restart reads it again."""

import json
import math
from enum import StrEnum
from typing import Any

from attrs import Factory, define, frozen

from retryproof.errors import UsageError
from retryproof.model.plans.plan import Plan, Status
from retryproof.model.plans.steps import Kind, StepRecord
from retryproof.model.plans.turns import ToolCall, Turn

FORMAT_VERSION = 1


class Ending(StrEnum):
    """How a tool call ended."""

    OK = "ok"
    FAILED = "failed"
    REJECTED = "rejected"
    UNANSWERED = "unanswered"
    REFUSED = "refused"
    """By the runner, before anything was sent."""


@frozen
class Options:
    """Stored with the run's first step, so that all of its workers agree on them."""

    auto_advance: bool = True
    result_limit: int = 16_384
    """The bytes of UTF-8 that are kept of a tool result."""
    approval_timeout: float = 3600.0
    demote_after: int = 2
    """How many requests in a row may go unanswered before tools that need approval go."""

    def __attrs_post_init__(self) -> None:
        for name in ("result_limit", "demote_after"):
            if type(value := getattr(self, name)) is not int or value < 1:
                raise UsageError(f"{name} must be a whole number from 1, not {value!r}")
        if not (type(seconds := self.approval_timeout) in (int, float) and 0 < seconds < math.inf):
            raise UsageError(f"approval_timeout must be seconds above 0, not {seconds!r}")


@define
class Log:
    steps: list[StepRecord] = Factory(list)
    input: str = ""
    options: Options = Options()
    plan: Plan = Factory(Plan)
    turns: int = 0
    proposal: Turn | None = None
    """The latest turn, until its changes to the plan have been made or refused."""
    advance_due: bool = False
    calls: list[ToolCall] = Factory(list)
    """Every call that a turn has meant to make."""
    results: int = 0
    so_far: list[str] = Factory(list)
    """The kinds of step that the present call has added."""
    unanswered: int = 0
    demoted: bool = False
    interventions: list[str] = Factory(list)
    closed: bool = False

    @property
    def call(self) -> ToolCall | None:
        """The first call that has no result. Its number is `results + 1`."""
        return self.calls[self.results] if self.results < len(self.calls) else None

    @property
    def demotion_due(self) -> bool:
        return self.unanswered >= self.options.demote_after and not self.demoted

    def add(self, step: StepRecord) -> None:
        data = json.loads(step.data)
        self.steps.append(step)
        match step.kind:
            case Kind.START:
                if data["format"] != FORMAT_VERSION:
                    raise ValueError(f"the steps are stored in the unknown format {data['format']}")
                self.input, self.options = data["input"], Options(**data["options"])
            case Kind.REPLY:
                turn = Turn.from_json(data)
                self.turns, self.advance_due = self.turns + 1, False
                self.proposal = turn if turn.changes_plan else None
                self.calls += turn.calls
            case Kind.PLAN:
                self._change(Turn.from_json(data))
            case Kind.TOOL_RESULT:
                self._end_call(data)
            case Kind.RETRY | Kind.APPROVAL_TIMEOUT | Kind.DIFF:
                self.so_far.append(step.kind)
            case Kind.DEMOTION:
                self.demoted = True
            case Kind.INTERVENTION:
                self.interventions.append(data["id"])
            case Kind.CLOSING:
                self.closed = True

    def _change(self, change: Turn) -> None:
        if change.plan is not None:
            self.plan = self.plan.revised(change.plan)
        for title, status in change.marks.items():
            self.plan = self.plan.marked(title, status)
        ended = {Status.COMPLETED, Status.BLOCKED} & set(change.marks.values())
        self.proposal, self.advance_due = None, change.plan is not None or bool(ended)

    def _end_call(self, result: dict[str, Any]) -> None:
        ending = result["ending"]
        self.plan = self.plan.charged(result["tool"], result["cost"], succeeded=ending == Ending.OK)
        self.results, self.so_far = self.results + 1, []
        if ending == Ending.UNANSWERED:
            self.unanswered += 1
        elif result["answered"]:
            self.unanswered = 0
