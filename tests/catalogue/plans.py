"""Runners of plans, and stores of steps, with one mistake each.

Each names its `defect` and the rule that it `breaks`. Its twin is the built-in store, with the
reference runner.
"""

import sqlite3

from attrs import evolve

from retryproof.adapters.memory import MemoryStore
from retryproof.adapters.postgres import PostgresStore
from retryproof.adapters.sqlite import SQLiteStore
from retryproof.interface import StepRecord
from retryproof.model.plans.log import Ending
from retryproof.model.plans.steps import ATTRIBUTED, Kind
from retryproof.runner.plans import PlanRunner, Status

from .stores import Defect


class GuessesTheNextStep(PlanRunner):
    defect, breaks = "attribution guesses", "true_attribution"

    def attribute(self, log, kind):
        guess = log.plan.current or log.plan.next_to_start
        if kind == Kind.TOOL_RESULT and guess:
            return log.plan.standings[guess.title].index
        return super().attribute(log, kind)


class AttributesDemotion(PlanRunner):
    defect, breaks = "a management event is attributed", "management_unattributed"
    extra = Kind.DEMOTION

    def attribute(self, log, kind):
        return log.plan.index if kind in {*ATTRIBUTED, self.extra} else None


class AttributesClosing(AttributesDemotion):
    extra = Kind.CLOSING


class AttributesIntervention(AttributesDemotion):
    extra = Kind.INTERVENTION


class AttributesDiffs(AttributesDemotion):
    extra = Kind.DIFF


class AdvancesOverTheModel(PlanRunner):
    defect, breaks = "auto-advance overrides the model", "model_has_last_word"

    def advance_to(self, log):
        return log.plan.next_to_start if log.options.auto_advance and log.advance_due else None


class RestartsWhatWasPutBack(PlanRunner):
    defect, breaks = "auto-advance overrides the model", "model_has_last_word"

    def advance_to(self, log):
        standings = {title: evolve(it, put_back=False) for title, it in log.plan.standings.items()}
        return super().advance_to(evolve(log, plan=evolve(log.plan, standings=standings)))


class IgnoresTheSwitch(PlanRunner):
    defect, breaks = "auto-advance cannot be switched off", "auto_advance"

    def advance_to(self, log):
        return super().advance_to(evolve(log, options=evolve(log.options, auto_advance=True)))


class WritesAgainAfterAnError(PlanRunner):
    defect, breaks = "a step is written twice after a lost reply", "step_once"

    def write(self, tenant, run_id, log, draft):
        try:
            return super().write(tenant, run_id, log, draft)
        except sqlite3.Error:
            return super().write(tenant, run_id, self.load(tenant, run_id), draft)


class SandboxIsNotMeasured(PlanRunner):
    defect, breaks = "the sandbox path records no measurement", "result_measured"

    def result(self, log, call, ending, text, **more):
        draft = super().result(log, call, ending, text, **more)
        if call.executor == "sandbox":
            del draft.data["measurement"]
        return draft


class SandboxHasItsOwnLimit(PlanRunner):
    defect, breaks = "the executors have different limits", "result_measured"

    def result(self, log, call, ending, text, **more):
        if call.executor == "sandbox":
            log = evolve(log, options=evolve(log.options, result_limit=1000))
        return super().result(log, call, ending, text, **more)


class StartsOutOfOrder(PlanRunner):
    defect, breaks = "a node starts before its dependencies", "node_dependencies"

    def objection(self, plan, title, status):
        starts = status == Status.IN_PROGRESS and title in plan.nodes
        return "" if starts else super().objection(plan, title, status)


class IgnoresPermissions(PlanRunner):
    defect, breaks = "a node calls a tool that it may not", "node_permissions"

    def refusal(self, log, call):
        return super().refusal(_without(log, tools=None), call)


class IgnoresTheCostCap(PlanRunner):
    defect, breaks = "a node spends more than its cap", "node_cost_cap"

    def refusal(self, log, call):
        return super().refusal(_without(log, cost_cap=None), call)


class UsesTheDefaultPolicy(PlanRunner):
    defect, breaks = "a node is retried beyond its policy", "node_retry_policy"

    def policy(self, log):
        return self.calls.policy


class TakesTheModelsWord(PlanRunner):
    defect, breaks = "a node completes before it is done", "node_done_condition"

    def objection(self, plan, title, status):
        nodes = {title: evolve(node, done_when=()) for title, node in plan.nodes.items()}
        return super().objection(evolve(plan, nodes=nodes), title, status)


class RetriesUnlogged(PlanRunner):
    defect, breaks = "a retry is not a step", "retries_logged"

    def owes_retry(self, log, run):
        return False


class NeverDemotes(PlanRunner):
    defect, breaks = "unanswered requests withdraw nothing", "demotion"

    def demotes(self, log):
        return False


class GivesUpAtOnce(PlanRunner):
    defect, breaks = "a request counts as unanswered too soon", "demotion"

    def has_timed_out(self, log, runner, run):
        return super().has_timed_out(log, runner, evolve(run, started=0.0))


class DemotesOnlyOnPaper(PlanRunner):
    defect, breaks = "a withdrawn tool can still be called", "demotion"

    def refusal(self, log, call):
        return super().refusal(evolve(log, demoted=False), call)


class DropsLaterCalls(PlanRunner):
    defect, breaks = "a turn records only some of its tools", "turn_recorded"

    def write(self, tenant, run_id, log, draft):
        if draft.kind == Kind.REPLY:
            del draft.data["calls"][1:]
        return super().write(tenant, run_id, log, draft)


class CallsFailureSuccess(PlanRunner):
    defect, breaks = "a failed call is logged as a success", "result_matches"

    def result(self, log, call, ending, text, **more):
        ending = Ending.OK if ending == Ending.FAILED else ending
        return super().result(log, call, ending, text, **more)


class WaitsForEver(PlanRunner):
    defect, breaks = "an unanswered request holds the run for ever", "plan_closes"

    def has_timed_out(self, log, runner, run):
        return False


class RetriesUnderANewNumber(PostgresStore):
    defect, breaks = "a step is written twice after a lost reply", "step_once"

    def append_step(self, tenant, run_id, step):
        try:
            return super().append_step(tenant, run_id, step)
        except Exception:
            number = len(self.load_steps(tenant, run_id)) + 1
            return super().append_step(tenant, run_id, evolve(step, number=number))


class ChecksThenAppends(MemoryStore):
    defect, breaks = "claim is a read, then a write", "step_once"

    def append_step(self, tenant, run_id, step):
        steps = self.steps.setdefault((tenant, run_id), {})
        if step.number in steps:
            return False
        steps[step.number] = step
        return True


class LosesTheIndexZero(SQLiteStore):
    defect, breaks = "the index 0 is taken for no index", "step_survives"

    def load_steps(self, tenant, run_id):
        steps = super().load_steps(tenant, run_id)
        return [StepRecord(it.number, it.kind, it.plan_step_index or None, it.data) for it in steps]


class StepsIgnoreTenant(SQLiteStore):
    defect, breaks = "keys leak across tenants", "step_survives"

    def append_step(self, tenant, run_id, step):
        return super().append_step("", run_id, step)

    def load_steps(self, tenant, run_id):
        return super().load_steps("", run_id)


class StepsJoinTenantToRun(SQLiteStore):
    defect, breaks = "keys leak across tenants", "step_survives"

    def append_step(self, tenant, run_id, step):
        return super().append_step("", f"{tenant}:{run_id}", step)

    def load_steps(self, tenant, run_id):
        return super().load_steps("", f"{tenant}:{run_id}")


class CutsLongSteps(SQLiteStore):
    defect, breaks = "a column is too short", "step_survives"

    def append_step(self, tenant, run_id, step):
        cut = StepRecord(step.number, step.kind, step.plan_step_index, step.data[:8000])
        return super().append_step(tenant, run_id, cut)


def _without(log, **lifted):
    nodes = {title: evolve(node, **lifted) for title, node in log.plan.nodes.items()}
    return evolve(log, plan=evolve(log.plan, nodes=nodes))


def _defects():
    for name, value in list(globals().items()):
        if isinstance(value, type) and hasattr(value, "breaks"):
            if issubclass(value, PlanRunner):
                members = {"plan_runner": value, "breaks": value.breaks, "__module__": __name__}
                members["defect"] = value.defect
                value = globals()[f"Store{name}"] = type(f"Store{name}", (SQLiteStore,), members)
            value.shows_in = ("plans",)
            yield Defect(value.defect, value, value.__bases__[-1])


DEFECTS = list(_defects())
