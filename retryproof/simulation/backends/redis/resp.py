"""Redis's wire format, versions 2 and 3."""

import socket
from typing import Any

from retryproof.errors import Inconclusive


def encode(*arguments: bytes | int) -> bytes:
    parts = (b"%d" % each if isinstance(each, int) else each for each in arguments)
    return b"*%d\r\n" % len(arguments) + b"".join(b"$%d\r\n%b\r\n" % (len(it), it) for it in parts)


def decode(buffer: bytes | bytearray, start: int = 0) -> tuple[Any, int]:
    """A value and where it ends. Raises ValueError while it is incomplete."""
    end = buffer.index(b"\r\n", start) + 2
    kind, head = buffer[start], bytes(buffer[start + 1 : end - 2])
    if kind == ord("_") or (kind in b"$*" and head == b"-1"):
        return None, end
    if kind in b"$=!":
        stop = end + int(head)
        return bytes(buffer[end:stop]), buffer.index(b"\r\n", stop) + 2
    if kind in b"*~>%":
        items = []
        for _ in range(int(head) * (2 if kind == ord("%") else 1)):
            item, end = decode(buffer, end)
            items.append(item)
        return items, end
    return (int(head) if kind == ord(":") else head), end


class Connection:
    def __init__(self, address: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._buffer = bytearray()
        try:
            self._socket.connect(address)
        except OSError:
            self.close()
            raise
        self._socket.settimeout(30)

    def exchange(self, *commands: bytes) -> bytes:
        """Send the commands, and return the reply to the last."""
        self._socket.sendall(b"".join(commands))
        return [self._reply() for _ in commands][-1]

    def ask(self, *arguments: bytes | int) -> Any:
        reply = self.exchange(encode(*arguments))
        if reply.startswith(b"-"):
            raise Inconclusive(f"Redis refused {arguments[0]!r}: {reply.decode().strip()}")
        return decode(reply)[0]

    def _reply(self) -> bytes:
        while True:
            try:
                end = decode(self._buffer)[1]
                break
            except ValueError:
                self._buffer += self._receive()
        reply = bytes(self._buffer[:end])
        del self._buffer[:end]
        return reply

    def _receive(self) -> bytes:
        try:
            if data := self._socket.recv(1 << 16):
                return data
        except TimeoutError:
            pass
        raise Inconclusive("the Redis server does not answer")

    def close(self) -> None:
        self._socket.close()

    __del__ = close
