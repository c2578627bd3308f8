"""The plan runner as a user calls it, outside the simulation, and the code in its manual."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from opentelemetry import trace

from retryproof import Env, UsageError
from retryproof.adapters.memory import MemoryStore
from retryproof.model.policy import RetryPolicy
from retryproof.model.profiles import PROFILES
from retryproof.runner.plans import Node, Options, PlanRunner, Tool, ToolCall, Turn, plan_figures
from retryproof.runner.provider import Reply
from retryproof.runner.runner import Runner

MANUAL = (Path(__file__).parent.parent / "docs" / "plans.md").read_text()
TOOLS = {"search": Tool(cost=1), "edit": Tool(cost=2), "refund": Tool(needs_approval=True)}
ABC = Turn(plan=(Node("a"), Node("b"), Node("c")))


class Executor:
    profile = PROFILES["ietf"]

    def __init__(self, *statuses):
        self.statuses, self.sent = list(statuses), []

    def send(self, request):
        self.sent.append(request.tool)
        return Reply(self.statuses.pop(0) if self.statuses else 200, request.payload)


def runner(*turns, executor=None, environment=None, **options):
    store, turns = MemoryStore(Env()), (*turns, Turn())
    calls = Runner(store, executor or Executor(), trace.NoOpTracer(), lambda run, name: None)

    def model(log, offered):
        return turns[log.turns]

    return PlanRunner(store, calls, model, TOOLS, Executor(), Options(**options), environment or {})


def run(*turns, **options):
    return runner(*turns, **options).start("acme", "r", "")


def call(tool="search", executor="turn", **payload):
    return Turn(calls=(ToolCall(tool, payload, executor),))


def mark(**marks):
    return Turn(marks=marks)


def indexes(log, kind="tool_result"):
    return [step.plan_step_index for step in log.steps if step.kind == kind]


def data(log, field, kind="tool_result"):
    return [json.loads(step.data).get(field) for step in log.steps if step.kind == kind]


@pytest.mark.parametrize(
    ("turns", "index"),
    [
        ([], 0),
        ([mark(a="completed")], 1),
        ([mark(a="blocked")], 1),
        ([mark(a="not_started")], None),
        ([mark(a="not_started"), mark(b="completed")], 2),
        ([mark(a="completed", c="in_progress")], 2),
        ([mark(c="in_progress"), mark(b="completed")], 2),
        ([Turn(plan=(Node("d"), Node("a")))], 0),
        ([Turn(plan=(Node("d"), Node("b")))], 3),
        ([mark(a="completed", b="completed", c="completed")], None),
    ],
)
def test_the_step_that_a_call_is_attributed_to(turns, index):
    assert indexes(run(ABC, *turns, call())) == [index]


@pytest.mark.parametrize(("word", "index"), [("", 0), ("1", 0), (" OFF\r\n", None), ("0", None)])
def test_the_environment_switches_auto_advance(word, index):
    assert indexes(run(ABC, call(), environment={"RETRYPROOF_AUTO_ADVANCE": word})) == [index]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: run(environment={"RETRYPROOF_AUTO_ADVANCE": "of"}), "did you mean 'off'"),
        (lambda: mark(a="complete"), "did you mean 'completed'"),
        (lambda: call(executor="sandbx"), "did you mean 'sandbox'"),
        (lambda: Options(result_limit=0), "result_limit must be"),
        (lambda: Options(approval_timeout=float("inf")), "approval_timeout must be"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(UsageError, match=message):
        make()


@pytest.mark.parametrize(
    ("nodes", "why"),
    [
        ((Node("a"), Node("a")), "two steps have one title"),
        ((Node("a", depends_on="zz"),), "'a' depends on 'zz', which is not in the plan"),
        ((Node("a", depends_on="b"), Node("b", depends_on="a")), "'a' depends on itself"),
    ],
)
def test_a_plan_that_is_no_graph_is_refused(nodes, why):
    log = run(Turn(plan=nodes))
    assert (data(log, "refused", "plan"), log.plan.nodes) == ([[why]], {})


def test_a_graph_holds_the_model_back():
    executor = Executor()
    nodes = (Node("b", depends_on="a"), Node("a", tools="search", cost_cap=1, done_when="search"))
    early = mark(b="in_progress", a="completed")
    turns = (early, call("edit"), call(), call(), mark(a="completed"), call("edit"))
    log = run(Turn(plan=nodes), *turns, executor=executor)
    assert ["'b' depends on 'a'", "'a' is not done until search succeeds"] in data(
        log, "refused", "plan"
    )
    assert data(log, "ending") == ["refused", "ok", "refused", "ok"]
    assert (indexes(log), executor.sent) == ([1, 1, 1, 0], ["search", "edit"])


@pytest.mark.parametrize("limit", [{"tools": "search"}, {"cost_cap": 5}])
def test_limits_cannot_be_escaped_between_steps(limit):
    log = run(Turn(plan=(Node("a", **limit),)), mark(a="not_started"), call())
    assert data(log, "ending") == ["refused"]


def test_a_call_that_cannot_be_made_is_refused_and_the_run_goes_on():
    log = run(call("launch"), call(amount=2**60))
    assert data(log, "text") == ["launch is not on offer", "the arguments are not plain JSON"]
    assert log.closed


def test_retries_are_steps_under_the_policy_of_their_node():
    node, executor = Node("a", retry=RetryPolicy(attempts=4, backoff=0)), Executor(*[429] * 9)
    log = run(Turn(plan=(node,)), call(), executor=executor)
    assert (indexes(log, "retry"), len(executor.sent)) == ([0, 0, 0], 4)
    assert data(log, "ending") == ["failed"]
    assert plan_figures([log.steps])["retries"] == 3


@pytest.mark.parametrize("executor", ["turn", "sandbox"])
def test_a_result_is_cut_between_characters_and_measured(executor):
    log = run(ABC, call("edit", executor, output="€€€", diff="+1"), result_limit=7)
    assert data(log, "text") == ["€€"]
    assert data(log, "measurement") == [{"bytes": 9, "kept": 6, "limit": 7, "truncated": True}]
    assert (indexes(log), indexes(log, "diff"), indexes(log, "closing")) == ([0], [None], [None])


def test_unanswered_requests_lead_to_a_demotion():
    log = run(ABC, *[call("refund")] * 3, call(), approval_timeout=1e-9)
    assert data(log, "ending") == ["unanswered", "unanswered", "refused", "ok"]
    assert indexes(log, "demotion") == [None]


def test_a_waiting_run_takes_a_message_once_and_then_its_approval():
    agent, asked = runner(ABC, call("refund")), []
    agent.calls.ask = lambda run, approval_id: asked.append(approval_id)
    assert not agent.start("acme", "r", "").closed
    assert [agent.intervene("acme", "r", "m1", "Hurry") for _ in range(2)] == [True, True]
    assert agent.decide("acme", "r", asked[0], True)
    log = agent.resume("acme", "r")
    assert (data(log, "ending"), indexes(log, "intervention")) == (["ok"], [None])
    assert not agent.intervene("acme", "r", "m2", "Too late")


def write_example(folder, name):
    [code] = re.findall(rf"```python\n# {name}\n(.*?)```", MANUAL, re.DOTALL)
    (folder / name).write_text(code)
    return code


def test_the_agent_and_the_queries_of_the_manual(tmp_path):
    write_example(tmp_path, "agent.py")
    printed = subprocess.check_output([sys.executable, "agent.py"], cwd=tmp_path, text=True)
    assert "tool_result:1 closing:None" in printed
    assert "'attribution coverage (%)': 55.6" in printed
    with closing(sqlite3.connect(tmp_path / "agent.db")) as db:
        queries = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
        totals, calls = (db.execute(query).fetchall() for query in queries)
    assert totals == [(pytest.approx(55.6, abs=0.1), 0, 0)]
    assert calls == [("acme", "r1", 0, 1), ("acme", "r1", 1, 1)]


def test_the_store_of_the_manual_passes_and_its_variant_fails(tmp_path):
    code = write_example(tmp_path, "steps.py")
    command = [sys.executable, "-m", "retryproof", "certify", "steps.py:Steps", "--seed", "0"]
    command += ["--profile", "quick"]
    assert "steps passed" in " ".join(
        subprocess.check_output(command, cwd=tmp_path, text=True).split()
    )
    (tmp_path / "steps.py").write_text(code.replace("OR IGNORE", "OR REPLACE"))
    broken = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)
    assert (broken.returncode, "two writers both stored" in broken.stdout) == (1, True)
