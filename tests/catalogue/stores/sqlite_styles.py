"""More correct stores on SQLite."""

import json
import sqlite3
import threading
from contextlib import closing

import aiosqlite

from retryproof import Adapter

from .protocols import canonical, replay
from .sql import ClockLease
from .sqlite import Sqlite

INSERT = "INSERT OR IGNORE INTO calls VALUES (?, ?, NULL)"
UPDATE = "UPDATE calls SET result = ? WHERE key = ?"
SELECT = "SELECT payload, result FROM calls WHERE key = ?"


class CallsTable:
    backend = "sqlite"
    promise = "exactly-once"
    journal_mode = "DELETE"

    @classmethod
    def setup(cls, env):
        with closing(sqlite3.connect(env.dsn)) as db:
            db.execute(f"PRAGMA journal_mode = {cls.journal_mode}")
            db.execute("CREATE TABLE calls (key text PRIMARY KEY, payload text, result text)")

    def __init__(self, env):
        self.dsn = env.dsn


class SqliteThreadLocal(CallsTable, Adapter):
    """Keeps a connection for each thread, and lets the driver begin and end transactions."""

    def __init__(self, env):
        super().__init__(env)
        self.local = threading.local()

    def execute(self, key, payload, effect):
        if not hasattr(self.local, "db"):
            self.local.db = sqlite3.connect(self.dsn)
        try:
            with self.local.db as db:
                if db.execute(INSERT, [key, canonical(payload)]).rowcount:
                    db.execute(UPDATE, [json.dumps(effect(payload, sql=db.execute)), key])
                row = db.execute(SELECT, [key]).fetchone()
        except sqlite3.Error:
            # The rollback may have failed too, and left the transaction open.
            vars(self.local).pop("db").close()
            raise
        return replay(*row, payload)


class SqliteDeferredWal(CallsTable, Adapter):
    """Reads, then writes, in one transaction: SQLite refuses the write if the read is stale."""

    journal_mode = "WAL"

    def execute(self, key, payload, effect):
        with closing(sqlite3.connect(self.dsn, isolation_level=None)) as db:
            db.execute("BEGIN")
            row = db.execute(SELECT, [key]).fetchone()
            if row is None:
                row = canonical(payload), json.dumps(effect(payload, sql=db.execute))
                db.execute("INSERT OR REPLACE INTO calls VALUES (?, ?, ?)", [key, *row])
            db.execute("COMMIT")
        return replay(*row, payload)


class SqliteAiosqlite(CallsTable, Adapter):
    """Each statement runs on the driver's own thread."""

    async def execute(self, key, payload, effect):
        async with aiosqlite.connect(self.dsn) as db:
            claim = await db.execute(INSERT, [key, canonical(payload)])
            if claim.rowcount:
                await db.execute(UPDATE, [json.dumps(await effect(payload, sql=db.execute)), key])
            [row] = await db.execute_fetchall(SELECT, [key])
            await db.commit()
        return replay(*row, payload)


class SqliteUnixepochLease(Sqlite, ClockLease):
    schema = "CREATE TABLE leases (key text PRIMARY KEY, payload text, deadline, result text)"
    now = "unixepoch()"
    lease_end = f"{now} + {ClockLease.lease}"


class SqliteStrftimeLease(SqliteUnixepochLease):
    now = "CAST(strftime('%s', 'now') AS integer)"
    lease_end = f"{now} + {ClockLease.lease}"


class SqliteCurrentTimestampLease(SqliteUnixepochLease):
    now = "CURRENT_TIMESTAMP"
    lease_end = f"datetime('now', '+{ClockLease.lease} seconds')"
