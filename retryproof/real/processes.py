"""A simulation in which the code under test runs in real processes, and a crash is a SIGKILL.

The world, the scheduler, the relay and the clock are the usual ones. Where the world builds the
adapter or its runner, it gets a handle on one that lives in the worker's own process.
"""

import asyncio
import functools
import inspect
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from retryproof.agents import Provider
from retryproof.errors import Inconclusive
from retryproof.interface import Adapter
from retryproof.real import messages
from retryproof.real.link import Link, Peer
from retryproof.real.shared import SharedObjects
from retryproof.simulation.backends.sqlite import SQLite
from retryproof.simulation.scheduler import Simulation
from retryproof.simulation.stage import Stage
from retryproof.simulation.tasks import Place, Process, Task, here
from retryproof.worlds import observer

_STARTUP = 120.0


class RealStage(Stage):
    """An ordinary stage, except within `with stage.real(target)`."""

    target: str | None = None
    world = ""

    @contextmanager
    def real(self, target: str, world: str) -> Iterator[None]:
        """`target` is the text from which a new process finds the adapter."""
        adapter = self.adapter
        self.adapter, self.target, self.world = _handle_on(adapter), target, world
        try:
            yield
        finally:
            self.adapter, self.target = adapter, None

    def simulation(self, *, explain: bool = False) -> Simulation:
        simulation = super().simulation(explain=explain)
        if self.target is None:
            return simulation
        simulation.close()
        return RealSimulation(self, explain=explain)


def ask(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function in the process of the worker that is running."""
    task = here.task
    assert task and isinstance(task.simulation, RealSimulation)
    return task.simulation.child_of(task).ask(function, *args, **kwargs)


def _handle_on(adapter: type[Adapter]) -> type[Adapter]:
    """A class that declares what the adapter does, and is instantiated in another process."""

    def new(cls: type, env: object) -> Any:
        assert here.task
        return ask(messages.build_adapter, here.task.process.own.get(Provider))

    members: dict[str, Any] = {"__new__": new, "__module__": adapter.__module__}
    for member in messages.RUNNERS:
        members[member] = staticmethod(functools.partial(ask, messages.build_runner, member))
    return type(adapter.__name__, (adapter,), members)


class RealSimulation(Simulation):
    stage: RealStage

    def __init__(self, stage: RealStage, *, explain: bool = False) -> None:
        super().__init__(stage, explain=explain)
        self.shared = SharedObjects(self)
        self.children: dict[Process, _Child] = {}
        self.killed: list[int] = []
        """The ids of the processes that a SIGKILL ended in mid-example."""
        self._starting = False

    def child_of(self, task: Task) -> "_Child":
        if task.process not in self.children:
            self._starting, here.task = True, None  # The real clock and locks, meanwhile.
            try:
                child = self.children[task.process] = _Child(self, task.process)
                link = child.accept_link()
            finally:
                self._starting, here.task = False, task
            child.links[task] = link or child.gone()
        return self.children[task.process]

    def add_twin(self, process: Process, body: Any) -> None:
        child = self.children[process]
        link = child.accept_link() or child.gone()
        child.links[Task(process, body)] = link

    def crash(self, process: Process) -> None:
        process.alive = False
        if child := self.children.get(process):
            if child.kill() != -signal.SIGKILL:
                raise child.death()
            self.killed.append(child.popen.pid)
        super().crash(process)

    def run(self, task: Task, release: Callable[[], object] | None = None) -> None:
        # It is the worker that is inside a driver, never its twin.
        super().run(task, None if task.killed else release)

    def close(self) -> None:
        for process, child in self.children.items():
            process.alive = False
            child.kill()
        try:
            super().close()
        finally:
            for child in self.children.values():
                child.close()

    def _watch(self, task: Task) -> None:
        deadline = time.monotonic() + _STARTUP
        while self._starting and time.monotonic() < deadline:
            if self.backend.wait(task, 0.1):
                return
        super()._watch(task)

    def _stack(self, task: Task) -> list[Place]:
        return [task.where] if task.where else []


class _Child(Peer):
    def __init__(self, simulation: RealSimulation, process: Process) -> None:
        stage, backend = simulation.stage, simulation.backend
        super().__init__([observer.tracer()])
        self._simulation, self._process = simulation, process
        self._connections = _Connections(backend, process)
        self._door, door = socket.socketpair()
        assert stage.target
        launch = messages.Launch(
            door.fileno(),
            stage.target,
            stage.world,
            backend.env.dsn,
            backend.preempts_lines,
            process.name,
            process.life,
        )
        with door:
            self.popen = subprocess.Popen(
                [sys.executable, "-P", "-m", "retryproof.real.worker"],
                stdin=subprocess.PIPE,
                stdout=2,  # What the code prints must stay out of a JSON report.
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[door.fileno()],
                start_new_session=True,
            )
        assert self.popen.stdin
        with self.popen.stdin as stdin:
            pickle.dump(launch, stdin)

    def accept_link(self) -> Link | None:
        _, descriptors, _, _ = socket.recv_fds(self._door, 1, 1)
        return Link(self, descriptors[0]) if descriptors else None

    def kill(self) -> int:
        self.popen.kill()
        return self.popen.wait()

    def close(self) -> None:
        self._door.close()
        for link in self.links.values():
            link.connection.close()

    def death(self) -> Inconclusive:
        return Inconclusive(f"the process of worker {self._process.name} ended by itself")

    def gone(self, *, awaited: bool = False) -> NoReturn:
        task = here.task
        if task and not self._process.alive:
            if awaited or not task.killed:
                task._baton.acquire()  # As frozen as any crashed thread, until the example ends.
            task.check_alive()
        error = self._simulation.fatal = self._simulation.fatal or self.death()
        raise error

    def news(self) -> messages.ToWorker:
        simulation = self._simulation
        living = {name: process.life for name, process in simulation.processes.items()}
        changes = getattr(simulation.backend, "changes", 0)
        return messages.ToWorker(
            simulation.now, self._process.skew, living, changes, simulation.shared.describe()
        )

    def hear(self, news: messages.FromWorker) -> None:
        if news.problem:
            error = self._simulation.fatal = Inconclusive(news.problem)
            raise error
        self._process.line = news.line
        self._connections.update(news)
        self._simulation.shared.adopt(news.shared)

    def outgoing(self, result: Any) -> Any:
        return messages.Pending(_Coroutine(result)) if inspect.iscoroutine(result) else result


class _Coroutine:
    """One of the world's, such as an async effect, run by the twin of whoever awaits it."""

    def __init__(self, coroutine: Any) -> None:
        self._loop = asyncio.new_event_loop()
        self._job = self._loop.create_task(coroutine)

    def run(self) -> Any:
        return self._loop.run_until_complete(self._job)

    def cancel(self) -> None:
        self._loop.call_soon_threadsafe(self._job.cancel)


class _Connections:
    """To a SQLite backend, this is one connection that stands for all those of a worker."""

    inherited = False

    def __init__(self, backend: Any, process: Process) -> None:
        self._backend, self.process, self.level = backend, process, ""
        if isinstance(backend, SQLite):
            self._backend.connections.add(self)

    def update(self, news: messages.FromWorker) -> None:
        self.level = "write" if news.holds else ""
        if news.changed:
            self._backend.changes += 1

    def drop(self, *, keep: bool = False) -> None:
        self.level = ""
        self._backend.changes += 1
        self._backend.connections.discard(self)
