"""asyncio under the scheduler: an idle event loop waits on the virtual clock."""

import asyncio
import contextlib
import selectors
import socket
from asyncio.selector_events import BaseSelectorEventLoop
from collections.abc import Callable, Hashable
from typing import Any

from retryproof.model.faults import Fault
from retryproof.simulation.tasks import Point, here

_loop_init = BaseSelectorEventLoop.__init__
_acquire, _release = asyncio.Lock.acquire, asyncio.Lock.release
_get_loop = asyncio.mixins._LoopBoundMixin._get_loop  # type: ignore[attr-defined]


class _Selector(selectors.DefaultSelector):
    def __init__(self, loop: Any) -> None:
        super().__init__()
        self._loop = loop
        self.watchers: dict[asyncio.Future[None], Callable[[], object]] = {}

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        key = super().register(fileobj, events, data)
        if here.task:
            with contextlib.suppress(OSError):
                borrowed = socket.socket(fileno=key.fd)
                family, address = borrowed.family, borrowed.getsockname()
                borrowed.detach()
                if family == socket.AF_INET:
                    here.task.polled_ports.add(address[1])
        return key

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if here.task is None:
            return super().select(timeout)
        here.task.check_alive()
        if timeout != 0:
            here.task.wait(self._has_work, timeout)
        for future, ready in self.watchers.items():
            if not future.done() and ready():
                future.set_result(None)
        return super().select(0)

    def _has_work(self) -> bool:
        watched = any(ready() for ready in self.watchers.values())
        return bool(self._loop._ready or watched or super().select(0))


def loop_init(loop: Any, selector: Any = None) -> None:
    if here.task is None:
        return _loop_init(loop, selector)
    _loop_init(loop, _Selector(loop))
    loop._clock_resolution = 1e-6
    # A crash abandons tasks, and each would be logged whenever it is collected.
    loop.set_exception_handler(lambda loop, context: None)
    return here.task.loops.append(loop)


async def until(ready: Callable[[], object]) -> None:
    loop: Any = asyncio.get_running_loop()
    while not ready():
        future = loop.create_future()
        loop._selector.watchers[future] = ready
        try:
            await future
        finally:
            del loop._selector.watchers[future]


async def pause(
    kind: str, text: str, faults: tuple[Fault, ...], detail: Hashable = None
) -> Fault | None:
    """`Task.pause` for a coroutine: the rest of its event loop keeps running."""
    task = here.task
    assert task
    task.check_alive()
    if task.process.quiet:
        return None
    chosen: list[Fault | None] = []
    point = Point(kind, text, faults, chosen.append)
    task.offer(point, detail)
    try:
        await until(lambda: chosen)
    finally:
        if point in task.process.points:
            task.process.points.remove(point)
    return chosen[0]


# In `env.shared`, asyncio's locks serve the loops of several processes, which they cannot in life.


async def acquire(lock: Any) -> bool:
    task = here.task
    if task is None:
        return await _acquire(lock)
    if lock._locked:
        task.simulation.note(task.process.name, "wait", "waits for a lock", task.where)
    await until(lambda: not lock._locked)
    lock._locked, lock._holder = True, task.process
    task.process.locks[lock] = lambda: release(lock)
    return True


def release(lock: Any) -> None:
    if holder := vars(lock).pop("_holder", None):
        del holder.locks[lock]
    _release(lock)


def get_loop(primitive: Any) -> Any:
    return asyncio.get_running_loop() if here.task else _get_loop(primitive)
