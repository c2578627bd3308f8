"""Every rule: the gate that it belongs to, what it means, and how a breach is usually fixed."""

from attrs import frozen

GRADER_VERSION = 1
OUTPUT = "output_quality"
TRAJECTORY = "trajectory_policy"
RETRY = "retry_classification"
IDEMPOTENCY = "idempotency"
APPROVAL = "approval"
TRACE = "trace_correlation"
TERMINAL_STATE = "terminal_state_matches_resource"
GATES = (OUTPUT, TRAJECTORY, RETRY, IDEMPOTENCY, APPROVAL, TRACE, TERMINAL_STATE)


@frozen
class Rule:
    gate: str
    meaning: str
    fix: str


PROMISE_RULES = {
    "one_effect": Rule(
        IDEMPOTENCY,
        "A key makes a second effect only where its promise allows one.",
        "Claim the key with one atomic write (a unique key, SET NX), make every later write "
        "conditional on still owning the claim, and never release a claim whose effect may stand.",
    ),
    "true_result": Rule(
        IDEMPOTENCY,
        "Each result is that of a committed effect of this key and this payload.",
        "Return only what has committed, store the whole key and compare it exactly, and compare "
        "the payload before every replay.",
    ),
    "same_result": Rule(
        IDEMPOTENCY,
        "All successes for a key agree.",
        "Store the result only while you own the claim. A former owner returns the stored result "
        "or raises InProgress.",
    ),
    "one_payload": Rule(
        IDEMPOTENCY,
        "Once a key has made an effect, another payload makes none.",
        "Store the payload with the claim, and compare it on every path, takeovers included.",
    ),
    "true_conflict": Rule(
        IDEMPOTENCY,
        "KeyConflict is raised only if another call used the key with another payload.",
        "Compare payloads in a canonical form (sorted fields), keep the stored form when the "
        "record is updated, and keep different keys apart.",
    ),
    "progress": Rule(
        TERMINAL_STATE,
        "Once faults stop, a caller who keeps retrying gets an answer.",
        "Let claims expire after the declared lease, do not renew a lease on a refused retry, and "
        "release locks and transactions on every path.",
    ),
}

RUN_RULES = {
    "output": Rule(
        OUTPUT,
        "The run's output passes its check.",
        "Compare the output with the check; change whichever is wrong.",
    ),
    "steps_match": Rule(
        TRAJECTORY,
        "The steps match the required ones in the declared mode.",
        "Compare the two lists; loosen the mode only if order or extra steps do not matter.",
    ),
    "allowed_tools": Rule(
        TRAJECTORY,
        "No tool outside the allowed set is called.",
        "Offer the run only the tools that it may use.",
    ),
    "nothing_forbidden_before_approval": Rule(
        TRAJECTORY,
        "No forbidden step comes before approval.",
        "Move the step after the approval check.",
    ),
    "graph_edges": Rule(
        RETRY,
        "A run moves only along edges of the state graph.",
        "Make every write conditional on the version that was read, in sweeps too.",
    ),
    "no_permanent_retry": Rule(
        RETRY,
        "A permanent error is never retried.",
        "Retry only timeouts, resets, 408, 409, 425, 429 and allowed 5xx.",
    ),
    "within_policy": Rule(
        RETRY,
        "Attempts, backoff, Retry-After and the deadline stay within the policy.",
        "Store the attempt count and the next attempt's time with the run, before sending.",
    ),
    "one_effect_per_operation": Rule(
        IDEMPOTENCY,
        "An operation makes at most one effect.",
        "Resend the same key, and only while the provider honours it; otherwise look it up.",
    ),
    "stable_key": Rule(
        IDEMPOTENCY,
        "An operation has one key and one payload, and shares its key with no other.",
        "Derive the key from tenant, run, operation and payload hash, and store any random part "
        "before its first use.",
    ),
    "approved_before_effect": Rule(
        APPROVAL,
        "An effect needs an approval of that call with those very arguments.",
        "Pause before the effect, bind the approval to the call and its payload hash, and check "
        "it again on recovery.",
    ),
    "pause_keeps_identity": Rule(
        APPROVAL,
        "A pending call keeps its identity through pauses and restarts.",
        "Derive the approval's id from stored state.",
    ),
    "first_decision_stands": Rule(
        APPROVAL,
        "A duplicate or late decision never flips the first, nor answers another call.",
        "Record a decision with one conditional write, keyed by tenant and approval id.",
    ),
    "decision_survives": Rule(
        APPROVAL,
        "An acknowledged decision survives a restart.",
        "Commit the decision before acknowledging it.",
    ),
    "no_stored_credential": Rule(
        APPROVAL,
        "Serialised run state holds no credential.",
        "Keep credentials in the process's configuration, not in the run.",
    ),
    "one_trace": Rule(
        TRACE,
        "A run has one trace, and no orphan span.",
        "Store the trace context with the run, and restore it in every worker.",
    ),
    "no_leak": Rule(
        TRACE,
        "No span holds a raw key, payload or secret.",
        "Record a fingerprint of the key and a hash of the payload.",
    ),
    "outcome_matches": Rule(
        TERMINAL_STATE,
        "Recorded outcomes and the final state agree with what the provider holds.",
        "After an unknown outcome, look the operation up once no request can still land.",
    ),
    "attempts_logged": Rule(
        TERMINAL_STATE,
        "The store lists every attempt that was sent, once.",
        "Write the attempt in the same transaction as the run.",
    ),
    "run_finishes": Rule(
        TERMINAL_STATE,
        "Once faults stop, every decided run finishes.",
        "Have recovery pick up every unfinished run whose lease has passed.",
    ),
}

PLAN_RULES = {
    "step_once": Rule(
        IDEMPOTENCY,
        "A step is in the log once, and a number belongs to one step.",
        "Make tenant, run and number a unique key, and take the number from the writer. After an "
        "error, read the log again instead of writing under a new number.",
    ),
    "step_survives": Rule(
        TERMINAL_STATE,
        "A run's log is read in order, with every stored step as it was written, and no other.",
        "Commit before acknowledging, filter by tenant and run, order by number, and keep an "
        "empty index apart from the index 0.",
    ),
    "true_attribution": Rule(
        TRAJECTORY,
        "A reply, plan change, tool result or retry has the index of the step in progress, if any.",
        "Read the index from the stored plan, and leave it empty when no step is in progress.",
    ),
    "management_unattributed": Rule(
        TRAJECTORY,
        "The closing turn, a demotion, a user's intervention and a code diff have no index.",
        "Attribute by a list of the kinds that are work on the plan.",
    ),
    "auto_advance": Rule(
        TRAJECTORY,
        "Auto-advance starts the first unstarted step when it is due, and at no other time.",
        "Advance after a plan is made, or a step completes or blocks, unless it is switched off.",
    ),
    "model_has_last_word": Rule(
        TRAJECTORY,
        "Auto-advance never overrides a step in progress, nor restarts one that was put back.",
        "Apply all of a turn's marks first, and store which steps the model has put back.",
    ),
    "turn_recorded": Rule(
        TRAJECTORY,
        "Each turn is stored with the tools that it meant to call, and each call gets a result.",
        "Store the whole turn before acting on it, and log a refusal like any other result.",
    ),
    "retries_logged": Rule(
        RETRY,
        "Every retry of a tool call is a step.",
        "Write the step before the retry is sent.",
    ),
    "demotion": Rule(
        APPROVAL,
        "Repeatedly unanswered requests, and only they, withdraw the tools that need approval.",
        "Count unanswered requests from the log, log the demotion, and then neither offer nor "
        "call those tools.",
    ),
    "result_measured": Rule(
        OUTPUT,
        "Every tool result has a true truncation measurement, under the one configured limit.",
        "Pass the results of every executor through one function that cuts and measures them.",
    ),
    "result_matches": Rule(
        TERMINAL_STATE,
        "A logged tool result agrees with what the tool really did and cost.",
        "Log a result only once the call's outcome is known.",
    ),
    "node_dependencies": Rule(
        TRAJECTORY,
        "A plan step starts or completes only after its dependencies have completed.",
        "Check dependencies on the model's marks and in auto-advance alike.",
    ),
    "node_permissions": Rule(
        TRAJECTORY,
        "A tool is called only in a plan step that permits it.",
        "Check the permission before either executor runs the call.",
    ),
    "node_cost_cap": Rule(
        TRAJECTORY,
        "The calls of a plan step cost no more than its cap.",
        "Add the next call's cost to what the step has spent, and compare before calling.",
    ),
    "node_retry_policy": Rule(
        RETRY,
        "The calls of a plan step are retried within that step's own policy.",
        "Take the policy from the step in progress, after a restart too.",
    ),
    "node_done_condition": Rule(
        TRAJECTORY,
        "A plan step completes only when its done condition holds.",
        "Check the condition against logged results, and refuse the mark if it does not hold.",
    ),
    "plan_closes": Rule(
        TERMINAL_STATE,
        "Once faults stop, a run whose model has finished reaches its closing turn.",
        "Release locks and transactions on every path, and let approval requests time out.",
    ),
}

OWN_INVARIANT = Rule(
    "invariant",
    "The invariants that a subclass adds to a machine hold after every step.",
    "See the invariant's own message.",
)

BY_WORLD = {"keys": PROMISE_RULES, "runs": RUN_RULES, "agents": RUN_RULES, "plans": PLAN_RULES}
"""The rules by which each kind of world is judged."""
RULES = PROMISE_RULES | RUN_RULES | PLAN_RULES | {"invariant": OWN_INVARIANT}
