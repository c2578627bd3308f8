"""More correct stores in memory."""

import asyncio
import json
import threading
import time

from retryproof import Adapter, InProgress, KeyConflict

from .memory import MemoryLease, MemorySharedLock
from .protocols import canonical, replay


class MemorySetdefault(Adapter):
    """Claims with one atomic `setdefault`, and takes no lock."""

    backend = "memory"
    promise = "at-most-once"

    def __init__(self, env):
        self.entries = env.shared

    def execute(self, key, payload, effect):
        mine = {"payload": payload}
        entry = self.entries.setdefault(key, mine)
        if entry is mine:
            entry["result"] = effect(payload)
        if entry["payload"] != payload:
            raise KeyConflict
        if "result" not in entry:
            raise InProgress
        return entry["result"]


class MemoryAsync(Adapter):
    """A coroutine that gives a running owner one second to finish."""

    backend = "memory"
    promise = "at-most-once"

    def __init__(self, env):
        self.entries = env.shared

    async def execute(self, key, payload, effect):
        mine = {"payload": canonical(payload), "result": None}
        entry = self.entries.setdefault(key, mine)
        if entry is mine:
            entry["result"] = json.dumps(await effect(payload))
        elif entry["result"] is None:
            await asyncio.sleep(1)
        return replay(entry["payload"], entry["result"], payload)


class MemoryPoller(MemoryLease):
    """Sleeps until the owner finishes or its lease ends."""

    def execute(self, key, payload, effect):
        while True:
            try:
                return super().execute(key, payload, effect)
            except InProgress:
                time.sleep(self.lease / 4)


class MemorySemaphore(MemorySharedLock):
    """Its lock is a semaphore, which a crash must release too."""

    def __init__(self, env):
        env.shared.setdefault("lock", threading.BoundedSemaphore())
        super().__init__(env)


class MemoryCondition(MemorySharedLock):
    """Its lock is reentrant, and so knows which thread holds it."""

    def __init__(self, env):
        env.shared.setdefault("lock", threading.Condition())
        super().__init__(env)
