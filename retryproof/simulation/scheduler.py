"""One example's processes and clock. It injects crashes and the passing of time."""

import contextlib
import ctypes
import gc
import math
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from retryproof.errors import Inconclusive
from retryproof.model.faults import Fault
from retryproof.simulation.journal import Entry
from retryproof.simulation.processor import share_one_core
from retryproof.simulation.tasks import Killed, Place, Process, Task

if TYPE_CHECKING:
    from retryproof.simulation.stage import Stage

EPOCH = 1_750_000_000.0
"""The wall clock when an example starts; `Simulation.now` counts from it."""
PATIENCE = 5.0
"""Real seconds that code may run between two steps, not counting imports."""
_MOST_WAKINGS = 20_000


class Simulation:
    def __init__(self, stage: "Stage", *, explain: bool = False) -> None:
        self.stage = stage
        self.backend = stage.backend
        self.now = 0.0
        self.processes: dict[str, Process] = {}
        self.journal: list[Entry] | None = [] if explain else None
        self.watching = False
        """Whether digests must tell apart all local states, which costs time."""
        self.fatal: Exception | None = None
        """Set by a task, so that the code under test cannot swallow it."""
        self.raced = False
        """Whether the user's server, which is not ours to pause, chose among its waiters."""
        self.on_commit: Callable[[], None] = lambda: None
        self.on_lock_timeout: Callable[[Process], None] = lambda process: None
        self.on_span: Callable[[Process, Any], None] = lambda process, span: None
        self.all_judged: Callable[[], bool] = lambda: False
        self.lives: Counter[str] = Counter()
        self._crashed: list[Process] = []
        self._rows: tuple[str, ...] = ()
        self._undo = contextlib.ExitStack()
        if gc.isenabled():
            # A collection at a random moment would close connections at a random moment.
            gc.disable()
            self._undo.callback(gc.enable)
        share_one_core(self._undo)
        self.backend.simulation = self
        if explain:
            self._rows = self.backend.rows() or ()

    def start(self, name: str) -> Process:
        process = self.processes[name] = Process(self, name, self.lives[name])
        self.lives[name] += 1
        return process

    def step(self, process: Process, branch: int = 0, fault: Fault | None = None) -> None:
        point = process.points.pop(branch)
        process.observe(branch, fault)
        self.note(process.name, point.kind, point.text, point.where, fault)
        point.proceed(fault)

    def crash(self, process: Process) -> None:
        """Nothing more happens in the process. Its threads stay frozen until the example ends."""
        process.alive = False
        process.points.clear()
        self._crashed.append(self.processes.pop(process.name))
        for release in list(process.locks.values()):
            release()
        self.backend.disconnect(process)

    def after(self, seconds: float) -> float:
        """A deadline. Whole microseconds, and at least one, so that waiting always moves time."""
        return round(self.now + max(seconds, 1e-6), 6)

    def advance(self, seconds: float) -> None:
        self.now = self.after(seconds)
        self.backend.clock_moved()

    def next_deadline(self) -> float:
        return min((each.next_deadline() for each in self.processes.values()), default=math.inf)

    def wake(self) -> None:
        """Run every waiting task that can go on, up to its next point. This takes no choice."""
        for _ in range(_MOST_WAKINGS):
            if task := self._woken():
                self.run(task)
            elif not self.backend.resume_waiters():
                return
        assert task
        raise Inconclusive(f"the code spins without touching its store{self.locate(task)}")

    def is_still(self, process: Process) -> bool:
        """Whether the scheduler would have nothing to do before this process's next step."""
        alone = len(process.tasks) == 1 and not process.points
        return alone and self.all_judged() and not self._woken()

    def _woken(self) -> Task | None:
        # By name, so that the order does not depend on who crashed when.
        for name in sorted(self.processes):
            for task in self.processes[name].tasks:
                if task.ready and (task.deadline <= self.now or task.ready()):
                    return task
        return None

    def run(self, task: Task, release: Callable[[], object] | None = None) -> None:
        """Let one task run until it stops again."""
        process = task.process
        task.ready, task.deadline = None, math.inf
        self.stage.enter(process, EPOCH + self.now + process.skew)
        if self.watching:
            sees = (self.now, None if process.blind else self.backend.visible())
            if sees != process.last_saw:
                process.observe(sees)
                process.last_saw = sees
        (release or task.release)()
        if not self.backend.wait(task, PATIENCE / 10):
            self._watch(task)
        if self.fatal and not task.killed:
            raise self.fatal

    def _watch(self, task: Task) -> None:
        strikes, cpu = 1, time.process_time()
        while not self.backend.wait(task, PATIENCE / 10):
            strikes += not any("importlib" in file for file, _ in self._stack(task))
            if task.killed or strikes >= 10:
                verb = "spins" if time.process_time() - cpu > PATIENCE / 4 else "blocks"
                error = Inconclusive(f"the code {verb} for {PATIENCE:g} s{self.locate(task)}")
                dying, task.killed = task.killed, True
                interrupt(task)
                if not self.backend.wait(task, PATIENCE / 10):
                    task.process.tasks.remove(task)
                if not dying:
                    raise error
                return

    def _stack(self, task: Task) -> list[Place]:
        frame = sys._current_frames().get(task.ident or 0)
        frames = traceback.walk_stack(frame) if frame else ()
        return [(each.f_code.co_filename, line) for each, line in frames]

    def locate(self, task: Task) -> str:
        """Where in the code under test the task stands, as the end of a sentence."""
        stack = self._stack(task)
        for loop in task.loops:
            stack += self.stage.scope.awaiting(loop)
        return self.stage.scope.describe(stack)

    def thread_died(self, task: Task, error: BaseException) -> None:
        """An injected error may end a background thread, as a real one would."""
        if not task.killed and task.is_main:
            self.fatal = self.fatal or self.stage.scope.explain_exit(error)

    def task_ended(self, task: Task) -> None:
        if task in task.process.tasks:
            task.process.tasks.remove(task)
            self.backend.ring()

    def note(
        self,
        worker: str,
        kind: str,
        text: str,
        where: Place | None = None,
        fault: str | None = None,
    ) -> None:
        if self.journal is not None:
            self.journal.append(Entry(self.now, worker, kind, text, where, fault))

    def note_changes(self, entry: Entry) -> None:
        """Credit an entry with what has changed in the store since the last call."""
        rows = self.backend.rows()
        if rows is not None:
            before, after = Counter(self._rows), Counter(rows)
            entry.added, entry.removed = tuple(after - before), tuple(before - after)
            self._rows = rows

    def close(self) -> None:
        everyone = [*self._crashed, *self.processes.values()]
        tasks = [task for process in everyone for task in process.tasks]
        for task in tasks:
            task.killed = True
        try:
            for process in everyone:
                process.alive = False
                self.backend.disconnect(process)
            for task in tasks:
                if not task.done:
                    self.run(task, self.backend.unblocker(task))
        finally:
            for process in everyone:  # Lets go of their connections without a collection.
                process.own.clear()
                process.globals.clear()
            self._undo.close()


def interrupt(task: Task) -> None:
    """Raise `Killed` in a thread as soon as it runs Python code."""
    if task.ident and not task.done:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(task.ident), ctypes.py_object(Killed)
        )
