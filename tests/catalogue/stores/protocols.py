"""Correct ways to guard an outside effect, over any backend that keeps one record for each key.

A backend supplies `read`, the unconditional `write` and `delete`, and three atomic operations:
`insert` if the key is free, and `replace` and `remove` if owner and result are still as expected.
"""

import json
import time
import uuid
from typing import NamedTuple

from retryproof import Adapter, InProgress, KeyConflict, OutcomeUnknown


def canonical(payload):
    return json.dumps(payload, sort_keys=True)


def replay(stored_payload, stored_result, payload):
    """Answer from a canonical payload and a JSON result, which is empty until the owner ends."""
    if stored_payload != canonical(payload):
        raise KeyConflict
    if not stored_result:
        raise InProgress
    return json.loads(stored_result)


class Record(NamedTuple):
    fingerprint: str
    owner: str
    deadline: float
    result: str = ""

    def finished(self, result):
        return self._replace(result=json.dumps(result))


class Claim(Adapter):
    """The first caller owns the key for ever, whatever becomes of it."""

    promise = "at-most-once"

    def execute(self, key, payload, effect):
        key = self.storage_key(key, payload)
        claim = self.new_claim(payload)
        if not self.claim(key, claim):
            record = self.read(key)
            if record is None:
                raise InProgress
            if not self.take_over(key, record, claim):
                return self.answer(key, record, claim)
        return self.finish(key, claim, self.perform(key, claim, payload, effect))

    def storage_key(self, key, payload):
        return key

    def fingerprint(self, payload):
        return canonical(payload)

    def new_claim(self, payload):
        return Record(self.fingerprint(payload), uuid.uuid4().hex, self.deadline())

    def deadline(self):
        return 0.0

    def claim(self, key, claim):
        return self.insert(key, claim)

    def take_over(self, key, record, claim):
        return False

    def answer(self, key, record, claim):
        if record.fingerprint != claim.fingerprint:
            raise KeyConflict
        if not record.result:
            raise InProgress
        return json.loads(record.result)

    def perform(self, key, claim, payload, effect):
        return effect(payload)

    def finish(self, key, claim, result):
        if not self.replace(key, claim, claim.finished(result)):
            # A successor owns the key, and only its result may be reported.
            raise OutcomeUnknown
        return result


class ResentClaim(Claim):
    """Sends a failed claim again, and knows its own claim by the owner token."""

    def claim(self, key, claim):
        try:
            return self.insert(key, claim)
        except self.driver_error:
            return self.insert(key, claim) or self.landed(key, claim)

    def landed(self, key, claim):
        return self.read(key).owner == claim.owner


class ExpiringClaim(Claim):
    """Forgets a key, finished or not, after the TTL."""

    ttl = 3600

    def deadline(self):
        return time.time() + self.ttl

    def take_over(self, key, record, claim):
        return record.deadline < time.time() and self.replace(key, record, claim)


class Lease(Claim):
    """An unfinished claim passes to the next caller once its lease ends or its effect fails."""

    promise = "at-least-once"
    lease = 30

    def deadline(self):
        return time.time() + self.lease

    def abandoned(self, record):
        return not record.result and record.deadline < time.time()

    def take_over(self, key, record, claim):
        same_payload = record.fingerprint == claim.fingerprint
        return same_payload and self.abandoned(record) and self.replace(key, record, claim)

    def perform(self, key, claim, payload, effect):
        try:
            return effect(payload)
        except Exception:
            self.release(key, claim)
            raise

    def release(self, key, claim):
        self.remove(key, claim)
