"""How an example with an agent ends: faults stop, and each run gets every chance to finish."""

import math
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from attrs import frozen

from retryproof.agents import Turn
from retryproof.model import history
from retryproof.model.gates.reported import FinishReported
from retryproof.model.graph import State
from retryproof.model.profiles import DAY
from retryproof.worlds.actions import Action
from retryproof.worlds.approver import Question
from retryproof.worlds.refunds import TENANT, Case

if TYPE_CHECKING:
    from retryproof.worlds.agents import AgentWorld

_FRESH = "Z"
_MOST_REISSUES = _MOST_POLLS = 8
_SHORTEST_EXPIRY = 600.0
"""Seconds after which an agent may have let a request lapse."""


@frozen
class Ending:
    _world: "AgentWorld"
    _await_work: Callable[[], None]

    def play(self) -> None:
        """Whoever got no answer asks again, and a new process recovers each run."""
        world = self._world
        self._await_work()
        for wounded in [each for each in world.workers.values() if each.wounded]:
            world.stop(wounded)
        unsettled = list(world.cases.values())
        for pause in (0, 0, world.lease + 1, world.lease + 1, 600, 3600, DAY):
            if pause:
                self._wait(pause)
            if _FRESH in world.workers:
                world.stop(world.workers[_FRESH])
            unsettled = [case for case in unsettled if not self._settles(case)]
            if not unsettled:
                break
        for case in world.cases.values():
            self._conclude(case)

    def _wait(self, seconds: float) -> None:
        """A poller may take several rounds to see a run through."""
        simulation = self._world.simulation
        for _ in range(_MOST_POLLS):
            self._world.apply(Action("advance", seconds=seconds))
            self._await_work()
            if (seconds := simulation.next_deadline() - simulation.now) == math.inf:
                return

    def _settles(self, case: Case) -> bool:
        world = self._world
        unanswered = [] if case.started else [world.started[case.name]]
        unanswered += world.approver.unacknowledged.values()
        for action in unanswered:
            if action.arguments["run"] == case.run_id:
                self._carry_out(action)
        if case.pending:  # It waits only if the new process says so.
            case.turn, case.pending = Turn(), []
        self._carry_out(_about(case, "deliver"))
        for _ in range(_MOST_REISSUES):
            for question in [it for it in self._undecided(case) if it in case.reissued]:
                number = world.approver.questions[case.name].index(question)
                self._carry_out(_about(case, "decide", request=number, approved=True))
        return case.finished or any(it not in case.reissued for it in self._undecided(case))

    def _carry_out(self, action: Action) -> None:
        self._world.apply(action._replace(worker=_FRESH))
        self._await_work()

    def _undecided(self, case: Case) -> list[Question]:
        decided = {asked for run, asked, _ in self._world.approver.answers if run == case.name}
        return [question for question in case.pending if question not in decided]

    def _conclude(self, case: Case) -> None:
        record, turn = self._world.record, case.turn
        about = (self._world.simulation.now, case.name)
        if case.pending:
            # One decision may rightly wait for another, but none may be refused for ever.
            waiting = (self._undecided(case) or case.pending)[0][1:]
            if not self._undecided(case):
                record(history.DecisionAcknowledged(*about, *waiting))
            record(history.RunRecorded(*about, State.WAITING_APPROVAL, None, waiting))
        else:
            record(history.RunRecorded(*about, State.RUNNING))
        if case.finished:
            # Any terminal state would do: what it did and did not do is judged from its report.
            record(history.RunRecorded(*about, State.SUCCEEDED))
            record(FinishReported(*about, self._reported(case), self._owed(case)))
        record(history.RunSettled(*about, str(turn.output) if case.finished else None))

    def _reported(self, case: Case) -> frozenset[int] | None:
        orders = case.turn.refunded
        if orders is None:
            return None
        if not isinstance(orders, Collection) or any(it not in case.orders for it in orders):
            raise self._world.misuse(
                f"reports {orders!r:.200} as refunded; it must list some of {case.orders}"
            )
        return frozenset(map(case.orders.index, orders))

    def _owed(self, case: Case) -> frozenset[int]:
        """Any refusal or failure may end a whole run. So may a crash, if the run owns up to it."""
        excused = (
            case.troubled
            or (case.interrupted and case.turn.refunded is not None)
            or any(run == case.name and not yes for run, _, yes in self._world.approver.answers)
            or any(amounts[1:] for amounts in case.amounts)
            or self._world.simulation.now > case.began + _SHORTEST_EXPIRY
        )
        return frozenset(() if excused else range(len(case.orders)))


def _about(case: Case, do: str, **given: Any) -> Action:
    return Action.of(do, "", None, tenant=TENANT, run=case.run_id, **given)
