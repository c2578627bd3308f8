"""The Redis that is never killed: it holds the work queue, the history and outside effects."""

import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

from retryproof.simulation.backends.redis import resp

WORK, URGENT = b"work", b"urgent"
"""The streams. A copy of a request is urgent, so that it races the original."""
_GROUP = b"workers"
_REDELIVERY_MILLISECONDS = 1000
_PAGE = 200
_ACKNOWLEDGE = b"redis.call('XACK', KEYS[1], unpack(ARGV)) redis.call('XDEL', KEYS[1], ARGV[2])"
_LAND = b"redis.call('SADD', KEYS[1], ARGV[1]) return redis.call('RPUSH', KEYS[2], ARGV[2])"


class Delivery(NamedTuple):
    stream: bytes
    id: bytes
    message: Any
    again: bool


class Broker:
    """One process's connection. The server is private to us, which makes its pickles ours."""

    def __init__(self, address: str, password: str) -> None:
        self._server = resp.Connection(address)
        self.ask = self._server.ask
        self.ask(b"AUTH", password.encode())
        self._cursor = b"0"

    def close(self) -> None:
        self._server.close()

    # The queue.

    def create_streams(self) -> None:
        for stream in (URGENT, WORK):
            self.ask(b"XGROUP", b"CREATE", stream, _GROUP, 0, b"MKSTREAM")

    def submit(self, message: object, stream: bytes = WORK) -> None:
        self.ask(b"XADD", stream, b"*", b"message", pickle.dumps(message))

    def take(self, consumer: bytes) -> Iterator[Delivery]:
        """Something that nobody has acknowledged for a while, and then whatever is new."""
        claim = (_GROUP, consumer, _REDELIVERY_MILLISECONDS, self._cursor, b"COUNT", 1)
        self._cursor, claimed, *_ = self.ask(b"XAUTOCLAIM", WORK, *claim)
        for name, (_, data) in claimed:
            yield Delivery(WORK, name, pickle.loads(data), again=True)
        read = (b"GROUP", _GROUP, consumer, b"COUNT", 1, b"BLOCK", 100)
        found = self.ask(b"XREADGROUP", *read, b"STREAMS", URGENT, WORK, b">", b">")
        for stream, [(name, (_, data))] in found or ():
            yield Delivery(stream, name, pickle.loads(data), again=False)

    def acknowledge(self, delivery: Delivery) -> None:
        """In one step, or a kill could leave an entry that looks undelivered for ever."""
        self.ask(b"EVAL", _ACKNOWLEDGE, 1, delivery.stream, _GROUP, delivery.id)

    def backlog(self) -> tuple[int, int]:
        """How much work is unacknowledged, and how much of that has not been delivered yet."""
        waiting, delivered = self.ask(b"XLEN", WORK), self.ask(b"XPENDING", WORK, _GROUP)[0]
        return waiting, waiting - delivered

    # The history. One list gives the events of all processes one order.

    def record(self, *events: object) -> None:
        if events:
            self.ask(b"RPUSH", b"history", *map(pickle.dumps, events))

    def land(self, key: str, event: object) -> None:
        """Make an outside effect: it can be looked up exactly when the history has it."""
        self.ask(b"EVAL", _LAND, 2, b"effects", b"history", key.encode(), pickle.dumps(event))

    def has_landed(self, key: str) -> bool:
        return bool(self.ask(b"SISMEMBER", b"effects", key.encode()))

    def recorded(self) -> Iterator[Any]:
        for start in range(0, self.ask(b"LLEN", b"history"), _PAGE):
            yield from map(pickle.loads, self.ask(b"LRANGE", b"history", start, start + _PAGE - 1))

    def count(self, what: str) -> None:
        self.ask(b"HINCRBY", b"counts", what.encode(), 1)

    def counts(self) -> dict[str, int]:
        flat = self.ask(b"HGETALL", b"counts")
        return {name.decode(): int(n) for name, n in zip(flat[::2], flat[1::2], strict=True)}
