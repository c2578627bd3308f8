"""A store in PostgreSQL."""

from typing import Any

import psycopg

from retryproof.adapters.sql import SqlStore


class PostgresStore(SqlStore):
    backend = "postgres"
    placeholder = "%s"
    # The loser of a claim must be able to read the winner's row, whatever the server's default.
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
    begin_migration = f"{begin}; SELECT pg_advisory_xact_lock(hashtext('schema_versions'))"

    @classmethod
    def connect(cls, dsn: str) -> psycopg.Connection[Any]:
        return psycopg.connect(dsn, autocommit=True)
