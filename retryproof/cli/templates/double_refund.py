"""Refunds twice when two callers overlap."""

import json
import sqlite3
from typing import Any

from retryproof import Adapter, Effect, Env, KeyConflict


class Refunds(Adapter):
    backend = "sqlite"
    promise = "exactly-once"

    @classmethod
    def setup(cls, env: Env) -> None:
        cls(env).db.execute("CREATE TABLE seen (key text, payload text, result text)")

    def __init__(self, env: Env) -> None:
        self.db = sqlite3.connect(env.dsn)

    def execute(self, key: str, payload: dict[str, Any], effect: Effect) -> Any:
        row = self.db.execute("SELECT payload, result FROM seen WHERE key = ?", [key]).fetchone()
        if row is None:
            with self.db:
                row = json.dumps(payload), json.dumps(effect(payload, sql=self.db.execute))
                self.db.execute("INSERT INTO seen VALUES (?, ?, ?)", [key, *row])
        if json.loads(row[0]) != payload:
            raise KeyConflict
        return json.loads(row[1])
