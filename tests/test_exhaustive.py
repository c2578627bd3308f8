"""The reductions lose no outcome, and the bounds mean what they say."""

import functools
import itertools
import json
import random

import pytest

from retryproof import Adapter, Bounds, InProgress, certify
from retryproof.adapters.memory import MemoryStore
from retryproof.adapters.sqlite import SQLiteStore
from retryproof.model.promises import PromiseChecker
from retryproof.search import scenarios
from retryproof.search.exhaustive import explore
from retryproof.simulation.stage import Stage
from retryproof.worlds.keys import KeyWorld
from retryproof.worlds.runs import RunWorld
from retryproof.worlds.tally import Tally

from .catalogue.stores import memory, memory_styles, postgres, redis, sqlite


def outcomes(adapter, world, scenario, reduce):
    endings = []
    with Stage.open(adapter) as stage:
        make = functools.partial(world, stage)
        result = explore(make, scenario, Tally(), reduce=reduce, endings=endings)
    assert result.exhausted
    return set(map(nameless, endings)), result.executions


def nameless(ending):
    """What each call did and got, and then each retry. Workers are alike, so names do not count."""
    if not isinstance(ending, PromiseChecker):
        return getattr(ending, "rule", None) or repr(ending)
    key = ending.keys["k"]
    payloads = {effect.payload for effect in key.effects.values()}

    def story(name, call):
        made = [result in key.returned for result, it in key.effects.items() if it.call == name]
        return name[0] == "Z", made, call.interrupted, call.succeeded, call.payload in payloads

    return repr(sorted(itertools.starmap(story, ending.calls.items())))


def assert_nothing_is_lost(adapter, bounds, world=KeyWorld):
    scenario = (
        scenarios.one_key(adapter, bounds)
        if world is KeyWorld
        else scenarios.one_run(adapter, bounds, world.lease)
    )
    (reduced, fewer), (whole, more) = (
        outcomes(adapter, world, scenario, it) for it in (True, False)
    )
    assert reduced == whole
    assert fewer <= more


CRASH = Bounds(fault_kinds=["crash"])


@pytest.mark.parametrize(
    ("adapter", "bounds"),
    [
        (sqlite.SqliteClaim, Bounds()),
        (sqlite.SqliteClaim, Bounds(workers=3, faults=0)),
        (sqlite.SqliteReleasesOnTimeout, Bounds()),
        (sqlite.SqliteReadThenWrite, Bounds(faults=0, payloads=2)),
        (sqlite.SqliteTransaction, Bounds(faults=0)),
        (sqlite.SqliteStaleTakeover, Bounds(faults=0, clock_jumps=1)),
        (sqlite.SqliteModuleCache, Bounds(faults=0, calls=2, workers=1)),
        (postgres.PostgresClaim, CRASH),
        (postgres.PostgresTransaction, Bounds(faults=0)),
        (redis.RedisReadThenWrite, Bounds(faults=0)),
        (memory_styles.MemorySetdefault, Bounds(faults=0)),
        (memory.MemoryReadThenWrite, Bounds(faults=0, workers=1, calls=2)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_reductions_on_the_catalogue(adapter, bounds):
    assert_nothing_is_lost(adapter, bounds)


@pytest.mark.parametrize("adapter", [SQLiteStore, MemoryStore])
def test_reductions_on_runs(adapter):
    assert_nothing_is_lost(adapter, Bounds(workers=1), RunWorld)


STATEMENTS = (
    "INSERT OR IGNORE INTO t VALUES (1, NULL)",
    "INSERT OR REPLACE INTO t VALUES (1, :result)",
    "UPDATE t SET result = :result WHERE result IS NULL",
    "DELETE FROM t WHERE result IS NULL",
    "SELECT result FROM t",
    "effect",
)


def generated(seed):
    """A few statements, each of which may depend on whether the last one found anything."""
    chance = random.Random(seed)
    program = [(it, chance.choice((None, True, False))) for it in chance.sample(STATEMENTS, 4)]
    begin = chance.choice(("", "", "BEGIN", "BEGIN IMMEDIATE"))

    class Generated(sqlite.Sqlite, Adapter):
        promise = "at-most-once"
        schema = "CREATE TABLE t (key PRIMARY KEY, result)"

        def execute(self, key, payload, effect):
            result, found = None, True
            with self.connection() as db:
                db.execute(begin)
                for statement, when in program:
                    if when in (None, found) and statement == "effect":
                        result = json.dumps(effect(payload))
                    elif when in (None, found):
                        cursor = db.execute(statement, {"result": result})
                        row = cursor.fetchone()
                        found, result = cursor.rowcount > 0 or bool(row), row[0] if row else result
                db.commit()
            if result is None:
                raise InProgress
            return json.loads(result)

    return Generated


@pytest.mark.parametrize("seed", range(12))
def test_reductions_on_generated_adapters(seed):
    assert_nothing_is_lost(generated(seed), Bounds(faults=seed % 2, fault_kinds=["crash"]))


def search(adapter, **bounds):
    return certify(adapter, exhaustive=Bounds(**bounds), regressions=None)


@pytest.mark.parametrize(
    ("adapter", "too_small", "enough"),
    [
        (sqlite.SqliteReadThenWrite, {"workers": 1, "faults": 0}, {"faults": 0}),
        (sqlite.SqliteEffectOutside, {"faults": 0}, {}),
        (sqlite.SqliteReleasesOnTimeout, {"fault_kinds": ["crash"]}, {}),
        (sqlite.SqliteUncheckedLoser, {}, {"payloads": 2}),
        (sqlite.SqliteFormerOwnerWrites, {"faults": 0}, {"faults": 0, "clock_jumps": 1}),
        (sqlite.SqliteStuckAfterCrash, {"faults": 0}, {"fault_kinds": ["crash"]}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_bound_widens_the_search(adapter, too_small, enough):
    assert search(adapter, **too_small).verdict == "pass"
    assert search(adapter, **enough).verdict == "fail"


def test_a_counterexample_has_the_fewest_faults_and_switches():
    schedule = (
        search(sqlite.SqliteReadThenWrite, workers=3, faults=2).findings[0].counterexample.schedule
    )
    turns = [worker for worker, _ in itertools.groupby(action.worker for action in schedule)]
    assert not any(action.injects for action in schedule)
    assert turns == ["A", "B", "A"]


def test_a_search_that_is_cut_short_is_inconclusive():
    facts = search(sqlite.SqliteClaim, workers=3, max_executions=20).to_json()
    assert (facts["verdict"], facts["exhausted"]) == ("inconclusive", False)
    assert "having completed every" in facts["inconclusive"][0]


def test_shards_share_the_faults_out():
    def fired(*shard):
        return {
            kind
            for kind, n in search(sqlite.SqliteClaim, shard=shard).to_json()["faults"].items()
            if n
        }

    assert fired(1, 3) | fired(2, 3) | fired(3, 3) == fired(1, 1)
    verdicts = {search(sqlite.SqliteDisownsClaim, shard=(n, 4)).verdict for n in (1, 2, 3, 4)}
    assert verdicts == {"pass", "fail"}
