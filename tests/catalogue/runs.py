"""Runners, and stores of runs, approvals and tenants, with one mistake each.

A broken adapter names its `defect`. Its twin is the built-in store, with the reference runner.
"""

import json
import uuid

from attrs import evolve

from retryproof.adapters.memory import MemoryStore
from retryproof.adapters.postgres import PostgresStore
from retryproof.adapters.sqlite import SQLiteStore
from retryproof.model.graph import State
from retryproof.model.identity import idempotency_key
from retryproof.model.policy import Outcome
from retryproof.runner import controls
from retryproof.runner.runner import Runner

from .stores import Defect


class KeyFromPayload(Runner):
    defect = "a key derived from the payload alone"

    def key(self, run):
        return idempotency_key(run.tenant, "", "", run.payload_hash)


class NewKeyEachAttempt(controls.NewKeyEachAttempt):
    defect = "a new key for each attempt"


class KeyKeptInMemory(Runner):
    defect = "a key lost in a restart"

    def key(self, run):
        keys = vars(self).setdefault("keys", {})
        return keys.setdefault(super().key(run), uuid.uuid4().hex)


class TrustsForgottenKey(Runner):
    defect = "a retry after the provider forgot the key"

    def key_is_honoured(self, progress, when):
        return self.provider.profile.retention > 0


class RetriesPermanentErrors(Runner):
    defect = "a permanent error is retried"

    def classify(self, reply):
        return Outcome.TRANSIENT if reply.status == 400 else super().classify(reply)


class CountResetsOnRestart(Runner):
    defect = "the attempt count resets on restart"

    def after_failure(self, run, outcome, reason, retry_after=0.0):
        if reason == "worker_lost":
            run = evolve(run, progress=evolve(run.progress, attempts=0))
        return super().after_failure(run, outcome, reason, retry_after)


class IgnoresRetryAfter(Runner):
    defect = "a retry comes before Retry-After"

    def after_failure(self, run, outcome, reason, retry_after=0.0):
        return super().after_failure(run, outcome, reason)


class FailsWithoutLookup(Runner):
    defect = "failure is reported though the effect happened"

    def give_up(self, run):
        return self.move(run, State.FAILED_PERMANENT)


class BelievesAnEarlyLookup(Runner):
    defect = "failure is reported while a request can still land"

    def reconcile(self, run):
        return super().reconcile(evolve(run, progress=evolve(run.progress, quiet_after=0.0)))


class SweepOverwrites(Runner):
    defect = "a finished run is revived by a recovery sweep"

    def after_failure(self, run, outcome, reason, retry_after=0.0):
        if reason == "worker_lost":
            run = evolve(run, version=self.load(run.tenant, run.run_id).version)
        return super().after_failure(run, outcome, reason, retry_after)


class NeverTakesOver(Runner):
    defect = "a run is stuck for ever"

    def after_failure(self, run, outcome, reason, retry_after=0.0):
        if reason != "worker_lost":
            return super().after_failure(run, outcome, reason, retry_after)
        return None


class ActsBeforeThePause(Runner):
    defect = "the effect runs before the pause for approval"

    def begin_call(self, run):
        if run.call.needs_approval and self.approval(run) is False:
            return super().begin_call(run)
        return self.attempt(run)


class ApprovesByPosition(Runner):
    defect = "approval is bound to a position, not the arguments"

    def approval_id(self, run):
        return f"{run.run_id}/{run.position}"


class RecoverySkipsApproval(Runner):
    defect = "recovery skips the approval"

    def recover(self):
        for tenant, run_id in self.store.unfinished_runs():
            run = self.load(tenant, run_id)
            if run.state == State.PENDING:
                self.attempt(run)
            self.resume(tenant, run_id)


class DecisionAnswersWhateverWaits(Runner):
    defect = "a duplicate or late decision answers the next call"

    def decide(self, tenant, run_id, approval_id, approved):
        run = self.load(tenant, run_id)
        if run.state == State.WAITING_APPROVAL:
            super().decide(tenant, run_id, self.approval_id(run), approved)
        return super().decide(tenant, run_id, approval_id, approved)


class DecisionKeptInMemory(Runner):
    defect = "the decision is lost in a restart"

    def decide(self, tenant, run_id, approval_id, approved):
        vars(self).setdefault("decided", {}).setdefault((tenant, approval_id), approved)

    def approval(self, run):
        known = vars(self).get("decided", {}).get((run.tenant, self.approval_id(run)))
        if known is not None:
            self.store.decide(run.tenant, self.approval_id(run), known)
        return super().approval(run)


class RenamesThePendingCall(Runner):
    defect = "a pending call loses its identity in a restart"

    def approval_id(self, run):
        return f"{super().approval_id(run)}/{vars(self).setdefault('life', uuid.uuid4().hex)}"


class StoresItsCredential(Runner):
    defect = "run state holds a credential"

    def start(self, tenant, run_id, text, calls):
        super().start(tenant, run_id, json.dumps([text, self.credential]), calls)


class DropsContextOnRetry(controls.DropsContextOnRetry):
    defect = "the retry worker drops the trace context"


class TrustsTheQueueForContext(Runner):
    defect = "the retry worker drops the trace context"

    def resume(self, tenant, run_id):
        self.handed_over = not vars(self).pop("starting", False)
        super().resume(tenant, run_id)

    def start(self, *request):
        self.starting = True
        super().start(*request)

    def trace_context(self, run):
        return None if self.handed_over else super().trace_context(run)


class LeaksTheKey(Runner):
    defect = "a span leaks the key"

    def describe_attempt(self, run, key):
        return super().describe_attempt(run, key) | {"key": key}


class LastDecisionWins(MemoryStore):
    defect = "a late decision flips the first"

    def decide(self, tenant, approval_id, approved):
        self.decisions[tenant, approval_id] = approved
        return approved


class ApprovalsIgnoreTenant(SQLiteStore):
    defect = "keys leak across tenants"

    def record_decision(self, tenant, approval_id, approved):
        return super().record_decision("", approval_id, approved)


class KeysIgnoreTenant(SQLiteStore):
    defect = "keys leak across tenants"

    def execute_for(self, tenant, key, payload, effect):
        return super().execute_for("", key, payload, effect)


class TenantJoinedToKey(PostgresStore):
    defect = "keys leak across tenants"

    def execute_for(self, tenant, key, payload, effect):
        return super().execute_for("", f"{tenant}:{key}", payload, effect)


class ChecksVersionThenWrites(PostgresStore):
    defect = "claim is a read, then a write"

    def save_run(self, run, attempt=None):
        stored = self.load_run(run.tenant, run.run_id)
        if run.version != (stored.version if stored else 0) + 1:
            return False
        if stored:
            rewind = "UPDATE runs SET version = ? WHERE tenant = ? AND run_id = ? RETURNING 1"
            self.fetch(rewind, stored.version, run.tenant, run.run_id)
        return super().save_run(run, attempt)


class ForgetsAttempts(MemoryStore):
    defect = "an attempt is sent but not logged"

    def save_run(self, run, attempt=None):
        return super().save_run(run, attempt if attempt and attempt.attempt_id == 1 else None)


def _defects():
    for name, value in list(globals().items()):
        if isinstance(value, type) and "defect" in vars(value):
            if issubclass(value, Runner):
                members = {"runner": value, "defect": value.defect, "__module__": __name__}
                value = globals()[f"Store{name}"] = type(f"Store{name}", (SQLiteStore,), members)
            about = (
                word
                for word in ("approval", "decision", "pending", "credential")
                if word in value.defect
            )
            value.shows_in = (
                ("tenants", "approvals")
                if "tenants" in value.defect
                else ("approvals",)
                if any(about)
                else ("runs",)
            )
            yield Defect(value.defect, value, value.__bases__[-1])


DEFECTS = list(_defects())
