"""Rules on one step, given the log that came before it. Each returns what is wrong, if anything."""

from collections.abc import Callable, Iterator
from typing import Any

from retryproof.model.history import Violation
from retryproof.model.plans.log import Log
from retryproof.model.plans.plan import Node, Plan, Status
from retryproof.model.plans.steps import ATTRIBUTED, Kind, StepRecord
from retryproof.model.plans.turns import Turn

Data = dict[str, Any]


def judge(log: Log, step: StepRecord, data: Data) -> list[Violation]:
    found = ((name, rule(log, step, data)) for name, rule in _RULES.items())
    return [Violation(name, message) for name, message in found if message]


def _true_attribution(log: Log, step: StepRecord, data: Data) -> str:
    if step.kind not in ATTRIBUTED or step.plan_step_index == log.plan.index:
        return ""
    truth = "none" if log.plan.index is None else f"plan step {log.plan.index}"
    return f"the {step.kind} step has the index {step.plan_step_index}, but {truth} was in progress"


def _management_unattributed(log: Log, step: StepRecord, data: Data) -> str:
    attributed = step.kind not in ATTRIBUTED and step.plan_step_index is not None
    return f"the {step.kind} step has the index {step.plan_step_index}" if attributed else ""


def _model_has_last_word(log: Log, step: StepRecord, data: Data) -> str:
    if not _is_automatic(step, data):
        return ""
    if log.plan.current:
        return f"auto-advance overrode {log.plan.current.title!r}, which was in progress"
    for title in Turn.from_json(data).marks:
        standing = log.plan.standings[title]
        if standing.put_back or standing.status != Status.NOT_STARTED:
            verb = "put back" if standing.put_back else standing.status
            return f"auto-advance restarted {title!r}, which the model had {verb}"
    return ""


def _auto_advance(log: Log, step: StepRecord, data: Data) -> str:
    due = log.options.auto_advance and log.advance_due and not log.plan.current
    node = log.plan.next_to_start if due else None
    if not _is_automatic(step, data):
        missed = node and step.kind != Kind.INTERVENTION
        return f"auto-advance did not start {node.title!r}" if node and missed else ""
    change = Turn.from_json(data)
    if node and change == Turn(marks={node.title: Status.IN_PROGRESS}):
        return ""
    why = f"{node.title!r} came first" if node else "nothing was due to start"
    why = why if log.options.auto_advance else "it is switched off"
    return f"auto-advance started {', '.join(map(repr, change.marks))}, but {why}"


def _node_dependencies(log: Log, step: StepRecord, data: Data) -> str:
    for plan, node, status in _marks(log, step, data):
        if status in (Status.IN_PROGRESS, Status.COMPLETED) and (awaited := plan.awaited(node)):
            return f"{node.title!r} became {status} before {awaited[0]!r} was completed"
    return ""


def _node_done_condition(log: Log, step: StepRecord, data: Data) -> str:
    for plan, node, status in _marks(log, step, data):
        if status == Status.COMPLETED and (undone := plan.undone(node)):
            return f"{node.title!r} was completed before {undone[0]} had succeeded in it"
    return ""


def _turn_recorded(log: Log, step: StepRecord, data: Data) -> str:
    if step.kind in (Kind.REPLY, Kind.CLOSING) and log.call:
        return f"a turn meant to call {log.call.tool}, and the next began with no result for it"
    if step.kind == Kind.TOOL_RESULT and not (log.call and log.call.tool == data["tool"]):
        return f"{data['tool']} has a result, but no turn meant to call it then"
    if step.kind == Kind.PLAN and not _is_automatic(step, data):
        made, asked = Turn.from_json(data), log.proposal or Turn()
        if made.plan not in (None, asked.plan) or not made.marks.items() <= asked.marks.items():
            return "the plan was changed in a way that the model did not ask for"
        left_out = len(asked.marks) - len(made.marks) + (made.plan != asked.plan)
        if left_out != len(data["refused"]):
            return "a change that the model asked for was neither made nor refused"
    elif log.proposal and step.kind != Kind.INTERVENTION:
        return "the model's changes to the plan were passed over"
    return ""


def _result_measured(log: Log, step: StepRecord, data: Data) -> str:
    if step.kind != Kind.TOOL_RESULT or not log.call:
        return ""
    result, limit = f"a result from the {log.call.executor} executor", log.options.result_limit
    if not (measured := data.get("measurement")):
        return f"{result} has no measurement"
    if measured["limit"] != limit:
        return f"{result} was held to {measured['limit']} bytes, not {limit}"
    size, kept = measured["bytes"], len(data["text"].encode())
    # A cut may fall inside a character, which has up to four bytes.
    right = kept == size if size <= limit else limit - 4 < kept <= limit
    if not right or measured["kept"] != kept or measured["truncated"] != (size > limit):
        return f"{result} keeps {kept} bytes, but its measurement is {measured}"
    return ""


def _demotion(log: Log, step: StepRecord, data: Data) -> str:
    if step.kind == Kind.INTERVENTION or log.demotion_due == (step.kind == Kind.DEMOTION):
        return ""
    what = "no demotion followed" if log.demotion_due else "a demotion followed"
    return f"{what} {log.unanswered} unanswered requests; the limit is {log.options.demote_after}"


def _is_automatic(step: StepRecord, data: Data) -> bool:
    return step.kind == Kind.PLAN and data["by"] == "auto"


def _marks(log: Log, step: StepRecord, data: Data) -> Iterator[tuple[Plan, Node, Status]]:
    """Each mark that the step makes, with the plan as it stood just before."""
    change = Turn.from_json(data) if step.kind == Kind.PLAN else Turn()
    plan = log.plan if change.plan is None else log.plan.revised(change.plan)
    for title, status in change.marks.items():
        yield plan, plan.nodes[title], status
        plan = plan.marked(title, status)


_RULES: dict[str, Callable[[Log, StepRecord, Data], str]] = {
    "true_attribution": _true_attribution,
    "management_unattributed": _management_unattributed,
    "model_has_last_word": _model_has_last_word,
    "node_dependencies": _node_dependencies,
    "node_done_condition": _node_done_condition,
    "auto_advance": _auto_advance,
    "turn_recorded": _turn_recorded,
    "result_measured": _result_measured,
    "demotion": _demotion,
}
"""The more particular comes first, since a search reports the first that is broken."""
