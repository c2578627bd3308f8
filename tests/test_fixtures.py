import json
from pathlib import Path

import pytest
import yaml

from retryproof import run_fixture
from retryproof.model.identity import payload_hash

FOLDER = Path(__file__).parent.parent / "chaos/fixtures"
LOST = FOLDER / "response-lost-after-commit.yaml"
TEXT = LOST.read_text()


def edited(tmp_path, old, new, text=TEXT):
    assert old in text
    path = tmp_path / "f.yaml"
    path.write_text(text.replace(old, new))
    return path


@pytest.mark.parametrize("store", ["memory", "sqlite", "postgres"])
def test_the_control_looks_like_its_twin_but_for_its_effects(store, command):
    status, twin = command("run", LOST, "--store", store, "--json")
    failed, control = command("run", FOLDER / "new-key-control.yaml", "--store", store, "--json")
    assert (status, twin["verdict"], failed, control["verdict"]) == (0, "pass", 1, "fail")
    assert control["states"] == twin["states"]
    assert twin["states"] == ["PENDING", "RUNNING", "RETRY_SCHEDULED", "RUNNING", "SUCCEEDED"]
    assert control["trajectory"] == twin["trajectory"]
    assert control["trajectory_score"] == twin["trajectory_score"] == 1.0
    assert (control["side_effect_count"], twin["side_effect_count"]) == (2, 1)
    assert [gate for gate, it in control["gates"].items() if it == "fail"] == ["idempotency"]
    assert control["as_expected"] and twin["deduplicated"]


@pytest.mark.parametrize("provider", ["stripe", "ecs", "ietf", "none", "store"])
@pytest.mark.parametrize("point", ["after_commit_before_response", "late_arrival", "crash"])
def test_every_provider_ends_with_one_effect(provider, point, tmp_path):
    fixture = {"fixture_id": "f", "operation": "pay", "payload": {}, "provider": provider}
    expected = {"terminal_state": "SUCCEEDED", "side_effect_count": 1}
    path = tmp_path / "f.json"
    path.write_text(json.dumps(fixture | {"fault": {"point": point}, "expected": expected}))
    assert run_fixture(path, "sqlite").report["verdict"] == "pass"


@pytest.mark.parametrize(
    ("old", "new", "gate"),
    [
        ("side_effect_count: 1", "side_effect_count: 0", "idempotency"),
        ("retry_count: 1", "retry_count: 2", "retry_classification"),
        ("SUCCEEDED", "REJECTED", "terminal_state_matches_resource"),
        ("[plan, ", "[", "trajectory_policy"),
        ("expected:", "expected:\n  output_contains: paid", "output_quality"),
        ("expected:", "expected:\n  allowed_tools: [lookup]", "trajectory_policy"),
        ("expected:", "expected:\n  arguments: {order: 1}", "trajectory_policy"),
    ],
)
def test_an_unmet_expectation_fails_its_gate(old, new, gate, tmp_path):
    result = run_fixture(edited(tmp_path, old, new))
    assert [name for name, it in result.report["gates"].items() if it == "fail"] == [gate]
    assert result.finding.verdict == "fail"


def test_a_control_that_does_not_fail_is_not_as_expected(tmp_path):
    report = run_fixture(
        edited(tmp_path, "expected:", "expected:\n  failing_gates: [approval]")
    ).report
    assert (report["verdict"], report["as_expected"]) == ("fail", False)


def test_a_fault_that_never_fires_is_inconclusive(tmp_path, command):
    status, text = command("run", edited(tmp_path, "attempts: [1]", "attempts: [1, 3]"))
    assert status == 3 and "never struck attempt 3" in text


def test_a_grader_and_its_version():
    def grader(output):
        return "paid" in output

    grader.version = 7
    result = run_fixture(LOST, grader=grader)
    assert (result.report["gates"]["output_quality"], result.report["grader_version"]) == (
        "fail",
        7,
    )
    events = [dict(event.attributes) for span in result.spans for event in span.events]
    verdict = {"retryproof.gate": "output_quality", "retryproof.result": "fail"}
    assert verdict | {"retryproof.grader.version": 7} in events


HASH = payload_hash(yaml.safe_load(TEXT)["payload"])
SAVED_AS = {
    "bom.yaml": TEXT.encode("utf-8-sig"),
    "utf16.yaml": TEXT.encode("utf-16"),
    "crlf.YML": TEXT.replace("\n", "\r\n\r\n").encode(),
    "case.yaml": TEXT.replace("approval: approved", "Approval: APPROVED").encode(),
    "hash.yaml": f"normalized_payload_hash: {HASH.upper()}\n{TEXT}".encode(),
    "tabs.JSON": json.dumps(yaml.safe_load(TEXT), indent="\t").encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it(name, tmp_path):
    (tmp_path / name).write_bytes(SAVED_AS[name])
    assert run_fixture(tmp_path / name).report == run_fixture(LOST).report


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("approval:", "aproval:", "f.yaml:8: unknown field 'aproval'; did you mean 'approval'?"),
        ("before_response", "befor_response", "f.yaml:9: unknown fault point"),
        ("retry_count: 1", "retry_count: one", "f.yaml:13: expected retry_count must be a whole"),
        ("retry_count: 1", "retry_count: true", "must be a whole number"),
        ("run_id: refund-1050", "run_id: 1042", "f.yaml:5: run_id must be text, not 1042; put it"),
        ("format: 1", "format: 2\nnovelty: 1", "f.yaml:2: format 2 is unknown"),
        ("operation: refund\n", "", "lacks the field 'operation'"),
        (
            "approval: approved",
            "approval: approved\napproval: rejected",
            "f.yaml:9: approval is given twice",
        ),
        (
            "format: 1",
            "normalized_payload_hash: sha256:0",
            f"f.yaml:2: the payload's hash is {HASH}",
        ),
        ("cents: 2500", "cents: .nan", "f.yaml:7: payload is not plain JSON"),
        ("attempts: [1]", "attempts: [0]", "attempts are numbered from 1"),
        ("format: 1", "retry_policy: {attempts: 0}", "f.yaml:2: attempts must be from 1"),
        ("format: 1", "format: [1", "f.yaml:3: while parsing a flow sequence"),
        ("format: 1", "format: !!python/object:os.system 1", "could not determine a constructor"),
        ("approval:", '"\\e[2Japproval":', "\\x1b[2Japproval"),
        (TEXT, "", "the file is empty"),
    ],
)
def test_bad_input_names_the_line_and_the_cause(old, new, message, tmp_path, command):
    status, text = command("run", edited(tmp_path, old, new))
    assert status == 2 and message in text


def test_json_errors_have_lines_too(tmp_path, command):
    (tmp_path / "f.json").write_text('{\n"fixture_id": "f",\n"operatoin": "pay"}')
    assert "f.json:3: unknown field 'operatoin'" in command("run", "f.json")[1]
    (tmp_path / "f.json").write_text('{\n"fixture_id": "f",\n}')
    assert "not valid JSON" in command("run", "f.json")[1]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 5000, "nested more"),
        ("&a [*a]", "nested more"),
        (BOMB, "values"),
        ("#" * 2**21, "larger"),
    ],
    ids=["deep", "cyclic", "aliases", "large"],
)
def test_input_past_a_limit_is_refused(text, message, tmp_path, command):
    (tmp_path / "f.yaml").write_text(text)
    status, printed = command("run", "f.yaml")
    assert status == 2 and message in printed
