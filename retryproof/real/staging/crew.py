"""The worker processes. Only these are ever signalled, and none outlives the process above it."""

import logging
import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from retryproof.errors import Inconclusive, UsageError
from retryproof.real.staging import records
from retryproof.real.staging.broker import Broker
from retryproof.real.staging.site import Site
from retryproof.real.staging.worker import Worker

_FORK = multiprocessing.get_context("fork")
"""A new interpreter for each of hundreds of kills would take longer than the work does."""
_GRACE = 20.0


class Crew:
    def __init__(self, site: Site, broker: Broker, size: int, seed: int) -> None:
        self._site, self._broker, self._size, self._seed = site, broker, size, seed
        self._workers: list[BaseProcess] = []
        self.started = self.kills = self.overruns = 0

    def fill(self) -> None:
        """Replace the workers that have died."""
        for worker in [each for each in self._workers if not each.is_alive()]:
            if worker.exitcode != -signal.SIGALRM:
                raise Inconclusive(f"a worker ended by itself, with status {worker.exitcode}")
            self.overruns += 1
            self._bury(worker)
        while len(self._workers) < self._size:
            seed = f"{self._seed}/{self.started}"
            self._workers.append(_fork(lambda seed=seed: Worker(self._site, seed).serve()))  # type: ignore[misc]
            self.started += 1

    def kill(self, number: int) -> None:
        worker = self._workers[number]
        worker.kill()
        worker.join()
        self.kills += worker.exitcode == -signal.SIGKILL
        self._bury(worker)

    def dismiss(self) -> None:
        """Let each finish its job and export its spans."""
        self._broker.ask(b"SET", b"stop", 1)
        deadline = time.monotonic() + _GRACE
        for worker in list(self._workers):
            worker.join(max(deadline - time.monotonic(), 0))
            worker.kill()
            worker.join()
            self._bury(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
        for worker in self._workers:
            worker.join()

    def _bury(self, worker: BaseProcess) -> None:
        assert worker.pid
        self._broker.record(records.Died(time.time(), worker.pid))
        self._workers.remove(worker)
        worker.close()


def apart(what: str, function: Callable[[], Any], seconds: float) -> Any:
    """Run the code under test in a process of its own, so that no worker inherits its state."""
    ours, theirs = _FORK.Pipe(duplex=False)

    def report() -> None:
        try:
            theirs.send((function(), ""))
        except Exception as error:
            theirs.send((None, f"{error!r:.300}"))

    with ours:
        with theirs:
            process = _fork(report)
        try:
            if not ours.poll(seconds):
                raise Inconclusive(f"{what} blocks for {seconds:g} s")
            result, problem = ours.recv()
        except EOFError:
            raise Inconclusive(f"{what} exits") from None
        finally:
            process.kill()
            process.join()
    if problem:
        raise UsageError(f"{what} raised {problem}")
    return result


def _fork(target: Callable[[], object]) -> BaseProcess:
    def main() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The driver stops them.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        threading.Thread(target=_die_with_parent, daemon=True).start()
        logging.disable()
        target()

    process = _FORK.Process(target=main, daemon=True)
    with warnings.catch_warnings():  # About the thread with which xdist talks to its controller.
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        process.start()
    return process


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
