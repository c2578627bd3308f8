"""Locks, sleeps and threads that hand control to the scheduler instead of blocking."""

import _thread
import threading
from collections.abc import Callable
from typing import Any

from retryproof.simulation.tasks import Process, Task, here

_start, _join, _is_alive = threading.Thread.start, threading.Thread.join, threading.Thread.is_alive
_acquire, _release = threading.Semaphore.acquire, threading.Semaphore.release


class Lock:
    """Everything in `threading` and `queue` is built on this. Outside a task it is a plain lock."""

    def __init__(self) -> None:
        self._real = _thread.allocate_lock()
        self.holder: Process | None = None

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        task = here.task
        if task is None:
            return self._real.acquire(blocking, timeout)
        if not self._real.acquire(False):
            if not blocking or timeout == 0:
                return False
            if self.holder and self.holder is not task.process:
                task.simulation.note(task.process.name, "wait", "waits for a lock", task.where)
            if not task.wait(lambda: not self._real.locked(), None if timeout < 0 else timeout):
                if self.holder and self.holder is not task.process:
                    task.simulation.on_lock_timeout(task.process)
                return False
            self._real.acquire()
        self.holder = task.process
        task.process.locks[self] = self.release
        return True

    def release(self) -> None:
        if self.holder:
            del self.holder.locks[self]
            self.holder = None
        self._real.release()

    def locked(self) -> bool:
        return self._real.locked()

    __enter__ = acquire

    def __exit__(self, *error: object) -> None:
        self.release()

    def _at_fork_reinit(self) -> None:
        self._real = _thread.allocate_lock()


def take_permit(semaphore: Any, blocking: bool = True, timeout: float | None = None) -> bool:
    """A semaphore that starts with permits serves as a lock, which a crash releases."""
    is_lock = vars(semaphore).setdefault("_is_lock", semaphore._value > 0)
    taken = _acquire(semaphore, blocking, timeout)
    if taken and is_lock and here.task:
        locks = here.task.process.locks
        permit = (semaphore, object())
        locks[permit] = lambda: (locks.pop(permit), _release(semaphore))  # type: ignore[assignment]
    return taken


def returning_permit(release: Callable[[Any, int], None]) -> Callable[..., None]:
    def return_permit(semaphore: Any, n: int = 1) -> None:
        vars(semaphore).setdefault("_is_lock", False)
        locks = here.task.process.locks if here.task else {}
        for permit in [it for it in locks if type(it) is tuple and it[0] is semaphore][:n]:
            del locks[permit]
        release(semaphore, n)

    return return_permit


def sleep(task: Task, seconds: float) -> None:
    if seconds < 0:
        raise ValueError("sleep length must be non-negative")
    task.wait(lambda: False, seconds)


def start(thread: Any) -> None:
    parent = here.task
    if parent is None or thread.ident is not None:
        return _start(thread)
    parent.check_alive()
    task = thread._simulated = Task(parent.process, thread.run)
    thread.run = task.adopt_thread()
    # A thread that is abandoned in a hang must not keep the interpreter alive.
    thread.daemon = True
    here.task = None
    try:
        return _start(thread)
    finally:
        here.task = parent


def join(thread: Any, timeout: float | None = None) -> None:
    if here.task is None or not hasattr(thread, "_simulated"):
        return _join(thread, timeout)
    here.task.wait(lambda: thread._simulated.done, timeout)
    return None


def is_alive(thread: Any) -> bool:
    return not thread._simulated.done if hasattr(thread, "_simulated") else _is_alive(thread)
