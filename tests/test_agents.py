import json
import re
import socket
from pathlib import Path

import pytest
import redis

from retryproof import Agent, Bounds, Turn, UsageError, certify, replay
from retryproof.agents import script, sockets
from retryproof.search.subjects import load
from tests.catalogue.agent_styles import Document
from tests.catalogue.agents import CORRECT, DEFECTS, Ledger, Traced


def quickly(agent):
    return certify(agent, profile="quick", seed=1, regressions=None)


def broken_rules(agent):
    return [failure["rule"] for failure in quickly(agent).to_json()["failures"]]


@pytest.mark.parametrize("defect", DEFECTS, ids=lambda it: it.broken.__name__)
def test_a_defect_is_found_and_its_regression_passes_only_on_the_twin(defect, tmp_path):
    assert certify(defect.broken, seed=1, regressions=tmp_path).verdict == "fail"
    [saved] = tmp_path.iterdir()
    assert replay(saved, defect.broken, profile="quick", seed=1).verdict == "fail"
    assert replay(saved, defect.twin, profile="quick", seed=1).verdict == "pass"


@pytest.mark.parametrize("agent", CORRECT, ids=lambda it: it.__name__)
def test_a_correct_agent_passes(agent):
    certificate = quickly(agent)
    assert certificate.verdict == "pass", certificate


def test_a_regression_that_no_longer_fits_is_searched_again(tmp_path):
    class Keyless(Ledger):
        def key(self, run_id, refund):
            return None

    saved = tmp_path / "moved.yaml"
    run = "tenant: acme, run: r"
    saved.write_text(f"""
format: 1
subject: Keyless
world: agents
rule: one_effect_per_operation
message: one operation made 2 effects
schedule:
  - {{do: start, worker: A, {run}, together: false, calls: [{{order: o-1, amount: 1250}}]}}
  - {{do: finish, worker: A}}
  - {{do: decide, worker: A, {run}, request: 0, approved: true}}
  - {{do: step, worker: A, fault: after_commit_before_response}}
""")
    assert replay(saved, Keyless, seed=1).verdict == "fail"
    assert replay(saved, Ledger, seed=1).verdict == "pass"


def test_a_gate_is_judged_only_on_evidence():
    class Graded(Traced):
        grade = staticmethod(lambda output: output == "done")

    plain, graded = quickly(Ledger).to_json()["rules"], quickly(Graded).to_json()["rules"]
    for rule in ("one_trace", "output"):
        assert (plain[rule], graded[rule]) == ("not-applicable", "pass")
    for rule in ("steps_match", "graph_edges", "attempts_logged"):
        assert graded[rule] == "not-applicable"


def test_an_output_that_fails_its_grade_fails():
    class Curt(Ledger):
        grade = staticmethod(lambda output: "refund" in output)

    assert broken_rules(Curt) == ["output"]


def test_an_agent_that_does_nothing_does_not_pass():
    class Idle(Ledger):
        def advance(self, run_id):
            return Turn(output="done")

    assert broken_rules(Idle) == ["outcome_matches"]


def test_a_waiting_run_must_be_recoverable():
    class Unrecoverable(Ledger):
        def recover(self, run_id):
            raise NotImplementedError

    assert broken_rules(Unrecoverable) == ["run_finishes"]


def test_close_runs_in_an_orderly_restart():
    class WipesOnClose(Ledger):
        def close(self):
            self.db.execute("UPDATE refunds SET decision = NULL WHERE decision = 0 AND amount")

    assert certify(WipesOnClose, seed=1, regressions=None).verdict == "fail"


def test_an_agent_may_keep_its_runs_in_redis():
    class InRedis(Agent):
        backend = "redis"
        approvals = False

        def __init__(self, env):
            self.env, self.redis = env, redis.Redis.from_url(env.dsn)

        def start(self, run_id, request):
            self.redis.set(run_id, json.dumps(request["refunds"]), nx=True)
            return self.recover(run_id)

        def recover(self, run_id):
            for refund in json.loads(self.redis.get(run_id)):
                key = run_id + refund["order"]
                if not self.redis.get(key):
                    self.redis.set(key, str(Document.send(self, key, refund)))
            return Turn(output="done")

    certificate = quickly(InRedis).to_json()
    assert certificate["verdict"] == "pass"
    assert certificate["faults"]["store_reply_lost"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"provider": "strip"}, "did you mean 'stripe'"),
        ({"decide": Agent.decide}, "must define decide.*approvals = False"),
        ({"recover": lambda self: None}, r"recover must take \(self, run_id\)"),
        ({"finish": lambda self, run_id: "done"}, "must return a retryproof.Turn"),
        ({"ask": lambda self, run, name, refund: Turn({name: "ok?"})}, "asks approval for 'ok"),
        ({"attempt": lambda self, *_: self.env.provider.refund({"a": 1})}, "order and the amount"),
        ({"attempt": lambda self, *_: self.env.provider.refund({"a": b""})}, "not JSON"),
        ({"finish": lambda self, run_id: Turn(output="", refunded=True)}, "as refunded"),
    ],
)
def test_misuse_is_a_usage_error(members, message):
    with pytest.raises(UsageError, match=message):
        quickly(type("Misused", (Ledger,), members))


def test_there_is_no_exhaustive_search_of_an_agent():
    with pytest.raises(UsageError, match="is for stores"):
        certify(Ledger, exhaustive=Bounds())


def test_another_machine_is_out_of_reach(monkeypatch):
    """This test's own listener plays the other machine."""
    monkeypatch.setattr(sockets, "is_local", lambda host: False)
    with socket.create_server(("127.0.0.1", 0)) as listener:

        class Online(Ledger):
            def ask(self, *arguments):
                socket.create_connection(listener.getsockname())

        with pytest.raises(UsageError, match=r"reaches for '127.0.0.1' at test_agents.py"):
            quickly(Online)
        assert not sockets.readable(listener)


def test_the_scripted_model_reissues_only_passing_failures():
    model, arguments = script.Script("refund", dict), {"order": "o-1", "amount": 1250}
    request = script.prompt([arguments], together=False)
    [first] = model.next(request, []).calls
    [second] = model.next(request, [(arguments, "TimeoutError")]).calls
    assert first.arguments == second.arguments == arguments
    assert first.id != second.id
    for results in (["refunded"], ["error 403"], ["not approved"], ["timed out"] * 3):
        assert not model.next(request, [(arguments, it) for it in results]).calls


def test_the_manual_s_agent_passes_and_needs_its_key(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "agents.md").read_text()
    code = re.search(r"```python\n(# refunds.py.*?)```", page, re.S)[1]
    (tmp_path / "manual.py").write_text(code)
    (tmp_path / "keyless.py").write_text(code.replace(", key=name", ""))
    assert quickly(load(f"{tmp_path}/manual.py:Refunds")).verdict == "pass"
    assert broken_rules(load(f"{tmp_path}/keyless.py:Refunds")) == ["one_effect_per_operation"]
