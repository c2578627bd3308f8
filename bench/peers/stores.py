"""The stores that every tool is timed on, written once.

Each is a generator that yields its SQL statements and its effect, and is sent their results.
"""

import json
import sqlite3

import psycopg

from retryproof import Adapter, InProgress, KeyConflict

SCHEMA = "CREATE TABLE calls (key text PRIMARY KEY, payload text, result text)"
EFFECT = "effect"
CLAIM = "INSERT INTO calls VALUES (?, ?, NULL) ON CONFLICT DO NOTHING"
COMPLETE = "UPDATE calls SET result = ? WHERE key = ?"
READ = "SELECT payload, result FROM calls WHERE key = ?"


def answer(key, payload):
    row = (yield READ, key).fetchone()
    if row and row[0] != payload:
        raise KeyConflict
    if not (row and row[1]):
        raise InProgress
    return row[1]


def complete(key):
    result = yield (EFFECT,)
    yield ("BEGIN",)
    yield COMPLETE, result, key
    yield ("COMMIT",)
    return result


def claim_then_complete(key, payload):
    """The correct one."""
    yield ("BEGIN",)
    won = (yield CLAIM, key, payload).rowcount
    yield ("COMMIT",)
    return (yield from complete(key) if won else answer(key, payload))


def reads_then_claims(key, payload):
    if (yield READ, key).fetchone():
        return (yield from answer(key, payload))
    yield CLAIM, key, payload
    return (yield from complete(key))


def marks_after_effect(key, payload):
    if (yield READ, key).fetchone():
        return (yield from answer(key, payload))
    result = yield (EFFECT,)
    yield "INSERT INTO calls VALUES (?, ?, ?) ON CONFLICT DO NOTHING", key, payload, result
    return result


def evicts_live_owner(key, payload):
    if (yield CLAIM, key, payload).rowcount or not (yield READ, key).fetchone()[1]:
        return (yield from complete(key))
    return (yield from answer(key, payload))


def loser_deletes_claim(key, payload):
    if (yield CLAIM, key, payload).rowcount:
        return (yield from complete(key))
    yield "DELETE FROM calls WHERE key = ? AND result IS NULL", key
    return (yield from answer(key, payload))


RACES = (reads_then_claims, marks_after_effect, evicts_live_owner, loser_deletes_claim)


def connect(backend, dsn, **options):
    if backend == "sqlite":
        return sqlite3.connect(dsn, isolation_level=None, check_same_thread=False, **options)
    return psycopg.connect(dsn, autocommit=True, **options)


def perform(db, effect, statement, *values):
    if statement == EFFECT:
        return effect()
    is_sqlite = isinstance(db, sqlite3.Connection)
    return db.execute(statement if is_sqlite else statement.replace("?", "%s"), values)


def call(steps, db, effect):
    outcome = None
    try:
        while True:
            outcome = perform(db, effect, *steps.send(outcome))
    except StopIteration as end:
        return end.value


def adapter(store, on):
    class Store(Adapter):
        backend = on
        promise = "at-most-once"

        @classmethod
        def setup(cls, env):
            cls(env).db.execute(SCHEMA)

        def __init__(self, env):
            self.db = connect(on, env.dsn)

        def execute(self, key, payload, effect):
            steps = store(key, json.dumps(payload, sort_keys=True))
            return json.loads(call(steps, self.db, lambda: json.dumps(effect(payload))))

    return Store
