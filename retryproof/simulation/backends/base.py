"""What the scheduler needs from a store."""

import _thread
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING

from retryproof.interface import Env
from retryproof.model.faults import Fault
from retryproof.simulation.tasks import Process, Task

if TYPE_CHECKING:
    from retryproof.simulation.scheduler import Simulation

BEFORE = (Fault.STORE_RESET,)
BEFORE_OR_AFTER = (Fault.STORE_RESET, Fault.STORE_REPLY_LOST)
"""Losing the reply differs from losing the request only for a statement that may commit."""


class Backend(ABC):
    env: Env
    simulation: "Simulation"
    version = ""
    preempts_lines = False
    effects_table: str | None = None
    """Where `effect(sql=...)` writes, if the store has transactions."""

    def __init__(self) -> None:
        self.environment: dict[str, str] = {}
        """Variables that are set while the code under test runs."""
        self.touches = 0
        """Counts the statements that have reached the store."""
        self._bell = _thread.allocate_lock()
        self._bell.acquire()

    # The store's contents.

    @abstractmethod
    def wipe(self) -> None:
        """Empty the store for another adapter."""

    @abstractmethod
    def remember(self) -> None:
        """Keep the present contents as those that each example starts from."""

    @abstractmethod
    def restore(self) -> None: ...

    @abstractmethod
    def rows(self) -> tuple[str, ...] | None:
        """What is committed, as text. None while a lock hides it."""

    def fingerprint(self) -> Hashable:
        """Equal for two states only if, given equal processes, they behave alike."""
        rows = self.rows()
        return object() if rows is None else hash(rows)

    def visible(self) -> Hashable:
        """What a process can read without asking."""
        return None

    def own_state(self, root: object) -> Hashable:
        """What a process keeps in an object, apart from the store. None if that is not known."""
        return None

    def shared_objects(self) -> Iterable[int]:
        """The ids of Python objects that belong to the store, not to a process."""
        return ()

    def committed_effects(self) -> set[str]:
        return set()

    def clock_moved(self) -> None:  # noqa: B027
        pass

    # Connections.

    def holds(self, process: Process) -> bool:
        """Whether the process has a transaction, a lock or a watch open."""
        return False

    def disconnect(self, process: Process) -> None:  # noqa: B027
        """The store's side of a crash."""

    def resume_waiters(self) -> bool:
        """Finish one statement that was waiting for a lock, if any can be."""
        return False

    def unblocker(self, task: Task) -> Callable[[], object] | None:
        """How to get a killed task out of its driver, if it is inside one."""
        return None

    # Handing control back to the scheduler.

    def ring(self) -> None:
        self._bell.release()

    def wait(self, task: Task, timeout: float) -> bool:
        """Block until the running task has stopped, for at most `timeout` real seconds."""
        return self._bell.acquire(True, timeout)

    def close(self) -> None:  # noqa: B027
        pass
