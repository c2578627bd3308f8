"""A relay between any driver and a real server, which makes each request a step.

Faults: the connection is cut before a request reaches the server, or after the server has
answered it. The scheduler's own thread pumps the relay while a task runs.
"""

import contextlib
import functools
import gc
import math
import os
import secrets
import select
import socket
import struct
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable

from attrs import frozen

from retryproof.model.faults import Fault
from retryproof.simulation.backends.base import Backend
from retryproof.simulation.scheduler import interrupt
from retryproof.simulation.tasks import Point, Process, Task

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
"""Spares the machine a port in TIME_WAIT for each of many thousands of connections."""


@frozen
class Request:
    data: bytes
    text: str = ""
    faults: tuple[Fault, ...] | None = None
    """None for housekeeping that no other process can notice, which is not a step."""


class Line(ABC):
    """One client's connection. A subclass speaks the protocol."""

    def __init__(self, client: socket.socket) -> None:
        self.client = client
        self.port = 0
        self.inbox, self.outbox = bytearray(), bytearray()
        self.task: Task | None = None
        """Who last used the line."""
        self.blocks = False
        """Whether that task is stuck in its driver until the reply comes."""
        self.request: Request | None = None
        self.point: Point | None = None
        self.lose_reply = False
        self.broken = False
        self.saw = 0
        """A digest of what shaped the state that the server keeps for this line alone."""

    @abstractmethod
    def parse(self) -> Request | None:
        """Take a complete request from the inbox. Raises EOFError if the client is leaving."""

    @abstractmethod
    def send(self, request: Request) -> None: ...

    @abstractmethod
    def receive(self) -> bytes | None:
        """The whole reply, or None while the server makes the request wait."""

    @abstractmethod
    def detach(self) -> None:
        """Have the server forget the client, as it does when a connection drops."""

    @property
    @abstractmethod
    def holds(self) -> bool: ...

    def patience(self) -> float:
        """Virtual seconds after which a waiting request gives up."""
        return math.inf

    def give_up(self) -> None:  # noqa: B027
        """Make the next `receive` end the wait."""

    @property
    def process(self) -> Process:
        assert self.task
        return self.task.process

    def flush(self) -> None:
        with contextlib.suppress(OSError):  # A client that has gone is noticed on the next read.
            self.client.sendall(self.outbox)
        self.outbox.clear()


class Relay(Backend):
    def __init__(self) -> None:
        super().__init__()
        self.secret = secrets.token_hex(12)
        """Any local user can reach the port, so a client must know this."""
        self.waiters: list[Line] = []
        self.in_use: dict[Line, None] = {}
        self._lines: dict[int, Line] = {}
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = "{}:{}".format(*self._listener.getsockname())
        self._heard, self._rung = os.pipe()
        self._poll = select.poll()
        self._poll.register(self._listener, select.POLLIN)
        self._poll.register(self._heard, select.POLLIN)
        self._unchecked: list[Line] = []
        """Waiters that may have been released."""
        self._refusals = 0

    @abstractmethod
    def open_line(self, client: socket.socket) -> Line: ...

    def parked(self, line: Line) -> None:
        """A request has been found waiting."""

    def forget_clients(self, *, everyone: bool) -> None:
        if len(self._lines) > 100:  # Most are garbage, and each takes two file descriptors.
            gc.collect()
        for line in list(self._lines.values()) if everyone else ():
            self._close(line)

    def fingerprint(self) -> Hashable:
        private = sorted((line.process.name, line.saw) for line in self.in_use if line.saw)
        queue = [line.process.name for line in self.waiters]
        return super().fingerprint(), tuple(private), tuple(queue)

    def holds(self, process: Process) -> bool:
        return any(
            line.process is process and (line.holds or line in self.waiters) for line in self.in_use
        )

    def disconnect(self, process: Process) -> None:
        """The client's end stays open, so that a crashed thread stays frozen in its driver."""
        for line in [line for line in self.in_use if line.process is process]:
            line.broken = line.request is not None
            self._detach(line)

    def unblocker(self, task: Task) -> Callable[[], object] | None:
        self._refusals = 0
        line = next((it for it in self._lines.values() if it.blocks and it.task is task), None)
        return functools.partial(self._close, line) if line else None

    def clock_moved(self) -> None:
        self._unchecked = list(self.waiters)

    def recheck(self, line: Line) -> None:
        self._unchecked.insert(0, line)

    def resume_waiters(self) -> bool:
        while self._unchecked:
            line = self._unchecked.pop(0)
            if line not in self.waiters:
                continue
            if line.process.timers[line] <= self.simulation.now:
                line.give_up()
            if self._collect(line):
                self._resume(line)
                return True
        return False

    def ring(self) -> None:
        os.write(self._rung, b".")

    def wait(self, task: Task, timeout: float) -> bool:
        stopped, deadline = False, time.monotonic() + timeout
        deferred: dict[Line, None] = {}
        while events := self._poll.poll(0 if stopped else timeout * 1000):
            for descriptor, _ in events:
                if descriptor == self._heard:
                    stopped = bool(os.read(descriptor, 64))
                elif descriptor == self._listener.fileno():
                    self._accept(task)
                elif (line := self._lines.get(descriptor)) and self._read(line):
                    # An event loop runs on after it has sent, so its replies wait until it rests.
                    if stopped or line.port in task.polled_ports:
                        deferred[line] = None
                    elif self._serve(line, task):
                        stopped = line.blocks = True
            if not stopped and time.monotonic() > deadline:
                break
        for line in deferred:
            self._serve(line, task)
        return stopped

    def _accept(self, task: Task) -> None:
        client, (_, port) = self._listener.accept()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        line = self._lines[client.fileno()] = self.open_line(client)
        line.port = port
        self._poll.register(client, select.POLLIN)

    def _read(self, line: Line) -> bool:
        try:
            data = line.client.recv(1 << 16, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._close(line)
        line.inbox += data
        return bool(data)

    def _serve(self, line: Line, task: Task) -> bool:
        """Answer what needs no step. Returns whether a request is left unanswered."""
        if task.killed or line.broken:
            self._close(line)
            self._refusals += task.killed
            if task.killed and self._refusals > 20:
                interrupt(task)
            return False
        line.task = task
        if self._advance(line):
            return True
        self._release(line)
        return False

    def _advance(self, line: Line) -> bool:
        assert line.task
        while line.request is None:
            try:
                request = line.request = line.parse()
            except EOFError:
                line.broken = True
                return False
            if request is None:
                return False
            self.in_use[line] = None
            if request.faults is None or line.process.quiet:
                self._execute(line)
            else:
                proceed = functools.partial(self._proceed, line)
                line.point = Point("statement", request.text, request.faults, proceed)
                line.task.offer(line.point)
        return True

    def _proceed(self, line: Line, fault: Fault | None) -> None:
        line.point, line.lose_reply = None, fault is not None
        if fault is Fault.STORE_RESET or self._execute(line):
            self._resume(line)

    def _execute(self, line: Line) -> bool:
        assert line.request
        self.touches += line.request.faults is not None
        line.send(line.request)
        return self._collect(line)

    def _collect(self, line: Line) -> bool:
        assert line.request and line.task
        reply = line.receive()
        if reply is None:
            if line not in self.waiters:
                self.waiters.append(line)
                # A statement that has waited for a row locks it, even if it no longer matches.
                line.saw = hash((line.saw, "waited"))
                line.process.timers[line] = self.simulation.after(line.patience())
                self.simulation.note(line.process.name, "wait", "waits for a lock", line.task.where)
            self.parked(line)
            return False
        self._stop_waiting(line)
        if line.request.faults is not None:
            line.process.observe(reply)
        line.request = None
        line.outbox += reply
        return True

    def _resume(self, line: Line) -> None:
        if line.lose_reply:
            line.broken = True
            line.outbox.clear()
            self._detach(line)
        elif self._advance(line):
            return
        if line.blocks and line.task:
            self.simulation.run(line.task, functools.partial(self._release, line))
        else:
            self._release(line)

    def _release(self, line: Line) -> None:
        line.blocks = False
        if line.outbox:
            line.flush()
        if line.broken:
            self._close(line)

    def _stop_waiting(self, line: Line) -> None:
        if line in self.waiters:
            self.waiters.remove(line)
            del line.process.timers[line]
        self._unchecked = list(self.waiters)

    def _detach(self, line: Line) -> None:
        if line in self.in_use:
            del self.in_use[line]
            if line.point in line.process.points:
                line.process.points.remove(line.point)
            line.detach()
            self._stop_waiting(line)
            line.request, line.point, line.saw = None, None, 0

    def _close(self, line: Line) -> None:
        self._detach(line)
        if self._lines.pop(line.client.fileno(), None):
            self._poll.unregister(line.client)
            line.client.close()
        line.broken, line.blocks = True, False
