"""Twins and broken stores on Redis."""

import json

import redis

from retryproof import Adapter, InProgress, KeyConflict

from . import flaws, kinds, protocols

# Replaces the record with ARGV[3], or deletes it if there is no such argument.
SWAP = """
local stored = redis.call('GET', KEYS[1])
if not stored then return 0 end
local _, owner, _, result = unpack(cjson.decode(stored))
if owner ~= ARGV[1] or result ~= ARGV[2] then return 0 end
if ARGV[3] then redis.call('SET', KEYS[1], ARGV[3], 'KEEPTTL') else redis.call('DEL', KEYS[1]) end
return 1
"""


class Redis:
    backend = "redis"
    driver_error = redis.RedisError

    def __init__(self, env):
        self.redis = redis.Redis.from_url(env.dsn, decode_responses=True)


class RedisRecords(Redis):
    def read(self, key):
        stored = self.redis.get(key)
        return stored and protocols.Record(*json.loads(stored))

    def write(self, key, record):
        self.redis.set(key, json.dumps(record))

    def delete(self, key):
        self.redis.delete(key)

    def insert(self, key, record):
        return self.redis.set(key, json.dumps(record), nx=True)

    def replace(self, key, old, new):
        return self.redis.eval(SWAP, 1, key, old.owner, old.result, json.dumps(new))

    def remove(self, key, old):
        self.redis.eval(SWAP, 1, key, old.owner, old.result)


class RedisClaim(RedisRecords, protocols.Claim): ...


class RedisResentClaim(RedisRecords, protocols.ResentClaim): ...


class RedisExpiringClaim(RedisRecords, protocols.ExpiringClaim): ...


class RedisLease(RedisRecords, protocols.Lease): ...


class RedisReadThenWrite(flaws.ReadThenWrite, RedisClaim): ...


class RedisMarkedAfterEffect(flaws.MarkedAfterEffect, RedisLease): ...


class RedisReleasesOnTimeout(flaws.ReleasesOnTimeout, RedisClaim): ...


class RedisDeletesOnSaveError(flaws.DeletesOnSaveError, RedisClaim): ...


class RedisDisownsClaim(flaws.DisownsClaim, RedisResentClaim): ...


class RedisEvictsLiveOwner(flaws.EvictsLiveOwner, RedisLease): ...


class RedisStaleTakeover(flaws.StaleTakeover, RedisLease): ...


class RedisFormerOwnerWrites(flaws.FormerOwnerWrites, RedisLease): ...


class RedisFormerOwnerAnswers(flaws.FormerOwnerAnswers, RedisLease): ...


class RedisFormerOwnerReleases(flaws.FormerOwnerReleases, RedisLease): ...


class RedisStuckAfterCrash(flaws.StuckAfterCrash, RedisLease): ...


class RedisStuckAfterError(flaws.StuckAfterError, RedisLease): ...


class RedisRetriesRenewLease(flaws.RetriesRenewLease, RedisLease): ...


class RedisShortLease(flaws.ShortLease, RedisLease): ...


class RedisLongLease(flaws.LongLease, RedisLease): ...


class RedisShortTtl(flaws.ShortTtl, RedisExpiringClaim): ...


class RedisUncheckedReplay(flaws.UncheckedReplay, RedisClaim): ...


class RedisUncheckedTakeover(flaws.UncheckedTakeover, RedisLease): ...


class RedisPayloadInKey(flaws.PayloadInKey, RedisClaim): ...


class RedisFoldsCase(flaws.FoldsCase, RedisClaim): ...


class RedisTruncatesKey(flaws.TruncatesKey, RedisClaim): ...


class RedisPayloadAsKey(flaws.PayloadAsKey, RedisClaim): ...


class RedisUnsortedFingerprint(flaws.UnsortedFingerprint, RedisClaim): ...


class RedisModuleLock(flaws.ModuleLock, RedisClaim): ...


class RedisModuleCache(flaws.ModuleCache, RedisClaim): ...


class RedisReleasesInFinally(flaws.ReleasesInFinally, RedisLease): ...


class RedisExpiringLock(Redis, Adapter):
    """The lease is a key that Redis expires. The first result wins."""

    promise = "at-least-once"
    lease = 30

    def execute(self, key, payload, effect):
        fingerprint = protocols.canonical(payload)
        earlier = self.redis.set(f"payload:{key}", fingerprint, nx=True, get=True)
        if earlier not in (None, fingerprint):
            raise KeyConflict
        if self.should_perform(key):
            self.redis.set(f"result:{key}", json.dumps(effect(payload)), nx=True)
        if result := self.redis.get(f"result:{key}"):
            return json.loads(result)
        raise InProgress

    def should_perform(self, key):
        return self.lock(key) and not self.redis.exists(f"result:{key}")

    def lock(self, key):
        return self.redis.set(f"lock:{key}", 1, nx=True, ex=self.lease)


class RedisChecksBeforeLock(RedisExpiringLock):
    """A caller sees no result, the owner finishes, the lock expires, and the caller takes it."""

    defect = kinds.STALE_TAKEOVER

    def should_perform(self, key):
        return not self.redis.exists(f"result:{key}") and self.lock(key)


class RedisDeletesAnyLock(RedisExpiringLock):
    """An owner whose effect fails after its lease deletes the lock of its successor."""

    defect = kinds.FORMER_OWNER

    def execute(self, key, payload, effect):
        try:
            return super().execute(key, payload, effect)
        except TimeoutError:
            self.redis.delete(f"lock:{key}")
            raise


class RedisLockThenExpire(RedisExpiringLock):
    """A crash between SETNX and EXPIRE leaves a lock that never expires."""

    defect = kinds.STUCK

    def lock(self, key):
        return self.redis.setnx(f"lock:{key}", 1) and self.redis.expire(f"lock:{key}", self.lease)


class RedisLeaseInMilliseconds(RedisExpiringLock):
    """Seconds are passed as milliseconds, so a slow owner loses its lock at once."""

    defect = kinds.WRONG_DURATION

    def lock(self, key):
        return self.redis.set(f"lock:{key}", 1, nx=True, px=self.lease)


class RedisLeaseInKiloseconds(RedisExpiringLock):
    """Milliseconds are passed as seconds, so a dead owner's lock lasts a thousand leases."""

    defect = kinds.WRONG_DURATION

    def lock(self, key):
        return self.redis.set(f"lock:{key}", 1, nx=True, ex=self.lease * 1000)


class RedisNativeTtl(RedisClaim):
    """Redis itself forgets a key after the TTL."""

    ttl = 3600

    def insert(self, key, record):
        return self.redis.set(key, json.dumps(record), nx=True, ex=self.ttl)


class RedisTtlInMilliseconds(RedisNativeTtl):
    """Seconds are passed as milliseconds, so a retry soon finds the key forgotten."""

    defect = kinds.WRONG_DURATION

    def insert(self, key, record):
        return self.redis.set(key, json.dumps(record), nx=True, px=self.ttl)
