"""Times retryproof and a peer in turn, in one process."""

import contextlib
import functools
import statistics
import time

from retryproof import Bounds
from retryproof.search.exhaustive import explore, race
from retryproof.search.scenarios import one_key
from retryproof.simulation.stage import Stage
from retryproof.worlds.keys import KeyWorld
from retryproof.worlds.tally import Tally

from . import stores


def side_by_side(ours, theirs, rounds):
    """Each is a context manager that sets up, outside the timing, and yields the work."""
    seconds, sizes = {ours: [], theirs: []}, {}
    for _ in range(rounds):
        for side in (ours, theirs):
            with side() as work:
                start = time.perf_counter()
                sizes[side] = work()
                seconds[side].append(time.perf_counter() - start)
    mine, peer = (statistics.median(seconds[side]) for side in (ours, theirs))
    return {"ratio": peer / mine, "seconds": [mine, peer], "size": [sizes[ours], sizes[theirs]]}


@contextlib.contextmanager
def our_search(store, backend, crashes):
    adapter = stores.adapter(store, backend)
    scenario = one_key(adapter, Bounds(faults=crashes, fault_kinds=["crash"]))
    with Stage.open(adapter) as stage:

        def work():
            make = functools.partial(KeyWorld, stage)
            if store in stores.RACES and race(make, scenario, Tally()):
                return 1
            result = explore(make, scenario, Tally())
            assert result.failure if store in stores.RACES else result.exhausted
            return result.executions

        yield work
