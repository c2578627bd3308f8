"""The scratch database: making it, reading it, and putting it back between examples."""

import contextlib
import secrets
from importlib.resources import files
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from retryproof.errors import UsageError
from retryproof.simulation.backends.servers import Scratch, start_postgres
from retryproof.simulation.scheduler import EPOCH

_FAST = ("fsync=off", "full_page_writes=off", "autovacuum=off", "jit=off", "timezone=UTC")
_RELATIONS = """
    SELECT c.oid::regclass::text, c.relkind = 'S', (
        SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '')
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'S') AND nspname !~ '^(pg_|information_schema$)'
    ORDER BY c.oid
"""
_SCHEMAS = """
    SELECT quote_ident(nspname) FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)'
"""
_DELETES_PER_TRUNCATE = 200


class Database:
    def __init__(self, server_dsn: str | None) -> None:
        self._server_dsn = server_dsn
        self.cluster: Scratch | None = None
        if server_dsn is None:
            # The relay finds deadlocks itself, so that the victim does not depend on timing.
            self.cluster, self.conninfo = start_postgres(*_FAST, "deadlock_timeout=1h")
            self._control = self.cluster.connect(self._connect, psycopg.OperationalError)
        else:
            self._name = f"retryproof_{secrets.token_hex(8)}"
            self._borrow_server(server_dsn)
        self.version = f"PostgreSQL {self._control.info.parameter_status('server_version')}"
        # Triggers, such as one that keeps a ledger append-only, must not resist a reset.
        with contextlib.suppress(psycopg.errors.InsufficientPrivilege):
            self._control.execute("SET session_replication_role = replica")
        self._relations: list[tuple[str, bool, str]] = []
        self._initial = self._relations
        self._listing = self._delete = self._refill = ""
        self._resets = 0

    def _connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self.conninfo, autocommit=True)

    def _borrow_server(self, dsn: str) -> None:
        try:
            options = conninfo_to_dict(dsn)
        except psycopg.Error:
            # The parser's own message quotes the text, password and all.
            raise UsageError("--postgres-dsn is neither a URL nor key=value pairs") from None
        if options.get("sslmode") in ("require", "verify-ca", "verify-full"):
            raise UsageError("--postgres-dsn requires TLS, but statements are stepped in the clear")
        plain = {"sslmode": "disable", "gssencmode": "disable", "client_encoding": "UTF8"}
        self._server_dsn = make_conninfo(dsn, connect_timeout=10, **plain)
        self.conninfo = make_conninfo(self._server_dsn, dbname=self._name)
        try:
            self._administer(f"CREATE DATABASE {self._name} TEMPLATE template0 ENCODING 'UTF8'")
        except psycopg.Error as error:
            raise UsageError(f"--postgres-dsn: no scratch database: {error}") from None
        self._control = self._connect()

    def _administer(self, statement: str) -> None:
        assert self._server_dsn is not None
        with psycopg.connect(self._server_dsn, autocommit=True) as connection:
            connection.execute(statement)

    @property
    def has_sequences(self) -> bool:
        return any(is_sequence for _, is_sequence, _ in self._relations)

    def column(self, statement: str, *values: object) -> list[Any]:
        return [row[0] for row in self._control.execute(statement, values or None, prepare=True)]

    def wipe(self) -> None:
        schemas = ", ".join(self.column(_SCHEMAS))
        ambient = files(__package__).joinpath("ambient.sql").read_text()
        self._control.execute(
            f"SET lock_timeout = 0; DROP SCHEMA {schemas} CASCADE; CREATE SCHEMA public;"
            f"DISCARD TEMP; {ambient.format(epoch=EPOCH)}"
        )
        self.read_schema()

    def read_schema(self) -> None:
        self._relations = self._control.execute(_RELATIONS).fetchall()
        self._listing = " UNION ALL ".join(
            f"SELECT {_literal(name)} || ' ' || "
            + (f"(last_value, is_called)::text FROM {name}" if is_sequence else "")
            + ("" if is_sequence else f"(its.*)::text FROM ONLY {name} its")
            for name, is_sequence, _ in self._relations
        )

    def remember(self) -> None:
        self.read_schema()
        self._initial, deletes, inserts, settings = self._relations, [], [], ["true"]
        for number, (name, is_sequence, columns) in enumerate(self._relations):
            if is_sequence:
                [position] = self.column(f"SELECT last_value || ', ' || is_called FROM {name}")
                settings.append(f"setval({_literal(name)}, {position}) > 0")
                continue
            deletes.append(f"t{number} AS (DELETE FROM ONLY {name})")
            if self.column(f"SELECT 1 FROM ONLY {name} LIMIT 1"):
                seed = f"pg_temp.seed{number}"
                self._control.execute(f"CREATE TABLE {seed} AS SELECT {columns} FROM ONLY {name}")
                insert = f"INSERT INTO {name} ({columns}) OVERRIDING SYSTEM VALUE TABLE {seed}"
                inserts.append(f"t{number} AS ({insert})")
        # One statement each, so that foreign keys are checked only when all tables are done.
        self._delete = f"WITH {', '.join(deletes)} SELECT ARRAY[{', '.join(settings)}]"
        self._refill = f"WITH {', '.join(inserts)} SELECT 1" if inserts else ""
        self._resets = 0

    def restore(self, *, same_pages: bool) -> None:
        """SERIALIZABLE locks whole index pages, so it repeats only with `same_pages`."""
        if self._relations != self._initial:
            for name, is_sequence, _ in self._relations:
                if all(name != known for known, _, _ in self._initial):
                    kind = "SEQUENCE" if is_sequence else "TABLE"
                    self._control.execute(f"DROP {kind} IF EXISTS {name} CASCADE")
            self.read_schema()
        self._resets += 1
        if same_pages or self._resets % _DELETES_PER_TRUNCATE == 0:
            tables = (name for name, is_sequence, _ in self._initial if not is_sequence)
            self._control.execute(f"TRUNCATE {', '.join(tables)}")
        for statement in filter(None, (self._delete, self._refill)):
            self.column(statement)

    def rows(self, *, may_be_locked: bool) -> tuple[str, ...] | None:
        if not may_be_locked:
            return tuple(sorted(self.column(self._listing)))
        try:
            with self._control.transaction():
                self._control.execute("SET LOCAL lock_timeout = 1")
                return self.rows(may_be_locked=False)
        except (psycopg.errors.LockNotAvailable, psycopg.errors.QueryCanceled):
            return None

    def close(self) -> None:
        self._control.close()
        if self.cluster:
            self.cluster.close()
        else:
            self._administer(f"DROP DATABASE {self._name} WITH (FORCE)")


def _literal(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))
