"""Audits of the traces that fixtures record, against the gate results of those live runs."""

import codecs
import json
import random
from pathlib import Path

import pytest

from retryproof import run_fixture
from retryproof.audit.otlp import encode
from retryproof.audit.verdict import audit
from retryproof.cli import main
from retryproof.model import rules

FIXTURES = Path(__file__).parents[1] / "chaos" / "fixtures"
NEVER_ATTEMPTED = ("approval-pending", "approval-rejected")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def batches(name):
    return [encode([span]) for span in run_fixture(FIXTURES / f"{name}.yaml").spans]


def saved(text):
    Path("traces.jsonl").write_bytes(text if isinstance(text, bytes) else "".join(text).encode())
    return "traces.jsonl"


@pytest.mark.parametrize("store", ["memory", "sqlite", "postgres"])
@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("*.yaml")), ids=lambda it: it.stem)
def test_an_audit_agrees_with_the_live_run(fixture, store, capsys):
    main(["run", str(fixture), "--store", store, "--otlp", "run.json", "--json"])
    shown = json.loads(capsys.readouterr().out)["gates"] | {rules.OUTPUT: "not-applicable"}
    if fixture.stem in NEVER_ATTEMPTED:
        shown[rules.RETRY] = "not-applicable"
    assert audit("run.json", contract=fixture).gates == shown
    assert audit("run.json", contract=fixture, complete=True).gates == shown
    assert audit("run.json").gates == shown | {rules.TRAJECTORY: "not-applicable"}


def test_the_recorded_verdict_is_no_evidence():
    *spans, verdict = batches("new-key-control")
    assert '"fail"' in verdict
    assert audit(saved([*spans, verdict.replace('"fail"', '"pass"')])).verdict == "fail"
    assert main(["audit", saved([verdict])]) == 2


def test_the_runners_spans_state_its_policy_and_the_providers_advice():
    text = "".join(batches("exhausted-retries"))
    for stated, stricter in (('"doubleValue": 7.0', "70.0"), ('"doubleValue": 300.0', "1.0")):
        changed = text.replace(stated, f'"doubleValue": {stricter}')
        assert list(audit(saved(changed)).violations) == ["within_policy"]


def test_a_contract_holds_runs_to_its_steps():
    result = audit(saved(batches("exhausted-retries")), contract=FIXTURES / "happy-path.yaml")
    assert list(result.violations) == ["steps_match"]


def one_document(lines):
    resources = [it for line in lines for it in json.loads(line)["resourceSpans"]]
    return json.dumps({"resourceSpans": resources}, indent=2).encode()


def upper_case_ids(lines):
    documents = [json.loads(line) for line in lines]
    for document in documents[::2]:
        span = document["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
        span |= {name: span[name].upper() for name in ("traceId", "spanId", "parentSpanId")}
        span |= {"startTimeUnixNano": int(span["startTimeUnixNano"]), "futureField": [1]}
    return [json.dumps(document) + "\n" for document in documents]


FORMS = {
    "bom": lambda lines: codecs.BOM_UTF8 + "".join(lines).encode(),
    "crlf": lambda lines: [line.replace("\n", "\r\n") for line in lines],
    "blank lines": lambda lines: ["\n", *(line + " \n\n" for line in lines)],
    "no last newline": lambda lines: "".join(lines).rstrip(),
    "shuffled": lambda lines: random.Random(1).sample(lines, len(lines)),
    "exported twice": lambda lines: lines * 2,
    "other signals": lambda lines: ['{"resourceLogs": []}\n', *lines],
    "one document": one_document,
    "upper case ids": upper_case_ids,
}


@pytest.mark.parametrize("name", ["response-lost-after-commit", "trace-break"])
def test_the_form_of_a_file_does_not_matter(name):
    lines = batches(name)
    clean = audit(saved(lines)).to_json() | {"spans": 0}
    for form, change in FORMS.items():
        assert audit(saved(change(lines))).to_json() | {"spans": 0} == clean, form


def test_a_fixture_saved_on_windows_gives_the_same_result():
    fixture = FIXTURES / "new-key-control.yaml"
    Path("f.yaml").write_bytes(codecs.BOM_UTF8 + fixture.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert run_fixture("f.yaml").report == run_fixture(fixture).report


@pytest.mark.parametrize("ending", ["", "\n", "\r\n\r\n"])
def test_a_truncated_last_line_is_named_wherever_it_is_cut(ending):
    *lines, last = batches("happy-path")
    for length in range(1, 420, 7):
        result = audit(saved(["\n", *lines, last[:length], ending]))
        assert result.truncated == [f"traces.jsonl:{len(lines) + 2}: the last line is cut short"]
        assert (result.verdict, result.gates[rules.IDEMPOTENCY]) == ("inconclusive", "pass")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: "", "no span found"),
        (lambda it: '{"data": []}', "no span found"),
        (lambda it: it + "oops\n" + it, "traces.jsonl:2: not valid JSON"),
        (lambda it: it + it[:18] + "[{\n" + it, "is line 2 cut short?"),
        (lambda it: it.encode("utf-16"), "traces.jsonl:1: not valid JSON"),
        (lambda it: it + it.replace('"spanId"', '"id"'), ":2: a span is not as OTLP defines it"),
        (lambda it: it.replace('"traceId": "', '"traceId": "q+'), "is not hex"),
        (lambda it: it.replace('"approved"', '"aproved"'), "did you mean 'approved'"),
    ],
)
def test_bad_input_is_a_usage_error(change, message, capsys):
    assert main(["audit", saved(change(batches("happy-path")[0]))]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["new-key-control", "trace-break"])
def test_a_promoted_run_fails_in_the_same_way(name, capsys):
    assert main(["audit", saved(batches(name)), "--json", "--promote"]) == 1
    report = json.loads(capsys.readouterr().out)
    (path,) = report["promoted"]
    again, original = run_fixture(path).report, run_fixture(FIXTURES / f"{name}.yaml").report
    assert again["as_expected"]
    for fact in ("states", "side_effect_count", "violations"):
        assert again[fact] == original[fact]
    assert "1042" not in Path(path).read_text()
