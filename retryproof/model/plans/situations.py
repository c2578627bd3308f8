"""The situations in which the rules on plans can be broken. A pass must have reached them all."""

import json
from collections.abc import Iterable

from retryproof.model.plans.log import Ending, Log
from retryproof.model.plans.plan import Status
from retryproof.model.plans.steps import Kind, StepRecord
from retryproof.model.plans.turns import EXECUTORS, Tool

_MANAGEMENT = (Kind.CLOSING, Kind.DEMOTION, Kind.INTERVENTION, Kind.DIFF)


def reached(steps: Iterable[StepRecord], tools: dict[str, Tool]) -> set[str]:
    """Those in which some step of a run was written."""
    log, found = Log(), set[str]()
    for step in steps:
        found.update(name for name, holds in _all(log, step, tools).items() if holds)
        log.add(step)
    return found


def names() -> list[str]:
    return list(_all(Log(), StepRecord(1, Kind.CLOSING, None, "{}"), {}))


def _all(log: Log, step: StepRecord, tools: dict[str, Tool]) -> dict[str, bool]:
    return _of_the_plan(log, step) | _of_a_call(log, step, tools)


def _of_the_plan(log: Log, step: StepRecord) -> dict[str, bool]:
    plan, on, busy = log.plan, log.options.auto_advance, log.plan.current is not None
    startable = log.advance_due and plan.next_to_start is not None
    unstarted = (
        plan.standings[node.title].put_back
        for node in plan.nodes.values()
        if plan.has(node, Status.NOT_STARTED) and not plan.awaited(node)
    )
    put_back = on and log.advance_due and not busy and next(unstarted, False)
    marks = log.proposal.marks if log.proposal and log.proposal.plan is None else {}
    asked = [(plan.nodes[it], status) for it, status in marks.items() if it in plan.nodes]
    return {
        "auto-advance starts a step": on and startable and not busy,
        "auto-advance is off, and a step could start": not on and startable and not busy,
        "auto-advance meets a step in progress": on and startable and busy,
        "auto-advance meets a step that was put back": put_back,
        "a step is started before its dependency": any(
            status == Status.IN_PROGRESS and plan.awaited(node) for node, status in asked[:1]
        ),
        "a step is completed before it is done": any(
            status == Status.COMPLETED and plan.undone(node) and not plan.awaited(node)
            for node, status in asked[:1]
        ),
        **{f"the {it} falls within a plan step": busy and step.kind == it for it in _MANAGEMENT},
    }


def _of_a_call(log: Log, step: StepRecord, tools: dict[str, Tool]) -> dict[str, bool]:
    plan, node = log.plan, log.plan.current
    result = json.loads(step.data) if step.kind == Kind.TOOL_RESULT else {}
    name, refused = result.get("tool", ""), result.get("ending") == Ending.REFUSED
    tool, cut = tools.get(name, Tool()), (result.get("measurement") or {}).get("truncated", False)
    return {
        "a tool is called between plan steps": bool(result and plan.nodes and not node),
        "a call lacks permission": refused and not plan.permits(name) and plan.affords(tool.cost),
        "a call is over a cost cap": refused and plan.permits(name) and not plan.affords(tool.cost),
        "a withdrawn tool is called": refused and log.demoted and tool.needs_approval,
        "a step retries by its own policy": step.kind == Kind.RETRY and bool(node and node.retry),
        **{f"a {it} result is cut": cut and result["executor"] == it for it in EXECUTORS},
    }
