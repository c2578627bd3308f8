"""PostgreSQL behind the relay. It asks the server who waits for whom, and never sleeps."""

import os
import signal
import socket
from collections.abc import Iterable

from retryproof.interface import Env
from retryproof.simulation.backends.postgres.database import Database
from retryproof.simulation.backends.postgres.line import DEADLOCK, PostgresLine
from retryproof.simulation.backends.postgres.session import SYNC, Session, query
from retryproof.simulation.backends.postgres.statements import Statement
from retryproof.simulation.backends.wire import Line, Relay

_CHANGES_SCHEMA = frozenset({"CREATE", "ALTER", "DROP", "DO"})
_LOCKS_TABLES = _CHANGES_SCHEMA | {"LOCK", "TRUNCATE"}


class Postgres(Relay):
    effects_table = "retryproof.effects"
    waiters: list[PostgresLine]  # type: ignore[assignment]

    def __init__(self, server_dsn: str | None) -> None:
        self._database = Database(server_dsn)
        super().__init__()
        self.version = self._database.version
        self.user = f"retryproof_{self.secret}"
        self.env = Env(f"postgresql://{self.user}@{self.address}/retryproof")
        self.environment = {"PGSSLMODE": "disable", "PGGSSENCMODE": "disable"}
        self._idle = [Session(self._database.conninfo)]
        self.parameters = self._idle[0].parameters
        self._frozen: set[int] = set()
        self._forget_habits()

    def _forget_habits(self) -> None:
        """What the adapter has been seen to do. Each habit costs time, so none is assumed."""
        self.ambient = self.marks_sessions = self._snapshots = self._locks_tables = False
        self._rows: tuple[str, ...] | None = None
        self._new_schema = self._remembered = False

    def notice(self, statement: Statement) -> None:
        self.ambient |= statement.ambient
        self.marks_sessions |= statement.marks_session
        self._snapshots |= statement.takes_snapshot
        self._locks_tables |= b"LOCK TABLE" in statement.text.upper() or (
            self._remembered and bool(statement.verbs & _LOCKS_TABLES)
        )
        self._new_schema |= bool(statement.verbs & _CHANGES_SCHEMA)

    def open_line(self, client: socket.socket) -> Line:
        return PostgresLine(self, client)

    def wipe(self) -> None:
        self.forget_clients(everyone=True)
        self._database.wipe()
        self._forget_habits()

    def remember(self) -> None:
        self._database.remember()
        self._new_schema, self._remembered = False, True
        self._initial_rows = self._database.rows(may_be_locked=False)

    def restore(self) -> None:
        self.forget_clients(everyone=False)
        self._read_schema()
        self._database.restore(same_pages=self._snapshots)
        self._rows, self._new_schema = self._initial_rows, False

    def _read_schema(self) -> None:
        if self._new_schema:
            self._database.read_schema()

    def rows(self) -> tuple[str, ...] | None:
        if self._rows is None:
            self._read_schema()
            self._rows = self._database.rows(may_be_locked=self._locks_tables)
        return self._rows

    def committed_effects(self) -> set[str]:
        return set(self._database.column(f"SELECT id FROM {self.effects_table}"))

    def ran(self, line: Line, data: bytes, executed: Iterable[Statement], *, ended: bool) -> None:
        """A step is complete. `ended` says that no transaction is open on its line."""
        reads = all(statement.only_reads for statement in executed)
        # The server reports a transaction's end only at a Sync, which pg8000 sends separately.
        commits = ended or any(statement.verbs & {"COMMIT", "END"} for statement in executed)
        if not reads and (commits or self._database.has_sequences):
            self._rows = None
        if self.simulation.watching:
            line.saw = 0 if ended else hash((line.saw, super(Relay, self).fingerprint()))
            # Even a read can make another's transaction fail to serialize.
            for other in self.in_use if self._snapshots else ():
                if other is not line and other.holds:
                    other.saw = hash((other.saw, line.process.name, data))
        if commits and not reads:
            self.simulation.on_commit()

    # Sessions.

    def borrow(self) -> Session:
        return self._idle.pop() if self._idle else Session(self._database.conninfo)

    def give_back(self, session: Session) -> None:
        if session.busy:
            self.cancel(session)
            self.thaw(session)
            session.finish()
            self._rows = None
        if session.skipping:
            session.run(SYNC)
        if session.status != "I" or session.unsynced:
            session.run(query(b"ROLLBACK"))
        if self.marks_sessions:
            session.run(query(b"DISCARD ALL"))
        self._idle.append(session)

    # Lock waits.

    def grace(self, line: Line) -> float:
        """Real seconds to let a statement run before asking whether it waits."""
        return 0.0004 if any(it.holds and it is not line for it in self.in_use) else 0.02

    def blockers(self, session: Session) -> list[int]:
        return self._database.column("SELECT unnest(pg_blocking_pids(%s))", session.pid)

    def cancel(self, session: Session) -> None:
        self._database.column("SELECT pg_cancel_backend(%s)", session.pid)

    def cancel_for_client(self, port: int, verdict: bytes) -> None:
        for line in self.waiters:
            if line.port == port:
                line.verdict = verdict
                self.recheck(line)

    def parked(self, line: Line) -> None:
        assert isinstance(line, PostgresLine) and line.session
        if len(self.waiters) == 1:
            return
        waits = {it.session.pid: self.blockers(it.session) for it in self.waiters if it.session}
        reached = set(waits[line.session.pid])
        for _ in waits:
            reached.update(*(waits.get(pid, ()) for pid in list(reached)))
        if line.session.pid in reached:
            line.verdict = DEADLOCK
            self.recheck(line)
        elif not self._database.cluster:
            self.simulation.raced = True
        elif line is not self.waiters[0]:
            # Waiters that one commit releases would race. This lets them go in order.
            os.kill(line.session.pid, signal.SIGSTOP)
            self._frozen.add(line.session.pid)

    def thaw(self, session: Session) -> None:
        if session.pid in self._frozen:
            self._frozen.remove(session.pid)
            os.kill(session.pid, signal.SIGCONT)

    def close(self) -> None:
        for session in self._idle:
            session.close()
        self._database.close()
