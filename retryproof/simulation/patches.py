"""Redirects clocks, randomness and blocking calls, for simulated threads only."""

import _thread
import asyncio
import os
import queue
import random
import sqlite3
import sys
import threading
import time
from asyncio.selector_events import BaseSelectorEventLoop
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from retryproof.simulation import loops, threads
from retryproof.simulation.backends import sqlite_driver
from retryproof.simulation.tasks import Task, here

_BOOT = 1000.0


class _Redirect:
    """Stands in for a function or a class, and is the original to every other thread."""

    def __init__(self, original: Any, simulated: Callable[..., Any]) -> None:
        self.__wrapped__ = original
        self._simulated = simulated

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        task = here.task
        if task is None:
            return self.__wrapped__(*args, **kwargs)
        return self._simulated(task, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self.__wrapped__)

    def __subclasscheck__(self, subclass: type) -> bool:
        return issubclass(subclass, self.__wrapped__)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (self.__wrapped__,)

    def __getitem__(self, item: object) -> Any:
        return self.__wrapped__[item]

    def __or__(self, other: object) -> Any:
        return self.__wrapped__ | other

    __ror__ = __or__


def _kill(task: Task, pid: int, signal: int) -> None:
    """Signal 0 asks whether a process lives. No signal ever reaches a real one."""
    if signal:
        raise SystemExit(f"signal {signal}")
    if all(process.pid != pid for process in task.simulation.processes.values()):
        raise ProcessLookupError(pid)


def _seconds(task: Task) -> float:
    return _BOOT + task.simulation.now


def _from_own_stream(name: str) -> Callable[..., Any]:
    return lambda task, *args, **kwargs: getattr(task.process.random, name)(*args, **kwargs)


def _seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
    seed = here.task.process.random.getrandbits(64) if a is None and here.task else a
    _real_seed(generator, seed, version)


_real_seed = random.Random.seed
_SIMULATED: dict[Any, Callable[..., Any]] = {
    time.sleep: threads.sleep,
    time.monotonic: _seconds,
    time.perf_counter: _seconds,
    time.monotonic_ns: lambda task: round(_seconds(task) * 1e9),
    time.perf_counter_ns: lambda task: round(_seconds(task) * 1e9),
    os.urandom: _from_own_stream("randbytes"),
    os.getpid: lambda task: task.process.pid,
    os.kill: _kill,
    os._exit: lambda task, status: sys.exit(status),
    _thread.allocate_lock: lambda task: threads.Lock(),
    threading.Lock: lambda task: threads.Lock(),
    _thread.RLock: lambda task: threading._PyRLock(),  # type: ignore[attr-defined]
    queue.SimpleQueue: lambda task: queue._PySimpleQueue(),  # type: ignore[attr-defined]
    sqlite3.connect: sqlite_driver.connect,
    sqlite3.Connection: sqlite_driver.connect,
    **{
        getattr(random, name): _from_own_stream(name)
        for name in random.__all__
        if not isinstance(getattr(random, name), type)
    },
}
REDIRECTS = {id(original): _Redirect(original, fake) for original, fake in _SIMULATED.items()}

_METHODS = (
    (threading.Thread, "start", threads.start),
    (threading.Thread, "join", threads.join),
    (threading.Thread, "is_alive", threads.is_alive),
    (threading.Semaphore, "acquire", threads.take_permit),
    (threading.Semaphore, "__enter__", threads.take_permit),
    *(
        (kind, "release", threads.returning_permit(kind.release))
        for kind in (threading.Semaphore, threading.BoundedSemaphore)
    ),
    (random.Random, "seed", _seed),
    (BaseSelectorEventLoop, "__init__", loops.loop_init),
    (asyncio.Lock, "acquire", loops.acquire),
    (asyncio.Lock, "release", loops.release),
    (asyncio.mixins._LoopBoundMixin, "_get_loop", loops.get_loop),
)
_UNTOUCHED = ("_thread", "_sqlite3", "_queue", "posix", "retryproof.simulation")
_scanned: dict[str, object] = {}
_aliases: list[tuple[dict[str, Any], str, _Redirect]] = []


def _find_aliases() -> None:
    """`from time import sleep` binds the original, so every module's names are searched, once."""
    if _scanned == sys.modules:
        return
    modules = sys.modules.copy()
    for name, module in modules.items():
        if _scanned.get(name) is not module and not name.startswith(_UNTOUCHED):
            names = getattr(module, "__dict__", None)
            if isinstance(names, dict):
                _aliases.extend(
                    (names, alias, REDIRECTS[id(value)])
                    for alias, value in names.copy().items()
                    if id(value) in REDIRECTS
                )
    _scanned.clear()
    _scanned.update(modules)


@contextmanager
def installed() -> Iterator[None]:
    _find_aliases()
    originals = [(owner, name, vars(owner)[name]) for owner, name, _ in _METHODS]
    for owner, name, method in _METHODS:
        setattr(owner, name, method)
    for names, alias, redirect in _aliases:
        if names.get(alias) is redirect.__wrapped__:
            names[alias] = redirect
    try:
        yield
    finally:
        for owner, name, method in originals:
            setattr(owner, name, method)
        for names, alias, redirect in _aliases:
            if names.get(alias) is redirect:
                names[alias] = redirect.__wrapped__
