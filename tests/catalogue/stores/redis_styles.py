"""More correct stores on Redis."""

import json
import time

import redis.asyncio

from retryproof import Adapter, InProgress

from .protocols import canonical, replay
from .redis import Redis

CLAIM = """
local now = tonumber(redis.call('TIME')[1])
local stored = redis.call('HMGET', KEYS[1], 'payload', 'deadline', 'result')
local abandoned = stored[1] == ARGV[1] and not stored[3] and tonumber(stored[2]) < now
if stored[1] and not abandoned then return 0 end
redis.call('HSET', KEYS[1], 'payload', ARGV[1], 'deadline', now + ARGV[2])
return 1
"""


class RedisLua(Redis, Adapter):
    """A cached script claims a lease on the server's clock. The first result wins."""

    promise = "at-least-once"
    lease = 30

    def __init__(self, env):
        super().__init__(env)
        self.claim = self.redis.register_script(CLAIM)

    def execute(self, key, payload, effect):
        if self.claim(keys=[key], args=[canonical(payload), self.lease]):
            self.redis.hsetnx(key, "result", json.dumps(effect(payload)))
        return replay(*self.redis.hmget(key, "payload", "result"), payload)


class RedisWatch(Redis, Adapter):
    """Claims a lease with WATCH and MULTI. The first result wins."""

    promise = "at-least-once"
    lease = 30

    def execute(self, key, payload, effect):
        if self.claim(key, canonical(payload)):
            self.redis.hsetnx(key, "result", json.dumps(effect(payload)))
        return replay(*self.redis.hmget(key, "payload", "result"), payload)

    def claim(self, key, fingerprint):
        with self.redis.pipeline() as pipe:
            pipe.watch(key)
            stored = pipe.hgetall(key)
            if stored and not (stored["payload"] == fingerprint and self.abandoned(stored)):
                return False
            pipe.multi()
            pipe.hset(key, mapping={"payload": fingerprint, "deadline": time.time() + self.lease})
            try:
                pipe.execute()
            except redis.WatchError as error:
                raise InProgress from error
            return True

    def abandoned(self, stored):
        return "result" not in stored and float(stored["deadline"]) < time.time()


class RedisAsyncio(Adapter):
    backend = "redis"
    promise = "at-most-once"

    def __init__(self, env):
        self.dsn = env.dsn

    async def execute(self, key, payload, effect):
        async with redis.asyncio.from_url(self.dsn, decode_responses=True) as client:
            if await client.hsetnx(key, "payload", canonical(payload)):
                await client.hset(key, "result", json.dumps(await effect(payload)))
            return replay(*await client.hmget(key, "payload", "result"), payload)
