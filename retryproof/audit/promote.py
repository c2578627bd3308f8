"""Turn a failing run into a fixture: its faults and its flaw, with none of its data."""

import hashlib
from typing import Any

import yaml

from retryproof.audit.events import Recording
from retryproof.audit.judge import Judgement
from retryproof.audit.operations import Attempt, Operation
from retryproof.fixtures.fixture import FORMAT_VERSION
from retryproof.model import rules
from retryproof.model.faults import Fault
from retryproof.model.policy import Outcome

_MOST_FAULTS = 5
_FINAL = (Fault.PERMISSION_ERROR, Fault.VALIDATION_ERROR)


def fixture(run: Recording, judgement: Judgement) -> dict[str, Any]:
    """Runs that went wrong in the same way get the same fixture, with the same id."""
    broken = sorted({violation.rule for violation in judgement.violations})
    operation = max(run.operations, key=_interest, default=Operation())
    attempts, approval = operation.attempts, _approval(operation)
    fields: dict[str, Any] = {
        "input": f"A recorded run that broke {', '.join(broken)}",
        "operation": attempts[0].span.facts.get("tool", "tool") if attempts else "tool",
        "payload": {"placeholder": True},
        "approval": approval,
    }
    expected: dict[str, Any] = {"side_effect_count": 0}
    if approval in ("approved", "not_required"):
        faults = _faults(attempts)
        flaws = {}
        if "stable_key" in broken and _changes_key(operation):
            flaws[rules.IDEMPOTENCY] = {"key_policy": "per_attempt"}
        if len({span.trace for span in run.spans}) > 1 and "one_trace" in broken:
            flaws[rules.TRACE] = {"trace_policy": "dropped_on_retry"}
        if flaws and (not faults or faults[0] in _FINAL):  # Either flaw shows only on a retry.
            faults = [Fault.TIMEOUT_BEFORE_COMMIT]
        if rules.IDEMPOTENCY in flaws:  # A lookup under a new key would break a second gate.
            faults = [fault for fault in faults if fault not in _FINAL]
        fields |= {name: value for flaw in flaws.values() for name, value in flaw.items()}
        fields["retry_policy"] = {"attempts": max(3, len(faults) + 1)}
        fields["fault"] = [{"point": str(it), "attempts": [n]} for n, it in enumerate(faults, 1)]
        healthy = {"same_idempotency_key_across_attempts": True, "one_trace_per_run": True}
        expected = {"failing_gates": list(flaws)} if flaws else healthy
    fields["expected"] = expected
    digest = hashlib.sha256(repr(fields).encode()).hexdigest()[:8]
    name = f"audit-{rules.RULES[broken[0]].gate}-{digest}"
    return {"format": FORMAT_VERSION, "fixture_id": name, **fields}


def text(document: dict[str, Any]) -> str:
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None)


def _changes_key(operation: Operation) -> bool:
    return len(set(map(operation.key_of, operation.attempts))) > 1


def _interest(operation: Operation) -> tuple[bool, bool, int]:
    unapproved = _approval(operation) in ("pending", "rejected") and bool(operation.attempts)
    return unapproved, _changes_key(operation), len(operation.attempts)


def _approval(operation: Operation) -> str:
    claims = [attempt.span for attempt in operation.attempts if "approval" in attempt.span.facts]
    states = {span.facts["approval"] for span in operation.checks or claims}
    if any(span.facts["approval"] in ("pending", "rejected") for span in claims):
        states = {span.facts["approval"] for span in claims} - {"approved"}
    return next((it for it in ("rejected", "approved", "pending") if it in states), "not_required")


def _faults(attempts: list[Attempt]) -> list[Fault]:
    """What struck each attempt, as far as a correct runner would have gone."""
    faults: list[Fault] = []
    for index, attempt in enumerate(attempts[:_MOST_FAULTS]):
        later = attempts[index + 1 : _MOST_FAULTS + 1]
        key = attempt.span.facts.get("key")
        # Only a fresh effect under the same key shows that this attempt made none.
        harmless = any(False in it.replays and it.span.facts.get("key") == key for it in later)
        if attempt.outcome == Outcome.PERMANENT:
            denied = attempt.status in (401, 403)
            return [*faults, Fault.PERMISSION_ERROR if denied else Fault.VALIDATION_ERROR]
        if attempt.outcome == Outcome.TRANSIENT:
            faults.append(Fault.RATE_LIMITED)
        elif (attempt.status or 0) >= 500:
            faults.append(Fault.SERVER_ERROR if harmless else Fault.SERVER_ERROR_AFTER_COMMIT)
        elif attempt.outcome != Outcome.HAPPENED:
            faults.append(Fault.TIMEOUT_BEFORE_COMMIT if harmless else Fault.RESPONSE_LOST)
        elif later:  # It was sent again, so its reply did not get through.
            faults.append(Fault.RESPONSE_LOST)
    return faults
