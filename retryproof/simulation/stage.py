"""Everything that lasts from one example to the next: the store, the patches and the clock."""

import asyncio
import inspect
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import time_machine

from retryproof.agents import Agent, sockets
from retryproof.agents.interface import env_of, is_asynchronous, validate, variables_of
from retryproof.errors import Inconclusive, UsageError
from retryproof.interface import Adapter, Env
from retryproof.simulation import backends, patches
from retryproof.simulation.backends.base import Backend
from retryproof.simulation.individuality import DrawnIds, salted_hash
from retryproof.simulation.isolation import Isolation
from retryproof.simulation.lines import Tracer
from retryproof.simulation.scheduler import EPOCH, Simulation
from retryproof.simulation.scope import Scope
from retryproof.simulation.tasks import Process, Task


class Stage:
    """Use `Stage.open`. One stage is open at a time in a Python process."""

    def __init__(
        self, adapter: type[Adapter], others: tuple[type, ...], backend: Backend, clock: Any
    ) -> None:
        self.adapter = adapter
        self.backend = backend
        self.patient = False
        """Whether pollers are made to sleep exactly as long as they ask; see `World.drain`."""
        self._others = others
        self._clock, self._time = clock, EPOCH
        self._modules_seen = len(sys.modules)
        self.scope = Scope(adapter, *others)
        self.tracer = Tracer(self.scope, preempt=backend.preempts_lines)
        self._isolation: Isolation | None = None
        self._undo = ExitStack()

    @classmethod
    @contextmanager
    def open(
        cls, adapter: type[Adapter], *others: type, postgres_dsn: str | None = None
    ) -> Iterator["Stage"]:
        """`others` are further classes whose lines a timeline should cite."""
        validate(adapter)
        backend = backends.get(adapter.backend, postgres_dsn)
        with ExitStack() as stack:
            stack.enter_context(_hushed())
            stack.enter_context(_environment(backend.environment | variables_of(adapter)))
            if issubclass(adapter, Agent):
                stack.enter_context(sockets.installed())
            stack.enter_context(patches.installed())
            clock = stack.enter_context(time_machine.travel(EPOCH, tick=False))
            stage = cls(adapter, others, backend, clock)
            stack.callback(stage._close)
            stage._prepare()
            yield stage

    @property
    def env(self) -> Env:
        return env_of(self.adapter, self.backend.env)

    def simulation(self, *, explain: bool = False) -> Simulation:
        """A new example, on the store as `setup` left it."""
        assert self._isolation
        self._isolation.switch(None)
        self.backend.restore()
        if self.backend.preempts_lines and self._has_setup():
            self._set_up()
            if self._isolation.changed():
                self._isolate()
        return Simulation(self, explain=explain)

    def enter(self, process: Process, wall_time: float) -> None:
        if self._isolation and process.name:
            self._isolation.switch(process)
        if wall_time != self._time:
            self._time = wall_time
            self._clock.move_to(wall_time)

    def globals_changed(self) -> bool:
        """Whether the process that is running has changed any module-level state."""
        return bool(self._isolation and self._isolation.changed())

    def notice_imports(self) -> None:
        """Bring in modules that the code under test has imported since the stage opened."""
        if len(sys.modules) != self._modules_seen and self._isolation:
            self._modules_seen = len(sys.modules)
            self._isolation.switch(None)
            self.scope = self.tracer.scope = Scope(self.adapter, *self._others)
            self._isolate()

    def _prepare(self) -> None:
        self.backend.wipe()
        if self._has_setup():
            self._set_up()
        self._isolate()
        # Many libraries create their tables when they start, so that belongs to the schema too.
        self._run_alone("first", "__init__", self._start_process)
        self.notice_imports()
        self.backend.remember()

    def _start_process(self) -> None:
        if is_asynchronous(self.adapter):
            asyncio.set_event_loop(asyncio.new_event_loop())
        self.adapter(self.env)

    def _has_setup(self) -> bool:
        return getattr(self.adapter.setup, "__func__", None) is not vars(Adapter)["setup"].__func__

    def _set_up(self) -> None:
        def set_up() -> None:
            outcome: Any = self.adapter.setup(self.env)
            if inspect.iscoroutine(outcome):
                asyncio.run(outcome)

        self._run_alone("", "setup", set_up)

    def _isolate(self) -> None:
        if self._isolation:
            self._isolation.release()
        own = self.scope.own_modules()
        self.ids = DrawnIds(own)
        # A store in memory has one real process, and may well pick a lock by `hash(key)`.
        if not self.backend.preempts_lines or issubclass(self.adapter, Agent):
            for names in map(vars, own):
                if "hash" not in names:
                    names["hash"] = salted_hash
                    self._undo.callback(names.pop, "hash", None)
        self._isolation = Isolation(self.scope, self.backend.shared_objects())

    def _run_alone(self, name: str, member: str, function: Callable[[], None]) -> None:
        """Run to the end with no steps and no faults. A nameless process keeps its globals."""
        simulation = Simulation(self)
        process = simulation.start(name)
        process.quiet = True

        def guarded() -> None:
            try:
                function()
            except (UsageError, Inconclusive):
                raise
            except Exception as error:
                problem = self.scope.describe_error(error)
                raise UsageError(f"{self.adapter.__name__}.{member} raised {problem}") from error

        task = Task(process, guarded)
        try:
            for _ in range(1000):
                simulation.wake()
                if task.done:
                    return
                if simulation.next_deadline() > 1e6:
                    break
                simulation.advance(simulation.next_deadline() - simulation.now)
            raise Inconclusive(f"{member} blocks for ever{simulation.locate(task)}")
        finally:
            simulation.close()

    def _close(self) -> None:
        if self._isolation:
            self._isolation.switch(None)
            self._isolation.release()
        self._undo.close()


@contextmanager
def _hushed() -> Iterator[None]:
    """Thousands of injected faults and crashes would each be logged or warned about."""
    level, hook = logging.root.manager.disable, sys.unraisablehook
    logging.disable()
    sys.unraisablehook = lambda unraisable: None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ResourceWarning)
            warnings.filterwarnings("ignore", "coroutine .* was never awaited")
            yield
    finally:
        logging.disable(level)
        sys.unraisablehook = hook


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
