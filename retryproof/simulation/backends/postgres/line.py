"""A client's connection to PostgreSQL, as the relay sees it."""

import math
import re
import socket
import time
from typing import TYPE_CHECKING

from attrs import frozen

from retryproof.errors import Inconclusive
from retryproof.model.faults import Fault
from retryproof.simulation.backends.base import BEFORE, BEFORE_OR_AFTER
from retryproof.simulation.backends.postgres import statements
from retryproof.simulation.backends.postgres.session import (
    SYNC,
    Session,
    error,
    frames,
    message,
    query,
)
from retryproof.simulation.backends.postgres.statements import Statement
from retryproof.simulation.backends.wire import Line, Request
from retryproof.simulation.scheduler import EPOCH, PATIENCE

if TYPE_CHECKING:
    from retryproof.simulation.backends.postgres import Postgres

DEADLOCK = error("40P01", "deadlock detected")
_TIMEOUT_ERRORS = {
    "lock": error("55P03", "canceling statement due to lock timeout"),
    "statement": error("57014", "canceling statement due to statement timeout"),
}
_CANCEL, _ENCRYPTION = 80877102, (80877103, 80877104)
_SCHEMA_VERBS = frozenset({"CREATE", "ALTER", "DROP", "VACUUM", "REINDEX", "DISCARD"})
_COMMIT = statements.read(b"COMMIT")
_OPTION = re.compile(r"(?:-c\s*|--)([\w.-]+)=((?:\\.|\S)*)")
_NAME = b"retryproof\0"
_RUN_AND_CLOSE = (
    message(b"B", _NAME * 2 + bytes(6))
    + message(b"E", _NAME + bytes(4))
    + message(b"C", b"P" + _NAME)
    + message(b"C", b"S" + _NAME)
)
_AMBIENT_ANSWERS = message(b"1") + message(b"2") + message(b"C", b"SET\0") + message(b"3") * 2


@frozen
class _Batch(Request):
    executed: tuple[Statement, ...] = ()
    answers: int | None = None
    ready_made: bool = False
    """The data is the relay's own reply."""


class PostgresLine(Line):
    request: _Batch | None

    def __init__(self, backend: "Postgres", client: socket.socket) -> None:
        super().__init__(client)
        self.backend = backend
        self.session: Session | None = None
        self.verdict: bytes | None = None
        """The error that stands in for that of a statement which the relay cancels."""
        self._greeted = False
        self._prepared: dict[bytes, Statement] = {}
        self._portals: dict[bytes, Statement] = {}
        self._preamble: dict[bytes, None] = {}
        """What makes another session into this client's: a pool may outlive an example."""
        self._timeouts: dict[tuple[str, bool], float] = {}
        self._began = 0.0
        self._worked = False
        """Whether the open transaction has run anything but housekeeping."""
        self._locks_in_session = False

    @property
    def holds(self) -> bool:
        return self._worked or self._locks_in_session

    def parse(self) -> _Batch | None:
        if not self._greeted:
            return self._greet()
        for kind, _, end in frames(self.inbox):
            if kind == ord("X"):
                raise EOFError
            if kind in b"QSHFcf":
                data = bytes(self.inbox[:end])
                del self.inbox[:end]
                return self._batch(data)
        return None

    def _greet(self) -> _Batch | None:
        size, code = int.from_bytes(self.inbox[:4]), int.from_bytes(self.inbox[4:8])
        if len(self.inbox) < max(size, 8):
            return None
        body = bytes(self.inbox[8:size])
        del self.inbox[: max(size, 8)]
        if code in _ENCRYPTION:
            return _Batch(b"N", ready_made=True)
        if code == _CANCEL:
            self.backend.cancel_for_client(int.from_bytes(body[:4]), _TIMEOUT_ERRORS["statement"])
            raise EOFError
        fields = body.decode(errors="replace").split("\0")
        settings = dict(zip(fields[:-2:2], fields[1::2], strict=False))
        if settings.pop("user", None) != self.backend.user:
            self.outbox += error("28000", "connect with the user name in env.dsn", "FATAL")
            raise EOFError
        self._greeted = True
        for name, value in _OPTION.findall(settings.pop("options", "")):
            settings[name.replace("-", "_")] = re.sub(r"\\(.)", r"\1", value)
        for name, value in settings.items():
            if name not in ("database", "application_name") and not _is_utf8(name, value):
                self._note(statements.read(_setting(name, value).encode()))
        reported = self.backend.parameters.items()
        reply = [
            message(b"R", bytes(4)),
            *(message(b"S", f"{name}\0{value}\0".encode()) for name, value in reported),
            message(b"K", self.port.to_bytes(4) + bytes(4)),
            message(b"Z", b"I"),
        ]
        return _Batch(b"".join(reply), ready_made=True)

    def _batch(self, data: bytes) -> _Batch:
        sent, executed, answers = [], [], 0
        for kind, start, end in frames(data):
            whole, body = data[start:end], data[start + 5 : end]
            answers += kind in b"PBDEC"
            if kind == ord("Q"):
                executed.append(statements.read(body[:-1]))
                whole = query(executed[-1].text)
            elif kind == ord("P"):
                name, text, types = body.split(b"\0", 2)
                statement = self._prepared[name] = statements.read(text)
                whole = message(b"P", b"\0".join((name, statement.text, types)))
                if name:
                    self.backend.marks_sessions = True
                    self._attach()
                    self._preamble[whole + SYNC] = None
            elif kind == ord("B"):
                portal, name, _ = body.split(b"\0", 2)
                self._portals[portal] = self._prepared.get(name, _COMMIT)
            elif kind == ord("E"):
                executed.append(self._portals.get(body.partition(b"\0")[0], _COMMIT))
            sent.append(whole)
        session = self._attach()
        if kind == ord("S") and not executed and self._worked and session.status == "I":
            executed.append(_COMMIT)
        verbs = frozenset().union(*(statement.verbs for statement in executed))
        if "LISTEN" in verbs:
            raise Inconclusive("LISTEN is not simulated" + self._place())
        faults: tuple[Fault, ...] | None
        if all(each.housekeeping for each in executed):
            faults = None
        elif verbs <= {"ROLLBACK", "ABORT"}:
            faults = () if self._worked else None
        elif verbs & {"COMMIT", "END"}:
            faults = BEFORE_OR_AFTER if self._worked or len(verbs) > 1 else None
        else:
            alone = session.status == "I" and not all(each.only_reads for each in executed)
            faults = BEFORE_OR_AFTER if alone else BEFORE
        shown = "; ".join(dict.fromkeys(statement.summary for statement in executed))
        flushed = answers if kind == ord("H") else None
        return _Batch(b"".join(sent), shown, faults, tuple(executed), flushed)

    def _note(self, statement: Statement) -> None:
        self.backend.notice(statement)
        self._locks_in_session |= statement.marks_session and not statement.housekeeping
        for kind, seconds, local in statement.timeouts:
            self._timeouts[kind, local] = seconds or math.inf
        if statement.verbs == {"SET"} and " LOCAL " not in statement.summary.upper():
            self._preamble[query(statement.text)] = None

    def _attach(self) -> Session:
        if self.session is None:
            self.session = self.backend.borrow()
            for data in self._preamble:
                self.session.run(data)
        return self.session

    def send(self, request: Request) -> None:
        assert isinstance(request, _Batch)
        if request.ready_made:
            return
        session, data, answers = self._attach(), request.data, request.answers
        for statement in request.executed:
            self._note(statement)
        now = EPOCH + self.backend.simulation.now + self.process.skew
        if session.status == "I" and not self._worked:
            self._began = now
        self._worked |= request.faults is not None
        ordinary = request.faults and not any(it.verbs & _SCHEMA_VERBS for it in request.executed)
        if self.backend.ambient and ordinary and session.status != "E" and not session.skipping:
            process = self.process
            process.own[PostgresLine] = count = process.own.get(PostgresLine, 0) + 1
            values = f"{self._began:.6f},{now:.6f},{process.pid},{count}"
            text = _setting("retryproof.ambient", values).encode()
            data = message(b"P", _NAME + text + bytes(3)) + _RUN_AND_CLOSE + data
            answers = answers and answers + 5
        session.send(data, answers)

    def receive(self) -> bytes | None:
        request, session = self.request, self.session
        assert request
        if request.ready_made or session is None:
            return request.data
        self.backend.thaw(session)
        if self.verdict:
            self.backend.cancel(session)
        deadline = time.monotonic() + PATIENCE
        waited = self in self.backend.waiters
        while (reply := session.reply(0 if waited else self.backend.grace(self))) is None:
            if not self.verdict and self.backend.blockers(session):
                return None
            waited = False
            if time.monotonic() > deadline:
                raise Inconclusive(f"a statement runs for {PATIENCE:g} s{self._place()}")
        reply = reply.removeprefix(_AMBIENT_ANSWERS)
        if self.verdict:
            parts = (self.verdict if it == ord("E") else reply[i:j] for it, i, j in frames(reply))
            reply, self.verdict = b"".join(parts), None
        ended = session.status == "I" and not session.unsynced
        if request.faults is not None:
            self.backend.ran(self, request.data, request.executed, ended=ended)
        if ended:
            self._worked = False
            self._timeouts = {key: value for key, value in self._timeouts.items() if not key[1]}
        return reply

    def _timeout(self) -> tuple[float, str]:
        limits = self._timeouts
        return min(
            (limits.get((kind, True), limits.get((kind, False), math.inf)), kind)
            for kind in _TIMEOUT_ERRORS
        )

    def patience(self) -> float:
        return self._timeout()[0]

    def give_up(self) -> None:
        self.verdict = _TIMEOUT_ERRORS[self._timeout()[1]]
        self.backend.simulation.on_lock_timeout(self.process)

    def detach(self) -> None:
        if self.session:
            self.broken |= self.session.status != "I"
            self.backend.give_back(self.session)
        self.session, self.verdict = None, None
        self._worked = self._locks_in_session = False

    def _place(self) -> str:
        assert self.task
        return self.backend.simulation.locate(self.task)


def _setting(name: str, value: str) -> str:
    # A path is a list, which quotes would make into one name.
    quoted = value if name == "search_path" else "'{}'".format(value.replace("'", "''"))
    return f"SET {name} = {quoted}"


def _is_utf8(name: str, value: str) -> bool:
    return name == "client_encoding" and re.sub(r"\W", "", value).lower() in ("utf8", "unicode")
