"""Judges runs that keep a plan: the store, each step, and the log against what really happened."""

import json
from typing import Any

from attrs import Factory, define

from retryproof.model import history, rules
from retryproof.model.gates import RunChecker
from retryproof.model.history import Violation
from retryproof.model.plans import conduct, events
from retryproof.model.plans.log import Ending, Log
from retryproof.model.plans.plan import Node
from retryproof.model.plans.steps import Kind, StepRecord
from retryproof.model.plans.storage import Storage
from retryproof.model.plans.turns import Tool, Turn, output_of

_ROUNDING = 0.01


@define
class _Call:
    """What was seen of a tool call from outside."""

    name: str
    node: Node | None
    began: float = 0.0
    payload: str = ""
    attempts: int = 0
    retries: int = 0
    output: str | None = None


@define
class _Run:
    started: events.PlanRunStarted
    storage: Storage = Factory(Storage)
    log: Log = Factory(Log)
    answers: list[str] = Factory(list)
    """What the model has said for the next turn. It is asked again if a turn is not stored."""
    call: _Call | None = None
    demoted_at: int | None = None

    def tool(self, name: str) -> Tool:
        return dict(self.started.tools).get(name, Tool())


@define
class PlanChecker(RunChecker):
    """The seven gates judge each tool call, as the run that it is."""

    plans: dict[str, _Run] = Factory(dict)
    calls: dict[str, _Call] = Factory(dict)

    def observe(self, event: history.Event) -> list[Violation]:
        if isinstance(event, events.PlanRunStarted):
            self.plans[event.run] = _Run(event)
            return []
        if isinstance(event, events.PlanEvent):
            return self._plan_event(self.plans[event.run], event)
        found = super().observe(event)
        call = self.calls.get(event.run) if isinstance(event, history.RunEvent) else None
        return [*(_blame(call, it) for it in found), *_follow(call, event)] if call else found

    def judged(self) -> set[str]:
        logged = any(run.log.steps for run in self.plans.values())
        return super().judged() | {rule.gate for rule in rules.PLAN_RULES.values() if logged}

    def _plan_event(self, run: _Run, event: events.PlanEvent) -> list[Violation]:
        if violation := run.storage.observe(event):
            return [violation]
        found: list[Violation] = []
        for step in run.storage.known[len(run.log.steps) :]:
            found += self._step(run, step, event.time)
        match event:
            case events.ModelAsked():
                run.answers.append(event.answer)
                risky = [name for name in event.offered if run.tool(name).needs_approval]
                if risky and run.demoted_at and event.after >= run.demoted_at:
                    found.append(Violation("demotion", f"{risky[0]} was offered after a demotion"))
            case events.CallBegan():
                found += self._call_began(run, event)
            case events.PlanRunSettled() if not run.log.closed:
                message = f"with faults off, the run stays open after {len(run.log.steps)} steps"
                found.append(Violation("plan_closes", message))
        return found

    def _step(self, run: _Run, step: StepRecord, now: float) -> list[Violation]:
        data, call = json.loads(step.data), run.call
        found = conduct.judge(run.log, step, data) + _against_evidence(run, step, data)
        run.log.add(step)
        match step.kind:
            case Kind.REPLY:
                run.answers = []
            case Kind.TOOL_RESULT:
                run.call = None
            case Kind.DEMOTION:
                run.demoted_at = step.number
            case Kind.RETRY if call:
                call.retries += 1
            case Kind.APPROVAL_TIMEOUT if call and call.payload:
                if now < call.began + run.log.options.approval_timeout - _ROUNDING:
                    found.append(Violation("demotion", "a request was given up before its time"))
                # To the approval gate, a request that has timed out is one that was refused.
                found += super().observe(
                    history.DecisionSent(now, call.name, 0, call.payload, False)
                )
        return found

    def _call_began(self, run: _Run, event: events.CallBegan) -> list[Violation]:
        plan, tool = run.log.plan, run.tool(event.tool)
        node = plan.current
        run.call = self.calls[event.call] = _Call(event.call, node, event.time)
        policy = node.retry if node and node.retry else run.started.policy
        super().observe(history.RunStarted(event.time, event.call, policy))
        called = f"{event.tool} was called " + (f"in {node.title!r}" if node else "in no step")
        if not (run.log.call and run.log.call.tool == event.tool):
            return [Violation("turn_recorded", f"{called}, but no stored turn meant to call it")]
        if tool.needs_approval and run.log.demoted:
            return [Violation("demotion", f"{called} after a demotion")]
        if not plan.permits(event.tool):
            return [Violation("node_permissions", f"{called}, without permission")]
        if not plan.affords(tool.cost):
            return [Violation("node_cost_cap", f"{called}, beyond the cost cap")]
        return []


def _blame(call: _Call, violation: Violation) -> Violation:
    if violation.rule == "within_policy" and call.node and call.node.retry:
        return Violation("node_retry_policy", f"in {call.node.title!r}, {violation.message}")
    return violation


def _follow(call: _Call, event: history.Event) -> list[Violation]:
    match event:
        case history.ApprovalRequested():
            call.payload = event.payload
        case history.EffectCommitted():
            call.output = output_of(json.loads(event.result))
        case history.AttemptSent():
            call.attempts += 1
            if call.attempts > call.retries + 1:
                return [Violation("retries_logged", "a retry was sent with no step for it")]
    return []


def _against_evidence(run: _Run, step: StepRecord, data: dict[str, Any]) -> list[Violation]:
    if step.kind in (Kind.REPLY, Kind.CLOSING):
        if Turn.from_json(data) not in (Turn.from_json(json.loads(it)) for it in run.answers):
            return [Violation("turn_recorded", "a stored turn is not what the model said")]
    elif step.kind == Kind.RETRY and not run.call:
        return [Violation("retries_logged", "a retry step belongs to no call")]
    elif step.kind == Kind.TOOL_RESULT:
        return _result(run.call or _Call("", None), run.tool(data["tool"]), data)
    return []


def _result(call: _Call, tool: Tool, data: dict[str, Any]) -> list[Violation]:
    logged = f"{data['tool']} is logged as {data['ending']}"
    if (data["ending"] == Ending.OK) != (call.output is not None):
        made = "no effect" if call.output is None else "an effect"
        return [Violation("result_matches", f"{logged}, but it made {made}")]
    if call.attempts and data["cost"] != tool.cost:
        return [Violation("result_matches", f"{logged} at {data['cost']}, but costs {tool.cost}")]
    if call.output is None:
        return []
    if not call.output.startswith(data["text"]):
        return [Violation("result_matches", f"{logged}, with text that it did not return")]
    size, measured = len(call.output.encode()), data.get("measurement")
    if measured and measured["bytes"] != size:
        message = f"a result of {size} bytes was measured as {measured['bytes']}"
        return [Violation("result_measured", message)]
    return []
