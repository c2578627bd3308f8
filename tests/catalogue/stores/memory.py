"""Twins and broken stores in memory, where the only reply that can be lost is the effect's."""

import threading

from retryproof import Adapter, KeyConflict, OutcomeUnknown

from . import flaws, kinds, protocols


class MemoryRecords:
    backend = "memory"

    def __init__(self, env):
        self.lock = env.shared.setdefault("lock", threading.Lock())
        self.records = env.shared.setdefault("records", {})

    def read(self, key):
        return self.records.get(key)

    def write(self, key, record):
        self.records[key] = record

    def delete(self, key):
        self.records.pop(key, None)

    def insert(self, key, record):
        return self.records.setdefault(key, record) is record

    def replace(self, key, old, new):
        with self.lock:
            if unchanged := self.unchanged(key, old):
                self.write(key, new)
            return unchanged

    def remove(self, key, old):
        with self.lock:
            if self.unchanged(key, old):
                self.delete(key)

    def unchanged(self, key, old):
        record = self.read(key)
        return record is not None and (record.owner, record.result) == (old.owner, old.result)


class MemoryClaim(MemoryRecords, protocols.Claim): ...


class MemoryExpiringClaim(MemoryRecords, protocols.ExpiringClaim): ...


class MemoryLease(MemoryRecords, protocols.Lease): ...


class MemoryReadThenWrite(flaws.ReadThenWrite, MemoryClaim): ...


class MemoryReleasesOnTimeout(flaws.ReleasesOnTimeout, MemoryClaim): ...


class MemoryEvictsLiveOwner(flaws.EvictsLiveOwner, MemoryLease): ...


class MemoryStaleTakeover(flaws.StaleTakeover, MemoryLease): ...


class MemoryFormerOwnerWrites(flaws.FormerOwnerWrites, MemoryLease): ...


class MemoryFormerOwnerAnswers(flaws.FormerOwnerAnswers, MemoryLease): ...


class MemoryFormerOwnerReleases(flaws.FormerOwnerReleases, MemoryLease): ...


class MemoryStuckAfterCrash(flaws.StuckAfterCrash, MemoryLease): ...


class MemoryStuckAfterError(flaws.StuckAfterError, MemoryLease): ...


class MemoryRetriesRenewLease(flaws.RetriesRenewLease, MemoryLease): ...


class MemoryShortLease(flaws.ShortLease, MemoryLease): ...


class MemoryLongLease(flaws.LongLease, MemoryLease): ...


class MemoryShortTtl(flaws.ShortTtl, MemoryExpiringClaim): ...


class MemoryUncheckedReplay(flaws.UncheckedReplay, MemoryClaim): ...


class MemoryUncheckedTakeover(flaws.UncheckedTakeover, MemoryLease): ...


class MemoryPayloadInKey(flaws.PayloadInKey, MemoryClaim): ...


class MemoryFoldsCase(flaws.FoldsCase, MemoryClaim): ...


class MemoryTruncatesKey(flaws.TruncatesKey, MemoryClaim): ...


class MemoryPayloadAsKey(flaws.PayloadAsKey, MemoryClaim): ...


class MemoryUnsortedFingerprint(flaws.UnsortedFingerprint, MemoryClaim): ...


class MemoryModuleLock(flaws.ModuleLock, MemoryClaim): ...


class MemoryModuleCache(flaws.ModuleCache, MemoryClaim): ...


class MemoryReleasesInFinally(flaws.ReleasesInFinally, MemoryLease): ...


class MemorySharedLock(Adapter):
    """Holds a shared lock for the whole call, and marks the key before the effect."""

    backend = "memory"
    promise = "at-most-once"

    def __init__(self, env):
        self.lock = env.shared.setdefault("lock", threading.Lock())
        self.payloads = env.shared.setdefault("payloads", {})
        self.results = env.shared.setdefault("results", {})

    def execute(self, key, payload, effect):
        with self.lock:
            if key not in self.payloads:
                self.perform(key, payload, effect)
            if self.payloads[key] != payload:
                raise KeyConflict
            if key not in self.results:
                raise OutcomeUnknown
            return self.results[key]

    def perform(self, key, payload, effect):
        self.payloads[key] = payload
        self.results[key] = effect(payload)


class MemoryMarkedAfterEffect(MemorySharedLock):
    """A crash between the effect and the mark frees the lock and leaves no trace of the key."""

    defect = kinds.SEPARATE_COMMITS

    def perform(self, key, payload, effect):
        try:
            self.results[key] = effect(payload)
        finally:
            self.payloads[key] = payload


class MemoryTiresOfWaiting(MemorySharedLock):
    """A caller who has waited five seconds for the lock takes its holder for dead."""

    defect = kinds.LIVE_OWNER

    def execute(self, key, payload, effect):
        if not self.lock.acquire(timeout=5):
            return effect(payload)
        self.lock.release()
        return super().execute(key, payload, effect)


class MemoryCapsAttempts(MemoryLease):
    """The count of attempts is never reset, so the key is stuck."""

    defect = kinds.STUCK

    def perform(self, key, claim, payload, effect):
        failures = self.records.setdefault(("attempts", key), [])
        failures.append(claim)
        if len(failures) > 3:
            raise OutcomeUnknown
        return super().perform(key, claim, payload, effect)
