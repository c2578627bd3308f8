"""The checkers of plans, on histories that no runner made."""

import json

import pytest

from retryproof.model.plans import conduct, events
from retryproof.model.plans.figures import plan_figures
from retryproof.model.plans.log import Log
from retryproof.model.plans.plan import Node
from retryproof.model.plans.steps import StepRecord
from retryproof.model.plans.storage import Storage
from retryproof.model.plans.turns import ToolCall, Turn

ONE, TWO = StepRecord(1, "start", None, "{}"), StepRecord(2, "reply", 0, '{"turn": 1}')
RIVAL = StepRecord(2, "intervention", None, "{}")


def offer(step):
    return events.StepOffered(0, "r", step)


def write(step, stored=True):
    return [offer(step), events.StepAnswered(0, "r", step, stored)]


def read(*steps):
    return [events.ReadBegan(0, "r", "A"), events.LogRead(0, "r", "A", steps)]


@pytest.mark.parametrize(
    ("history", "rule"),
    [
        ([*write(TWO), *read(ONE, TWO)], None),
        ([offer(TWO), *read(ONE), *read(ONE, TWO)], None),
        ([*write(TWO), *write(TWO), *write(RIVAL, stored=False)], None),
        ([read()[0], *write(TWO), read(ONE)[1]], None),
        ([*write(TWO), *write(RIVAL)], "step_once"),
        ([offer(TWO), offer(RIVAL), *read(ONE, TWO, RIVAL)], "step_once"),
        ([offer(TWO), *read(ONE, TWO, StepRecord(3, "reply", 0, TWO.data))], "step_once"),
        ([*write(TWO), *read(ONE)], "step_survives"),
        ([*write(TWO, stored=False), *read(ONE)], "step_survives"),
        ([offer(TWO), *read(ONE, TWO), *read(ONE)], "step_survives"),
        ([*write(TWO), *read(TWO, ONE)], "step_survives"),
        ([*write(TWO), offer(RIVAL), *read(ONE, RIVAL)], "step_survives"),
        ([*read(ONE, TWO)], "step_survives"),
    ],
)
def test_storage(history, rule):
    storage = Storage()
    found = [it.rule for event in (*write(ONE), *history) if (it := storage.observe(event))]
    assert found == ([rule] if rule else [])


def says(index, **turn):
    """The reply, and the step that makes its changes to the plan, if it has any."""
    data = Turn(**turn).to_json()
    change = ("plan", index, data | {"by": "model", "refused": []})
    return [("reply", index, data), *([change] if Turn(**turn).changes_plan else [])]


def auto(title, index=None):
    return ("plan", index, Turn(marks={title: "in_progress"}).to_json() | {"by": "auto"})


def result(text, size, truncated):
    measurement = {"bytes": size, "kept": len(text), "limit": 16_384, "truncated": truncated}
    data = {"tool": "t", "ending": "ok", "cost": 0, "answered": False, "text": text}
    return [
        *says(0, calls=(ToolCall("t"),)),
        ("tool_result", 0, data | {"measurement": measurement}),
    ]


PLANNED = says(None, plan=(Node("a"), Node("b", done_when="t"), Node("c", depends_on="b")))
STARTED = [*PLANNED, auto("a")]


@pytest.mark.parametrize(
    ("steps", "rule"),
    [
        ([*STARTED, *says(0, marks={"a": "completed"}), auto("b"), ("closing", None, {})], None),
        ([*PLANNED, ("intervention", None, {"id": "m"}), auto("a")], None),
        ([*STARTED, *result("ok", 2, False)], None),
        ([*STARTED, ("retry", None, {})], "true_attribution"),
        ([*STARTED, ("retry", 1, {})], "true_attribution"),
        ([*STARTED, ("diff", 0, {})], "management_unattributed"),
        ([*PLANNED, ("closing", None, {})], "auto_advance"),
        ([*PLANNED, auto("b")], "auto_advance"),
        ([*STARTED, *says(0, marks={"a": "not_started"}), auto("b")], "auto_advance"),
        ([*STARTED, auto("b", 0)], "model_has_last_word"),
        ([*STARTED, *says(0, marks={"a": "blocked"}), auto("a")], "model_has_last_word"),
        ([*STARTED, *says(0, marks={"c": "completed"})], "node_dependencies"),
        ([*STARTED, *says(0, marks={"b": "completed"})], "node_done_condition"),
        ([*STARTED, *says(0, calls=(ToolCall("t"),)), ("closing", None, {})], "turn_recorded"),
        ([*STARTED, says(0, marks={"a": "blocked"})[0], ("closing", None, {})], "turn_recorded"),
        ([*STARTED, says(0, marks={"a": "blocked"})[1]], "turn_recorded"),
        ([*STARTED, result("ok", 2, False)[1]], "turn_recorded"),
        ([*STARTED, *result("ok", 9, False)], "result_measured"),
        ([*STARTED, *result("x" * 16_385, 16_385, True)], "result_measured"),
        ([*STARTED, *result("x" * 16_384, 16_385, False)], "result_measured"),
        ([*STARTED, ("demotion", None, {})], "demotion"),
    ],
)
def test_conduct(steps, rule):
    log, found = Log(), []
    for number, (kind, index, data) in enumerate(steps, 1):
        step = StepRecord(number, kind, index, json.dumps(data))
        found += conduct.judge(log, step, data)
        log.add(step)
    assert [it.rule for it in found[:1]] == ([rule] if rule else [])


def test_figures_keep_runs_apart_and_leave_management_out():
    def log(*steps):
        return [StepRecord(0, kind, index, "") for kind, index in (("start", None), *steps)]

    first = log(*[("tool_result", 0)] * 4, ("tool_result", 1), ("tool_result", None))
    second = log(("tool_result", 0), ("retry", 0), ("demotion", None), ("closing", None))
    assert plan_figures([first, second]) == {
        "runs": 2,
        "attribution coverage (%)": 87.5,
        "tool calls per plan step, median": 1,
        "tool calls per plan step, maximum": 4,
        "retries": 1,
        "demotions": 1,
    }
    assert plan_figures([]) == {}
