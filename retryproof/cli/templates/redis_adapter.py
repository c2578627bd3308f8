"""Replace the body of `execute` with a call to your own code. It needs `pip install redis`."""

import json
from typing import Any

import redis

from retryproof import Adapter, Effect, Env, InProgress, KeyConflict


class Refunds(Adapter):
    backend = "redis"
    promise = "at-most-once"

    def __init__(self, env: Env) -> None:
        self.redis: Any = redis.Redis.from_url(env.dsn)

    def execute(self, key: str, payload: dict[str, Any], effect: Effect) -> Any:
        earlier = self.redis.set(key, json.dumps([payload]), nx=True, get=True)
        if earlier is None:
            result = effect(payload)
            self.redis.set(key, json.dumps([payload, result]))
            return result
        first, *results = json.loads(earlier)
        if first != payload:
            raise KeyConflict
        if not results:
            raise InProgress
        return results[0]
