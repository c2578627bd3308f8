"""`sqlite3` connections that stop before each statement.

Faults: an I/O error before a statement, which rolls its transaction back, or after a commit.
A statement that finds the file locked waits on the virtual clock, unless SQLite would not.
"""

import _sqlite3
import contextlib
import functools
import itertools
import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from retryproof.errors import UsageError
from retryproof.model.faults import Fault
from retryproof.simulation.backends import sql
from retryproof.simulation.backends.base import BEFORE, BEFORE_OR_AFTER
from retryproof.simulation.tasks import Process, Task, here

if TYPE_CHECKING:
    from retryproof.simulation.backends.sqlite import SQLite

_OPTIONS = ("timeout", "detect_types", "isolation_level", "check_same_thread", "factory")
_BUSY_TIMEOUT = re.compile(r"\s*PRAGMA\s+busy_timeout\s*[=(]\s*['\"]?(\d+)", re.I)
_TIME_FUNCTIONS = ("date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff")
_TIME_KEYWORDS = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}
_calendar = _sqlite3.connect(":memory:", check_same_thread=False)


def connect(task: Task, database: Any, *args: Any, **options: Any) -> Any:
    task.check_alive()
    options.update(zip((*_OPTIONS, "cached_statements", "uri"), args, strict=False))
    backend, path = task.simulation.backend, os.fsdecode(database)
    if path in ("", ":memory:") or "mode=memory" in path:
        return _sqlite3.connect(database, **options)
    if not path.partition("?")[0].endswith("retryproof-store.db"):
        error = task.simulation.fatal = UsageError(
            f"the code opens the SQLite file {path!r}{task.simulation.locate(task)}; "
            "its store must be the one at env.dsn"
        )
        raise error
    timeout = options.get("timeout", 5.0)
    factory = _stepped(options.get("factory"), Connection)
    options.update(timeout=0, check_same_thread=False, factory=factory)
    connection: Connection = _sqlite3.connect(database, **options)
    connection.attach(backend, task.process, timeout)  # type: ignore[arg-type]
    return connection


@functools.cache
def _stepped(factory: Any, ours: type) -> Any:
    """A user's subclass, with ours beneath it so that its `super()` calls are stepped."""
    if not isinstance(factory, type) or issubclass(ours, factory):
        return ours
    return type(factory.__name__, (factory, ours), {})


class Cursor(sqlite3.Cursor):
    """Reads all rows at once, so that a statement is over when its step is."""

    connection: "Connection"
    _rows: Iterator[Any] = iter(())

    def execute(self, statement: str, parameters: Any = (), /) -> Self:
        if setting := _BUSY_TIMEOUT.match(statement):
            self.connection.busy_timeout, statement = int(setting[1]) / 1000, f"SELECT {setting[1]}"
        return self._run(_sqlite3.Cursor.execute, statement, parameters)

    def executemany(self, statement: str, parameters: Iterable[Any], /) -> Self:
        return self._run(_sqlite3.Cursor.executemany, statement, list(parameters))

    def executescript(self, script: str, /) -> Self:
        connection, statement = self.connection, ""
        level = connection.isolation_level
        if getattr(connection, "autocommit", -1) == -1:
            connection.commit()
            connection.isolation_level = None
        try:
            for part in script.split(";"):
                statement += part + ";"
                if sqlite3.complete_statement(statement):
                    Cursor.execute(self, statement)
                    statement = ""
            return Cursor.execute(self, statement)
        finally:
            if level is not None:
                connection.isolation_level = level

    def _run(self, method: Callable[..., object], statement: str, parameters: Any) -> Self:
        def run() -> object:
            method(self, statement, parameters)
            rows = _sqlite3.Cursor.fetchall(self) if self.description else []
            self._rows = iter(rows)
            return self.rowcount, self.lastrowid, rows

        self.connection.step(statement, parameters, run)
        return self

    def __next__(self) -> Any:
        return next(self._rows)

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        return list(itertools.islice(self._rows, self.arraysize if size is None else size))

    def fetchall(self) -> list[Any]:
        return list(self._rows)


class Connection(sqlite3.Connection):
    process: Process | None = None
    level = ""
    """The lock that its transaction holds: none, "read" or "write"."""

    def attach(self, backend: "SQLite", process: Process, timeout: float) -> None:
        self._backend, self.process, self.busy_timeout = backend, process, timeout
        self.inherited = not process.name
        """Opened by `setup`, which may have left it where every process finds it."""
        self._changed_schema = False
        backend.connections.add(self)
        for name, arity, function in _FUNCTIONS:
            self.create_function(name, arity, function, deterministic=name in _TIME_FUNCTIONS)

    def cursor(self, factory: Any = None) -> Any:
        return super().cursor(_stepped(factory, Cursor))

    def execute(self, statement: str, parameters: Any = (), /) -> Any:
        return Cursor.execute(Connection.cursor(self), statement, parameters)

    def executemany(self, statement: str, parameters: Iterable[Any], /) -> Any:
        return Cursor.executemany(Connection.cursor(self), statement, parameters)

    def executescript(self, script: str, /) -> Any:
        return Cursor.executescript(Connection.cursor(self), script)

    def commit(self) -> None:
        if self.in_transaction:
            self.step("COMMIT", (), super().commit)

    def rollback(self) -> None:
        if self.in_transaction:
            self.step("ROLLBACK", (), super().rollback)

    def __exit__(self, kind: Any, *error: Any) -> Any:
        try:
            if kind is None:
                Connection.commit(self)
        finally:
            if kind is not None or self.level:
                Connection.rollback(self)
        return False

    def close(self) -> None:
        if self.level:
            Connection.rollback(self)
        self.drop()

    def drop(self, *, keep: bool = False) -> None:
        """End the transaction at once, with no step, and close unless told to `keep`."""
        self.level, self.process = "", None
        self._backend.changes += 1
        # Closing alone would keep the locks for as long as a frozen thread has a cursor.
        with contextlib.suppress(sqlite3.ProgrammingError):
            super().rollback()
        if not keep:
            self._backend.connections.discard(self)
            super().close()

    def step(self, statement: str, parameters: Any, run: Callable[[], object]) -> None:
        task = here.task
        if task is None:
            run()
            return
        task.check_alive()
        self.process, verb = task.process, _classify(statement)
        watching, fault = task.simulation.watching, None
        if verb not in ("", "begin") and (self.level or verb not in ("commit", "rollback")):
            detail = repr(parameters) if watching else None
            fault = task.pause("statement", sql.summary(statement), self._faults(verb), detail)
        elif watching:
            task.process.observe(statement)
        self._backend.touches += verb != "begin"
        if fault is Fault.STORE_RESET:
            super().rollback()
            self._finished("rollback")
            raise _io_error()
        try:
            outcome = self._run_unlocked(task, verb, run)
        except sqlite3.Error as error:
            task.process.observe(repr(error))
            raise
        if watching:
            task.process.observe(self._describe(outcome))
        if fault is Fault.STORE_REPLY_LOST:
            raise _io_error()

    def _faults(self, verb: str) -> tuple[Fault, ...]:
        manual = self.in_transaction or self.isolation_level is not None
        commits = verb == "commit" or (verb == "write" and not manual)
        return () if verb == "rollback" else BEFORE_OR_AFTER if commits else BEFORE

    def _run_unlocked(self, task: Task, verb: str, run: Callable[[], object]) -> object:
        simulation, backend, deadline = task.simulation, self._backend, None
        while True:
            try:
                outcome = run()
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
                    self._finished("write" if verb == "commit" else verb)
                    raise
                # SQLite never waits to upgrade a read lock: that could deadlock.
                if self.level == "read" or self.busy_timeout <= 0:
                    raise
                if deadline is None:
                    deadline = simulation.after(self.busy_timeout)
                    simulation.note(task.process.name, "wait", "waits for a lock", task.where)
                elif simulation.now >= deadline:
                    simulation.on_lock_timeout(task.process)
                    raise
                state = (backend.changes, len(backend.connections))
                task.wait(
                    lambda seen=state: seen != (backend.changes, len(backend.connections)),  # type: ignore[misc]
                    deadline - simulation.now,
                )
            else:
                self._finished(verb)
                return outcome

    def _finished(self, verb: str) -> None:
        self._changed_schema |= verb == "schema"
        writes = self.level == "write" or verb in ("write", "schema", "lock")
        if self.in_transaction and verb not in ("commit", "rollback"):
            self.level = "write" if writes else "read" if verb == "read" else self.level
            return
        self.level = ""
        self._backend.changes += 1
        if writes and verb != "rollback":
            self._backend.wrote(schema=self._changed_schema)
        self._changed_schema = False

    def _describe(self, outcome: Any) -> object:
        if self.row_factory not in (None, sqlite3.Row):
            return self._backend.fingerprint(), outcome and outcome[:2]
        return outcome and repr((outcome[:2], [_plain(row) for row in outcome[2]]))


def _plain(row: Any) -> object:
    return tuple(row) if isinstance(row, sqlite3.Row) else row


@functools.lru_cache(maxsize=4096)
def _classify(statement: str) -> str:
    """What a statement does to locks. Empty for one that takes none."""
    words = sql.words(statement)
    verb = words[0] if words else ""
    if verb == "BEGIN":
        return "lock" if {"IMMEDIATE", "EXCLUSIVE"} & set(words) else "begin"
    if verb in ("COMMIT", "END"):
        return "commit"
    if verb == "ROLLBACK":
        return "" if "TO" in words else "rollback"
    if verb in ("CREATE", "ALTER", "DROP"):
        return "schema"
    if {"INSERT", "UPDATE", "DELETE"} & set(words) or verb == "REPLACE":
        return "write"
    return "read" if "FROM" in words else ""


def _io_error() -> sqlite3.OperationalError:
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorcode, error.sqlite_errorname = sqlite3.SQLITE_IOERR, "SQLITE_IOERR"
    return error


def _at_virtual_time(name: str, *arguments: Any) -> Any:
    """Ask SQLite's own function, with the virtual time wherever it would read the clock."""
    now = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
    values, position = list(arguments), 1 if name == "strftime" else 0
    if len(values) == position or str(values[position]).lower().startswith("subsec"):
        values.insert(position, now)
    values = [now if str(value).lower() == "now" else value for value in values]
    return _calendar.execute(f"SELECT {name}({','.join('?' * len(values))})", values).fetchone()[0]


_FUNCTIONS: list[tuple[str, int, Callable[..., Any]]] = [
    *((name, -1, functools.partial(_at_virtual_time, name)) for name in _TIME_FUNCTIONS),
    *((word, 0, functools.partial(_at_virtual_time, of)) for word, of in _TIME_KEYWORDS.items()),
    ("random", 0, lambda: int.from_bytes(os.urandom(8), signed=True)),
    ("randomblob", 1, lambda size: os.urandom(max(size, 1))),
]
