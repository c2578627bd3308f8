"""A client's connection to Redis. A command is a step; so is a whole script or transaction."""

import functools
import hashlib
import math
import re
import socket
from importlib.resources import files
from typing import TYPE_CHECKING

from attrs import frozen

from retryproof.errors import Inconclusive
from retryproof.simulation.backends.base import BEFORE, BEFORE_OR_AFTER
from retryproof.simulation.backends.redis import resp
from retryproof.simulation.backends.wire import Line, Request

if TYPE_CHECKING:
    from retryproof.simulation.backends.redis import Redis

_HOUSEKEEPING = b"AUTH HELLO CLIENT SELECT PING ECHO INFO COMMAND SCRIPT MULTI DISCARD QUIT".split()
_READS = b"GET MGET EXISTS TTL PTTL TIME TYPE HGET HMGET HGETALL HEXISTS SISMEMBER WATCH".split()
_TIMED = re.compile(rb"SET|GETEX|P?SETEX|P?EXPIRE(AT|TIME)?|P?TTL|TIME")
_BLOCKING = re.compile(rb"B[LR]POP|BRPOPLPUSH|BLMOVE|BZPOPM(IN|AX)")
_UNSUPPORTED = re.compile(rb"[PS]?SUBSCRIBE|MONITOR|FCALL(_RO)?|B[LZ]MPOP|HP?EXPIRE(AT)?|HSETEX")
_FORWARD = b"return redis.pcall(unpack(ARGV))"


@frozen
class _Command(Request):
    words: tuple[bytes, ...] = ()


class RedisLine(Line):
    request: _Command | None

    def __init__(self, backend: "Redis", client: socket.socket) -> None:
        super().__init__(client)
        self.backend = backend
        self._server = resp.Connection(backend.socket_path)
        self._queued: list[tuple[bytes, ...]] | None = None
        self._watching = self._gave_up = False

    @property
    def holds(self) -> bool:
        return self._watching

    def parse(self) -> _Command | None:
        try:
            arguments, end = resp.decode(self.inbox)
        except ValueError:
            return None
        data = bytes(self.inbox[:end])
        del self.inbox[:end]
        if not (arguments and isinstance(arguments, list)):
            raise EOFError
        name = arguments[0].upper()
        words = (name, *arguments[1:])
        if _UNSUPPORTED.fullmatch(name) or (name.startswith(b"XREAD") and b"BLOCK" in words):
            assert self.task
            place = self.backend.simulation.locate(self.task)
            raise Inconclusive(f"Redis's {name.decode()} is not simulated{place}")
        # Whether the server knows a script depends on earlier examples, so a miss is no step.
        missed = name.startswith(b"EVALSHA") and self._script(words) is None
        queued = self._queued is not None and name != b"EXEC"
        if name in _HOUSEKEEPING or missed or queued or name == b"UNWATCH":
            return _Command(data, words=words)
        shown = [(b"MULTI",), *self._queued, words] if self._queued else [words]
        text = "; ".join(map(_describe, shown))
        return _Command(data, text, BEFORE if name in _READS else BEFORE_OR_AFTER, words)

    def send(self, request: Request) -> None:
        """Redis answers at once, so `receive` does the sending, each time that it is asked."""

    def receive(self) -> bytes | None:
        assert self.request
        words, name = self.request.words, self.request.words[0]
        if self._queued is None and _BLOCKING.fullmatch(name):
            # In a transaction a blocking command returns nothing instead of waiting.
            multi, execute = resp.encode(b"MULTI"), resp.encode(b"EXEC")
            reply = self._server.exchange(multi, self.request.data, execute)
            reply = reply.removeprefix(b"*1\r\n")
            if resp.decode(reply)[0] is None and not self._gave_up:
                return None
            self._gave_up = False
            self.saw *= self._watching
        elif self._queued is not None and name not in (b"EXEC", b"DISCARD"):
            self._queued.append(words)
            return b"+QUEUED\r\n"
        else:
            # Queued commands are held back until now, so that they read the time of EXEC.
            batch = [*(self._queued or ()), words]
            reply = self._server.exchange(*map(self._on_virtual_time, batch))
            self._queued = [] if name == b"MULTI" and reply.startswith(b"+") else None
        self._follow(words)
        if self.request.faults == BEFORE_OR_AFTER:
            self.backend.wrote(self.request.data)
        return reply

    def _follow(self, words: tuple[bytes, ...]) -> None:
        if words[0] in (b"EXEC", b"DISCARD", b"UNWATCH", b"WATCH"):
            self._watching = words[0] == b"WATCH"
            self.saw *= self._watching
        elif words[0] == b"SELECT" and words[-1].isdigit() and int(words[-1]) < 16:
            self.backend.databases.add(int(words[-1]))
        elif words[0] == b"EVAL" or (words[0] == b"SCRIPT" and len(words) == 3):
            source = words[1 if words[0] == b"EVAL" else 2]
            self.backend.scripts[hashlib.sha1(source).hexdigest().encode()] = source

    def _script(self, words: tuple[bytes, ...]) -> bytes | None:
        if not words[0].startswith(b"EVAL") or len(words) < 3:
            return None
        return self.backend.scripts.get(words[1].lower()) if b"SHA" in words[0] else words[1]

    def _on_virtual_time(self, words: tuple[bytes, ...]) -> bytes:
        now = self.backend.milliseconds()
        if (script := self._script(words)) is not None:
            return resp.encode(b"EVAL", _with_clock(script), *words[2:], now)
        if _TIMED.fullmatch(words[0]):
            return resp.encode(b"EVAL", _with_clock(_FORWARD), 0, *words, now)
        return resp.encode(*words)

    def patience(self) -> float:
        assert self.request
        return float(self.request.words[-1]) or math.inf

    def give_up(self) -> None:
        self._gave_up = True

    def detach(self) -> None:
        self.broken |= self._watching or self._queued is not None
        self._watching = False


@functools.cache
def _with_clock(script: bytes) -> bytes:
    """The clock's code goes on one line, so that an error names the user's own line."""
    source = files(__package__).joinpath("clock.lua").read_bytes()
    clock = b" ".join(re.sub(rb"--.*", b"", source).split())
    if script.startswith(b"#!"):
        return script.replace(b"\n", b"\n" + clock, 1)
    return clock + script


def _describe(words: tuple[bytes, ...]) -> str:
    shown = (words[0], b"<script>", *words[3:]) if words[0].startswith(b"EVAL") else words
    return " ".join(word.decode(errors="replace") for word in shown)
