"""Asks Linux to make passing the baton between threads cheap. A refusal costs only speed."""

import ctypes
import os
import sys
from contextlib import ExitStack, suppress

_libc = ctypes.CDLL(None)


def share_one_core(undo: ExitStack) -> None:
    """For the calling thread and those that it starts, of which only one runs at a time."""
    if sys.platform != "linux":
        return
    with suppress(OSError, ValueError):
        # Waking a thread on another core costs more than a step does.
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {_libc.sched_getcpu()})
        undo.callback(os.sched_setaffinity, 0, allowed)
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            # As a batch job, a woken thread does not preempt the one that still has the GIL.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            undo.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
