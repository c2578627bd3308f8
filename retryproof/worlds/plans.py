"""Runs in which a scripted model keeps a plan, over an adapter's step log."""

import functools
import inspect
import json
from collections.abc import Callable, Hashable
from typing import Any, ClassVar

from attrs import evolve

from retryproof.adapters.memory import MemoryStore
from retryproof.interface import Adapter, Env, StepRecord, implements
from retryproof.model import history
from retryproof.model.faults import Fault
from retryproof.model.plans import events, figures, situations
from retryproof.model.plans.checker import PlanChecker
from retryproof.model.plans.log import Log, Options
from retryproof.model.plans.plan import Status
from retryproof.model.plans.turns import EXECUTORS, Tool, Turn
from retryproof.model.profiles import PROFILES
from retryproof.runner.plans import PlanRunner
from retryproof.runner.provider import Request
from retryproof.runner.runner import Runner
from retryproof.simulation.stage import Stage
from retryproof.simulation.tasks import here
from retryproof.worlds.actions import Action, Schedule
from retryproof.worlds.provider import SimulatedProvider
from retryproof.worlds.runs import POLICY, RunWorld
from retryproof.worlds.steplog import LentStore, WatchedLog
from retryproof.worlds.tally import Tally
from retryproof.worlds.workers import Worker

TOOLS = {"search": Tool(1.0), "edit": Tool(2.0), "refund": Tool(3.0, needs_approval=True)}
TOOL_FAULTS = (
    Fault.TIMEOUT_BEFORE_COMMIT,
    Fault.RESPONSE_LOST,
    Fault.RATE_LIMITED,
    Fault.PERMISSION_ERROR,
)
OPTIONS = Options(result_limit=32)
_RUN = {"tenant": str, "run": str}
_NODE = {
    "title": str,
    **{name: [str] for name in ("depends_on?", "tools?", "done_when?")},
    "cost_cap?": float,
    "retry?": POLICY,
}
_TURN = {
    "plan?": [_NODE],
    "marks?": [{"step": str, "status": tuple(map(str, Status))}],
    "calls?": [{"tool": str, "payload?": dict, "executor?": EXECUTORS}],
}


class _Tools(SimulatedProvider):
    """Both executors. A tool prints its payload's `text`, and `edit` leaves a diff too."""

    def _effect(
        self, request: Request, payload: dict[str, Any], key_used: float
    ) -> tuple[dict[str, str], Callable[[], None]]:
        result, land = super()._effect(request, payload, key_used)
        result["output"] = str(payload.get("text", "done"))
        if request.tool == "edit":
            result["diff"] = "-old\n+new"
        return result, land


class PlanWorld(RunWorld):
    name = "plans"
    arguments: ClassVar = {
        "script": _RUN | _TURN,
        "begin": _RUN | {"auto_advance": bool},
        "resume": _RUN,
        "intervene": _RUN | {"message": str},
        "answer": _RUN | {"approved": bool},
    }
    checker: PlanChecker
    loop_bound = 200

    def __init__(self, stage: Stage, tally: Tally | None = None, *, explain: bool = False) -> None:
        super().__init__(stage, tally, explain=explain)
        self.checker = PlanChecker()
        methods = (getattr(stage.adapter, it) for it in ("execute", "append_step", "load_steps"))
        self.asynchronous = any(map(inspect.iscoroutinefunction, methods))
        self.runner = Runner
        self.provider = _Tools(self, evolve(PROFILES["ietf"], faults=TOOL_FAULTS))
        self.scripts: dict[str, list[Turn]] = {}
        """What each run's model says, turn by turn. After the last it closes the run."""
        self.badges: dict[str, int | None] = {}
        """The index of the step that each worker is writing."""
        self._lent = MemoryStore(Env())
        self._calls: dict[str, tuple[str, str]] = {}
        """For each tool call: the run that made it, and the tool."""
        self._closed_runs: set[str] = set()

    @classmethod
    def cited(cls, adapter: type[Adapter]) -> tuple[type, ...]:
        return (getattr(adapter, "plan_runner", PlanRunner), Runner)

    @classmethod
    def fits(cls, adapter: type[Adapter], schedule: Schedule) -> bool:
        return implements(adapter, "steps")

    def _state(self) -> Hashable:
        lent = (sorted(self._lent.runs.items()), sorted(self._lent.decisions.items()))
        return super()._state(), repr((lent, self.scripts, sorted(self._closed_runs)))

    def adapter_of(self, worker: Worker) -> Any:
        """For the runner of tool calls."""
        return LentStore(self._lent, worker)

    def record(self, event: history.Event) -> None:
        if isinstance(event, history.RunRecorded) and event.run not in self._calls:
            run, tool = event.run.rpartition("#")[0], self.observer.latest[event.run].calls[0].tool
            self._calls[event.run] = run, tool
            super().record(events.CallBegan(event.time, run, event.run, tool))
        super().record(event)

    # Actions.

    def _script(self, action: Action) -> bool:
        turn, script = Turn.from_json(action.arguments), self.scripts.setdefault(_name(action), [])
        script.append(turn)
        if self.simulation.journal is not None:
            self.note("", "setting", f"{_name(action)}, turn {len(script)}: {_describe(turn)}")
        return True

    def _begin(self, action: Action) -> bool:
        name = _name(action)
        if self.busy(action.worker) or self.started.get(name, action).data != action.data:
            return False
        self.fired(Fault.DUPLICATE_DELIVERY, name in self.started)
        if name not in self.started:
            self.started[name] = action
            about = (_options(action), tuple(TOOLS.items()), self.policy)
            self.record(events.PlanRunStarted(self.simulation.now, name, *about))
        text = f"starts {name}" + ("" if action.arguments["auto_advance"] else ", auto-advance off")
        return self._plan(action, text, lambda runner, *run: runner.start(*run, "Settle the order"))

    def _resume(self, action: Action) -> bool:
        return self._plan(action, f"is handed {_name(action)}", lambda it, *run: it.resume(*run))

    def _intervene(self, action: Action) -> bool:
        def intervene(runner: PlanRunner, tenant: str, run_id: str) -> None:
            runner.intervene(tenant, run_id, action.arguments["message"], "Please hurry")

        return self._plan(action, "gets a message from the user", intervene)

    def _answer(self, action: Action) -> bool:
        """The run's latest request for approval, whether or not it still waits."""
        name = _name(action)
        calls = [call for call in self.approver.questions if self._calls[call][0] == name]
        if self.busy(action.worker) or not calls:
            return False
        call, approved = calls[-1], action.arguments["approved"]
        question = self.approver.questions[call][-1]
        self.approver.send(call, question, action, late=False)

        def answer(runner: PlanRunner, tenant: str, run_id: str) -> Log:
            standing = runner.decide(tenant, run_id, question.approval_id, approved)
            self.approver.acknowledged(call, question, action, standing)
            return runner.resume(tenant, run_id)

        return self._plan(action, f"gets {'an approval' if approved else 'a rejection'}", answer)

    def _plan(
        self, action: Action, text: str, job: Callable[[PlanRunner, str, str], Log | None]
    ) -> bool:
        name, given = _name(action), action.arguments

        def work(calls: Runner) -> None:
            assert here.task
            worker = self.workers[here.task.process.name]
            store = WatchedLog(self, worker, RunWorld.adapter_of(self, worker))
            options, model = _options(self.started[name]), functools.partial(self._speak, name)
            kind = getattr(self.stage.adapter, "plan_runner", PlanRunner)
            # With no environment, so that a schedule means the same wherever it is replayed.
            runner = kind(store, calls, model, TOOLS, calls.provider, options, environment={})
            log = job(runner, given["tenant"], given["run"])
            if log and log.closed:
                self._closed_runs.add(name)

        return name in self.started and self._work(action, text, work)

    def _step(self, action: Action) -> bool:
        journal, index = self.simulation.journal, self.badges.get(action.worker)
        position = len(journal or ())
        possible = super()._step(action)
        if possible and journal:
            journal[position].plan_step = index
        return possible

    # What happens around the runner.

    def _speak(self, name: str, log: Log, offered: tuple[str, ...]) -> Turn:
        assert here.task
        turn = next(iter(self.scripts.get(name, [])[log.turns :]), Turn("Finished."))
        answer = json.dumps(turn.to_json())
        here.task.process.observe(answer)
        self.record(events.ModelAsked(self.simulation.now, name, offered, len(log.steps), answer))
        return turn

    def _approval(self, run: str, operation: int) -> str:
        tool = TOOLS.get(self._calls[run][1], Tool())
        return "pending" if tool.needs_approval else "not_required"

    def _disrupted(self, worker: Worker) -> None:
        if worker.job and worker.subject in self._calls:
            self.record(history.RunDisrupted(self.simulation.now, worker.subject))

    def stop(self, worker: Worker) -> None:
        self.badges.pop(worker.name, None)
        super().stop(worker)

    # Progress.

    def _finish_everything(self, fresh: str) -> None:
        self._await_work()
        for wounded in [each for each in self.workers.values() if each.wounded]:
            self.stop(wounded)
        begins = {name: it._replace(worker=fresh or "A") for name, it in self.started.items()}
        wait = max(OPTIONS.approval_timeout, self.stage.adapter.lease or 0) + 1
        for name, begin in begins.items():
            # Each call may have to outwait a dead worker's lease, and then a silent approver.
            calls = sum(len(turn.calls) for turn in self.scripts.get(name, ()))
            for sweep in range(2 * calls + 2):
                if name in self._closed_runs:
                    break
                if sweep:
                    self.apply(Action("advance", seconds=wait))
                self.apply(begin)
                self._await_work()
        # Whatever a process has kept to itself is gone before the logs are read for the last time.
        for worker in list(self.workers.values()):
            self.stop(worker)
        for name, begin in begins.items():
            self._inspect(name, begin)

    def _inspect(self, name: str, start: Action) -> None:
        steps: list[StepRecord] = []
        self._plan(start, "", lambda runner, *run: steps.extend(runner.store.load_steps(*run)))
        self.simulation.wake()
        self._await_work()
        self.record(events.PlanRunSettled(self.simulation.now, name))
        self._judge()
        figures.count(steps, self.tally.logged_steps, self.tally.calls_per_plan_step)
        if not self.violations:
            self.tally.situations.update(situations.reached(steps, TOOLS))


def _name(action: Action) -> str:
    return "{tenant}/{run}".format_map(action.arguments)


def _options(begin: Action) -> Options:
    return evolve(OPTIONS, auto_advance=begin.arguments["auto_advance"])


def _describe(turn: Turn) -> str:
    parts = [f"plans {', '.join(node.title for node in turn.plan)}"] if turn.plan else []
    parts += (f"marks {title} {status}" for title, status in turn.marks.items())
    parts += (f"calls {call.tool} ({call.executor})" for call in turn.calls)
    return "the model " + ("; ".join(parts) or "closes the run")
