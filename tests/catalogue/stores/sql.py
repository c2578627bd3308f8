"""What the SQLite and Postgres stores share. A dialect supplies `connect` and `run`."""

import json
from contextlib import closing, contextmanager

from retryproof import Adapter

from . import kinds
from .protocols import Record, canonical, replay


class Database:
    @classmethod
    def setup(cls, env):
        with closing(cls.connect(env.dsn)) as db:
            db.execute(cls.schema)

    def __init__(self, env):
        self.dsn = env.dsn
        self.idle = []

    @contextmanager
    def connection(self):
        """Lend an autocommit connection. After an error it is closed, which rolls back."""
        try:
            db = self.idle.pop()
        except IndexError:
            db = self.connect(self.dsn)
        try:
            yield db
        except Exception:
            db.close()
            raise
        self.idle.append(db)

    def change(self, statement, *values):
        with self.connection() as db:
            return self.run(db, statement, *values).rowcount == 1

    def fetch(self, statement, *values):
        with self.connection() as db:
            return self.run(db, statement, *values).fetchone()


class Records:
    schema = """
        CREATE TABLE records (
            key text PRIMARY KEY, fingerprint text, owner text, deadline float8, result text
        )
    """
    INSERT = "INSERT INTO records VALUES (?, ?, ?, ?, ?) ON CONFLICT (key) DO"
    SET = "SET fingerprint = ?, owner = ?, deadline = ?, result = ?"
    UNCHANGED = "key = ? AND owner = ? AND result = ?"

    def read(self, key):
        query = "SELECT fingerprint, owner, deadline, result FROM records WHERE key = ?"
        row = self.fetch(query, key)
        return row and Record(*row)

    def write(self, key, record):
        self.change(f"{self.INSERT} UPDATE {self.SET}", key, *record, *record)

    def delete(self, key):
        self.change("DELETE FROM records WHERE key = ?", key)

    def insert(self, key, record):
        return self.change(f"{self.INSERT} NOTHING", key, *record)

    def replace(self, key, old, new):
        statement = f"UPDATE records {self.SET} WHERE {self.UNCHANGED}"
        return self.change(statement, *new, key, old.owner, old.result)

    def remove(self, key, old):
        self.change(f"DELETE FROM records WHERE {self.UNCHANGED}", key, old.owner, old.result)


class ClockLease(Adapter):
    """A lease on the database's clock, given as `now` and `lease_end`. The first result wins."""

    promise = "at-least-once"
    lease = 30

    def execute(self, key, payload, effect):
        claim = f"""
            INSERT INTO leases VALUES (?, ?, {self.lease_end}, NULL)
            ON CONFLICT (key) DO UPDATE SET deadline = excluded.deadline
            WHERE leases.payload = excluded.payload
                AND leases.result IS NULL
                AND leases.deadline < {self.now}
        """
        if self.change(claim, key, canonical(payload)):
            result = json.dumps(effect(payload))
            self.change(
                "UPDATE leases SET result = ? WHERE key = ? AND result IS NULL", result, key
            )
        return replay(*self.fetch("SELECT payload, result FROM leases WHERE key = ?", key), payload)


class Transaction(Adapter):
    """The claim, the effect and the result commit together."""

    promise = "exactly-once"
    schema = "CREATE TABLE calls (key text PRIMARY KEY, payload text, result text)"
    INSERT = "INSERT INTO calls VALUES (?, ?, NULL) ON CONFLICT (key) DO NOTHING"
    SELECT = "SELECT payload, result FROM calls WHERE key = ?"

    def execute(self, key, payload, effect):
        with self.connection() as db:
            if self.claim(db, key, payload):
                result = json.dumps(self.perform(db, payload, effect))
                self.run(db, "UPDATE calls SET result = ? WHERE key = ?", result, key)
            row = self.run(db, self.SELECT, key).fetchone()
            db.execute("COMMIT")
        return self.answer(row, payload)

    def claim(self, db, key, payload):
        db.execute(self.begin)
        return self.run(db, self.INSERT, key, canonical(payload)).rowcount == 1

    def perform(self, db, payload, effect):
        return effect(payload, sql=db.execute)

    def answer(self, row, payload):
        return replay(*row, payload)


class ReadsBeforeBegin:
    """Two callers both find the key free, and neither looks whether its insert took."""

    defect = kinds.READ_THEN_WRITE

    def claim(self, db, key, payload):
        free = self.run(db, self.SELECT, key).fetchone() is None
        super().claim(db, key, payload)
        return free


class EffectOutside:
    """A crash rolls the key back, but not an effect made outside the transaction."""

    defect = kinds.SEPARATE_COMMITS

    def perform(self, db, payload, effect):
        return effect(payload)


class KeyCommitsFirst:
    """A crash after the key's own commit leaves a claim that nobody will finish."""

    defect = kinds.SEPARATE_COMMITS

    def perform(self, db, payload, effect):
        db.execute("COMMIT")
        db.execute(self.begin)
        return super().perform(db, payload, effect)


class DeletesOnCommitError:
    """The commit's reply is lost, and the handler deletes the key but not the effect."""

    defect = kinds.UNDONE_COMMIT

    def execute(self, key, payload, effect):
        try:
            return super().execute(key, payload, effect)
        except self.driver_error:
            self.change("DELETE FROM calls WHERE key = ?", key)
            raise


class UncheckedLoser:
    """Only the fast path checks the payload, so the loser of a race gets the winner's result."""

    defect = kinds.UNCHECKED_PAYLOAD

    def execute(self, key, payload, effect):
        if row := self.fetch(self.SELECT, key):
            return replay(*row, payload)
        return super().execute(key, payload, effect)

    def answer(self, row, payload):
        return json.loads(row[1])
