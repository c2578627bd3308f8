"""Simulated processes and their threads. The threads are real, and run one at a time."""

import _thread
import asyncio
import math
import random
import threading
import zlib
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from attrs import define

from retryproof.model.faults import Fault

if TYPE_CHECKING:
    from retryproof.simulation.scheduler import Simulation

Place = tuple[str, int]
"""A file and a line."""
_FIRST_PID = 1 << 23
"""Above any real process id."""


class Killed(BaseException):
    """Unwinds a thread once its example is over, when nothing that it does can matter."""


@define(eq=False)
class Point:
    """Something that a process is about to do, once the driver lets it."""

    kind: str
    text: str
    faults: tuple[Fault, ...]
    proceed: Callable[[Fault | None], None]
    where: Place | None = None


class Process:
    def __init__(self, simulation: "Simulation", name: str, life: int) -> None:
        self.simulation = simulation
        self.name = name
        self.life = life
        """How many processes of this name came before."""
        self.alive = True
        self.tasks: list[Task] = []
        self.points: list[Point] = []
        self.quiet = False
        """While set, the process stops at no point."""
        self.free_lines = 0
        """Steps that the driver has granted ahead; see `World.run_on`."""
        self.locks: dict[object, Callable[[], None]] = {}
        """The locks that it holds, each with the way to release it."""
        self.own: dict[object, Any] = {}
        """Its own copies of module-level locks and caches."""
        self.globals: dict[int, Any] = {}
        self.given: dict[int, object] = {}
        """By id, the arguments of its call. No other process changes them."""
        self.timers: dict[object, float] = {}
        """When each of its requests that the store keeps waiting will give up."""
        self.skew = 0.0
        """A few microseconds, so that no two calls read the very same time."""
        self.line: Place | None = None
        self.digest = hash((name, life))
        self.last_saw: Hashable = None
        self.blind = False
        """Set while it cannot read a memory store without first stopping at a point."""

    @cached_property
    def random(self) -> random.Random:
        return random.Random(f"{self.name}/{self.life}")

    @cached_property
    def pid(self) -> int:
        return _FIRST_PID + zlib.crc32(f"{self.name}/{self.life}".encode()) % _FIRST_PID

    def observe(self, *facts: Hashable) -> None:
        """Fold in an input or an output. Equal digests mean equal local states."""
        self.digest = hash((self.digest, facts))

    def next_deadline(self) -> float:
        return min([math.inf, *self.timers.values(), *(task.deadline for task in self.tasks)])


class Task:
    def __init__(self, process: Process, target: Callable[[], object]) -> None:
        self.process = process
        self.simulation = process.simulation
        self.ready: Callable[[], object] | None = lambda: True
        """While the task waits: whether it can go on."""
        self.deadline = math.inf
        self.ident: int | None = None
        self.killed = False
        self.done = False
        self.line: Place | None = None
        self.loops: list[asyncio.AbstractEventLoop] = []
        self.polled_ports: set[int] = set()
        """Local ports of the sockets that its event loops have waited on."""
        self._target = target
        self._fault: Fault | None = None
        self._baton = _thread.allocate_lock()
        self._baton.acquire()
        self.release: Callable[[], object] = self._launch
        self.is_main = not process.tasks
        process.tasks.append(self)

    @property
    def where(self) -> Place | None:
        return self.line or self.process.line

    def pause(
        self, kind: str, text: str, faults: tuple[Fault, ...] = (), detail: Hashable = None
    ) -> Fault | None:
        """Stop before a step, and return the fault that the driver chose for it."""
        self.check_alive()
        if self.process.quiet:
            return None
        if self.process.free_lines and kind == "line" and self.simulation.is_still(self.process):
            self.process.free_lines -= 1
            return None
        self.offer(Point(kind, text, faults, self._proceed), detail)
        self._yield()
        return self._fault

    def offer(self, point: Point, detail: Hashable = None) -> None:
        point.where = self.where
        self.process.observe(point.text, detail)
        self.process.points.append(point)

    def wait(self, ready: Callable[[], object], timeout: float | None = None) -> bool:
        """Block until `ready`, or for `timeout` virtual seconds. Returns whether it is ready."""
        self.check_alive()
        if ready():
            return True
        if timeout is not None:
            self.deadline = self.simulation.after(timeout)
        self.ready = ready
        self._yield()
        return bool(ready())

    def check_alive(self) -> None:
        if self.killed:
            raise Killed

    def adopt_thread(self) -> Callable[[], None]:
        """The body of a thread that someone else starts for this task."""
        self.release = self._baton.release

        def body() -> None:
            self._baton.acquire()
            self._main()

        return body

    def _launch(self) -> None:
        self.release = self._baton.release
        _thread.start_new_thread(self._main, ())

    def _proceed(self, fault: Fault | None) -> None:
        self._fault = fault
        self.simulation.run(self)

    def _yield(self) -> None:
        self.simulation.backend.ring()
        self._baton.acquire()
        self.check_alive()

    def _main(self) -> None:
        self.ident = _thread.get_ident()
        here.task = self
        try:
            self.check_alive()
            self.simulation.stage.tracer.follow(self)
            self._target()
        except BaseException as error:
            self.simulation.thread_died(self, error)
        finally:
            self._close_loops()
            here.task = None
            self.done = True
            self.simulation.task_ended(self)

    def _close_loops(self) -> None:
        """Unwind coroutines now: left to the collector, they would run in a later example."""
        for loop in self.loops if self.killed else ():
            steps = [job.get_coro().close for job in asyncio.all_tasks(loop)]
            for step in (*steps, loop.close):
                try:
                    step()
                except BaseException:
                    continue


class _Here(threading.local):
    task: Task | None = None


here = _Here()
"""`here.task` is the task that the calling thread runs, if any."""
