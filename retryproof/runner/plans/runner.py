"""Takes a model's turns and logs each step. Any number of processes may work on one run at once.

The next step follows from the log, and is stored only if its number is still free. So it was
written in view of every earlier step, which is what makes its attribution true. Each tool call is
a run of its own, with the keys, retries and approvals that `Runner` gives it.
"""

import json
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from attrs import asdict, define, evolve, field

from retryproof.errors import UsageError, unknown
from retryproof.interface import Steps
from retryproof.model.graph import TERMINAL, State
from retryproof.model.identity import payload_hash
from retryproof.model.plans.log import FORMAT_VERSION, Ending, Log, Options
from retryproof.model.plans.plan import Node, Plan, Status, flaw
from retryproof.model.plans.steps import ATTRIBUTED, Kind, StepRecord
from retryproof.model.plans.turns import Tool, ToolCall, Turn, output_of
from retryproof.model.policy import RetryPolicy
from retryproof.runner import tracing
from retryproof.runner.provider import Provider
from retryproof.runner.run import Call, Run
from retryproof.runner.runner import Runner

AUTO_ADVANCE = "RETRYPROOF_AUTO_ADVANCE"
_SWITCH = {"on": True, "1": True, "true": True, "off": False, "0": False, "false": False}


class Draft(NamedTuple):
    kind: Kind
    data: dict[str, Any]


@define(slots=False)
class PlanRunner:
    store: Steps
    calls: Runner
    """Its provider is the turn executor, and its policy that of a step which has none."""
    model: Callable[[Log, tuple[str, ...]], Turn]
    """Is given the log, which it must not change, and the names of the tools on offer."""
    tools: Mapping[str, Tool]
    sandbox: Provider | None = None
    options: Options = field(factory=Options)
    environment: Mapping[str, str] = field(default=os.environ, repr=False)

    # What the outside world can ask for. Each may be repeated, at any time.

    def start(self, tenant: str, run_id: str, text: str) -> Log:
        data = {"format": FORMAT_VERSION, "input": text, "options": asdict(self.settings())}
        if not (log := self.load(tenant, run_id)).steps:
            log = self.write(tenant, run_id, log, Draft(Kind.START, data))
        return self.work(tenant, run_id, log)

    def resume(self, tenant: str, run_id: str) -> Log:
        return self.work(tenant, run_id, self.load(tenant, run_id))

    def decide(self, tenant: str, run_id: str, approval_id: str, approved: bool) -> bool:
        """Returns the decision that stands. `resume` then acts on it."""
        return self.calls.decide(tenant, run_id, approval_id, approved)

    def intervene(self, tenant: str, run_id: str, message_id: str, text: str) -> bool:
        """Log a user's message, once for each id. False if the run was not open to it."""
        log, draft = self.load(tenant, run_id), {"id": message_id, "text": text}
        while log.steps and not log.closed and message_id not in log.interventions:
            log = self.write(tenant, run_id, log, Draft(Kind.INTERVENTION, draft))
        return message_id in log.interventions

    def settings(self) -> Options:
        """The environment's switch, where it is set, outranks the option."""
        if not (word := self.environment.get(AUTO_ADVANCE, "").strip().lower()):
            return self.options
        if word not in _SWITCH:
            raise UsageError(f"{AUTO_ADVANCE}: {unknown('value', word, _SWITCH)}")
        return evolve(self.options, auto_advance=_SWITCH[word])

    # The log.

    def work(self, tenant: str, run_id: str, log: Log) -> Log:
        """Until the run closes, waits for a person, or has a call that is in other hands."""
        while log.steps and not log.closed and (draft := self.next_step(tenant, run_id, log)):
            log = self.write(tenant, run_id, log, draft)
        return log

    def next_step(self, tenant: str, run_id: str, log: Log) -> Draft | None:
        if log.proposal:
            return self.change_plan(log, log.proposal)
        if node := self.advance_to(log):
            start = Turn(marks={node.title: Status.IN_PROGRESS})
            return Draft(Kind.PLAN, {"turn": log.turns, "by": "auto", **start.to_json()})
        if self.demotes(log):
            names = [name for name, tool in self.tools.items() if tool.needs_approval]
            return Draft(Kind.DEMOTION, {"withdrawn": names})
        if log.call:
            return self.run_call(tenant, f"{run_id}#{log.results + 1}", log, log.call)
        turn = self.model(log, self.offered(log))
        kind = Kind.CLOSING if turn.closes else Kind.REPLY
        return Draft(kind, {"turn": log.turns + 1, **turn.to_json()})

    def write(self, tenant: str, run_id: str, log: Log, draft: Draft) -> Log:
        """The log with this step or, if another writer was first, with theirs."""
        kind, number = draft.kind, len(log.steps) + 1
        step = StepRecord(number, str(kind), self.attribute(log, kind), json.dumps(draft.data))
        if self.store.append_step(tenant, run_id, step):
            log.add(step)
            return log
        log = self.load(tenant, run_id)
        if len(log.steps) < number:
            raise RuntimeError(f"the store neither takes nor lists step {number} of {run_id!r}")
        return log

    def load(self, tenant: str, run_id: str) -> Log:
        log = Log()
        for step in self.store.load_steps(tenant, run_id):
            log.add(step)
        return log

    def attribute(self, log: Log, kind: Kind) -> int | None:
        return log.plan.index if kind in ATTRIBUTED else None

    # The plan.

    def change_plan(self, log: Log, turn: Turn) -> Draft:
        plan, nodes, marks, refused = log.plan, None, {}, []
        if turn.plan is not None:
            if why := flaw(turn.plan):
                refused.append(why)
            else:
                plan, nodes = plan.revised(turn.plan), turn.plan
        for title, status in turn.marks.items():
            if why := self.objection(plan, title, status):
                refused.append(why)
            else:
                plan, marks[title] = plan.marked(title, status), status
        made = Turn(plan=nodes, marks=marks).to_json()
        return Draft(Kind.PLAN, {"turn": log.turns, "by": "model", **made, "refused": refused})

    def objection(self, plan: Plan, title: str, status: Status) -> str:
        if not (node := plan.nodes.get(title)):
            return f"{title!r} is not in the plan"
        if status in (Status.IN_PROGRESS, Status.COMPLETED) and (awaited := plan.awaited(node)):
            return f"{title!r} depends on {awaited[0]!r}"
        if status == Status.COMPLETED and (undone := plan.undone(node)):
            return f"{title!r} is not done until {undone[0]} succeeds"
        return ""

    def advance_to(self, log: Log) -> Node | None:
        due = log.options.auto_advance and log.advance_due and not log.plan.current
        return log.plan.next_to_start if due else None

    # Tools.

    def demotes(self, log: Log) -> bool:
        return log.demotion_due

    def offered(self, log: Log) -> tuple[str, ...]:
        tools = self.tools.items()
        return tuple(name for name, tool in tools if not (log.demoted and tool.needs_approval))

    def refusal(self, log: Log, call: ToolCall) -> str:
        if call.tool not in self.offered(log):
            return f"{call.tool} is not on offer"
        if call.executor == "sandbox" and self.sandbox is None:
            return "there is no sandbox"
        if not log.plan.permits(call.tool):
            return f"{call.tool} needs a step in progress that permits it"
        if not log.plan.affords(self.tools[call.tool].cost):
            return f"{call.tool} needs a step in progress that can afford it"
        try:
            payload_hash(call.payload)
        except ValueError:
            return "the arguments are not plain JSON"
        return ""

    def policy(self, log: Log) -> RetryPolicy:
        node = log.plan.current
        return node.retry if node and node.retry else self.calls.policy

    def run_call(self, tenant: str, call_id: str, log: Log, call: ToolCall) -> Draft | None:
        """Take the call as far as its next step."""
        provider = self.sandbox if call.executor == "sandbox" else None
        runner = evolve(self.calls, provider=provider or self.calls.provider)
        runner.policy, number = self.policy(log), log.results + 1
        run = runner.load(tenant, call_id)
        # A call that has begun is seen through, whatever this process's tools have since become.
        if run is None:
            if why := self.refusal(log, call):
                return self.result(log, call, Ending.REFUSED, why)
            calls = (Call(call.tool, call.payload, self.tools[call.tool].needs_approval),)
            trace = tracing.new_traceparent()
            run = runner.save(Run(tenant, call_id, "", calls, trace, time.time()))
        elif run.state == State.WAITING_APPROVAL and Kind.APPROVAL_TIMEOUT in log.so_far:
            runner.decide(tenant, call_id, runner.approval_id(run), False)
        while run and run.state not in TERMINAL:
            if run.state == State.RETRY_SCHEDULED and self.owes_retry(log, run):
                retry = {"attempt": run.attempt_id + 1, "reason": run.progress.reason}
                return Draft(Kind.RETRY, {"call": number, **retry})
            before, run = run, runner.advance(run)
            if run is None and self.has_timed_out(log, runner, before):
                return Draft(Kind.APPROVAL_TIMEOUT, {"call": number})
        return self.conclude(log, call, run) if run else None

    def owes_retry(self, log: Log, run: Run) -> bool:
        return log.so_far.count(Kind.RETRY) < run.attempt_id

    def has_timed_out(self, log: Log, runner: Runner, run: Run) -> bool:
        return (
            run.state == State.WAITING_APPROVAL
            and time.time() >= run.started + log.options.approval_timeout
            and runner.store.request_approval(run.tenant, runner.approval_id(run)) is None
        )

    def conclude(self, log: Log, call: ToolCall, run: Run) -> Draft:
        asked = run.calls[0].needs_approval
        if run.state == State.REJECTED and Kind.APPROVAL_TIMEOUT in log.so_far:
            return self.result(log, call, Ending.UNANSWERED, "nobody answered")
        if run.state == State.REJECTED:
            return self.result(log, call, Ending.REJECTED, "approval was refused", answered=True)
        if run.state != State.SUCCEEDED:
            return self.result(log, call, Ending.FAILED, run.progress.reason, answered=asked)
        [result] = run.results
        if isinstance(result, dict) and result.get("diff") and Kind.DIFF not in log.so_far:
            return Draft(Kind.DIFF, {"call": log.results + 1, "diff": result["diff"]})
        return self.result(log, call, Ending.OK, output_of(result), answered=asked)

    def result(
        self, log: Log, call: ToolCall, ending: Ending, text: str, *, answered: bool = False
    ) -> Draft:
        """Every result passes through here, whichever executor made it."""
        limit, whole = log.options.result_limit, text.encode(errors="replace")
        kept = whole[:limit].decode(errors="ignore")
        sizes = {"bytes": len(whole), "kept": len(kept.encode()), "limit": limit}
        was_sent = ending in (Ending.OK, Ending.FAILED)
        data = {
            "call": log.results + 1,
            "tool": call.tool,
            "executor": call.executor,
            "ending": ending,
            "answered": answered,
            "cost": self.tools.get(call.tool, Tool()).cost if was_sent else 0,
            "text": kept,
            "measurement": sizes | {"truncated": len(whole) > limit},
        }
        return Draft(Kind.TOOL_RESULT, data)
