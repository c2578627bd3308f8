"""More correct stores on Postgres."""

import json
import threading
import time
from contextlib import closing, suppress

import asyncpg
import psycopg
import psycopg2

from retryproof import Adapter, InProgress

from .postgres import Postgres, PostgresClaim, PostgresLease
from .protocols import canonical, replay
from .sql import ClockLease

CLAIM = "INSERT INTO calls VALUES (%s, %s, NULL) ON CONFLICT DO NOTHING"
INSERT = "INSERT INTO calls VALUES (%s, %s, %s)"
UPDATE = "UPDATE calls SET result = %s WHERE key = %s"
SELECT = "SELECT payload, result FROM calls WHERE key = %s"
NO_UNIQUE_KEY = "CREATE TABLE calls (key text, payload text, result text)"


def read_or_perform(db, key, payload, effect):
    row = db.execute(SELECT, [key]).fetchone()
    if row is None:
        row = canonical(payload), json.dumps(effect(payload, sql=db.execute))
        db.execute(INSERT, [key, *row])
    return row


class CallsTable:
    backend = "postgres"
    promise = "exactly-once"
    schema = "CREATE TABLE calls (key text PRIMARY KEY, payload text, result text)"

    @classmethod
    def setup(cls, env):
        with psycopg.connect(env.dsn) as db:
            db.execute(cls.schema)

    def __init__(self, env):
        self.dsn = env.dsn


class PostgresRowLock(CallsTable, Adapter):
    """Commits an empty row, then queues for its lock."""

    def execute(self, key, payload, effect):
        with psycopg.connect(self.dsn, autocommit=True) as db:
            db.execute(CLAIM, [key, canonical(payload)])
            with db.transaction():
                stored, result = db.execute(f"{SELECT} FOR UPDATE", [key]).fetchone()
                if result is None and stored == canonical(payload):
                    result = json.dumps(effect(payload, sql=db.execute))
                    db.execute(UPDATE, [result, key])
        return replay(stored, result, payload)


class PostgresAdvisoryLock(CallsTable, Adapter):
    """Queues for an advisory lock, which ends with the transaction."""

    schema = NO_UNIQUE_KEY

    def execute(self, key, payload, effect):
        with psycopg.connect(self.dsn) as db:
            self.lock(db, key)
            row = read_or_perform(db, key, payload, effect)
        return replay(*row, payload)

    def lock(self, db, key):
        db.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [key])


class PostgresTryAdvisoryLock(PostgresAdvisoryLock):
    """Tries once for an advisory lock, which ends with the connection."""

    def lock(self, db, key):
        if not db.execute("SELECT pg_try_advisory_lock(hashtext(%s))", [key]).fetchone()[0]:
            raise InProgress


class PostgresOptimistic(CallsTable, Adapter):
    """Makes the effect first, and rolls it back if the key turns out to be taken."""

    def execute(self, key, payload, effect):
        with psycopg.connect(self.dsn, autocommit=True) as db:
            with suppress(psycopg.errors.UniqueViolation), db.transaction():
                result = json.dumps(effect(payload, sql=db.execute))
                db.execute(INSERT, [key, canonical(payload), result])
            return replay(*db.execute(SELECT, [key]).fetchone(), payload)


class PostgresSerializable(CallsTable, Adapter):
    """Takes no lock, and starts again when the server refuses to serialize."""

    schema = NO_UNIQUE_KEY

    def execute(self, key, payload, effect):
        for _ in range(3):
            with suppress(psycopg.errors.SerializationFailure):
                with psycopg.connect(self.dsn) as db:
                    db.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
                    row = read_or_perform(db, key, payload, effect)
                return replay(*row, payload)
        raise InProgress


class PostgresPsycopg2(CallsTable, Adapter):
    def execute(self, key, payload, effect):
        with closing(psycopg2.connect(self.dsn)) as db, db, db.cursor() as cursor:
            cursor.execute(CLAIM, [key, canonical(payload)])
            if cursor.rowcount:
                cursor.execute(UPDATE, [json.dumps(effect(payload, sql=cursor.execute)), key])
            cursor.execute(SELECT, [key])
            row = cursor.fetchone()
        return replay(*row, payload)


class PostgresPsycopgAsync(CallsTable, Adapter):
    async def execute(self, key, payload, effect):
        async with await psycopg.AsyncConnection.connect(self.dsn) as db:
            claim = await db.execute(CLAIM, [key, canonical(payload)])
            if claim.rowcount:
                await db.execute(UPDATE, [json.dumps(await effect(payload, sql=db.execute)), key])
            row = await (await db.execute(SELECT, [key])).fetchone()
        return replay(*row, payload)


class PostgresAsyncpg(CallsTable, Adapter):
    async def execute(self, key, payload, effect):
        claim = "INSERT INTO calls VALUES ($1, $2, NULL) ON CONFLICT DO NOTHING RETURNING true"
        db = await asyncpg.connect(self.dsn)
        try:
            async with db.transaction():
                if await db.fetchval(claim, key, canonical(payload)):
                    result = json.dumps(await effect(payload, sql=db.execute))
                    await db.execute("UPDATE calls SET result = $1 WHERE key = $2", result, key)
                row = await db.fetchrow("SELECT payload, result FROM calls WHERE key = $1", key)
        finally:
            await db.close()
        return replay(*row, payload)


class PostgresNowLease(Postgres, ClockLease):
    schema = """
        CREATE TABLE leases (key text PRIMARY KEY, payload text, deadline timestamptz, result text)
    """
    now = "now()"
    lease_end = f"{now} + interval '{ClockLease.lease} seconds'"


class PostgresCurrentTimestampLease(PostgresNowLease):
    now = "CURRENT_TIMESTAMP"
    lease_end = f"{now} + interval '{ClockLease.lease} seconds'"


class PostgresPoller(PostgresClaim):
    """Sleeps until the owner finishes, and gives up after a few looks."""

    def answer(self, key, record, claim):
        for delay in (0.1, 1, 10):
            if record.result:
                break
            time.sleep(delay)
            record = self.read(key)
        return super().answer(key, record, claim)


class PostgresHeartbeat(PostgresLease):
    """A thread extends the lease while the effect runs, and dies with its process."""

    def perform(self, key, claim, payload, effect):
        done = threading.Event()
        heart = threading.Thread(target=self.beat, args=(key, claim, done), daemon=True)
        heart.start()
        try:
            return super().perform(key, claim, payload, effect)
        finally:
            done.set()
            heart.join()

    def beat(self, key, claim, done):
        while not done.wait(self.lease / 3):
            with suppress(psycopg.Error):
                if not self.replace(key, claim, claim._replace(deadline=self.deadline())):
                    return
