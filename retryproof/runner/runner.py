"""Drives runs through the state graph. Any number of processes may work on one run at once.

Every change is a conditional write of the next version, and whoever loses a race stops. An
attempt is stored before it is sent, and holds a lease that outlasts its request.
"""

import random
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from attrs import asdict, define, evolve, field
from opentelemetry.context import Context
from opentelemetry.trace import Span, Tracer

from retryproof.interface import Approvals, Attempt, Runs
from retryproof.model.graph import TERMINAL, State
from retryproof.model.identity import fingerprint, idempotency_key
from retryproof.model.policy import Outcome, RetryPolicy, classify
from retryproof.runner import tracing
from retryproof.runner.provider import Provider, Reply, Request
from retryproof.runner.run import Call, Progress, Run

SEND_WINDOW = 5.0
"""Seconds after storing an attempt within which it is sent, or else never."""


class Store(Runs, Approvals, Protocol):
    pass


@define(slots=False)
class Runner:
    store: Store
    provider: Provider
    tracer: Tracer
    ask: Callable[[Run, str], bool | None]
    """Puts the run's next call before a person, under an approval id. It may answer at once."""
    policy: RetryPolicy = field(factory=RetryPolicy)
    credential: str = field(default="", repr=False)

    # What the outside world can ask for. Each may be repeated, at any time.

    def start(self, tenant: str, run_id: str, text: str, calls: Iterable[Call]) -> None:
        self.save(Run(tenant, run_id, text, tuple(calls), tracing.new_traceparent(), time.time()))
        self.resume(tenant, run_id)

    def decide(self, tenant: str, run_id: str, approval_id: str, approved: bool) -> bool:
        """Returns the decision that stands. `resume` then acts on it."""
        return self.store.decide(tenant, approval_id, approved)

    def edit(self, tenant: str, run_id: str, payload: dict[str, Any]) -> None:
        """Change the arguments of the next call, unless it has been attempted."""
        run = self.load(tenant, run_id)
        if run and run.state not in TERMINAL and not run.progress.attempts:
            calls = list(run.calls)
            calls[run.position] = evolve(run.call, payload=payload)
            self.save(evolve(run, calls=tuple(calls)))

    def resume(self, tenant: str, run_id: str) -> None:
        """Work until the run ends, waits for a person, or turns out to be in other hands."""
        run = self.load(tenant, run_id)
        while run and run.state not in TERMINAL:
            run = self.advance(run)

    def recover(self) -> None:
        for tenant, run_id in self.store.unfinished_runs():
            self.resume(tenant, run_id)

    # The graph. Each method returns the run as it has stored it, or None to stop.

    def advance(self, run: Run) -> Run | None:
        if run.state == State.RETRY_SCHEDULED:
            return self.retry(run)
        if run.state == State.RECONCILIATION_REQUIRED:
            return self.reconcile(run)
        if not run.progress.attempts:
            return self.begin_call(run)
        if time.time() < run.progress.due:
            return None
        return self.after_failure(run, Outcome.UNKNOWN, "worker_lost")

    def begin_call(self, run: Run) -> Run | None:
        approved = self.approval(run) if run.call.needs_approval else True
        if approved:
            return self.attempt(run)
        if run.state != State.WAITING_APPROVAL:
            return self.move(run, State.WAITING_APPROVAL)
        return None if approved is None else self.move(run, State.REJECTED)

    def approval(self, run: Run) -> bool | None:
        approval_id = self.approval_id(run)
        decision = self.store.request_approval(run.tenant, approval_id)
        if decision is None and (answer := self.ask(run, approval_id)) is not None:
            decision = self.decide(run.tenant, run.run_id, approval_id, answer)
        state = {None: "pending", True: "approved", False: "rejected"}[decision]
        with self.span(run, "approval_check", **{"approval.id": approval_id}) as span:
            span.set_attribute("retryproof.approval.state", state)
        return decision

    def attempt(self, run: Run) -> Run | None:
        now, before = time.time(), run.progress
        quiet = now + SEND_WINDOW + self.provider.profile.longest_flight
        progress = evolve(
            before,
            attempts=before.attempts + 1,
            first_sent=before.first_sent or now,
            quiet_after=quiet,
            due=quiet,
        )
        run = evolve(run, state=State.RUNNING, attempt_id=run.attempt_id + 1, progress=progress)
        key = self.key(run)
        if not (stored := self.save(run, Attempt(run.attempt_id, run.position, fingerprint(key)))):
            return None
        if time.time() > min(now + SEND_WINDOW, progress.first_sent + self.policy.deadline):
            return self.after_failure(stored, Outcome.TRANSIENT, "stalled")
        reply = self.send(stored, key)
        if reply is None:
            return self.after_failure(stored, Outcome.UNKNOWN, "no_reply")
        outcome = self.classify(reply)
        if outcome == Outcome.HAPPENED:
            return self.complete(stored, reply.result)
        return self.after_failure(stored, outcome, str(reply.status), reply.retry_after)

    def after_failure(
        self, run: Run, outcome: Outcome, reason: str, retry_after: float = 0.0
    ) -> Run | None:
        delay = self.policy.delay(run.progress.attempts, random.random())
        progress = evolve(
            run.progress,
            due=time.time() + max(delay, retry_after),
            unsure=run.progress.unsure or outcome in (Outcome.UNKNOWN, Outcome.UNKNOWN_FINAL),
            final=outcome in (Outcome.PERMANENT, Outcome.UNKNOWN_FINAL),
            reason=reason,
        )
        return self.retry_or_give_up(evolve(run, progress=progress))

    def retry_or_give_up(self, run: Run) -> Run | None:
        if self.may_retry(run.progress, max(run.progress.due, time.time())):
            return self.move(run, State.RETRY_SCHEDULED)
        return self.give_up(run)

    def retry(self, run: Run) -> Run | None:
        _sleep_until(run.progress.due)
        return self.attempt(run) if self.may_retry(run.progress, time.time()) else self.give_up(run)

    def may_retry(self, progress: Progress, when: float) -> bool:
        return (
            not progress.final
            and progress.attempts < self.policy.attempts
            and when <= progress.first_sent + self.policy.deadline
            and (not progress.unsure or self.key_is_honoured(progress, when))
        )

    def key_is_honoured(self, progress: Progress, when: float) -> bool:
        profile = self.provider.profile
        last_landing = when + SEND_WINDOW + profile.longest_flight
        return last_landing + 1 < progress.first_sent + profile.retention

    def give_up(self, run: Run) -> Run | None:
        unsure = run.progress.unsure
        return self.move(run, State.RECONCILIATION_REQUIRED if unsure else State.FAILED_PERMANENT)

    def reconcile(self, run: Run) -> Run | None:
        conclusive = time.time() > run.progress.quiet_after
        with self.span(run, "reconcile") as span:
            result = self.provider.lookup(run.tenant, self.key(run))
            if result is not None or conclusive:
                span.set_attribute("retryproof.lookup.found", result is not None)
        if result is not None:
            return self.complete(run, result)
        if not conclusive:
            _sleep_until(run.progress.quiet_after + 1)
            return run
        return self.retry_or_give_up(evolve(run, progress=evolve(run.progress, unsure=False)))

    def complete(self, run: Run, result: Any) -> Run | None:
        run = evolve(run, results=(*run.results, result), progress=Progress())
        return self.move(run, State.RUNNING if run.position < len(run.calls) else State.SUCCEEDED)

    # Identity.

    def key(self, run: Run) -> str:
        operation = f"{run.position}:{run.call.tool}"
        return idempotency_key(run.tenant, run.run_id, operation, run.payload_hash)

    def approval_id(self, run: Run) -> str:
        return f"{run.run_id}/{run.position}/{fingerprint(run.payload_hash)}"

    # The store, the provider and the trace.

    def load(self, tenant: str, run_id: str) -> Run | None:
        record = self.store.load_run(tenant, run_id)
        return Run.from_record(record) if record else None

    def save(self, run: Run, attempt: Attempt | None = None) -> Run | None:
        run = evolve(run, version=run.version + 1)
        return run if self.store.save_run(run.to_record(), attempt) else None

    def move(self, run: Run, state: State) -> Run | None:
        stored = self.save(evolve(run, state=state))
        if stored and state in TERMINAL:
            tracing.emit_root(self.tracer, stored)
        return stored

    def classify(self, reply: Reply) -> Outcome:
        return classify(reply.status, reply.should_retry)

    def send(self, run: Run, key: str) -> Reply | None:
        call = run.call
        identity = (run.run_id, run.position, run.attempt_id, self.credential)
        with self.span(run, f"execute_tool {call.tool}", **self.describe_attempt(run, key)) as span:
            span.set_attributes(
                {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.tool}
            )
            try:
                reply = self.provider.send(
                    Request(run.tenant, key, call.tool, call.payload, *identity)
                )
            except (TimeoutError, ConnectionError) as error:
                span.set_attribute("error.type", type(error).__name__)
                return None
            span.set_attribute("http.response.status_code", reply.status)
            if reply.status >= 300:
                span.set_attribute("error.type", str(reply.status))
                span.set_attribute("retryproof.retry.after", reply.retry_after)
                if reply.should_retry is not None:
                    span.set_attribute("retryproof.retry.advised", reply.should_retry)
            else:
                facts: dict[str, Any] = {
                    "retryproof.intent": call.tool,
                    "retryproof.deduplicated": reply.deduplicated,
                }
                self.tracer.start_span("effect", attributes=tracing.identity(run) | facts).end()
            return reply

    def describe_attempt(self, run: Run, key: str) -> dict[str, Any]:
        # The policy has a bearing only on retries.
        policy = asdict(self.policy) if run.progress.attempts > 1 else {}
        return {
            **{f"policy.{name}": value for name, value in policy.items()},
            "attempt.id": run.attempt_id,
            "attempt.number": run.progress.attempts,
            "retry.reason": run.progress.reason,
            "key.fingerprint": fingerprint(key),
            "approval.state": "approved" if run.call.needs_approval else "not_required",
        }

    def span(self, run: Run, name: str, **facts: Any) -> AbstractContextManager[Span]:
        facts |= {"step": run.position, "payload.hash": run.payload_hash}
        attributes = {f"retryproof.{name}": value for name, value in facts.items()}
        # An exception's text may hold a key or a payload, so none is recorded.
        return self.tracer.start_as_current_span(
            name,
            self.trace_context(run),
            attributes=tracing.identity(run) | attributes,
            record_exception=False,
            set_status_on_exception=False,
        )

    def trace_context(self, run: Run) -> Context | None:
        return tracing.context(run.traceparent)


def _sleep_until(moment: float) -> None:
    if (remaining := moment - time.time()) > 0:
        time.sleep(remaining)
