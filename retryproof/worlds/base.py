"""What every world does: step and crash workers, pass time, and judge after each action."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Self

from retryproof.errors import UsageError
from retryproof.interface import Adapter
from retryproof.model.faults import Fault
from retryproof.model.history import Checker, Event, Violation
from retryproof.simulation.stage import Stage
from retryproof.simulation.tasks import Point, Process
from retryproof.worlds.actions import Action, Schedule, Snapshot, View
from retryproof.worlds.tally import Tally
from retryproof.worlds.workers import Worker

COMMON_ACTIONS = ("step", "crash", "advance", "finish", "settle")
FOR_EVER = 30 * 86_400.0
STORE_FAULTS = (Fault.STORE_RESET, Fault.STORE_REPLY_LOST)
_TURN = 60
"""Steps that one worker may take in a row while others wait, once faults have stopped."""
_MOST_IDLE_TURNS = 60


class Violated(Exception):
    def __init__(self, violation: Violation) -> None:
        super().__init__(f"{violation.rule}: {violation.message}")
        self.violation = violation


class World(ABC):
    name: ClassVar[str]
    """What a regression calls this kind of world."""
    arguments: ClassVar[dict[str, dict[str, Any]]]
    """The actions that it adds, each with its arguments. `_name` carries out `name`."""
    checker: Checker
    lease: float | None = None
    asynchronous = False
    loop_bound = 10
    """How often one job may pass one step before an exhaustive search stops interleaving it."""

    def __init__(self, stage: Stage, tally: Tally | None = None, *, explain: bool = False) -> None:
        self.stage = stage
        self.simulation = stage.simulation(explain=explain)
        self.simulation.on_commit = self._committed
        self.simulation.on_lock_timeout = self._timed_out
        self.simulation.all_judged = lambda: self._judged == len(self.history)
        self.tally = tally or Tally()
        self.tally.examples += 1
        self.workers: dict[str, Worker] = {}
        self.history: list[Event] = []
        self.log: list[Action] = []
        """What the driver chose, without the actions that those led to."""
        self.violations: list[Violation] = []
        self.judging = True
        """Off where the driver feeds the history to checkers of its own."""
        self.stops_at_violation = True
        self.after_action: Callable[[], None] | None = None
        self.settling = False
        self.hurried = False
        """Whether a sleeper was woken later than it asked; see `drain`."""
        self.moves = 0
        """The steps that a timeline numbers."""
        self.steps = self._judged = self._noted = self._within = 0
        self._closed = False
        self._uncommitted: dict[str, Callable[[], None]] = {}

    @classmethod
    def cited(cls, adapter: type[Adapter]) -> tuple[type, ...]:
        """Classes besides the adapter whose lines a timeline cites."""
        return ()

    @classmethod
    @abstractmethod
    def fits(cls, adapter: type[Adapter], schedule: Schedule) -> bool:
        """Whether the adapter has every facet that the schedule uses."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if not self._closed:
            self._closed = True
            self.tally.steps += self.steps
            self.tally.gates.update(self.checker.judged())
            self.simulation.close()

    # For drivers.

    def apply(self, action: Action) -> bool:
        """Returns whether the action was possible. Raises Violated if it breaks a rule."""
        chosen = not self._within
        if chosen:
            self.log.append(action)
        self._within += 1
        possible = getattr(self, f"_{action.do}")(action)
        self._within -= 1
        if not possible:
            if chosen:
                self.log.pop()
            return False
        self.steps += 1
        self.moves += action.do in ("step", "crash", "advance")
        self.simulation.wake()
        self._judge()
        return True

    def run_on(self, name: str, most: int, branch: int = 0) -> int:
        """Take one step, and up to `most` if they are lines after which there is nothing to judge.

        Switching threads costs more than such a line does. Returns the number taken.
        """
        simulation, before = self.simulation, self.moves
        if not (simulation.watching or simulation.journal is not None or self.after_action):
            self.workers[name].process.free_lines = most - 1
        self.apply(step(name, None, branch))
        return self.moves - before

    def settle(self) -> None:
        """Stop the faults, and demand that everything finishes."""
        self.apply(Action("settle"))

    def busy(self, name: str) -> bool:
        return name in self.workers and self.workers[name].job is not None

    def points(self, name: str) -> list[Point]:
        return self.workers[name].process.points if name in self.workers else []

    def snapshot(self) -> Snapshot:
        views = tuple(
            self._view(self.workers[name])
            if name in self.workers
            else View(name, lives, False, False, math.inf, (), ())
            for name, lives in sorted(self.simulation.lives.items())
        )
        return Snapshot(self.stage.backend.fingerprint(), self._state(), self.simulation.now, views)

    def _view(self, worker: Worker) -> View:
        process, busy = worker.process, worker.job is not None
        moves = [
            step(worker.name, fault, branch)
            for branch, point in enumerate(process.points)
            if worker.passed[point.text, point.where] < self.loop_bound
            for fault in (None, *point.faults)
        ]
        deadline = process.next_deadline()
        entangled = bool(
            process.locks
            or (busy and (worker.loop or not moves))
            or len(process.tasks) > 1
            or deadline < math.inf
            or self.stage.backend.holds(process)
        )
        digest = hash((process.digest, worker.wounded, busy, len(moves), deadline))
        shape = tuple(
            (point.kind, point.text.partition(" ")[0], point.where) for point in process.points
        )
        crash = [Action("crash", worker.name)] if busy else []
        return View(worker.name, digest, busy, entangled, deadline, (*moves, *crash), shape)

    # For subclasses.

    @abstractmethod
    def _state(self) -> Hashable:
        """Whatever the world itself remembers that can change what happens next."""

    @abstractmethod
    def _interrupted(self, worker: Worker, fault: Fault) -> None:
        """A worker crashes, meets an injected error, or gives up on one that was held back."""

    @abstractmethod
    def _finish_everything(self, fresh: str) -> None:
        """With faults off, retry and recover: in the worker named `fresh`, if there is a name."""

    def _time_passed(self) -> None:  # noqa: B027
        pass

    def record(self, event: Event) -> None:
        self.history.append(event)

    def note(self, worker: str, kind: str, text: str) -> None:
        self.simulation.note(worker, kind, text)

    def fired(self, fault: Fault, happened: object = True) -> None:
        if happened and not self.settling:
            self.tally.faults[fault] += 1

    def misuse(self, message: str) -> UsageError:
        """Ends the example even if the code under test catches it."""
        error = self.simulation.fatal = UsageError(f"{self.stage.adapter.__name__} {message}")
        return error

    def assign(self, name: str, action: Action, job: Callable[[Worker], object]) -> Worker:
        if name not in self.workers:
            self.workers[name] = Worker(self.simulation, name, asynchronous=self.asynchronous)
        worker = self.workers[name]
        worker.take(functools.partial(job, worker))
        worker.process.observe(action)
        return worker

    def adapter_of(self, worker: Worker) -> Any:
        return worker.app(lambda: self.stage.adapter(self.stage.backend.env))

    def effect_statement(self, name: str, landed: Callable[[], None]) -> str:
        """SQL for an effect inside the adapter's transaction. It lands if that commits."""
        table = self.stage.backend.effects_table
        if table is None:
            raise self.misuse("passes `sql` to the effect, but its backend has no transactions")
        self._uncommitted[name] = landed
        return f"INSERT INTO {table} VALUES ('{name}')"

    def stop(self, worker: Worker) -> None:
        del self.workers[worker.name]
        self.simulation.crash(worker.process)

    def drain(self, done: Callable[[], object], seconds: float, only: str = "") -> bool:
        """Step fairly, passing time when nobody can step, until `done` or for `seconds`.

        A poller would take thousands of steps to outwait a lease, so after a few sleeps each is
        stretched to twice the last. That can only delay it, so a failure of progress in a
        `hurried` example is confirmed with `stage.patient` before it is believed.
        """
        simulation, turn, sleeps, stretch = self.simulation, 0, 0, 0.0
        horizon = simulation.now + seconds
        while not done():
            ready = [name for name in sorted(self.workers) if self.points(name)]
            ready = [name for name in ready if name == only] if only else ready
            if ready and turn < _TURN * len(ready):
                name = ready[turn // _TURN]
                turn += self.run_on(name, _TURN - turn % _TURN, turn % len(self.points(name)))
                continue
            # Code that loops on its store without sleeping uses up time too.
            wait = 0.001 if ready else simulation.next_deadline() - simulation.now
            turn, sleeps = 0, sleeps + (_MOST_IDLE_TURNS if ready else 1)
            if simulation.now + wait > horizon:
                return False
            if sleeps > (5000 if self.stage.patient else 6):
                stretch = min(max(wait, 2 * stretch), max(seconds / 16, wait))
                self.hurried |= stretch > wait
            self.apply(Action("advance", seconds=max(wait, stretch)))
        return True

    # The actions of every world.

    def _step(self, action: Action) -> bool:
        worker = self.workers.get(action.worker)
        if worker is None or action.branch >= len(worker.process.points):
            return False
        point = worker.process.points[action.branch]
        if action.fault:
            if action.fault not in point.faults:
                return False
            worker.wounded |= action.fault in STORE_FAULTS
            self.fired(action.fault)
            self._interrupted(worker, action.fault)
        if not self.settling:
            # Which of a provider's faults must fire is for each machine to say.
            for fault in point.faults if point.kind != "request" else ():
                self.tally.faults.setdefault(fault, 0)
            if self.simulation.watching:
                worker.passed[point.text, point.where] += 1
        granted = worker.process.free_lines
        self.simulation.step(worker.process, action.branch, action.fault)
        if granted:
            taken, worker.process.free_lines = granted - worker.process.free_lines, 0
            self.steps, self.moves = self.steps + taken, self.moves + taken
            self.log += [step(worker.name)] * (taken if self._within == 1 else 0)
        return True

    def _crash(self, action: Action) -> bool:
        worker = self.workers.get(action.worker)
        if worker:
            self.fired(Fault.CRASH)
            self.simulation.note(worker.name, "crash", "crashes", worker.task.where, Fault.CRASH)
            self._interrupted(worker, Fault.CRASH)
            self.stop(worker)
        return worker is not None

    def _advance(self, action: Action) -> bool:
        if self.lease and action.seconds > self.lease:
            held = any(it.job and it.process.points for it in self.workers.values())
            self.fired(Fault.PAUSE_PAST_LEASE, held)
        self.simulation.advance(action.seconds)
        for worker in self.workers.values():
            # Its own timeout may now cut off a request that is being held back, or kept waiting.
            held_back = worker.process.points or worker.process.timers
            if held_back and worker.task.deadline <= self.simulation.now:
                self._timed_out(worker.process)
        self.note("", "time", "")
        self._time_passed()
        return True

    def _finish(self, action: Action) -> bool:
        """One worker runs on, through its sleeps and timeouts, while the others stand still."""
        name = action.worker
        if not self.busy(name):
            return False
        self.drain(lambda: not self.busy(name), action.seconds or 3600, only=name)
        return True

    def _settle(self, action: Action) -> bool:
        if self.settling:
            return False
        self.settling = True
        self.note("", "settle", "faults stop")
        self._finish_everything(action.worker)
        return True

    def _committed(self) -> None:
        if self._uncommitted:
            for name in sorted(self.stage.backend.committed_effects() & self._uncommitted.keys()):
                self._uncommitted.pop(name)()

    def _timed_out(self, process: Process) -> None:
        if process.name in self.workers and not self.settling:
            self._interrupted(self.workers[process.name], Fault.PAUSE_PAST_LEASE)

    def _judge(self) -> None:
        journal = self.simulation.journal
        if journal and len(journal) > self._noted:
            self.simulation.note_changes(journal[self._noted])
            self._noted = len(journal)
        while self.judging and self._judged < len(self.history):
            self._judged += 1
            for violation in self.checker.observe(self.history[self._judged - 1]):
                self.report(violation)
        if self.after_action:
            self.after_action()

    def report(self, violation: Violation) -> None:
        if violation.rule not in self.stage.adapter.waive:
            self.violations.append(violation)
            if self.stops_at_violation:
                raise Violated(violation)


@functools.cache
def step(worker: str, fault: Fault | None = None, branch: int = 0) -> Action:
    return Action("step", worker, fault, branch)


MakeWorld = Callable[..., World]
"""Takes what `World` takes after its stage."""
