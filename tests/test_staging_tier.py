"""A short version of `bench/staging`, and what the tier promises about its own processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from retryproof.errors import UsageError
from retryproof.real.staging import run_staging

from .catalogue import runs, staging
from .catalogue.stores import sqlite

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("backend", list(staging.PAIRS))
def test_a_built_in_store_comes_through(backend):
    report = run_staging(staging.PAIRS[backend][0], operations=150, kills=10, restarts=1, seed=1)
    assert report.verdict == "pass", str(report)
    assert (report.operations, report.kills) == (150, 10)
    assert report.restarts == (backend == "postgres")
    assert report.effects == report.acknowledged > 100
    assert report.faults["duplicate_delivery"] > 0


def test_an_effect_outside_the_transaction_is_duplicated():
    report = run_staging(staging.SQLiteEffectOutside, operations=600, kills=10, seed=1)
    assert (report.verdict, report.gates["idempotency"]) == ("fail", "fail")
    assert report.duplicates == report.effects - report.acknowledged > 0


def test_a_commit_that_is_not_durable_is_lost():
    report = run_staging(
        staging.AcknowledgesBeforeFlush, operations=150, kills=0, restarts=4, seed=1, seconds=60
    )
    assert report.verdict == "fail", str(report)
    assert report.gates["terminal_state_matches_resource"] == "fail"


def test_an_unapproved_effect_is_counted():
    report = run_staging(runs.StoreActsBeforeThePause, operations=30, kills=0, seed=1)
    assert report.gates["approval"] == "fail"
    assert report.unapproved > 0


def test_an_adapter_with_only_keys_is_judged_by_its_own_promise():
    report = run_staging(sqlite.SqliteLease, operations=60, kills=0, seed=1)
    assert report.verdict == "pass", str(report)


def test_work_that_is_cut_short_is_inconclusive():
    assert run_staging("sqlite", operations=50_000, kills=0, seconds=1).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("adapter", "options", "message"),
    [("memory", {}, "needs sqlite or postgres"), ("sqlite", {"workers": 1}, "workers must be")],
)
def test_bad_input_is_refused(adapter, options, message):
    with pytest.raises(UsageError, match=message):
        run_staging(adapter, **options)


def living(pids):
    listing = ["ps", "-o", "stat=", "-p", ",".join(map(str, pids))]
    states = subprocess.run(listing, capture_output=True, text=True).stdout.split()
    return [state for state in states if not state.startswith("Z")]


def descendants(pid):
    found = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout
    return [each for child in found.split() for each in (int(child), *descendants(child))]


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_an_interrupted_run(blow):
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from retryproof.real.staging import run_staging\n"
        "def progress(text): text.startswith('9 ') and print(flush=True)\n"
        "run_staging('postgres', operations=50_000, kills=0, restarts=0, progress=progress)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True, **pipes) as run:
        try:
            run.stdout.readline()
            started = descendants(run.pid)
            (os.killpg if blow == signal.SIGINT else os.kill)(run.pid, blow)
            run.wait(60)
        finally:
            run.kill()
    deadline = time.monotonic() + 30
    while living(started) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(started) > 8
    assert not living(started)


def test_the_tier_runs_only_when_it_is_named():
    def collected(*options):
        command = [sys.executable, "-m", "pytest", "chaos/test_staging.py", "--co", "-q", *options]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.count("::")

    assert (collected(), collected("-m", "staging")) == (0, 2)
