"""Everything that the SQLite and Postgres stores share."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, ClassVar

from retryproof import Adapter, Attempt, Effect, Env, KeyConflict, RunRecord
from retryproof.interface import StepRecord
from retryproof.model.identity import payload_hash

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE idempotency_keys (
            tenant text NOT NULL, key text NOT NULL, payload_hash text NOT NULL, result text,
            PRIMARY KEY (tenant, key))""",
        """CREATE TABLE runs (
            tenant text NOT NULL, run_id text NOT NULL, version integer NOT NULL,
            state text NOT NULL, finished boolean NOT NULL, data text NOT NULL,
            PRIMARY KEY (tenant, run_id))""",
        "CREATE INDEX runs_unfinished ON runs (tenant, run_id) WHERE NOT finished",
        """CREATE TABLE attempts (
            tenant text NOT NULL, run_id text NOT NULL, attempt_id integer NOT NULL,
            operation integer NOT NULL, key_fingerprint text NOT NULL,
            PRIMARY KEY (tenant, run_id, attempt_id))""",
        """CREATE TABLE approvals (
            tenant text NOT NULL, approval_id text NOT NULL, approved boolean,
            PRIMARY KEY (tenant, approval_id))""",
    ),
    (
        """CREATE TABLE steps (
            tenant text NOT NULL, run_id text NOT NULL, number integer NOT NULL,
            kind text NOT NULL, data text NOT NULL,
            PRIMARY KEY (tenant, run_id, number))""",
    ),
    # Nullable and with no default: no row is rewritten, and no older step gets a guessed index.
    ("ALTER TABLE steps ADD COLUMN plan_step_index integer",),
)
"""The statements that lead to each version of the schema. A released entry never changes."""


class SqlStore(Adapter):
    """The key, the effect and the result commit together. Threads may share one instance."""

    promise = "exactly-once"
    placeholder: ClassVar[str]
    begin: ClassVar[str]
    begin_migration: ClassVar[str]
    """Begins a transaction that no other migration can overlap."""

    @classmethod
    def connect(cls, dsn: str) -> Any:
        """A connection in autocommit mode."""
        raise NotImplementedError

    @classmethod
    def setup(cls, env: Env) -> None:
        """Bring the schema up to date. Any number of processes may do this at any time."""
        with closing(cls.connect(env.dsn)) as db:
            db.execute(cls.begin_migration)
            db.execute("CREATE TABLE IF NOT EXISTS schema_versions (version integer PRIMARY KEY)")
            [(current,)] = db.execute("SELECT count(*) FROM schema_versions").fetchall()
            for version, statements in enumerate(MIGRATIONS[current:], current + 1):
                for statement in statements:
                    db.execute(statement)
                db.execute(f"INSERT INTO schema_versions VALUES ({version})")
            db.execute("COMMIT")

    def __init__(self, env: Env) -> None:
        self.dsn = env.dsn
        self.idle: list[Any] = []

    def execute(self, key: str, payload: dict[str, Any], effect: Effect) -> Any:
        return self.execute_for("", key, payload, effect)

    def execute_for(self, tenant: str, key: str, payload: dict[str, Any], effect: Effect) -> Any:
        hashed, match = payload_hash(payload), "WHERE tenant = ? AND key = ?"
        with self.transaction() as db:
            claim = "INSERT INTO idempotency_keys VALUES (?, ?, ?, NULL) ON CONFLICT DO NOTHING"
            if self.run(db, claim, tenant, key, hashed).rowcount:
                stored, result = hashed, json.dumps(effect(payload, sql=db.execute))
                self.run(db, f"UPDATE idempotency_keys SET result = ? {match}", result, tenant, key)
            else:
                read = f"SELECT payload_hash, result FROM idempotency_keys {match}"
                [(stored, result)] = self.run(db, read, tenant, key).fetchall()
        if stored != hashed:
            raise KeyConflict
        return json.loads(result)

    def save_run(self, run: RunRecord, attempt: Attempt | None = None) -> bool:
        values: tuple[Any, ...]
        values = (run.version, run.state, run.finished, run.data, run.tenant, run.run_id)
        if run.version == 1:
            write = """INSERT INTO runs (version, state, finished, data, tenant, run_id)
                VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
        else:
            write = """UPDATE runs SET version = ?, state = ?, finished = ?, data = ?
                WHERE tenant = ? AND run_id = ? AND version = ?"""
            values += (run.version - 1,)
        with self.transaction() if attempt else self.connection() as db:
            saved: bool = self.run(db, write, *values).rowcount == 1
            if saved and attempt:
                details = (attempt.attempt_id, attempt.operation, attempt.key_fingerprint)
                log = "INSERT INTO attempts VALUES (?, ?, ?, ?, ?)"
                self.run(db, log, run.tenant, run.run_id, *details)
        return saved

    def load_run(self, tenant: str, run_id: str) -> RunRecord | None:
        read = "SELECT version, state, finished, data FROM runs WHERE tenant = ? AND run_id = ?"
        for version, state, finished, data in self.fetch(read, tenant, run_id):
            return RunRecord(tenant, run_id, version, state, bool(finished), data)
        return None

    def unfinished_runs(self) -> list[tuple[str, str]]:
        return self.fetch("SELECT tenant, run_id FROM runs WHERE NOT finished ORDER BY 1, 2")

    def attempts(self, tenant: str, run_id: str) -> list[Attempt]:
        read = """SELECT attempt_id, operation, key_fingerprint FROM attempts
            WHERE tenant = ? AND run_id = ? ORDER BY attempt_id"""
        return [Attempt(*row) for row in self.fetch(read, tenant, run_id)]

    def request_approval(self, tenant: str, approval_id: str) -> bool | None:
        return self.record_decision(tenant, approval_id, None)

    def decide(self, tenant: str, approval_id: str, approved: bool) -> bool:
        return bool(self.record_decision(tenant, approval_id, approved))

    def record_decision(self, tenant: str, approval_id: str, approved: bool | None) -> bool | None:
        write = """INSERT INTO approvals VALUES (?, ?, ?) ON CONFLICT (tenant, approval_id)
            DO UPDATE SET approved = coalesce(approvals.approved, excluded.approved)
            RETURNING approved"""
        [(standing,)] = self.fetch(write, tenant, approval_id, approved)
        return None if standing is None else bool(standing)

    def append_step(self, tenant: str, run_id: str, step: StepRecord) -> bool:
        write = """INSERT INTO steps (tenant, run_id, number, kind, plan_step_index, data)
            VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
        values = (step.number, step.kind, step.plan_step_index, step.data)
        with self.connection() as db:
            return bool(self.run(db, write, tenant, run_id, *values).rowcount)

    def load_steps(self, tenant: str, run_id: str) -> list[StepRecord]:
        read = """SELECT number, kind, plan_step_index, data FROM steps
            WHERE tenant = ? AND run_id = ? ORDER BY number"""
        return [StepRecord(*row) for row in self.fetch(read, tenant, run_id)]

    @contextmanager
    def connection(self) -> Iterator[Any]:
        """After any error the connection is closed, which rolls back whatever it had open."""
        try:
            db = self.idle.pop()
        except IndexError:
            db = self.connect(self.dsn)
        try:
            yield db
        except BaseException:
            db.close()
            raise
        self.idle.append(db)

    @contextmanager
    def transaction(self) -> Iterator[Any]:
        with self.connection() as db:
            db.execute(self.begin)
            yield db
            db.execute("COMMIT")

    def run(self, db: Any, statement: str, *values: Any) -> Any:
        return db.execute(statement.replace("?", self.placeholder), values)

    def fetch(self, statement: str, *values: Any) -> list[Any]:
        with self.connection() as db:
            return list(self.run(db, statement, *values))

    def close(self) -> None:
        while self.idle:
            self.idle.pop().close()
