"""A throwaway SQLite file. `sqlite_driver` steps and faults the connections to it."""

import os
import sqlite3
import weakref
from _sqlite3 import connect
from collections.abc import Hashable

from retryproof.interface import Env
from retryproof.simulation.backends.base import Backend
from retryproof.simulation.backends.servers import Scratch
from retryproof.simulation.backends.sqlite_driver import Connection
from retryproof.simulation.tasks import Process


class SQLite(Backend):
    version = f"SQLite {sqlite3.sqlite_version}"
    effects_table = "retryproof_effects"

    def __init__(self) -> None:
        super().__init__()
        self._scratch = Scratch()
        self.env = Env(str(self._scratch.path / "retryproof-store.db"))
        self.connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        self.changes = 0
        """Counts the moments at which a lock may have been released."""
        self._initial = connect(":memory:", check_same_thread=False)
        self._control: sqlite3.Connection | None = None
        self._rows: tuple[str, ...] | None = None
        self._tables: list[str] | None = None

    @property
    def control(self) -> sqlite3.Connection:
        if self._control is None:
            self._control = connect(
                self.env.dsn, timeout=0, isolation_level=None, check_same_thread=False
            )
        return self._control

    def wipe(self) -> None:
        for connection in list(self.connections):
            connection.drop()
        if self._control:
            self._control.close()
        self._control = self._rows = self._tables = None
        for file in self._scratch.path.iterdir():
            os.unlink(file)

    def remember(self) -> None:
        # Created last, because some pragmas in `setup` need an empty file.
        self.control.execute(f"CREATE TABLE {self.effects_table} (id text)")
        self.control.backup(self._initial)
        self._tables = None

    def restore(self) -> None:
        self._initial.backup(self.control)
        self._rows = self._tables = None

    def wrote(self, *, schema: bool) -> None:
        """A connection has committed, and for this moment no lock hides the result."""
        self._rows = None
        if schema:
            self._tables = None
        if self.simulation.watching or self.simulation.journal is not None:
            self.rows()
        self.simulation.on_commit()
        for connection in self.connections:
            if connection.level == "read" and connection.process:
                connection.process.observe("its snapshot is stale")

    def rows(self) -> tuple[str, ...] | None:
        try:
            if self._tables is None:
                query = "SELECT name FROM sqlite_master WHERE type = 'table'"
                self._tables = [name for (name,) in self.control.execute(query)]
            if self._rows is None:
                self._rows = tuple(
                    f"{table} {row!r}"
                    for table in self._tables
                    for row in self.control.execute(f"SELECT * FROM {_quoted(table)}")
                )
        except sqlite3.OperationalError:
            return None
        return self._rows

    def fingerprint(self) -> Hashable:
        return super().fingerprint(), tuple(self._tables or ())

    def committed_effects(self) -> set[str]:
        return {name for (name,) in self.control.execute(f"SELECT id FROM {self.effects_table}")}

    def holds(self, process: Process) -> bool:
        return any(each.process is process and each.level for each in self.connections)

    def disconnect(self, process: Process) -> None:
        for connection in list(self.connections):
            if connection.process is process:
                connection.drop(keep=connection.inherited)

    def close(self) -> None:
        self._initial.close()
        self.wipe()
        self._scratch.close()


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
