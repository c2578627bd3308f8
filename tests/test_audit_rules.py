"""What an audit makes of other people's spans: each breach, its twin, and what stays open."""

import itertools
import json
from pathlib import Path

import pytest

from retryproof import UsageError, run_fixture
from retryproof.audit.verdict import audit
from retryproof.model import rules
from retryproof.model.identity import fingerprint

_ids = itertools.count(2)
RAW_KEY = "order-1042-refund"
TIMEOUT = {"error.type": "ReadTimeout"}
FRESH, REPLAY = {"retryproof.deduplicated": False}, {"retryproof.deduplicated": True}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def span(time, *attributes, **fields):
    merged = {name: value for part in attributes for name, value in part.items()}
    kinds = {bool: "boolValue", int: "intValue", str: "stringValue"}
    return {
        "traceId": "a" * 32,
        "spanId": f"{next(_ids):016x}",
        "parentSpanId": f"{1:016x}",
        "name": "span",
        "startTimeUnixNano": str(int(time * 1e9)),
        "endTimeUnixNano": str(int(time * 1e9) + 1000),
        "attributes": [{"key": k, "value": {kinds[type(v)]: v}} for k, v in merged.items()],
    } | fields


def ours(**facts):
    return {f"retryproof.{name.replace('_', '.')}": value for name, value in facts.items()}


def agent(*attributes, **fields):
    top = {"spanId": f"{1:016x}", "parentSpanId": ""} | fields
    return span(0, {"gen_ai.operation.name": "invoke_agent"}, *attributes, **top)


def root(state="SUCCEEDED", **facts):
    return agent(ours(run_id="r", state=state, **facts))


def tool(time, *attributes, **fields):
    named = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}
    return span(time, named, *attributes, **fields)


def attempt(time, *attributes, key=RAW_KEY, **fields):
    return tool(time, ours(step=0, key_fingerprint=fingerprint(key)), *attributes, **fields)


def check(time, state, *attributes):
    return span(time, ours(step=0, approval_state=state), *attributes)


def status(code):
    return {"http.response.status_code": code}


def call(name):
    return {"gen_ai.tool.call.id": name}


def audited(spans, **options):
    Path("t.json").write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}))
    return audit("t.json", **options)


ELSEWHERE = {"traceId": "b" * 32, "parentSpanId": ""}
LINKED = ELSEWHERE | {"links": [{"traceId": "a" * 32, "spanId": f"{1:016x}"}]}
ONE, OTHER = ours(payload_hash="one"), ours(payload_hash="other")
WAIT = status(429) | ours(retry_after=5)
# A rule, spans that break it, and their correct twin.
BREACHES = [
    ("stable_key", [attempt(1, TIMEOUT), attempt(3, key="new")], [attempt(1, TIMEOUT), attempt(3)]),
    (
        "stable_key",
        [attempt(1, TIMEOUT, ONE), attempt(3, OTHER)],
        [attempt(1, TIMEOUT, ONE), attempt(3, ONE)],
    ),
    (
        "stable_key",
        [attempt(1), attempt(3, ours(step=1))],
        [attempt(1), attempt(3, ours(step=1), key="another")],
    ),
    (
        "one_effect_per_operation",
        [attempt(1, FRESH), attempt(3, FRESH)],
        [attempt(1, FRESH), attempt(3, REPLAY)],
    ),
    (
        "no_permanent_retry",
        [attempt(1, status(403)), attempt(3)],
        [attempt(1, status(503)), attempt(3)],
    ),
    ("within_policy", [attempt(1, WAIT), attempt(3)], [attempt(1, WAIT), attempt(7)]),
    (
        "within_policy",
        [attempt(1, TIMEOUT, ours(policy_attempts=1)), attempt(3)],
        [attempt(1, TIMEOUT, ours(policy_attempts=2)), attempt(3)],
    ),
    (
        "graph_edges",
        [attempt(1), span(2, ours(state_previous="REJECTED", state="RUNNING"))],
        [attempt(1), span(2, ours(state_previous="PENDING", state="RUNNING"))],
    ),
    (
        "approved_before_effect",
        [check(1, "rejected"), attempt(2, ours(approval_state="approved"))],
        [check(1, "approved"), attempt(2, ours(approval_state="approved"))],
    ),
    (
        "approved_before_effect",
        [check(1, "pending"), attempt(2), check(3, "approved")],
        [check(1, "pending"), check(2, "approved"), attempt(3)],
    ),
    (
        "approved_before_effect",
        [check(1, "approved", ONE), attempt(2, OTHER)],
        [check(1, "approved", OTHER), attempt(2, OTHER)],
    ),
    (
        "approved_before_effect",
        [attempt(1, ours(approval_state="pending"))],
        [attempt(1, ours(approval_state="not_required"))],
    ),
    (
        "first_decision_stands",
        [check(1, "approved"), attempt(2), check(3, "rejected")],
        [check(1, "approved"), attempt(2), check(3, "approved")],
    ),
    (
        "one_trace",
        [attempt(1, ours(run_id="r"), **ELSEWHERE)],
        [attempt(1, ours(run_id="r"), **LINKED)],
    ),
    ("no_leak", [attempt(1, {"app.key": RAW_KEY})], [attempt(1, {"app.region": "somewhere"})]),
    (
        "no_leak",
        [attempt(1, {"gen_ai.tool.call.arguments": '{"card": "4242"}'})],
        [attempt(1, {"gen_ai.tool.call.arguments": "{}"})],
    ),
    ("outcome_matches", [attempt(1, status(400))], [attempt(1, status(201))]),
    (
        "outcome_matches",
        [attempt(1), root("FAILED_PERMANENT")],
        [attempt(1, status(400)), root("FAILED_PERMANENT")],
    ),
    (
        "outcome_matches",
        [attempt(1, TIMEOUT), span(2, ours(step=0, lookup_found=True)), root("FAILED_PERMANENT")],
        [attempt(1, TIMEOUT), span(2, ours(step=0, lookup_found=False)), root("FAILED_PERMANENT")],
    ),
]


@pytest.mark.parametrize(("rule", "broken", "twin"), BREACHES, ids=[it[0] for it in BREACHES])
def test_a_breach_fails_and_its_twin_passes(rule, broken, twin):
    result = audited([root(), *broken])  # A later root replaces this one.
    assert list(result.violations) == [rule]
    assert audited([root(), *twin]).verdict == "pass"
    assert not audited([root(), *broken], waive=[rule]).violations
    ((name, text),) = result.fixtures.items()
    assert not any(secret in text for secret in (RAW_KEY, fingerprint(RAW_KEY), "4242"))
    Path(f"{name}.yaml").write_text(text)
    assert run_fixture(f"{name}.yaml").report["as_expected"]


OPEN = {
    "no key": ("stable_key", [agent(), tool(1, call("a"), TIMEOUT), tool(3, call("a"))]),
    "new call id": (
        "one_effect_per_operation",
        [agent(), tool(1, call("a"), TIMEOUT), tool(3, call("b"))],
    ),
    "two successes": ("one_effect_per_operation", [root(), attempt(1), attempt(3)]),
    "no status": ("no_permanent_retry", [root(), attempt(1, {"error.type": "Oops"}), attempt(3)]),
    "no lookup": ("outcome_matches", [root("FAILED_PERMANENT"), attempt(1, TIMEOUT)]),
    "still running": ("run_finishes", [root("RUNNING"), attempt(1, status(429))]),
    "sent unapproved": (
        "approved_before_effect",
        [agent(), check(1, "pending"), attempt(2, TIMEOUT)],
    ),
}


@pytest.mark.parametrize(("rule", "spans"), OPEN.values(), ids=OPEN)
def test_what_a_trace_cannot_show_is_inconclusive(rule, spans):
    result = audited(spans, complete=True)
    assert (result.verdict, list(result.doubts)) == ("inconclusive", [rule])


@pytest.mark.parametrize(
    ("rule", "spans"),
    [
        ("one_trace", [attempt(1, parentSpanId="f" * 16)]),
        ("approved_before_effect", [attempt(1, ours(approval_state="approved"))]),
        ("outcome_matches", [attempt(1, status(429))]),
    ],
)
def test_a_missing_span_fails_only_when_none_can_have_been_lost(rule, spans):
    result = audited([root(), *spans])
    assert (result.verdict, list(result.doubts)) == ("inconclusive", [rule])
    assert list(audited([root(), *spans], complete=True).violations) == [rule]


def test_plain_genai_spans_pass_nothing_but_their_correlation():
    chat = {"gen_ai.conversation.id": "c"}
    spans = [agent(chat), tool(1, call("a")), tool(2, call("b")), agent(chat, traceId="b" * 32)]
    result = audited(spans)
    assert result.runs == 2
    assert result.gates == dict.fromkeys(rules.GATES, "not-applicable") | {rules.TRACE: "pass"}
    stray = tool(3, chat, traceId="c" * 32, parentSpanId="")
    assert list(audited([*spans, stray]).violations) == ["one_trace"]


def test_spans_that_show_nothing_are_no_pass():
    assert audited([span(1, status(200))]).verdict == "inconclusive"
    assert audited([agent(), tool(1)]).verdict == "inconclusive"


def test_requests_inside_a_tool_call_are_its_attempts():
    outer = tool(1, call("a"))

    def request(time, key, *more):
        return span(time, ours(key_fingerprint=key), *more, parentSpanId=outer["spanId"])

    spans = [root(), outer, request(2, "k", TIMEOUT)]
    assert audited([*spans, request(3, "k")]).verdict == "pass"
    assert list(audited([*spans, request(3, "new")]).violations) == ["stable_key"]


def test_runs_that_share_a_trace_or_an_id_stay_apart():
    def run(number, **facts):
        own = f"{number:016x}"
        top = agent(ours(state="SUCCEEDED", **facts), spanId=own, parentSpanId=f"{1:016x}")
        return [top, attempt(1, FRESH, parentSpanId=own, key=facts["run_id"])]

    batch = span(0, spanId=f"{1:016x}", parentSpanId="")
    spans = run(9001, run_id="r", tenant="x") + run(9002, run_id="r", tenant="y")
    result = audited([batch, *spans, *run(9003, run_id="s", tenant="x")], complete=True)
    assert (result.runs, result.verdict) == (3, "pass")


def test_spans_that_are_their_own_ancestors_do_not_hang():
    ring = [attempt(1, spanId="0a", parentSpanId="0b"), span(1, spanId="0b", parentSpanId="0a")]
    assert audited(ring).runs == 1


def test_a_mapping_gives_other_names_their_meaning():
    def theirs(time, key):
        return tool(
            time, {"app.op": "refund-1", "app.key_hash": key}, status(503 if time < 2 else 200)
        )

    spans = [agent({"app.status": "Done"}), theirs(1, "k"), theirs(3, "new")]
    assert not audited(spans).violations
    Path("map.yaml").write_text(
        "attributes:\n  retryproof.step: app.op\n  retryproof.key.fingerprint: [app.key_hash]\n"
        "  retryproof.state: app.status\nvalues:\n  retryproof.state: {done: SUCCEEDED}\n"
    )
    result = audited(spans, mapping="map.yaml")
    assert list(result.violations) == ["stable_key"]
    Path("map.yaml").write_text("attributes:\n  retryproof.stpe: app.op\n")
    with pytest.raises(UsageError, match=r"map.yaml:2: .*did you mean 'retryproof.step'"):
        audited(spans, mapping="map.yaml")


def test_progress_is_shown_while_reading_and_judging():
    shown = []
    audited([root(), attempt(1)], progress=shown.append)
    assert shown[0].startswith("reading") and shown[-1] == "judging: 2 of 2 spans"
