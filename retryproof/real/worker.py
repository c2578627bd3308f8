"""The program that a real worker runs. It holds the code under test, and nothing of the world.

Each of its threads has a twin in the scheduler's process, and stops whenever that twin does.
"""

import _thread
import asyncio
import contextlib
import functools
import gc
import inspect
import logging
import pickle
import posix
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any, NoReturn

import time_machine
from opentelemetry.sdk.trace import ReadableSpan

from retryproof import worlds
from retryproof.agents import Agent, Provider, sockets
from retryproof.agents.interface import is_asynchronous
from retryproof.errors import Inconclusive
from retryproof.interface import Env
from retryproof.model.faults import Fault
from retryproof.real import messages
from retryproof.real.link import Link, Peer, Remote
from retryproof.real.shared import SharedObjects
from retryproof.search.subjects import adapter_of, load
from retryproof.simulation import loops, patches, threads
from retryproof.simulation.isolation import Isolation
from retryproof.simulation.scheduler import EPOCH, Simulation
from retryproof.simulation.stage import Stage
from retryproof.simulation.tasks import Process, Task, here
from retryproof.worlds import observer


class _Store:
    """The part of a backend that the code's own SQLite connections report to."""

    def __init__(self, scheduler: "_Scheduler", launch: messages.Launch) -> None:
        self.env, self.preempts_lines = Env(launch.dsn), launch.preempts_lines
        self.connections: weakref.WeakSet[Any] = weakref.WeakSet()
        self.changes = self.touches = 0
        self._scheduler = scheduler

    def wrote(self, **what: Any) -> None:
        self._scheduler.tell("simulation.backend.wrote", **what)

    def rows(self) -> None:
        """Only the scheduler reads the store."""


class _Simulation(Simulation):
    scheduler: "_Scheduler"

    def note(self, *entry: Any, **named: Any) -> None:
        self.scheduler.tell("simulation.note", *entry, **named)

    def task_ended(self, task: Task) -> None:
        """Its twin ends too, and says so."""


class _Scheduler(Peer):
    is_scheduler = True

    def __init__(self, door: socket.socket, launch: messages.Launch) -> None:
        self._door = door
        adapter = adapter_of(load(launch.target))
        self.store = _Store(self, launch)
        super().__init__([observer.tracer()])
        cited = worlds.named(launch.world).cited(adapter)
        clock = time_machine.travel(EPOCH, tick=False).start()
        self.stage = Stage(adapter, cited, self.store, clock)  # type: ignore[arg-type]
        simulation = self.simulation = _Simulation(self.stage, explain=True)
        simulation.scheduler = self
        simulation.on_lock_timeout = lambda process: self.ask(messages.lock_timed_out)
        simulation.on_span = self._export
        self.process = simulation.processes[launch.name] = Process(
            simulation, launch.name, launch.life
        )
        self._shared = SharedObjects(simulation)
        self._store_was = (0, 0)
        self._loop_thread: threading.Thread | None = None

    def tell(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a method that the running thread's twin has, or that it leads to."""
        return self.ask(messages.through_task, method, *args, **kwargs)

    def open_link(self) -> Link:
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._door, [b"."], [theirs.fileno()])
        return Link(self, ours.detach())

    def news(self) -> messages.FromWorker:
        connections = self.store.connections
        changed = self._store_was != (self.store.changes, len(connections))
        holds = any(each.level for each in connections)
        try:
            return messages.FromWorker(changed, holds, self.process.line, self._shared.describe())
        except Inconclusive as reason:
            return messages.FromWorker(changed, holds, None, [], str(reason))

    def hear(self, news: messages.ToWorker) -> None:
        simulation, known = self.simulation, self.simulation.processes
        simulation.now, self.store.changes = news.now, news.changes
        simulation.processes = {
            name: known[name]
            if name in known and known[name].life == life
            else Process(simulation, name, life)
            for name, life in news.living.items()
        }
        self._store_was = (self.store.changes, len(self.store.connections))
        self.stage.enter(self.process, EPOCH + news.now + news.skew)
        self._shared.adopt(news.shared)

    def gone(self, *, awaited: bool = False) -> NoReturn:
        posix._exit(0)

    def _export(self, process: Process, span: ReadableSpan) -> None:
        self.ask(messages.span_ended, messages.flatten(span))

    def build_adapter(self, service: Remote | None) -> Any:
        """`service` is the provider that an agent's tools reach."""
        self.process.own[Provider] = service
        if is_asynchronous(self.stage.adapter):
            asyncio.set_event_loop(self._loop)
        return self.stage.adapter(self.stage.env)

    # Coroutines. The worker's event loop has a thread, and so runs on between calls.

    @functools.cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.new_event_loop()

    def outgoing(self, result: Any) -> Any:
        if inspect.isawaitable(result):
            result = self._finish(self._loop, result)
        gc.collect(0)  # A connection that the call has dropped would soon be collected.
        return result

    def _finish(self, loop: asyncio.AbstractEventLoop, awaitable: Any) -> Any:
        assert here.task
        if not self._loop_thread:
            self._loop_thread = threading.Thread(target=loop.run_forever)
            self._loop_thread.start()
        future = asyncio.run_coroutine_threadsafe(messages.awaited(awaitable), loop)
        here.task.wait(future.done)
        return future.result()

    async def await_remote(self, coroutine: Remote) -> Any:
        """A thread waits for the world's coroutine, so that the loop runs on meanwhile."""
        outcome = SimpleNamespace(done=False, value=None, error=None)
        assert here.task
        line = here.task.where

        def wait() -> None:
            assert here.task
            here.task.line = line
            try:
                outcome.value = coroutine.run()
            except BaseException as error:
                outcome.error = error
            outcome.done = True

        threading.Thread(target=wait).start()
        try:
            await loops.until(lambda: outcome.done)
        except asyncio.CancelledError:
            coroutine.cancel()
            raise
        if outcome.error:
            raise outcome.error
        return outcome.value


class _Ports(set[int]):
    def add(self, port: int) -> None:
        if port not in self:
            super().add(port)
            _scheduler().tell("polled_ports.add", port)


class _Thread(Task):
    def __init__(self, process: Process, target: Callable[[], object]) -> None:
        super().__init__(process, target)
        self.polled_ports = _Ports()
        self.link = _scheduler().links[self] = _scheduler().open_link()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "line" and value:
            # At once, because the relay may find this thread inside its driver.
            self.link.ask(messages.reached, value)

    def pause(
        self, kind: str, text: str, faults: tuple[Fault, ...] = (), detail: Hashable = None
    ) -> Fault | None:
        fault: Fault | None = _scheduler().tell("pause", kind, text, faults)
        return fault

    def wait(self, ready: Callable[[], object], timeout: float | None = None) -> bool:
        return bool(ready() or _scheduler().tell("wait", lambda: bool(ready()), timeout))

    def adopt_thread(self) -> Callable[[], None]:
        _scheduler().ask(messages.thread_started, self._main)
        return self.link.serve_one


class _RawThread(_Thread):
    """A task that comes with no `threading.Thread`."""

    def __init__(self, process: Process, target: Callable[[], object]) -> None:
        super().__init__(process, target)
        _thread.start_new_thread(self.adopt_thread(), ())


def _scheduler() -> _Scheduler:
    scheduler: _Scheduler = messages.side.peer
    return scheduler


def _outlive_nobody(door: socket.socket) -> None:
    door.recv(1)
    posix._exit(0)


def main() -> None:
    launch: messages.Launch = pickle.load(sys.stdin.buffer)
    door = socket.socket(fileno=launch.door)
    threading.Thread(target=_outlive_nobody, args=(door,), daemon=True).start()
    logging.disable()
    scheduler = messages.side.peer = _Scheduler(door, launch)
    threads.Task, sockets.Task = _Thread, _RawThread  # type: ignore[attr-defined]

    def serve() -> None:
        while True:
            first.link.serve_one()

    is_agent = issubclass(scheduler.stage.adapter, Agent)
    with sockets.installed() if is_agent else contextlib.nullcontext(), patches.installed():
        # With one process nothing is swapped. This makes locks from import time cooperate.
        Isolation(scheduler.stage.scope)
        first = _Thread(scheduler.process, serve)
        first._main()


if __name__ == "__main__":
    main()
