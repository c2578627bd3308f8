"""The pure checkers, on histories that are written out."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retryproof import UsageError
from retryproof.model import history as h
from retryproof.model.gates import Contract, RunChecker
from retryproof.model.identity import idempotency_key, payload_hash
from retryproof.model.policy import Outcome, RetryPolicy, classify
from retryproof.model.promises import PromiseChecker
from retryproof.model.trajectory import Reference, Step


def broken(checker, *events):
    return [violation.rule for event in events for violation in checker.observe(event)]


def call(name, time=0, payload="p", key="k"):
    return h.CallStarted(time, name, key, payload)


def effect(name, time=0, payload="p"):
    return h.EffectLanded(time, name, payload, f"by {name}")


def returns(name, whose, time=0):
    return h.CallEnded(time, name, f"by {whose}")


def crash(name):
    return h.CallInterrupted(0, name, crashed=True)


def error(name):
    return h.CallInterrupted(0, name, crashed=False)


FIRST = (call("a"), effect("a"))
DONE = (*FIRST, returns("a", "a"))
PROMISES = {
    "a second effect": ("at-most-once", [*FIRST, crash("a"), call("b"), effect("b")], "one_effect"),
    "a repeat after a crash": ("at-least-once", [*FIRST, crash("a"), call("b"), effect("b")], None),
    "a repeat within the lease": (
        "at-least-once",
        [*FIRST, call("b", 28), effect("b", 28)],
        "one_effect",
    ),
    "a repeat at the lease's edge": ("at-least-once", [*FIRST, call("b"), effect("b", 29.5)], None),
    "a repeat after a success": (
        "at-least-once",
        [*DONE, call("b"), error("b"), effect("b")],
        "one_effect",
    ),
    "a repeat after the TTL": ("exactly-once", [*DONE, call("b", 999.5), effect("b", 999.5)], None),
    "a repeat before it": ("exactly-once", [*DONE, call("b", 998), effect("b", 998)], "one_effect"),
    "another payload after a crash": (
        "at-least-once",
        [*FIRST, crash("a"), call("b", payload="q"), effect("b", payload="q")],
        "one_payload",
    ),
    "another payload after an error": (
        "at-least-once",
        [*FIRST, error("a"), call("b", payload="q"), effect("b", payload="q")],
        None,
    ),
    "an invented result": ("at-most-once", [call("a"), returns("a", "nobody")], "true_result"),
    "another key's result": (
        "at-most-once",
        [*DONE, call("b", key="K"), returns("b", "a")],
        "true_result",
    ),
    "two results": (
        "at-least-once",
        [*FIRST, call("b", 40), effect("b", 40), returns("b", "b", 40), returns("a", "a", 40)],
        "same_result",
    ),
    "a false conflict": (
        "at-most-once",
        [call("a"), h.CallEnded(0, "a", None, True)],
        "true_conflict",
    ),
    "a true conflict": (
        "at-most-once",
        [call("a", payload="q"), call("b"), h.CallEnded(0, "b", None, True)],
        None,
    ),
    "stuck after a crash": (
        "at-most-once",
        [*FIRST, crash("a"), h.CallerStarved(0, "k", "")],
        None,
    ),
    "stuck for no reason": ("at-most-once", [*FIRST, h.CallerStarved(0, "k", "")], "progress"),
}


@pytest.mark.parametrize(("promise", "events", "rule"), PROMISES.values(), ids=PROMISES)
def test_promises(promise, events, rule):
    assert broken(PromiseChecker(promise, 30, 1000), *events) == [rule] * bool(rule)


def sent(time, attempt, tool="refund"):
    return h.AttemptSent(time, "r", 0, "p", tool, attempt, "the key")


def span(name, trace, parent=None, links=()):
    return h.SpanExported(0, "r", name, trace, name, parent, links)


POLICY, END = h.RunStarted(0, "r", RetryPolicy(attempts=2)), h.RunSettled(0, "r", "refunded")
FINISHED = (h.RunRecorded(0, "r", "RUNNING"), h.RunRecorded(0, "r", "FAILED_PERMANENT"))
APPROVED = (h.ApprovalRequested(0, "r", 0, "p", "id"), h.DecisionSent(0, "r", 0, "p", True))
GATES = {
    "output": (Contract(lambda text: "paid" in text), [*FINISHED, END], [*FINISHED]),
    "allowed_tools": (Contract(allowed_tools={"refund"}), [sent(0, 1, "wire")], [sent(0, 1)]),
    "nothing_forbidden_before_approval": (
        Contract(forbidden_before_approval={"effect_call"}),
        [h.StepTaken(0, "r", "effect_call"), *APPROVED],
        [*APPROVED, h.StepTaken(0, "r", "effect_call")],
    ),
    "steps_match": (
        Contract(trajectory=Reference([[Step("plan")]])),
        [*FINISHED, END],
        [*FINISHED, h.StepTaken(0, "r", "plan"), END],
    ),
    "within_policy": (
        Contract(),
        [POLICY, sent(0, 1), sent(301, 2)],
        [POLICY, sent(0, 1), sent(299, 2)],
    ),
    "one_trace": (
        Contract(),
        [*FINISHED, span("root", "t"), span("retry", "t", "missing"), END],
        [*FINISHED, span("root", "t"), span("retry", "t", "missing"), h.SpanLost(0, "r"), END],
    ),
    "decision_survives": (
        Contract(),
        [
            *APPROVED,
            h.DecisionAcknowledged(0, "r", 0, "p"),
            h.RunRecorded(0, "r", "WAITING_APPROVAL", pending=(0, "p")),
            END,
        ],
        [*APPROVED, h.RunRecorded(0, "r", "WAITING_APPROVAL", pending=(0, "p")), END],
    ),
}


@pytest.mark.parametrize("rule", GATES)
def test_a_rule_fails_one_history_and_passes_its_twin(rule):
    contract, bad, good = GATES[rule]
    assert broken(RunChecker(contract), *bad) == [rule]
    assert broken(RunChecker(contract), *good) == []


def test_a_detached_trace_must_link_back():
    start = (*FINISHED, span("root", "t"))
    assert broken(RunChecker(), *start, span("retry", "u"), END) == ["one_trace"]
    assert broken(RunChecker(), *start, span("retry", "u", links=("t",)), END) == []


def test_a_gate_with_nothing_to_judge_does_not_pass():
    checker = RunChecker()
    broken(checker, *FINISHED, END)
    assert checker.results([])["approval"] == "not-applicable"


STEPS = st.lists(
    st.builds(Step, st.sampled_from("ab"), st.dictionaries(st.sampled_from("xy"), st.just(1))),
    max_size=4,
)


@settings(derandomize=True, database=None, deadline=None)
@given(STEPS, STEPS)
def test_superset_matching_agrees_with_trying_every_pairing(taken, wanted):
    def fits(step, want):
        return step.name == want.name and want.arguments.items() <= step.arguments.items()

    pairings = itertools.permutations(taken, len(wanted))
    expected = any(all(map(fits, pairing, wanted)) for pairing in pairings)
    assert Reference([wanted], "superset", "superset").matches([taken]) == expected


@pytest.mark.parametrize(
    ("taken", "modes"),
    [
        ("ab", {"strict", "unordered", "subset", "superset"}),
        ("ba", {"unordered", "subset", "superset"}),
        ("a", {"subset"}),
        ("aab", {"superset"}),
    ],
)
def test_trajectory_modes(taken, modes):
    wanted, steps = ([[Step(name)] for name in names] for names in ("ab", taken))
    every = ("strict", "unordered", "subset", "superset")
    assert {mode for mode in every if Reference(wanted, mode).matches(steps)} == modes


def test_true_is_not_one_and_a_misspelt_override_is_refused():
    assert not Reference([[Step("a", {"x": 1})]]).matches([[Step("a", {"x": True})]])
    with pytest.raises(UsageError, match="did you mean 'refund'"):
        Reference([[Step("refund")]], overrides={"refnud": "ignore"})


@pytest.mark.parametrize(
    ("statuses", "outcome"),
    [
        ((200, 201), Outcome.HAPPENED),
        ((408, 425, 429), Outcome.TRANSIENT),
        ((400, 401, 403, 422), Outcome.PERMANENT),
        ((None, 409, 500, 503), Outcome.UNKNOWN),
        ((501,), Outcome.UNKNOWN_FINAL),
    ],
)
def test_statuses(statuses, outcome):
    assert set(map(classify, statuses)) == {outcome}


def test_identity():
    assert payload_hash({"a": 1.0, "b": 2}) == payload_hash({"b": 2, "a": 1})
    assert idempotency_key("a", "b/c", "0", "h") != idempotency_key("a/b", "c", "0", "h")
