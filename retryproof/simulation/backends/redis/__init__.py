"""A throwaway Redis behind the relay, with keys that expire on the virtual clock."""

import re
import socket
from importlib.resources import files
from typing import Any

from retryproof.errors import Unavailable
from retryproof.interface import Env
from retryproof.simulation.backends.redis import resp
from retryproof.simulation.backends.redis.line import RedisLine
from retryproof.simulation.backends.servers import NO_REDIS, start_redis
from retryproof.simulation.backends.wire import Line, Relay
from retryproof.simulation.scheduler import EPOCH

_FAR = 4 * 10**12
"""The offset that clock.lua adds to every expiry."""


class Redis(Relay):
    def __init__(self) -> None:
        super().__init__()
        self._scratch, self.socket_path = start_redis(self.secret)
        self._control = self._scratch.connect(lambda: resp.Connection(self.socket_path), OSError)
        self._control.ask(b"AUTH", self.secret.encode())
        info = self._control.ask(b"INFO", b"server").decode()
        number = re.findall(r"redis_version:(\S+)", info)[0]
        if int(number.partition(".")[0]) < 7:
            self.close()
            raise Unavailable(f"{NO_REDIS}; the one on the PATH is {number}")
        self.version = f"Redis {number}"
        self.env = Env(f"redis://:{self.secret}@{self.address}/0")
        self.databases = {0}
        self.scripts: dict[bytes, bytes] = {}
        self._walk = files(__package__).joinpath("keys.lua").read_bytes()
        self._initial: list[Any] = []
        self._rows: tuple[str, ...] | None = None

    def open_line(self, client: socket.socket) -> Line:
        return RedisLine(self, client)

    def milliseconds(self) -> int:
        return round((EPOCH + self.simulation.now) * 1000)

    def _each_key(self, task: bytes, now: int = 0) -> Any:
        return self._control.ask(b"EVAL", self._walk, 0, task, now, *sorted(self.databases))

    def wipe(self) -> None:
        self.forget_clients(everyone=True)
        self._initial, self.databases = [], {0}
        self.restore()

    def remember(self) -> None:
        self._initial = self._each_key(b"dump")

    def restore(self) -> None:
        self.forget_clients(everyone=False)
        self._control.ask(b"FLUSHALL")
        for database, key, expiry, value in self._initial:
            self._control.ask(b"SELECT", database)
            self._control.ask(b"RESTORE", key, expiry, value, b"ABSTTL")
        self._rows = None

    def rows(self) -> tuple[str, ...]:
        if self._rows is None:
            self._rows = tuple(sorted(_row(*found) for found in self._each_key(b"read")))
        return self._rows

    def wrote(self, data: bytes) -> None:
        self._rows = None
        for other in self.in_use:
            if other.holds:
                other.saw = hash((other.saw, data))

    def clock_moved(self) -> None:
        self._each_key(b"expire", self.milliseconds() + _FAR)
        self.wrote(b"%d" % self.milliseconds())
        super().clock_moved()

    def close(self) -> None:
        self._control.close()
        self._scratch.close()


def _row(database: bytes, key: bytes, expiry: int, value: Any) -> str:
    prefix = "" if database == b"0" else f"database {database.decode()} "
    until = f" until {(expiry - _FAR) / 1000 - EPOCH:.3f} s" if expiry else ""
    return f"{prefix}{_text(key)} = {_text(value)}{until}"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    return repr(value.decode(errors="surrogateescape"))
