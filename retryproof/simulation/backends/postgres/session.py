"""A server process, spoken to in PostgreSQL's own messages. Clients take turns to borrow one."""

import os
import select
import socket
from collections.abc import Iterator

from psycopg import OperationalError, pq

from retryproof.errors import Inconclusive

_REPORTED = """server_version server_encoding client_encoding DateStyle IntervalStyle TimeZone
integer_datetimes standard_conforming_strings is_superuser session_authorization""".split()  # noqa: SIM905
_ANSWERS = b"123TnCIs"
"""One of these ends the answer to each Parse, Bind, Close, Describe and Execute."""


def message(kind: bytes, body: bytes = b"") -> bytes:
    return kind + (len(body) + 4).to_bytes(4) + body


def query(text: bytes) -> bytes:
    return message(b"Q", text + b"\0")


def error(code: str, text: str, severity: str = "ERROR") -> bytes:
    return message(b"E", f"S{severity}\0V{severity}\0C{code}\0M{text}\0\0".encode())


def frames(buffer: bytes | bytearray, start: int = 0) -> Iterator[tuple[int, int, int]]:
    """The kind, start and end of each complete message."""
    size = len(buffer)
    while start + 5 <= size:
        end = start + 1 + int.from_bytes(buffer[start + 1 : start + 5])
        if end > size or end < start + 5:
            return
        yield buffer[start], start, end
        start = end


SYNC = message(b"S")


class Session:
    def __init__(self, conninfo: str) -> None:
        # libpq logs in, however the server wants that done, and then stands aside.
        self._connection = pq.PGconn.connect(conninfo.encode())
        if self._connection.status != pq.ConnStatus.OK:
            raise OperationalError(self._connection.get_error_message())
        self.pid = self._connection.backend_pid
        self.parameters = {
            name: value.decode()
            for name in _REPORTED
            if (value := self._connection.parameter_status(name.encode())) is not None
        }
        self._socket = socket.socket(fileno=os.dup(self._connection.socket))
        self._socket.setblocking(True)
        self._buffer = bytearray()
        self._scanned = 0
        self._awaited: int | None = None
        self.status = "I"
        """Idle, in a Transaction, or in one that has met an Error."""
        self.unsynced = False
        self.skipping = False
        """After an error the server ignores everything up to the next Sync."""
        self.busy = False

    def send(self, data: bytes, answers: int | None = None) -> None:
        """`answers` counts those to a batch that ends in Flush, which gets no closing message."""
        self._socket.sendall(data)
        self._awaited = 0 if self.skipping and answers is not None else answers
        self.unsynced = self.busy = True

    def reply(self, timeout: float) -> bytes | None:
        """The whole reply, unless the server falls silent for `timeout` real seconds."""
        while self._awaited != 0:
            for kind, _, end in frames(self._buffer, self._scanned):
                self._scanned = end
                if kind == 90:  # ReadyForQuery
                    self.status = chr(self._buffer[self._scanned - 1])
                    self.unsynced = self.skipping = False
                    return self._take()
                if kind == 71:  # CopyInResponse
                    return self._take()
                if self._awaited:
                    self.skipping = kind == 69  # ErrorResponse
                    self._awaited -= kind in _ANSWERS
                    if self.skipping or not self._awaited:
                        return self._take()
            if not select.select([self._socket], [], [], timeout)[0]:
                return None
            data = self._socket.recv(1 << 16)
            if not data:
                raise Inconclusive("the PostgreSQL server closed a connection")
            self._buffer += data
        return self._take()

    def run(self, data: bytes) -> None:
        self.send(data)
        self.finish()

    def finish(self) -> None:
        if self.reply(60) is None:
            raise Inconclusive("the PostgreSQL server does not answer")

    def _take(self) -> bytes:
        reply = bytes(self._buffer[: self._scanned])
        del self._buffer[: self._scanned]
        self._scanned, self.busy = 0, False
        return reply

    def close(self) -> None:
        self._socket.close()
        self._connection.finish()
