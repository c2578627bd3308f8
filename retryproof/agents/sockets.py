"""Loopback connections whose blocking reads wait on the virtual clock.

The bytes cross a real socket, so any client written on `socket` or asyncio works, and its
timeouts fire as they would in life. The server's end is a thread of the client's own process.
"""

import _socket
import contextlib
import functools
import ipaddress
import select
import socket
import struct
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from retryproof.errors import UsageError
from retryproof.simulation.tasks import Task, here

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_servers: dict[int, tuple[socket.socket, Callable[[socket.socket], object]]] = {}
_ends: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()
_resolve = socket.getaddrinfo


def listen(serve: Callable[[socket.socket], object]) -> int:
    """Returns the port. Only simulated processes are ever served."""
    listener = socket.create_server(("127.0.0.1", 0))
    port: int = listener.getsockname()[1]
    _servers[port] = listener, serve
    return port


def readable(end: socket.socket) -> bool:
    if end.fileno() < 0:
        return True
    poll = select.poll()
    poll.register(end, select.POLLIN)
    return bool(poll.poll(0))


def reset(end: socket.socket) -> None:
    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)


def is_local(host: object) -> bool:
    name = host.decode() if isinstance(host, bytes) else host
    try:
        return name in (None, "", "localhost") or ipaddress.ip_address(str(name)).is_loopback
    except ValueError:
        return False


def _keep_local(host: object) -> None:
    if here.task and not is_local(host):
        simulation = here.task.simulation
        error = simulation.fatal = UsageError(
            f"the agent reaches for {host!r}{simulation.locate(here.task)}; under test it must "
            "use a scripted model, and env.provider"
        )
        raise error


def _getaddrinfo(host: Any, *arguments: Any, **options: Any) -> Any:
    _keep_local(host)
    return _resolve(host, *arguments, **options)


def _connect(client: socket.socket, address: Any) -> None:
    task = here.task
    if task is None or client.family == socket.AF_UNIX:
        return _socket.socket.connect(client, address)
    _keep_local(address[0])
    if client.family != socket.AF_INET or address[1] not in _servers:
        return _socket.socket.connect(client, address)
    task.check_alive()
    listener, serve = _servers[address[1]]
    timeout = client.gettimeout()
    client.setblocking(True)  # So that the connection is made before any other task runs.
    try:
        _socket.socket.connect(client, address)
    finally:
        client.settimeout(timeout)
    server, peer = listener.accept()
    while peer != client.getsockname():  # Any local user can reach the port.
        server.close()
        server, peer = listener.accept()
    for end in (client, server):
        # A delayed segment would arrive at a step that differs from run to run.
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _ends.add(end)
    Task(task.process, functools.partial(_serve, serve, server))
    return None


def _serve(serve: Callable[[socket.socket], object], server: socket.socket) -> None:
    with server:
        serve(server)


def _patient(read: Callable[..., Any]) -> Callable[..., Any]:
    def wait_and_read(end: socket.socket, *arguments: Any, **options: Any) -> Any:
        waits = here.task and end in _ends and end.gettimeout() != 0
        if waits and here.task and not here.task.wait(lambda: readable(end), end.gettimeout()):
            raise TimeoutError("timed out")
        return read(end, *arguments, **options)

    return wait_and_read


_METHODS = {
    "connect": _connect,
    "recv": _patient(_socket.socket.recv),
    "recv_into": _patient(_socket.socket.recv_into),
}


@contextlib.contextmanager
def installed() -> Iterator[None]:
    with (
        mock.patch.multiple(socket.socket, **_METHODS),  # type: ignore[call-overload]
        mock.patch.object(socket, "getaddrinfo", _getaddrinfo),
    ):
        yield
