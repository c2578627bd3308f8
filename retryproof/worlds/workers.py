"""A worker is a simulated process that takes one job at a time."""

import asyncio
import functools
import inspect
from collections import Counter
from collections.abc import Callable
from typing import Any

from retryproof.simulation import loops
from retryproof.simulation.scheduler import Simulation
from retryproof.simulation.tasks import Task


class Worker:
    def __init__(self, simulation: Simulation, name: str, *, asynchronous: bool) -> None:
        self.name = name
        self.process = simulation.start(name)
        self.job: Callable[[], object] | None = None
        self.jobs = 0
        self.passed: Counter[object] = Counter()
        """How often the job has taken each step."""
        self.subject = ""
        """The call or the run that it is working on."""
        self.wounded = False
        """Whether it has lost a connection, which not every driver opens again."""
        self.loop: asyncio.AbstractEventLoop | None = None
        self._app: Any = None
        self.task = Task(self.process, functools.partial(self._serve, asynchronous))

    def take(self, job: Callable[[], object]) -> None:
        self.job = job
        self.jobs += 1
        self.passed.clear()
        self.process.skew = (sum(self.name.encode()) % 32 + 32 * self.jobs) / 1e6

    def app(self, start: Callable[[], Any]) -> Any:
        """What the process builds when it starts. Starting is one step, and meets no fault."""
        if self._app is None:
            self.process.quiet = True
            try:
                self.process.simulation.stage.ids.draw_again()
                self._app = start()
            finally:
                self.process.quiet = False
        return self._app

    def finish(self, outcome: Any) -> Any:
        """The outcome of a call that may have been to a coroutine function."""
        if self.loop and inspect.isawaitable(outcome):
            return self.loop.run_until_complete(outcome)
        return outcome

    def _serve(self, asynchronous: bool) -> None:
        if asynchronous:
            self.loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.loop)
        try:
            while True:
                if self.job:
                    self.job()
                self.job = None
                if self.loop:  # Its background tasks run on between jobs.
                    self.loop.run_until_complete(loops.until(lambda: self.job))
                else:
                    self.task.wait(lambda: self.job)
        finally:
            self._app = self.job = None
