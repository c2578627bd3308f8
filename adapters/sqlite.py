"""A store in a SQLite file."""

import sqlite3

from retryproof.adapters.sql import SqlStore


class SQLiteStore(SqlStore):
    backend = "sqlite"
    placeholder = "?"
    # A transaction that began by reading would be refused the write lock instead of waiting.
    begin = begin_migration = "BEGIN IMMEDIATE"

    @classmethod
    def connect(cls, dsn: str) -> sqlite3.Connection:
        return sqlite3.connect(dsn, timeout=30, isolation_level=None, check_same_thread=False)
