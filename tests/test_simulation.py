"""What code under test meets in the simulation is what it would meet in production."""

import asyncio
import datetime
import os
import random
import sqlite3
import time
import uuid
from contextlib import contextmanager

import anyio.to_thread
import psycopg
import pytest
import redis
from asgiref.sync import sync_to_async

from retryproof import Adapter
from retryproof.model.faults import Fault
from retryproof.simulation.scheduler import EPOCH
from retryproof.simulation.stage import Stage
from retryproof.worlds.actions import Action
from retryproof.worlds.base import step
from retryproof.worlds.keys import KeyWorld


@contextmanager
def running(on, body, schema=""):
    """A world in which each call runs `body(env, key)`, and a list of what it returns or raises."""
    seen = []

    class Probe(Adapter):
        backend = on
        promise = "at-most-once"

        @classmethod
        def setup(cls, env):
            if schema:
                with (psycopg if on == "postgres" else sqlite3).connect(env.dsn) as db:
                    db.execute(schema)

        def execute(self, key, payload, effect):
            try:
                report(body(self.env, key))
            except Exception as error:
                report(error)
            raise TimeoutError

    report = seen.append
    with Stage.open(Probe) as stage, KeyWorld(stage) as world:
        yield world, seen


def call(world, name, steps=None):
    world.apply(Action.of("call", name, key=name, payload={}))
    for action in [Action("finish", name)] if steps is None else [step(name)] * steps:
        assert world.apply(action) or steps is None


WORKER = uuid.uuid4().hex
LABEL = f"worker-{WORKER}"


@pytest.mark.parametrize("on", ["memory", "sqlite"])
def test_each_process_draws_the_ids_of_a_module_for_itself(on):
    imported = WORKER
    with running(on, lambda env, key: (WORKER, LABEL, hash("text"), hash(7))) as (world, seen):
        for name in "ABA":
            call(world, name)
    first, other, again = seen
    assert first == again and first[0] != other[0] and other[1] == f"worker-{other[0]}"
    assert (first[2] == other[2]) == (on == "memory") and first[3] == 7
    assert imported == WORKER and "hash" not in globals()


@pytest.mark.parametrize("in_thread", [anyio.to_thread.run_sync, lambda it: sync_to_async(it)()])
def test_a_librarys_thread_pool_serves_one_process(in_thread):
    async def pids():
        return os.getpid(), await in_thread(os.getpid)

    with running("sqlite", lambda env, key: asyncio.run(pids())) as (world, seen):
        call(world, "A")
        call(world, "B")
    [(first, its_thread), (second, other_thread)] = seen
    assert first == its_thread != second == other_thread


def ask(statement):
    def body(env, key):
        with (psycopg if "://" in env.dsn else sqlite3).connect(env.dsn) as db:
            return db.execute(statement).fetchone()[0]

    return body


async def loop_time():
    await asyncio.sleep(0)
    return asyncio.get_running_loop().time() - time.monotonic() + time.time()


CLOCKS = {
    "time": ("memory", lambda *_: time.time()),
    "datetime": ("memory", lambda *_: datetime.datetime.now(datetime.UTC).timestamp()),
    "asyncio": ("memory", lambda *_: asyncio.run(loop_time())),
    "redis": ("redis", lambda env, _: redis.Redis.from_url(env.dsn).time()[0]),
    **{
        f"postgres {it}": ("postgres", ask(f"SELECT extract(epoch FROM {it})"))
        for it in ("now()", "CURRENT_TIMESTAMP", "clock_timestamp()", "LOCALTIMESTAMP(3)")
    },
    **{
        f"sqlite {it}": ("sqlite", ask(f"SELECT {it}"))
        for it in ("unixepoch()", "strftime('%s', 'now')", "unixepoch(CURRENT_TIMESTAMP)")
    },
}


@pytest.mark.parametrize(("backend", "read"), CLOCKS.values(), ids=CLOCKS)
def test_every_clock_is_the_virtual_one(backend, read):
    with running(backend, read) as (world, seen):
        world.apply(Action("advance", seconds=5000))
        call(world, "A")
    assert float(seen[0]) == pytest.approx(EPOCH + 5000, abs=0.01)


def test_redis_keys_expire_on_it():
    def claim(env, key):
        return redis.Redis.from_url(env.dsn).set("k", 1, nx=True, ex=60)

    with running("redis", claim) as (world, seen):
        for seconds in (1, 58, 3):
            world.apply(Action("advance", seconds=seconds))
            call(world, "A")
    assert seen == [True, None, True]


def test_random_values_repeat_on_replay_and_differ_between_processes():
    def draws():
        with running("memory", lambda *_: (uuid.uuid4(), random.random())) as (world, seen):
            call(world, "A")
            call(world, "B")
        return seen

    first = draws()
    assert first == draws() and first[0] != first[1]


def test_a_crash_runs_no_cleanup_and_rolls_back():
    def body(env, key):
        db = sqlite3.connect(env.dsn)
        try:
            db.execute("INSERT INTO t VALUES (?)", [key])
            return db.execute("SELECT group_concat(k) FROM t").fetchone()[0]
        finally:
            db.commit()

    with running("sqlite", body, "CREATE TABLE t (k)") as (world, seen):
        call(world, "A", steps=1)
        world.apply(Action("crash", "A"))
        call(world, "B")
        assert seen == ["B"]


def test_a_lost_commit_reply_raises_the_drivers_error_and_keeps_the_row():
    counting = ask("INSERT INTO t VALUES (1) RETURNING (SELECT count(*) FROM t)")
    with running("postgres", counting, "CREATE TABLE t (k int)") as (world, seen):
        call(world, "A", steps=1)
        assert world.apply(step("A", Fault.STORE_REPLY_LOST))
        call(world, "B")
    assert isinstance(seen[0], psycopg.OperationalError) and seen[1] == 1


def test_postgres_waits_then_deadlocks():
    def body(env, key):
        with psycopg.connect(env.dsn) as db:
            for lock in (1, 2) if key == "A" else (2, 1):
                db.execute("SELECT pg_advisory_xact_lock(%s)", [lock])
        return key

    with running("postgres", body) as (world, seen):
        call(world, "A", steps=1)
        call(world, "B", steps=1)
        world.apply(step("A"))
        assert world.busy("A") and not world.points("A")
        world.apply(step("B"))
        world.drain(lambda: len(seen) == 2, 60)
    assert {type(outcome) for outcome in seen} == {psycopg.errors.DeadlockDetected, str}


@pytest.mark.parametrize(("begin", "waits"), [("BEGIN IMMEDIATE", True), ("BEGIN", False)])
def test_sqlite_waits_for_a_lock_unless_it_would_have_to_upgrade(begin, waits):
    def body(env, key):
        db = sqlite3.connect(env.dsn, isolation_level=None)
        for statement in (begin, "SELECT * FROM t", "INSERT INTO t VALUES (1)", "COMMIT"):
            db.execute(statement)

    with running("sqlite", body, "CREATE TABLE t (k)") as (world, seen):
        call(world, "A", steps=2)
        call(world, "B", steps=1 if waits else 2)
        assert world.busy("B") == waits
    assert [str(error) for error in seen] == ["database is locked"] * (not waits)
