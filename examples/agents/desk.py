"""What all three fixed agents add to their framework: a record of approvals, and a stable key."""

import json
import sqlite3
import time
from contextlib import closing
from typing import NamedTuple

from retryproof import Agent, ProviderError, Turn


class Approval(NamedTuple):
    id: str
    arguments: dict
    approved: bool | None


class Desk(Agent):
    backend = "sqlite"

    @classmethod
    def setup(cls, env):
        sqlite3.connect(env.dsn).executescript("""
            CREATE TABLE approvals (run, ord, amount, id, approved, PRIMARY KEY (run, ord));
            CREATE TABLE states (run, version, data, PRIMARY KEY (run, version));
        """)

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.env.dsn, isolation_level=None)) as db:
            return db.execute(statement, values).fetchall()

    def approval_id(self, order, amount):
        """It names the arguments, so it answers neither another call nor an edited one."""
        return f"{order}:{amount}"

    def approval(self, run_id, order, amount):
        [(approval_id, amount, approved)] = self.sql(
            "INSERT INTO approvals VALUES (?, ?, ?, ?, NULL) "
            "ON CONFLICT DO UPDATE SET id = id RETURNING id, amount, approved",
            *(run_id, order, amount, self.approval_id(order, amount)),
        )
        return Approval(approval_id, {"order": order, "amount": amount}, approved)

    def record(self, run_id, approval_id, approved):
        """The first decision stands."""
        return self.sql(
            "UPDATE approvals SET approved = ? WHERE run = ? AND id = ? AND approved IS NULL "
            "RETURNING id",
            *(approved, run_id, approval_id),
        )

    def amend(self, run_id, approval_id, arguments):
        self.sql(
            "UPDATE approvals SET amount = ?, id = ? WHERE run = ? AND id = ? AND approved IS NULL",
            *(arguments["amount"], self.approval_id(**arguments), run_id, approval_id),
        )

    def key(self, run_id, order, call_id):
        """It names the intent, which outlasts the call, the attempt and the process."""
        return f"{run_id}:{order}"

    def pay(self, run_id, call_id, order, amount):
        """Returns what the model is told."""
        try:
            self.env.provider.refund(
                {"order": order, "amount": amount}, self.key(run_id, order, call_id)
            )
        except ProviderError as error:
            time.sleep(error.retry_after)
            return str(error)
        except OSError:
            return "the request timed out"
        return "refunded"


class SavedStateDesk(Desk):
    """For a framework that hands its paused state back. A subclass gives `begin` and `resume`."""

    async def start(self, run_id, request):
        self.save(run_id, 0, *await self.begin(run_id, request["text"]))
        return await self.recover(run_id)

    async def decide(self, run_id, approval_id, approved):
        self.record(run_id, approval_id, approved)
        return await self.recover(run_id)

    async def recover(self, run_id):
        while rows := self.sql("SELECT version, data FROM states WHERE run = ?", run_id):
            version, data = max(rows)
            state, calls, output = json.loads(data)
            if not calls:
                return Turn(output=output)
            approvals = {call_id: self.approval(run_id, **it) for call_id, it in calls.items()}
            if waiting := {it.id: it.arguments for it in approvals.values() if it.approved is None}:
                return Turn(waiting)
            self.save(run_id, version + 1, *await self.resume(run_id, state, approvals))
        return Turn()

    def save(self, run_id, version, state, turn):
        """Of two workers that resume one state, the first to save wins."""
        data = json.dumps([state, turn.pending, turn.output])
        self.sql("INSERT OR IGNORE INTO states VALUES (?, ?, ?)", run_id, version, data)
