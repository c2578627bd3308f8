"""Judge one recorded run. The gates hold the rules; this file holds what a trace cannot show.

Spans get lost, and nothing here sees the provider. So a gate with no evidence is not applicable,
and a breach that a lost span would explain is only a doubt, unless the traces are `complete`.
"""

from collections.abc import Iterator

from attrs import Factory, define, frozen

from retryproof.audit.events import Recording, is_cleared
from retryproof.audit.gather import RunName, is_agent
from retryproof.audit.operations import MAY_HAVE_HAPPENED, Operation
from retryproof.model import history, rules
from retryproof.model.gates import Contract, RunChecker
from retryproof.model.gates.retry import RetryGate
from retryproof.model.graph import TERMINAL
from retryproof.model.history import Violation
from retryproof.model.policy import Outcome, RetryPolicy

_LOST = "; a lost span would explain that"
_Doubts = Iterator[tuple[str, str]]
"""A rule, and why the trace leaves it open."""


@frozen
class Judgement:
    gates: dict[str, str]
    violations: list[Violation]
    doubts: list[Violation]


@define
class Judge:
    contract: Contract = Factory(Contract)
    policy: RetryPolicy | None = None
    """For runs whose spans state none."""
    payloads: dict[str, object] = Factory(dict)
    complete: bool = False
    waived: frozenset[str] = frozenset()
    _key_owners: dict[str, tuple[str, int]] = Factory(dict)

    def judge(self, name: RunName, run: Recording) -> Judgement:
        run.policy, run.payloads = run.policy or self.policy, self.payloads
        # Without a run id, two traces with one key may well be one operation.
        checker = RunChecker(self.contract, key_owners=self._key_owners if name.by == "run" else {})
        violations, doubts = list(_transitions(run)), []
        for event in run.events():
            for violation in checker.observe(event):
                # A run's last state is no transition, and `_ending` words the other two.
                if violation.rule in ("graph_edges", "run_finishes"):
                    continue
                if violation.rule == "outcome_matches" and _has_unknown_outcome(run):
                    continue
                if why := self._excuse(run, violation):
                    doubts.append(Violation(violation.rule, violation.message + why))
                else:
                    violations.append(violation)
        open_questions = (*_repeats(run), *_approvals(run), *_ending(name, run))
        doubts += [Violation(*doubt) for doubt in open_questions]
        violations, doubts = self._counted(violations), self._counted(doubts)
        gates = checker.results(violations)
        for gate in _unshown(name, run):
            gates[gate] = "fail" if gates[gate] == "fail" else "not-applicable"
        doubts = [it for it in doubts if gates[rules.RULES[it.rule].gate] != "fail"]
        gates |= {rules.RULES[doubt.rule].gate: "inconclusive" for doubt in doubts}
        return Judgement(gates, violations, doubts)

    def _counted(self, found: list[Violation]) -> list[Violation]:
        return [it for it in dict.fromkeys(found) if it.rule not in self.waived]

    def _excuse(self, run: Recording, violation: Violation) -> str:
        """Why the spans do not prove this breach, if they do not."""
        rule = violation.rule
        if rule == "steps_match" and run.state not in TERMINAL and not run.waiting:
            return "; but the trace does not show the run's end"
        if self.complete:
            return ""
        if rule == "one_trace":
            return _LOST * ("parent" in violation.message)
        if rule in ("approved_before_effect", "nothing_forbidden_before_approval"):
            return _LOST * run.claims_approval
        if rule == "outcome_matches":
            # An effect that is there proves something; one that is missing, only after a refusal.
            proven = "unrecorded" in violation.message or any(map(_was_refused, run.operations))
            return _LOST * (run.shows_loss or not proven)
        return _LOST * (rule == "steps_match" and run.shows_loss)


def _has_unknown_outcome(run: Recording) -> bool:
    return bool(run.loose_effects) or any(
        it.is_declared and it.is_unsettled for it in run.operations
    )


def _was_refused(operation: Operation) -> bool:
    return any(attempt.outcome == Outcome.PERMANENT for attempt in operation.attempts[-1:])


def _transitions(run: Recording) -> Iterator[Violation]:
    """Each is judged alone, so that a lost span does not make a jump of two steps."""
    for span in run.spans:
        if {"state", "previous"} <= span.facts.keys():
            arrival = history.RunRecorded(span.end, run.name, span.facts["state"])
            if violation := RetryGate(state=span.facts["previous"]).observe(arrival):
                yield violation


def _repeats(run: Recording) -> _Doubts:
    risky: dict[tuple[str, str], Operation] = {}
    if run.loose_effects:
        yield "one_effect_per_operation", "an effect span has no attempt above it"
    for operation in run.operations:
        attempts = operation.attempts
        if any(not attempt.is_classified for attempt in attempts[:-1]):
            yield "no_permanent_retry", "a call was retried after an error that has no status"
        if not attempts:
            continue
        tool = attempts[0].span.facts.get("tool", "a tool")
        if any(it.outcome in MAY_HAVE_HAPPENED for it in attempts[:-1]):
            replays = [replay for attempt in attempts for replay in attempt.replays]
            if any("key" not in attempt.span.facts for attempt in attempts):
                yield "stable_key", f"{tool} was sent again, and its spans record no key"
            elif len(replays) > 1 and None in replays[1:]:
                message = f"{tool} succeeded twice, and no span says that one was a replay"
                yield "one_effect_per_operation", message
        # A model repeats a call under a new id, which makes it look like another operation.
        if "step" not in attempts[0].span.facts:
            if risky.pop((tool, operation.payload), None):
                message = f"{tool} was called anew after an unknown outcome, not under one key"
                yield "one_effect_per_operation", message
            if operation.is_unsettled:
                risky[tool, operation.payload] = operation


def _approvals(run: Recording) -> _Doubts:
    attempted = any(operation.attempts for operation in run.operations)
    for operation in run.operations:
        named = any(span.facts.keys() & {"step", "call"} for span in operation.checks)
        if operation.checks and attempted and not named and not operation.attempts:
            yield "approved_before_effect", "an approval span names neither a step nor a call"
        if operation.checks and run.loose_effects:
            yield "approved_before_effect", "an effect span has no attempt above it"
        states = {span.facts["approval"] for span in operation.checks}
        uncleared = not all(map(is_cleared, operation.attempts))
        unapproved = uncleared or (states and not states & {"approved", "not_required"})
        if unapproved and operation.is_unsettled:
            yield "approved_before_effect", "a call was sent unapproved, and its outcome is unknown"


def _ending(name: RunName, run: Recording) -> _Doubts:
    if run.state in TERMINAL:
        if _has_unknown_outcome(run):
            yield "outcome_matches", "no reply or lookup shows whether an operation took effect"
    elif not run.waiting and (
        run.state or (name.by == "run" and not any(map(is_agent, run.spans)))
    ):
        yield "run_finishes", "the run has not ended in these traces"


def _unshown(name: RunName, run: Recording) -> Iterator[str]:
    """The gates that would pass only for want of evidence."""
    declared = [it for it in run.operations if it.is_declared]
    attempts = [attempt for operation in declared for attempt in operation.attempts]
    if not any(it.effects or it.span.facts.keys() & {"key", "deduplicated"} for it in attempts):
        yield rules.IDEMPOTENCY
    retried = any(len(operation.attempts) > 1 for operation in run.operations)
    if not (attempts or retried or any("previous" in span.facts for span in run.spans)):
        yield rules.RETRY
    if not (declared or run.waiting):
        yield rules.TERMINAL_STATE
    if name.by == "trace":
        yield rules.TRACE
