"""detangle at its best: reused connections, no yield before BEGIN, the shortest lock timeout."""

import asyncio
import contextlib
import sqlite3
import statistics
from functools import cache, partial

import detangle
import psycopg

from retryproof import InProgress
from retryproof.simulation.backends.servers import Scratch, start_postgres

from . import stores
from .timing import our_search, side_by_side

LOCKED = (sqlite3.OperationalError, psycopg.errors.LockNotAvailable)


@cache
def connections(backend, resources):
    if backend == "sqlite":
        scratch = Scratch()
        opener = partial(stores.connect, backend, scratch.path / "store.db", timeout=0)
    else:
        scratch, dsn = start_postgres("fsync=off", "lock_timeout=1")
        opener = partial(stores.connect, backend, dsn)
    resources.callback(scratch.close)
    opened = [scratch.connect(opener, psycopg.OperationalError) for _ in range(2)]
    opened[0].execute(stores.SCHEMA)
    return opened


def example(store, dbs, crashes):
    async def run():
        dbs[0].execute("DELETE FROM calls")
        effects, results, crashed, timed_out = [], set(), [], []

        def effect():
            effects.append(str(len(effects)))
            return effects[-1]

        async def worker(db):
            steps, outcome, started = store("k", "{}"), None, False
            try:
                while True:
                    step = steps.send(outcome)
                    if step[0] != "BEGIN":
                        if started:  # The start of a task is a choice already.
                            await asyncio.sleep(0)
                        started = True
                        if len(crashed) < crashes and detangle.choice([False, True]):
                            crashed.append(db)
                            return db.rollback()
                    outcome = stores.perform(db, effect, *step)
            except StopIteration as end:
                results.add(end.value)
            except InProgress:
                pass
            except LOCKED:
                timed_out.append(db)
                db.rollback()

        await asyncio.gather(*map(worker, dbs))
        with contextlib.suppress(InProgress):
            results.add(stores.call(store("k", "{}"), dbs[0], effect))
        assert len(effects) <= 1 and len(results) <= 1
        assert results or crashed or timed_out

    return run


@contextlib.contextmanager
def their_search(resources, store, backend, crashes):
    run = example(store, connections(backend, resources), crashes)

    def work():
        strategy = detangle.DFS(max_delays=1 if store in stores.RACES else 1000)
        try:
            stats = detangle.explore(
                run, strategy=strategy, runs=10**7, shrink=False, database=False
            )
        except detangle.BugFound as found:
            assert store in stores.RACES
            return found.report.runs
        assert stats.exhausted and store not in stores.RACES
        return stats.runs

    yield work


def measure(rounds):
    results = {}
    with contextlib.ExitStack() as resources:

        def compare(store, backend, crashes, rounds):
            work = (store, backend, crashes)
            return side_by_side(
                partial(our_search, *work), partial(their_search, resources, *work), rounds
            )

        races = {}
        for backend in ("sqlite", "postgres"):
            results[f"exhaust_{backend}"] = compare(stores.claim_then_complete, backend, 1, rounds)
            for store in stores.RACES:
                races[f"{store.__name__} on {backend}"] = compare(store, backend, 0, 3 * rounds)
    mean = statistics.geometric_mean(race["ratio"] for race in races.values())
    return results | {"first_bug": {"ratio": mean, "races": races}}
