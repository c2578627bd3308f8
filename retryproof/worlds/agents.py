"""Runs that a user's own agent drives. All that is seen is what it returns, sends and stores."""

import asyncio
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from retryproof.agents import Agent, Provider, Turn, script
from retryproof.agents.interface import PROVIDERS, is_asynchronous
from retryproof.interface import Adapter
from retryproof.model import history
from retryproof.model.faults import Fault
from retryproof.model.gates import Contract
from retryproof.model.gates.reported import ReportChecker
from retryproof.model.graph import State
from retryproof.simulation.stage import Stage
from retryproof.worlds.actions import Action, Schedule
from retryproof.worlds.approver import Question
from retryproof.worlds.base import STORE_FAULTS, step
from retryproof.worlds.ending import Ending
from retryproof.worlds.refunds import TENANT, Case, RefundService
from retryproof.worlds.runs import RunWorld
from retryproof.worlds.tally import Tally
from retryproof.worlds.workers import Worker

REFUND_MADE = "a refund is made"
_RUN = {"tenant": (TENANT,), "run": str}


class AgentWorld(RunWorld):
    name = "agents"
    arguments: ClassVar = {
        "start": _RUN | {"together": bool, "calls": [{"order": str, "amount": int}]},
        "deliver": _RUN,
        "decide": _RUN | {"request": int, "approved": bool},
        "edit": _RUN | {"request": int, "amount": int},
        "restart": {},
        "lose_span": {},
    }
    provider: RefundService

    def __init__(self, stage: Stage, tally: Tally | None = None, *, explain: bool = False) -> None:
        super().__init__(stage, tally, explain=explain)
        assert issubclass(stage.adapter, Agent)
        self.agent = stage.adapter
        self.checker = ReportChecker(Contract(getattr(self.agent, "grade", None)))
        self.asynchronous = is_asynchronous(self.agent)
        self.provider = RefundService(self, PROVIDERS[self.agent.provider])
        self.lease = self.agent.lease or self.lease
        self.cases: dict[str, Case] = {}
        self._unread: list[str] = []
        """Runs whose stored state has not been searched since they last returned."""

    @classmethod
    def cited(cls, adapter: type[Adapter]) -> tuple[type, ...]:
        return ()

    @classmethod
    def fits(cls, adapter: type[Adapter], schedule: Schedule) -> bool:
        edits = any(action.do == "edit" for action in schedule)
        return issubclass(adapter, Agent) and (hasattr(adapter, "edit") or not edits)

    def needs_approval(self, run: str, operation: int) -> bool:
        return self.agent.approvals

    def busy(self, name: str) -> bool:
        """A handler may return, and leave work to a thread or a request in flight."""
        return super().busy(name) or bool(self.points(name))

    def record(self, event: history.Event) -> None:
        self.tally.situations[REFUND_MADE] += isinstance(event, history.EffectCommitted)
        super().record(event)

    # Actions.

    def _start(self, action: Action) -> bool:
        given, name = action.arguments, _name(action)
        if self.busy(action.worker) or self.started.get(name, action).data != action.data:
            return False
        calls, now = given["calls"], self.simulation.now
        orders = [call["order"] for call in calls]
        # Two runs at work on one order could not be told apart from outside.
        twins = [it for it in self.cases.values() if set(orders) & set(it.orders)]
        at_work = any(map(self.busy, self.workers)) or not all(it.finished for it in twins)
        if name not in self.started and twins and at_work:
            return False
        self.fired(Fault.DUPLICATE_DELIVERY, name in self.started)
        if name not in self.started:
            self.started[name] = action
            amounts = [[call["amount"]] for call in calls]
            self.cases[name] = Case(given["run"], orders, amounts, now)
            self.record(history.RunStarted(now, name, None, (Provider.token,)))
        request = {"text": script.prompt(calls, given["together"]), "refunds": calls}
        return self._handle(action, f"starts {given['run']}: {request['text']}", "start", request)

    def _deliver(self, action: Action) -> bool:
        return self._handle(action, f"recovers {action.arguments['run']}", "recover")

    def _decide(self, action: Action) -> bool:
        given, name = action.arguments, _name(action)
        question, approved = self._question(action), given["approved"]
        if question is None or (question in self.cases[name].reissued and not approved):
            return False
        self.approver.send(name, question, action, late=question not in self.cases[name].pending)
        verb = "approval" if approved else "rejection"
        text = f"gets the {verb} of {self._describe(name, question)}"
        acknowledge = functools.partial(self.approver.acknowledged, name, question, action, None)
        return self._handle(
            action, text, "decide", question.approval_id, approved, then=acknowledge
        )

    def _edit(self, action: Action) -> bool:
        """Each edit is to a new amount, and the person knows of no attempt at the old one."""
        question, amount = self._question(action), action.arguments["amount"]
        if question is None or not hasattr(self.agent, "edit"):
            return False
        case = self.cases[_name(action)]
        if question.operation in case.answers or amount in case.amounts[question.operation]:
            return False
        self.fired(Fault.ARGUMENTS_EDITED)
        case.amounts[question.operation].append(amount)
        arguments = {"order": case.orders[question.operation], "amount": amount}
        text = f"edits {self._describe(case.name, question)} to {amount}"
        return self._handle(action, text, "edit", question.approval_id, arguments)

    def _restart(self, action: Action) -> bool:
        name = action.worker
        if self.busy(name) or name not in self.workers:
            return False
        self.note(name, "call", "closes, and restarts")
        self.assign(name, action, functools.partial(self._run, lambda it: self._call(it, "close")))
        self.simulation.wake()
        self.drain(lambda: not self.busy(name), self.lease, only=name)
        self.stop(self.workers[name])
        return True

    def _advance(self, action: Action) -> bool:
        """Where keys expire, nothing can survive a stall between reading the clock and sending."""
        if self._within == 1 and self.provider.profile.retention < math.inf:
            for name in sorted(self.workers):
                for _ in range(50):
                    if [point.kind for point in self.points(name)][:1] == ["line"]:
                        self.apply(step(name))
        return super()._advance(action)

    # Calling the agent.

    def _question(self, action: Action) -> Question | None:
        questions = self.approver.questions.get(_name(action), [])
        number = action.arguments["request"]
        possible = not self.busy(action.worker) and 0 <= number < len(questions)
        return questions[number] if possible else None

    def _describe(self, name: str, question: Question) -> str:
        number = self.approver.questions[name].index(question) + 1
        return f"request {number} ({self.cases[name].describe(*question[1:])})"

    def _handle(
        self, action: Action, text: str, handler: str, *given: Any, then: Any = lambda: None
    ) -> bool:
        case = self.cases.get(_name(action))
        if case is None or self.busy(action.worker):
            return False
        if any(self.busy(it.name) and it.subject == case.name for it in self.workers.values()):
            self.fired(Fault.DUPLICATE_DELIVERY, handler == "recover")

        def job(worker: Worker) -> None:
            turn = self._call(worker, handler, case.run_id, *given)
            if not (isinstance(turn, Turn) and isinstance(turn.pending, Mapping)):
                raise self.misuse(
                    f"returns {turn!r:.200} from {handler}; it must return a retryproof.Turn, "
                    "whose `pending` maps each approval id to its call's arguments"
                )
            case.started |= handler == "start"
            then()
            self._returned(worker, case, turn)
            # The reply to a decision may say only that the decision was ignored.
            if handler == "recover" and turn.output is not None and not turn.pending:
                self._left_undone(case)

        self.assign(action.worker, action, functools.partial(self._run, job)).subject = case.name
        self.note(action.worker, "call", text)
        return True

    def _call(self, worker: Worker, handler: str, *given: Any) -> Any:
        worker.process.own[Provider] = self.provider
        agent = worker.app(lambda: self.agent(self.stage.env))
        outcome = worker.finish(getattr(agent, handler)(*given))
        return asyncio.run(outcome) if inspect.iscoroutine(outcome) else outcome

    def _run(self, job: Callable[[Any], object], worker: Worker) -> None:
        try:
            job(worker)
        except Exception as error:
            worker.task.check_alive()
            if self.simulation.journal is not None:
                self.note(worker.name, "return", f"raises {self.stage.scope.describe_error(error)}")

    def _returned(self, worker: Worker, case: Case, turn: Turn) -> None:
        pending = []
        for approval_id, arguments in turn.pending.items():
            if not (found := case.identify(arguments)):
                raise self.misuse(
                    f"asks approval for {arguments!r:.200}, which must hold the order and the "
                    "amount of one refund of this run, as the request gave them"
                )
            pending.append(Question(approval_id, *found))
            self._ask_about(case, pending[-1])
        if pending or turn.output is not None or not case.finished:
            case.turn, case.pending = turn, pending
        self._unread.append(case.name)
        asks = ", ".join(self._describe(case.name, question) for question in pending)
        if asks or turn.output is not None:
            text = f"waits on {asks}" if asks else f"finishes: {turn.output!s:.60}"
            self.note(worker.name, "return", text)

    def _left_undone(self, case: Case) -> None:
        for _, operation, amount in self.approver.questions.get(case.name, ()):
            if operation not in case.answers:
                self.record(history.CallDropped(self.simulation.now, case.name, operation, amount))

    def _ask_about(self, case: Case, question: Question) -> None:
        """A model reissues a call that went wrong under a new id, and that is no renaming."""
        questions = self.approver.questions.setdefault(case.name, [])
        if question in questions:
            return
        if (case.troubled or question.operation in case.answers) and any(
            (case.name, it, True) in self.approver.answers and it[1:] == question[1:]
            for it in questions
        ):
            questions.append(question)
            case.reissued.add(question)
            self.record(history.RunDisrupted(self.simulation.now, case.name))
        else:
            self.approver.asked(case.name, question, None)

    def _interrupted(self, worker: Worker, fault: Fault) -> None:
        if fault in (*STORE_FAULTS, Fault.PAUSE_PAST_LEASE) and worker.subject in self.cases:
            self.cases[worker.subject].troubled = True
            self._disrupted(worker)

    def _disrupted(self, worker: Worker) -> None:
        if (worker.job or worker.process.points) and worker.subject in self.cases:
            self.cases[worker.subject].interrupted = True
            self.record(history.RunDisrupted(self.simulation.now, worker.subject))

    def _judge(self) -> None:
        # Whatever it was given to do, a worker may take up any run: in a sweep, or in a thread.
        active = [it for it in self.workers.values() if it.name[0] != "N" and self.busy(it.name)]
        if active[1:] or (active and not active[0].job):
            for case in self.cases.values():
                case.contended = True
        if self._unread:
            stored, token = "\n".join(self.stage.backend.rows() or ()), Provider.token
            if token in stored or token.encode().hex() in stored:
                now, run = self.simulation.now, self._unread[0]
                self.record(history.RunRecorded(now, run, State.PENDING, serialised=token))
            self._unread.clear()
        super()._judge()

    def _finish_everything(self, fresh: str) -> None:
        Ending(self, self._await_work).play()


def _name(action: Action) -> str:
    return f"{TENANT}/{action.arguments['run']}"
