import threading

import pytest
import yaml

from retryproof import certify, replay
from retryproof.fixtures import regression

from .catalogue.stores.sqlite import SqliteClaim, SqliteReadThenWrite

TARGET = "tests.catalogue.stores.sqlite:SqliteReadThenWrite"
FORMAT_1 = """\
format: 1
subject: SqliteReadThenWrite
world: keys
rule: one_effect
message: one operation made 2 effects
schedule:
  - {do: call, worker: A, key: k, payload: {amount: 1}}
  - {do: step, worker: A}
  - {do: call, worker: B, key: k, payload: {amount: 1}}
  - {do: step, worker: B, times: 3}
  - {do: step, worker: A, times: 2}
"""


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "r.yaml"
    path.write_text(FORMAT_1)
    return path


def test_format_1_fails_while_the_bug_stands(saved, command):
    status, text = command("replay", saved, TARGET)
    assert status == 1 and "FAIL idempotency: one operation made 2 effects" in text
    assert replay(saved, SqliteClaim).verdict == "pass"


def test_it_does_not_pass_by_no_longer_fitting(saved):
    class Rearranged(SqliteReadThenWrite):
        def claim(self, key, claim):
            for _ in range(6):
                self.read("something else")
            return super().claim(key, claim)

    finding = replay(saved, Rearranged)
    assert finding.verdict == "fail" and finding.search["executions"] > 1


def test_a_counterexample_is_saved_once_whatever_the_seed(tmp_path):
    for seed in (1, 2):
        certify(SqliteReadThenWrite, seed=seed, regressions=tmp_path)
    [path] = tmp_path.iterdir()
    assert yaml.safe_load(path.read_text())["subject"] == "SqliteReadThenWrite"


def test_racing_writers_leave_one_whole_file(tmp_path):
    example = certify(SqliteReadThenWrite, regressions=None).findings[0].counterexample
    arguments = ("Store", example, tmp_path, regression.load)
    writers = [threading.Thread(target=regression.save, args=arguments) for _ in range(8)]
    for action in ("start", "join"):
        for writer in writers:
            getattr(writer, action)()
    [path] = tmp_path.iterdir()
    assert regression.load(path).schedule == example.schedule


def test_a_file_that_somebody_edited_is_kept(tmp_path):
    certify(SqliteReadThenWrite, regressions=tmp_path)
    [path] = tmp_path.iterdir()
    path.write_text("mine")
    certify(SqliteReadThenWrite, regressions=tmp_path)
    assert path.read_text() == "mine" and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format: 1", "format: 9", "r.yaml:1: format 9 is unknown"),
        ("do: step, worker: A}", "do: stpe, worker: A}", "r.yaml:8: unknown schedule do 'stpe'"),
        ("times: 3", "times: 99999999", "r.yaml:10: the schedule has more than"),
        ("A, key: k,", "A,", "r.yaml:7: schedule lacks the field 'key'"),
        ("A, key: k,", "A, tenant: t, key: k,", "lacks a facet"),
    ],
)
def test_a_damaged_regression_is_an_error(old, new, message, saved, command):
    saved.write_text(FORMAT_1.replace(old, new))
    status, text = command("replay", saved, TARGET)
    assert status == 2 and message in text
