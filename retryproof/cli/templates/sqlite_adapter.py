"""Replace the body of `execute` with a call to your own code."""

import json
import sqlite3
from contextlib import closing
from typing import Any

from retryproof import Adapter, Effect, Env, KeyConflict


class Refunds(Adapter):
    backend = "sqlite"
    promise = "exactly-once"

    @classmethod
    def setup(cls, env: Env) -> None:
        with closing(sqlite3.connect(env.dsn)) as db:
            db.execute("CREATE TABLE refunds (key text PRIMARY KEY, payload text, result text)")

    def execute(self, key: str, payload: dict[str, Any], effect: Effect) -> Any:
        with closing(sqlite3.connect(self.env.dsn)) as db, db:
            db.execute("BEGIN IMMEDIATE")
            row = db.execute("SELECT payload, result FROM refunds WHERE key = ?", [key]).fetchone()
            if row is None:
                row = json.dumps(payload), json.dumps(effect(payload, sql=db.execute))
                db.execute("INSERT INTO refunds VALUES (?, ?, ?)", [key, *row])
        if json.loads(row[0]) != payload:
            raise KeyConflict
        return json.loads(row[1])
