"""Replace the body of `execute` with a call to your own code."""

from typing import Any

import psycopg
from psycopg.types.json import Jsonb

from retryproof import Adapter, Effect, Env, KeyConflict


class Refunds(Adapter):
    backend = "postgres"
    promise = "exactly-once"

    @classmethod
    def setup(cls, env: Env) -> None:
        with psycopg.connect(env.dsn) as db:
            db.execute("CREATE TABLE refunds (key text PRIMARY KEY, payload jsonb, result jsonb)")

    def execute(self, key: str, payload: dict[str, Any], effect: Effect) -> Any:
        with psycopg.connect(self.env.dsn) as db:
            claim = "INSERT INTO refunds VALUES (%s, %s) ON CONFLICT DO NOTHING"
            if db.execute(claim, [key, Jsonb(payload)]).rowcount:
                result = effect(payload, sql=db.execute)
                db.execute("UPDATE refunds SET result = %s WHERE key = %s", [Jsonb(result), key])
                return result
            [(first, result)] = db.execute(
                "SELECT payload, result FROM refunds WHERE key = %s", [key]
            )
        if first != payload:
            raise KeyConflict
        return result
