"""What a model says in a turn, and the tools that it may ask for."""

import json
from collections.abc import Mapping
from typing import Any, Self

from attrs import asdict, field, frozen

from retryproof.errors import UsageError, unknown
from retryproof.model.plans.plan import Node, Status

EXECUTORS = ("turn", "sandbox")


@frozen
class Tool:
    cost: float = 0.0
    needs_approval: bool = False


@frozen
class ToolCall:
    tool: str
    payload: dict[str, Any] = field(factory=dict)
    executor: str = "turn"

    def __attrs_post_init__(self) -> None:
        if self.executor not in EXECUTORS:
            raise UsageError(unknown("executor", self.executor, EXECUTORS))


def _marks(marks: Mapping[str, str]) -> dict[str, Status]:
    for status in marks.values():
        if status not in list(Status):
            raise UsageError(unknown("status", status, map(str, Status)))
    return {title: Status(status) for title, status in marks.items()}


@frozen
class Turn:
    """Carried out in this order: plan, marks, calls. A turn with none of them closes the run."""

    text: str = ""
    plan: tuple[Node, ...] | None = None
    marks: dict[str, Status] = field(factory=dict, converter=_marks)
    calls: tuple[ToolCall, ...] = ()

    @property
    def changes_plan(self) -> bool:
        return self.plan is not None or bool(self.marks)

    @property
    def closes(self) -> bool:
        return not (self.changes_plan or self.calls)

    def to_json(self) -> dict[str, Any]:
        """Marks are a list, because a store may reorder the fields of an object."""
        plan = None if self.plan is None else [asdict(node) for node in self.plan]
        marks = [{"step": title, "status": str(it)} for title, it in self.marks.items()]
        calls = [asdict(call) for call in self.calls]
        return {"text": self.text, "plan": plan, "marks": marks, "calls": calls}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        plan = fields.get("plan")
        return cls(
            fields.get("text", ""),
            None if plan is None else tuple(map(Node.from_json, plan)),
            {mark["step"]: mark["status"] for mark in fields.get("marks", ())},
            tuple(ToolCall(**call) for call in fields.get("calls", ())),
        )


def output_of(result: Any) -> str:
    """The text that a model is shown: a result's `output`, or else all of it."""
    output = result.get("output", result) if isinstance(result, dict) else result
    return output if isinstance(output, str) else json.dumps(output)
