"""The steps facet, certified: broken code is found and stays found, and correct code passes."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import asyncpg
import psycopg
import pytest
import redis
from attrs import astuple

import retryproof
from retryproof.adapters.memory import MemoryStore
from retryproof.adapters.postgres import PostgresStore
from retryproof.adapters.sqlite import SQLiteStore
from retryproof.api import check_and_keep
from retryproof.interface import StepRecord
from retryproof.model.rules import PLAN_RULES
from retryproof.search import parts
from retryproof.search.settings import Settings
from tests.catalogue.plans import DEFECTS, LosesTheIndexZero


def check(adapter, regressions=None, profile="default"):
    [part] = [part for part in parts.parts_of(adapter) if part.name == "plans"]
    settings = Settings(seed=0, regressions=regressions, profile=profile)
    return check_and_keep(adapter, part, settings)


class OnlySteps(retryproof.Adapter):
    """These have no facet but steps, and only that part of them is checked."""

    promise = "at-most-once"

    def execute(self, key, payload, effect):
        raise retryproof.InProgress


class PlainInsert(OnlySteps):
    """Its unique violation escapes under a race."""

    backend = "sqlite"

    @classmethod
    def setup(cls, env):
        with closing(sqlite3.connect(env.dsn)) as db:
            db.execute("CREATE TABLE log (t, r, n, kind, i, data, PRIMARY KEY (t, r, n))")

    def append_step(self, tenant, run_id, step):
        with closing(sqlite3.connect(self.env.dsn)) as db, db:
            db.execute("INSERT INTO log VALUES (?,?,?,?,?,?)", (tenant, run_id, *astuple(step)))
        return True

    def load_steps(self, tenant, run_id):
        read = "SELECT n, kind, i, data FROM log WHERE t = ? AND r = ? ORDER BY n"
        with closing(sqlite3.connect(self.env.dsn)) as db:
            return [StepRecord(*row) for row in db.execute(read, (tenant, run_id))]


class AsyncJsonb(OnlySteps):
    """PostgreSQL reorders the fields of its data."""

    backend = "postgres"
    db = None

    @classmethod
    def setup(cls, env):
        columns = "t text, r text, n int, kind text, i int, data jsonb, PRIMARY KEY (t, r, n)"
        with psycopg.connect(env.dsn) as db:
            db.execute(f"CREATE TABLE log ({columns})")

    async def fetch(self, *query):
        self.db = self.db or await asyncpg.connect(self.env.dsn)
        return await self.db.fetch(*query)

    async def append_step(self, tenant, run_id, step):
        write = "INSERT INTO log VALUES ($1,$2,$3,$4,$5,$6) ON CONFLICT DO NOTHING RETURNING 1"
        return bool(await self.fetch(write, tenant, run_id, *astuple(step)))

    async def load_steps(self, tenant, run_id):
        read = "SELECT n, kind, i, data FROM log WHERE t = $1 AND r = $2 ORDER BY n"
        return [StepRecord(*row) for row in await self.fetch(read, tenant, run_id)]


class RedisHash(OnlySteps):
    """Its client sends a command again when the reply is lost."""

    backend = "redis"

    def __init__(self, env):
        self.redis = redis.Redis.from_url(env.dsn)

    def append_step(self, tenant, run_id, step):
        write = (repr((tenant, run_id)), step.number, json.dumps(astuple(step)))
        try:
            return self.redis.hsetnx(*write)
        except redis.ConnectionError:
            return self.redis.hsetnx(*write)

    def load_steps(self, tenant, run_id):
        rows = sorted(map(json.loads, self.redis.hvals(repr((tenant, run_id)))))
        return [StepRecord(*row) for row in rows]


@pytest.mark.parametrize(
    "adapter", [MemoryStore, SQLiteStore, PostgresStore, PlainInsert, AsyncJsonb, RedisHash]
)
def test_a_correct_store_passes_having_met_every_situation(adapter):
    finding = check(adapter, profile="quick")
    assert (finding.verdict, finding.doubt) == ("pass", "")
    figures = finding.tally.plan_figures()
    assert 0 < figures["attribution coverage (%)"] < 100
    assert figures["retries"] and figures["demotions"]


@pytest.mark.parametrize("defect", DEFECTS, ids=lambda it: it.broken.__name__)
def test_a_defect_is_found_and_its_regression_tells_it_from_its_twin(defect, tmp_path):
    example = check(defect.broken, tmp_path).counterexample
    assert example.violation.rule == defect.broken.breaks
    assert retryproof.replay(example.path, defect.broken).verdict == "fail"
    assert retryproof.replay(example.path, defect.twin).verdict == "pass"


def test_every_rule_has_a_defect():
    assert {defect.broken.breaks for defect in DEFECTS} == set(PLAN_RULES)


def test_a_timeline_has_badges_only_where_a_step_has_an_index():
    journal = check(LosesTheIndexZero).counterexample.journal
    writes = [entry.plan_step for entry in journal if entry.text.startswith("INSERT")]
    assert writes[-1] == 0
    assert set(writes[:-1]) == {None}
    assert {entry.plan_step for entry in journal if entry.text.startswith("SELECT")} == {None}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"append_step": lambda self, tenant, run_id, step: None}, "NoneType from append_step"),
        ({"load_steps": lambda self, tenant, run_id: [(1, "start")]}, "not a list of StepRecord"),
        ({"load_steps": lambda self, run_id: []}, r"load_steps must take \(self, tenant, run_id\)"),
    ],
)
def test_misuse_is_a_usage_error(members, message):
    with pytest.raises(retryproof.UsageError, match=message):
        check(type("Misused", (SQLiteStore,), members))


def test_a_store_that_keeps_nothing_fails():
    members = {"append_step": lambda self, tenant, run_id, step: False}
    assert check(type("Empty", (SQLiteStore,), members)).verdict == "fail"


def test_the_environment_does_not_reach_a_certification(monkeypatch):
    monkeypatch.setenv("RETRYPROOF_AUTO_ADVANCE", "off")
    assert check(MemoryStore, profile="quick").verdict == "pass"


def test_the_benchmark_shows_what_auto_advance_adds():
    script = Path(__file__).parent.parent / "bench" / "plans"
    options = ("--runs", "5", "--marks", "0", "--completes", "1", "--json")
    figures = json.loads(subprocess.check_output([sys.executable, script, *options]))
    meant = "searches with the index that was meant (%)"
    assert (figures["off"][meant], figures["on"][meant]) == (0, 100)
    assert figures["off"]["attribution coverage (%)"] == 0
