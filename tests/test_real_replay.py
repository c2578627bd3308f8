"""`retryproof replay --real`: real processes confirm what the simulation found."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from retryproof import Bounds, certify
from retryproof.cli import main
from retryproof.real.replay import replay
from retryproof.worlds.refunds import TENANT

from .catalogue import agents, plans, runs
from .catalogue.stores import memory, postgres, postgres_styles, redis, sqlite

CALL = "{do: call, worker: %s, key: k, payload: {amount: 1}}"
START = (
    "{do: start, worker: A, tenant: t, run: r, input: x, "
    "calls: [{tool: refund, payload: {amount: 1}, approval: pending}]}"
)
ADAPTER = """
    import os, posix, sqlite3
    from retryproof import Adapter

    def log(word):
        with open("log", "a") as file:
            print(word, posix.getpid(), file=file)

    class Store(Adapter):
        backend, promise = "sqlite", "at-most-once"

        def execute(self, key, payload, effect):
            print("noise")
            log("began")
            try:
                sqlite3.connect(self.env.dsn).execute("SELECT * FROM sqlite_master")
                result = self.act(payload, effect)
                sqlite3.connect(self.env.dsn).execute("SELECT * FROM sqlite_master")
                return result
            finally:
                log("cleaned")

        def act(self, payload, effect):
            return effect(payload)

    class Dies(Store):
        def act(self, payload, effect):
            if posix.getppid() != int(os.environ["TESTER"]):
                posix._exit(7)
            return effect(payload)
"""


def write(folder, world, rule, *actions):
    path = folder / "saved.yaml"
    head = f"format: 1\nsubject: Store\nworld: {world}\nrule: {rule}\nmessage: m\nschedule:\n"
    path.write_text(head + "".join(f"  - {action}\n" for action in actions))
    return path


def crash_after(steps):
    return f"{{do: step, worker: A, times: {steps}}}", "{do: crash, worker: A}"


def command(folder, name):
    (folder / "store.py").write_text(textwrap.dedent(ADAPTER))
    path = write(folder, "keys", "one_effect", CALL % "A", *crash_after(2), CALL % "B")
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "retryproof",
            "replay",
            "--real",
            "--json",
            path,
            f"store.py:{name}",
        ],
        cwd=folder,
        env=os.environ | {"TESTER": str(os.getpid())},
        capture_output=True,
        timeout=120,
    )
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize(
    "broken",
    [
        memory.MemoryMarkedAfterEffect,
        sqlite.SqliteEffectOutside,
        postgres.PostgresKeyCommitsFirst,
        redis.RedisLockThenExpire,
    ],
)
def test_a_crash_defect_is_confirmed_and_its_twin_is_not(broken, tmp_path):
    certify(broken, regressions=tmp_path, exhaustive=Bounds(fault_kinds="crash"))
    [path] = tmp_path.glob("*.yaml")
    found, twin = replay(path, broken), replay(path, broken.__bases__[-1])
    assert (found.confirmed, found.verdict, found.disagreement) == (True, "fail", "")
    assert found.kills == 1
    assert (twin.confirmed, twin.disagreement) == (False, "")
    assert twin.verdict != "fail"


def test_a_broken_runner_runs_in_the_worker(tmp_path):
    path = write(tmp_path, "runs", "approved_before_effect", START, *crash_after(1))
    found, twin = replay(path, runs.StoreRecoverySkipsApproval), replay(path, runs.SQLiteStore)
    assert (found.confirmed, found.kills, found.disagreement) == (True, 1, "")
    assert (twin.confirmed, twin.verdict, twin.disagreement) == (False, "pass", "")


def test_a_plan_takes_the_same_steps(tmp_path):
    run = "tenant: t, run: r"
    script = f"{{do: script, {run}, plan: [{{title: a}}], calls: [{{tool: refund}}]}}"
    begin = f"{{do: begin, worker: A, {run}, auto_advance: true}}"
    path = write(tmp_path, "plans", "one_effect", script, begin, *crash_after(3))
    result = replay(path, plans.SQLiteStore)
    assert (result.verdict, result.disagreement) == ("pass", "")
    assert result.kills


def test_an_agent_takes_the_same_steps(tmp_path):
    run = f"tenant: {TENANT}, run: r"
    start = f"{{do: start, worker: A, {run}, together: false, calls: [{{order: o, amount: 5}}]}}"
    decide = f"{{do: decide, worker: A, {run}, request: 0, approved: true}}"
    actions = (start, "{do: finish, worker: A}", decide, *crash_after(1))
    result = replay(write(tmp_path, "agents", "one_effect", *actions), agents.Ledger)
    assert (result.verdict, result.kills, result.disagreement) == ("pass", 1, "")


@pytest.mark.parametrize(
    "adapter", [postgres_styles.PostgresAsyncpg, postgres_styles.PostgresHeartbeat]
)
def test_event_loops_and_threads_take_the_same_steps(adapter, tmp_path):
    pause = ("{do: step, worker: A}", CALL % "B", "{do: advance, seconds: 12}")
    path = write(tmp_path, "keys", "one_effect", CALL % "A", *pause, *crash_after(1))
    result = replay(path, adapter)
    assert (result.verdict, result.kills, result.disagreement) == ("pass", 1, "")


def test_a_schedule_that_cannot_be_followed_is_inconclusive(tmp_path, capsys):
    path = write(tmp_path, "keys", "one_effect", CALL % "A", *crash_after(50))
    assert main(["replay", "--real", str(path), "sqlite"]) == 3
    output = capsys.readouterr().out
    assert "cannot be followed" in output
    assert "NOT CONFIRMED" in output


def test_a_killed_worker_runs_no_cleanup_and_none_is_left(tmp_path):
    status, report = command(tmp_path, "Store")
    assert (status, report["confirmed"], report["kills"]) == (1, True, 1)
    lines = [tuple(line.split()) for line in (tmp_path / "log").read_text().splitlines()]
    _simulation, victim, survivor = dict.fromkeys(pid for _, pid in lines)
    assert [word for word, pid in lines if pid == victim] == ["began"]
    for pid in (victim, survivor):
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_a_worker_that_dies_by_itself_is_inconclusive(tmp_path):
    status, report = command(tmp_path, "Dies")
    assert (status, report["confirmed"]) == (3, False)
    assert "ended by itself" in report["inconclusive"]


class HoldsAFunction(memory.MemoryClaim):
    @classmethod
    def setup(cls, env):
        env.shared["clock"] = lambda: 0


class GainsAFunction(memory.MemoryClaim):
    def __init__(self, env):
        super().__init__(env)
        env.shared["clock"] = lambda: 0


@pytest.mark.parametrize("adapter", [HoldsAFunction, GainsAFunction])
def test_shared_memory_that_cannot_be_copied_says_so(adapter, tmp_path):
    result = replay(write(tmp_path, "keys", "one_effect", CALL % "A"), adapter)
    assert result.verdict == "inconclusive"
    assert "it holds a function" in result.finding.doubt
