"""One mistake each, to mix into the protocols on any backend."""

import json
import threading
import time

from retryproof import InProgress, KeyConflict

from . import kinds

CENTURY = 100 * 365 * 86400

claim_lock = threading.Lock()
seen_keys = {}


class ReadThenWrite:
    """Two callers both find the key free, and both write a claim."""

    defect = kinds.READ_THEN_WRITE

    def claim(self, key, claim):
        if self.read(key) is not None:
            return False
        self.write(key, claim)
        return True


class MarkedAfterEffect:
    """Only the result marks a key for good, so a crash just before it repeats the effect."""

    defect = kinds.SEPARATE_COMMITS
    promise = "at-most-once"

    def release(self, key, claim):
        pass


class ReleasesOnTimeout:
    """The effect's reply is lost, the claim is released, and the retry repeats the effect."""

    defect = kinds.UNDONE_COMMIT

    def perform(self, key, claim, payload, effect):
        try:
            return effect(payload)
        except TimeoutError:
            self.remove(key, claim)
            raise


class DeletesOnSaveError:
    """The result is saved but the reply is lost, and the handler deletes the finished record."""

    defect = kinds.UNDONE_COMMIT

    def finish(self, key, claim, result):
        try:
            return super().finish(key, claim, result)
        except self.driver_error:
            self.delete(key)
            raise


class DisownsClaim:
    """The claim's reply is lost, and the resend meets that claim and reports a conflict."""

    defect = kinds.OWN_CLAIM

    def landed(self, key, claim):
        raise KeyConflict


class EvictsLiveOwner:
    """A second caller takes any unfinished claim for a dead one."""

    defect = kinds.LIVE_OWNER

    def abandoned(self, record):
        return not record.result


class StaleTakeover:
    """Two callers read the same expired claim, and both overwrite it."""

    defect = kinds.STALE_TAKEOVER

    def take_over(self, key, record, claim):
        if record.fingerprint != claim.fingerprint or not self.abandoned(record):
            return False
        self.write(key, claim)
        return True


class FormerOwnerWrites:
    """An owner wakes after its lease and overwrites its successor's result."""

    defect = kinds.FORMER_OWNER

    def finish(self, key, claim, result):
        self.write(key, claim.finished(result))
        return result


class FormerOwnerAnswers:
    """An owner wakes after its lease, is refused the write, and still returns its own result."""

    defect = kinds.FORMER_OWNER

    def finish(self, key, claim, result):
        self.replace(key, claim, claim.finished(result))
        return result


class FormerOwnerReleases:
    """An owner's effect fails after its lease, and it deletes its successor's record."""

    defect = kinds.FORMER_OWNER

    def release(self, key, claim):
        self.delete(key)


class StuckAfterCrash:
    """The owner crashes, and nobody ever takes its claim over."""

    defect = kinds.STUCK

    def abandoned(self, record):
        return False


class StuckAfterError:
    """The effect fails, and the claim is parked for a review that never comes."""

    defect = kinds.STUCK

    def release(self, key, claim):
        self.replace(key, claim, claim._replace(deadline=time.time() + CENTURY))


class RetriesRenewLease:
    """The owner crashes, and each retry renews the lease that it is waiting out."""

    defect = kinds.STUCK

    def answer(self, key, record, claim):
        if not record.result:
            self.replace(key, record, record._replace(deadline=claim.deadline))
        return super().answer(key, record, claim)


class ShortLease:
    """A slow owner loses its claim halfway through the declared lease."""

    defect = kinds.WRONG_DURATION

    def deadline(self):
        return time.time() + self.lease / 2


class LongLease:
    """Milliseconds are added to seconds, so a dead owner's claim lasts a thousand leases."""

    defect = kinds.WRONG_DURATION

    def deadline(self):
        return time.time() + self.lease * 1000


class ShortTtl:
    """A retry in the second half of the declared TTL finds the key forgotten."""

    defect = kinds.WRONG_DURATION

    def deadline(self):
        return time.time() + self.ttl / 2


class UncheckedReplay:
    """A finished key answers another payload with the first payload's result."""

    defect = kinds.UNCHECKED_PAYLOAD

    def answer(self, key, record, claim):
        if record.result:
            return json.loads(record.result)
        return super().answer(key, record, claim)


class UncheckedTakeover:
    """The owner crashes after its effect, and a caller with another payload takes over."""

    defect = kinds.UNCHECKED_PAYLOAD

    def take_over(self, key, record, claim):
        return self.abandoned(record) and self.replace(key, record, claim)


class PayloadInKey:
    """Another payload under the same key gets a record, and an effect, of its own."""

    defect = kinds.UNCHECKED_PAYLOAD

    def storage_key(self, key, payload):
        return json.dumps([key, self.fingerprint(payload)])


class FoldsCase:
    """Two keys that differ only in case share a record."""

    defect = kinds.MERGED_KEYS

    def storage_key(self, key, payload):
        return key.lower()


class TruncatesKey:
    """Two keys that agree in their first 64 characters share a record."""

    defect = kinds.MERGED_KEYS

    def storage_key(self, key, payload):
        return key[:64]


class PayloadAsKey:
    """Two intended operations with equal payloads share a record."""

    defect = kinds.PAYLOAD_AS_KEY

    def storage_key(self, key, payload):
        return self.fingerprint(payload)


class UnsortedFingerprint:
    """A retry whose fields come in another order is refused as a conflict."""

    defect = kinds.FIELD_ORDER

    def fingerprint(self, payload):
        return json.dumps(payload)


class ModuleLock(ReadThenWrite):
    """Callers in two processes each hold their own copy of the lock, and both claim."""

    defect = kinds.PROCESS_STATE

    def claim(self, key, claim):
        with claim_lock:
            return super().claim(key, claim)


class ModuleCache:
    """A second or restarted process has never seen the key, and claims it again."""

    defect = kinds.PROCESS_STATE

    def claim(self, key, claim):
        if seen_keys.setdefault(key, claim) is not claim:
            return False
        self.write(key, claim)
        return True


class ReleasesInFinally:
    """Only a `finally` block frees an unfinished claim, and a crash does not run it."""

    defect = kinds.CLEANUP_AFTER_CRASH

    def execute(self, key, payload, effect):
        claim = self.new_claim(payload)
        try:
            if self.claim(key, claim):
                return self.finish(key, claim, effect(payload))
            if record := self.read(key):
                return self.answer(key, record, claim)
            raise InProgress
        finally:
            self.release(key, claim)
