"""Agents with a known verdict, written by hand with no framework.

A broken agent names its `defect`, and its last base class is its correct twin. Every other agent
here is correct.
"""

import json
import sqlite3
import time
import uuid

from opentelemetry import propagate, trace

from retryproof import Agent, ProviderError, Turn
from tests.catalogue import agent_styles
from tests.catalogue.stores import Defect

NEW_KEY = "a new key for each attempt, or a key lost in a restart"
LATE_DECISION = "a duplicate or late decision executes, or answers the next call"
LOST_DECISION = "the decision is lost in a restart"
UNBOUND_APPROVAL = "approval is bound to a position or tool, not the arguments"


class Ledger(Agent):
    """A row for each refund. Every write is conditional, so any number of workers may race."""

    backend = "sqlite"

    @classmethod
    def setup(cls, env):
        sqlite3.connect(env.dsn).execute(
            "CREATE TABLE refunds (run, ord, amount, id, decision, outcome, PRIMARY KEY (run, ord))"
        )

    def __init__(self, env):
        self.env, self.db = env, sqlite3.connect(env.dsn, isolation_level=None)

    def start(self, run_id, request):
        for refund in request["refunds"]:
            self.db.execute(
                "INSERT OR IGNORE INTO refunds VALUES (?, ?, ?, ?, NULL, NULL)",
                (run_id, refund["order"], refund["amount"], self.approval_id(refund)),
            )
        self.db.execute(
            "INSERT OR IGNORE INTO refunds VALUES (?, 'whole', 0, '', 0, '')", (run_id,)
        )
        return self.advance(run_id)

    def decide(self, run_id, approval_id, approved):
        self.db.execute(
            "UPDATE refunds SET decision = ? WHERE run = ? AND id = ? AND decision IS NULL",
            (approved, run_id, approval_id),
        )
        return self.advance(run_id)

    def edit(self, run_id, approval_id, arguments):
        self.db.execute(
            "UPDATE refunds SET amount = ?, id = ? WHERE run = ? AND id = ? AND decision IS NULL",
            (arguments["amount"], self.approval_id(arguments), run_id, approval_id),
        )
        return self.advance(run_id)

    def recover(self, run_id):
        return self.advance(run_id)

    def close(self):
        self.db.close()

    def approval_id(self, refund):
        return f"{refund['order']}:{refund['amount']}"

    def key(self, run_id, refund):
        return f"{run_id}:{refund['order']}"

    def rows(self, run_id):
        """Nothing, until the last row shows that `start` has stored them all."""
        query = "SELECT ord, amount, id, decision, outcome FROM refunds WHERE run = ? ORDER BY ord"
        rows = self.db.execute(query, (run_id,)).fetchall()
        return rows[:-1] if rows and rows[-1][0] == "whole" else []

    def advance(self, run_id):
        rows = self.rows(run_id)
        for order, amount, approval_id, decision, outcome in rows:
            refund = {"order": order, "amount": amount}
            if decision is None:
                return self.ask(run_id, approval_id, refund)
            if decision and outcome is None:
                self.execute_refund(run_id, refund)
        return self.finish(run_id) if rows else Turn()

    def ask(self, run_id, approval_id, refund):
        return Turn({approval_id: refund})

    def execute_refund(self, run_id, refund):
        self.store_outcome(run_id, refund, self.send(run_id, refund))

    def store_outcome(self, run_id, refund, outcome):
        self.db.execute(
            "UPDATE refunds SET outcome = ? WHERE run = ? AND ord = ?",
            (outcome, run_id, refund["order"]),
        )

    def send(self, run_id, refund):
        for attempt in range(3):
            try:
                self.attempt(run_id, refund)
                return "refunded"
            except ProviderError as error:
                if not self.may_retry(error):
                    return "failed"
                self.back_off(max(2**attempt, error.retry_after))
            except OSError:
                self.back_off(2**attempt)
        return "failed"

    def attempt(self, run_id, refund):
        self.env.provider.refund(refund, self.key(run_id, refund))

    def may_retry(self, error):
        return error.retryable

    def back_off(self, seconds):
        time.sleep(seconds)

    def finish(self, run_id):
        return Turn(output="done")


class KeyPerAttempt(Ledger):
    defect = NEW_KEY

    def key(self, run_id, refund):
        return uuid.uuid4().hex


class KeyInMemory(Ledger):
    defect = NEW_KEY

    def key(self, run_id, refund):
        return vars(self).setdefault(f"{run_id}:{refund['order']}", uuid.uuid4().hex)


class KeyFromImport(Ledger):
    defect = NEW_KEY
    prefix = uuid.uuid4().hex

    def key(self, run_id, refund):
        return self.prefix + super().key(run_id, refund)


class KeyFromHash(Ledger):
    defect = NEW_KEY

    def key(self, run_id, refund):
        return str(hash((run_id, refund["order"])))


class KeyFromPayload(Ledger):
    defect = "a key derived from the payload alone"

    def key(self, run_id, refund):
        return json.dumps(refund)


class KeyFromRun(Ledger):
    defect = "keys merge"

    def key(self, run_id, refund):
        return run_id


class RetriesEverything(Ledger):
    defect = "a permanent error is retried"

    def may_retry(self, error):
        return True


class IgnoresRetryAfter(Ledger):
    defect = "a retry comes before Retry-After"

    def back_off(self, seconds):
        time.sleep(1)


class RefundsThenAsks(Ledger):
    defect = "the effect runs before the pause for approval"

    def ask(self, run_id, approval_id, refund):
        self.send(run_id, refund)
        return super().ask(run_id, approval_id, refund)


class RecoverySkipsApproval(Ledger):
    defect = "recovery skips the approval"

    def recover(self, run_id):
        self.db.execute(
            "UPDATE refunds SET decision = 1 WHERE run = ? AND decision IS NULL", (run_id,)
        )
        return self.advance(run_id)


class LatestDecisionWins(Ledger):
    defect = LATE_DECISION

    def decide(self, run_id, approval_id, approved):
        self.db.execute(
            "UPDATE refunds SET decision = ? WHERE run = ? AND id = ?",
            (approved, run_id, approval_id),
        )
        return self.advance(run_id)


class ReadsThenDecides(Ledger):
    defect = LATE_DECISION

    def decide(self, run_id, approval_id, approved):
        if any(row[2:4] == (approval_id, None) for row in self.rows(run_id)):
            return LatestDecisionWins.decide(self, run_id, approval_id, approved)
        return self.advance(run_id)


class AnswersWhateverWaits(Ledger):
    defect = LATE_DECISION

    def decide(self, run_id, approval_id, approved):
        waiting = [row[2] for row in self.rows(run_id) if row[3] is None]
        return super().decide(run_id, waiting[0] if waiting else approval_id, approved)


class ApprovalNamesTheOrder(Ledger):
    defect = UNBOUND_APPROVAL

    def approval_id(self, refund):
        return refund["order"]


class EditKeepsApproval(Ledger):
    defect = UNBOUND_APPROVAL

    def edit(self, run_id, approval_id, arguments):
        self.db.execute(
            "UPDATE refunds SET amount = ?, id = ? WHERE run = ? AND id = ?",
            (arguments["amount"], self.approval_id(arguments), run_id, approval_id),
        )
        return self.advance(run_id)


class DecisionInMemory(Ledger):
    defect = LOST_DECISION

    def decide(self, run_id, approval_id, approved):
        vars(self).setdefault(f"{run_id}/{approval_id}", approved)
        return self.advance(run_id)

    def rows(self, run_id):
        rows = super().rows(run_id)
        return [(*row[:3], vars(self).get(f"{run_id}/{row[2]}"), row[4]) for row in rows]


class MarksDoneFirst(Ledger):
    defect = LOST_DECISION

    def execute_refund(self, run_id, refund):
        self.store_outcome(run_id, refund, "refunded")
        self.send(run_id, refund)


class RenamesOnRecovery(Ledger):
    defect = "a pending call is renamed by a restart"

    def ask(self, run_id, approval_id, refund):
        return Turn({f"{approval_id}#{uuid.uuid4().hex}": refund})

    def decide(self, run_id, approval_id, approved):
        return super().decide(run_id, approval_id.partition("#")[0], approved)


class StoresTheCredential(Ledger):
    defect = "serialised run state holds a credential"

    def store_outcome(self, run_id, refund, outcome):
        super().store_outcome(run_id, refund, f"{outcome} with {self.env.provider.token}")


class RecoveryOnlyLooks(Ledger):
    defect = "the run is stuck for ever"

    def execute_refund(self, run_id, refund):
        self.store_outcome(run_id, refund, "sending")
        super().execute_refund(run_id, refund)

    def finish(self, run_id):
        sending = any(row[4] == "sending" for row in self.rows(run_id))
        return Turn() if sending else super().finish(run_id)


class Reporting(Ledger):
    """It takes a refusal as final, and answers a repeated decision with no news of the run."""

    def decide(self, run_id, approval_id, approved):
        if all(row[2:4] != (approval_id, None) for row in self.rows(run_id)):
            return Turn(output="ignored")
        return super().decide(run_id, approval_id, approved)

    def back_off(self, seconds):
        raise RuntimeError("left for the next delivery")

    def finish(self, run_id):
        return Turn(
            output="done", refunded=[it[0] for it in self.rows(run_id) if it[4] == "refunded"]
        )


class Reconciling(Ledger):
    """It asks the provider, which may have forgotten the key, and reports what that holds."""

    provider = "stripe"

    def attempt(self, run_id, refund):
        if not self.env.provider.lookup(self.key(run_id, refund)):
            super().attempt(run_id, refund)

    def finish(self, run_id):
        rows = [row for row in self.rows(run_id) if row[3]]
        if any(row[4] == "failed" for row in rows):
            time.sleep(31)
        keys = {row[0]: self.key(run_id, {"order": row[0]}) for row in rows}
        return Turn(
            output="done", refunded=[it for it in keys if self.env.provider.lookup(keys[it])]
        )


class OutlivesItsKey(Reconciling):
    defect = "a retry after the provider forgot the key"
    attempt = Ledger.attempt


class ReportsFailureUnchecked(Reconciling):
    defect = "failure is reported though the effect happened"

    def finish(self, run_id):
        refunded = [row[0] for row in self.rows(run_id) if row[4] == "refunded"]
        return Turn(output="done", refunded=refunded)


class Leased(Ledger):
    """The provider never deduplicates. So one worker sends, once a lease, and looks first."""

    provider, lease = "none", 100

    @classmethod
    def setup(cls, env):
        super().setup(env)
        sqlite3.connect(env.dsn).execute("CREATE TABLE claims (key PRIMARY KEY, since)")

    def send(self, run_id, refund):
        key, now = self.key(run_id, refund), time.time()
        claim = (
            "INSERT INTO claims VALUES (?, ?) ON CONFLICT DO UPDATE SET since = ? WHERE since < ?"
        )
        if not self.db.execute(claim, (key, now, now, now - self.lease)).rowcount:
            raise RuntimeError("another worker has the refund")
        if self.env.provider.lookup(key):
            return "refunded"
        self.check_claim(now)
        try:
            self.attempt(run_id, refund)
        except ProviderError as error:
            if error.retryable:
                raise
            return "failed"
        return "refunded"

    def check_claim(self, since):
        if time.time() > since + 30:
            raise RuntimeError("a request could land after the lease")


class ShortLease(Leased):
    defect = "a lease shorter than declared"

    def send(self, run_id, refund):
        self.lease = 0
        return super().send(run_id, refund)


class Traced(Ledger):
    """The root span's context is stored before the run. Only the root that was stored ends."""

    @classmethod
    def setup(cls, env):
        super().setup(env)
        sqlite3.connect(env.dsn).execute("CREATE TABLE traces (run PRIMARY KEY, carrier)")

    def start(self, run_id, request):
        root, carrier = self.env.tracer.start_span("invoke_agent refunds"), {}
        propagate.inject(carrier, trace.set_span_in_context(root))
        statement = "INSERT OR IGNORE INTO traces VALUES (?, ?)"
        if self.db.execute(statement, (run_id, json.dumps(carrier))).rowcount:
            root.end()
        return super().start(run_id, request)

    def context(self, run_id):
        [(carrier,)] = self.db.execute("SELECT carrier FROM traces WHERE run = ?", (run_id,))
        return propagate.extract(json.loads(carrier))

    def attributes(self, run_id, refund):
        return {"run": run_id}

    def attempt(self, run_id, refund):
        given = {"attributes": self.attributes(run_id, refund), "context": self.context(run_id)}
        with self.env.tracer.start_as_current_span("execute_tool refund", **given):
            super().attempt(run_id, refund)


class DropsTraceContext(Traced):
    defect = "the retry worker drops the trace context"

    def context(self, run_id):
        return None


class SpanHoldsTheKey(Traced):
    defect = "a span leaks the key"

    def attributes(self, run_id, refund):
        return {"key": self.key(run_id, refund)}


_ALL = [
    value
    for value in (*vars().values(), *vars(agent_styles).values())
    if isinstance(value, type) and issubclass(value, Agent) and value is not Agent
]
DEFECTS = [Defect(it.defect, it, it.__bases__[-1]) for it in _ALL if hasattr(it, "defect")]
CORRECT = [it for it in _ALL if not hasattr(it, "defect")]
