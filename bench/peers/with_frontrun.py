"""frontrun at its best: on Python 3.11, with its default bound of two preemptions."""

import contextlib
import sqlite3
from functools import partial

import frontrun

from retryproof import InProgress
from retryproof.simulation.backends.servers import Scratch

from . import stores
from .timing import our_search, side_by_side


@contextlib.contextmanager
def their_search():
    scratch = Scratch()
    path = str(scratch.path / "store.db")
    control = stores.connect("sqlite", path)
    control.execute(stores.SCHEMA)

    def setup():
        control.execute("DELETE FROM calls")
        return []

    def worker(effects):
        db = stores.connect("sqlite", path, timeout=0)
        with contextlib.closing(db), contextlib.suppress(InProgress, sqlite3.OperationalError):
            stores.call(stores.claim_then_complete("k", "{}"), db, lambda: effects.append(1) or "1")

    def work():
        result = frontrun.explore(setup, worker, lambda effects: len(effects) <= 1, count=2)
        assert result.property_holds
        return result.num_explored

    with contextlib.closing(scratch):
        yield work


def measure(rounds):
    ours = partial(our_search, stores.claim_then_complete, "sqlite", 0)
    return {"exhaust_frontrun": side_by_side(ours, their_search, rounds)}
