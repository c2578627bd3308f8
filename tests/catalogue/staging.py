"""Stores that go wrong under kills and errors, for the staging tier."""

from retryproof.adapters.postgres import PostgresStore
from retryproof.adapters.sqlite import SQLiteStore


class EffectOutside:
    """A kill or an error rolls the key back, but not the effect."""

    def execute_for(self, tenant, key, payload, effect):
        return super().execute_for(tenant, key, payload, lambda payload, sql: effect(payload))


class SQLiteEffectOutside(EffectOutside, SQLiteStore): ...


class PostgresEffectOutside(EffectOutside, PostgresStore): ...


class AcknowledgesBeforeFlush(PostgresStore):
    """Only a hard stop of the server shows that its commits are not durable."""

    @classmethod
    def connect(cls, dsn):
        db = super().connect(dsn)
        db.execute("SET synchronous_commit = off")
        return db


PAIRS = {
    "sqlite": (SQLiteStore, SQLiteEffectOutside),
    "postgres": (PostgresStore, PostgresEffectOutside),
}
