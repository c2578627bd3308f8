"""A store in the memory that all workers share. It lasts as long as that memory does."""

import threading
from operator import attrgetter
from typing import Any

from retryproof import (
    Adapter,
    Attempt,
    Effect,
    Env,
    InProgress,
    KeyConflict,
    OutcomeUnknown,
    RunRecord,
)
from retryproof.interface import StepRecord
from retryproof.model.identity import payload_hash


class MemoryStore(Adapter):
    """With no transaction around the effect, an interrupted call's key is never used again."""

    backend = "memory"
    promise = "at-most-once"

    def __init__(self, env: Env) -> None:
        self.lock = env.shared.setdefault("lock", threading.Lock())
        self.keys: dict[tuple[str, str], dict[str, Any]] = env.shared.setdefault("keys", {})
        self.runs: dict[tuple[str, str], tuple[RunRecord, tuple[Attempt, ...]]]
        self.runs = env.shared.setdefault("runs", {})
        self.decisions: dict[tuple[str, str], bool] = env.shared.setdefault("decisions", {})
        self.steps: dict[tuple[str, str], dict[int, StepRecord]]
        self.steps = env.shared.setdefault("steps", {})

    def execute(self, key: str, payload: dict[str, Any], effect: Effect) -> Any:
        return self.execute_for("", key, payload, effect)

    def execute_for(self, tenant: str, key: str, payload: dict[str, Any], effect: Effect) -> Any:
        claim: dict[str, Any] = {"payload": payload_hash(payload)}
        entry = self.keys.setdefault((tenant, key), claim)
        if entry is claim:
            try:
                entry["result"] = effect(payload)
            except Exception:
                entry["failed"] = True
                raise
        elif entry["payload"] != claim["payload"]:
            raise KeyConflict
        elif "result" not in entry:
            raise OutcomeUnknown if "failed" in entry else InProgress
        return entry["result"]

    def save_run(self, run: RunRecord, attempt: Attempt | None = None) -> bool:
        with self.lock:
            stored, attempts = self.runs.get((run.tenant, run.run_id), (None, ()))
            if run.version != (stored.version if stored else 0) + 1:
                return False
            # One assignment, so that a crash cannot part a run from its attempt.
            self.runs[run.tenant, run.run_id] = run, (*attempts, attempt) if attempt else attempts
            return True

    def load_run(self, tenant: str, run_id: str) -> RunRecord | None:
        return self.runs.get((tenant, run_id), (None, ()))[0]

    def unfinished_runs(self) -> list[tuple[str, str]]:
        with self.lock:
            return [name for name, (run, _) in self.runs.items() if not run.finished]

    def attempts(self, tenant: str, run_id: str) -> list[Attempt]:
        return list(self.runs.get((tenant, run_id), (None, ()))[1])

    def request_approval(self, tenant: str, approval_id: str) -> bool | None:
        return self.decisions.get((tenant, approval_id))

    def decide(self, tenant: str, approval_id: str, approved: bool) -> bool:
        return self.decisions.setdefault((tenant, approval_id), approved)

    def append_step(self, tenant: str, run_id: str, step: StepRecord) -> bool:
        return self.steps.setdefault((tenant, run_id), {}).setdefault(step.number, step) is step

    def load_steps(self, tenant: str, run_id: str) -> list[StepRecord]:
        return sorted(self.steps.get((tenant, run_id), {}).values(), key=attrgetter("number"))
