"""Everything that can be made to go wrong."""

from enum import StrEnum


class Fault(StrEnum):
    TIMEOUT_BEFORE_COMMIT = "timeout_before_commit"
    RESPONSE_LOST = "after_commit_before_response"
    CONNECTION_RESET = "connection_reset"
    RATE_LIMITED = "rate_limited"
    SERVER_ERROR = "server_error"
    SERVER_ERROR_AFTER_COMMIT = "server_error_after_commit"
    PERMISSION_ERROR = "permission_error"
    VALIDATION_ERROR = "validation_error"
    LATE_ARRIVAL = "late_arrival"
    DUPLICATE_REQUEST = "duplicate_request"
    PAYLOAD_CHANGED = "payload_changed"
    STORE_RESET = "store_connection_reset"
    STORE_REPLY_LOST = "store_reply_lost"
    CRASH = "crash"
    PAUSE_PAST_LEASE = "pause_past_lease"
    KEY_EXPIRY = "key_expiry"
    DUPLICATE_DELIVERY = "duplicate_delivery"
    DUPLICATE_DECISION = "duplicate_decision"
    LATE_DECISION = "late_decision"
    CONFLICTING_DECISION = "conflicting_decision"
    ARGUMENTS_EDITED = "arguments_edited"
    TRACE_CONTEXT_LOST = "trace_context_lost"
    SPAN_EXPORT_LOST = "span_export_lost"


DESCRIPTIONS: dict[str, str] = {
    Fault.TIMEOUT_BEFORE_COMMIT: "timed out before the commit",
    Fault.RESPONSE_LOST: "committed, reply lost",
    Fault.CONNECTION_RESET: "connection reset",
    Fault.RATE_LIMITED: "429 with Retry-After",
    Fault.SERVER_ERROR: "500, nothing committed",
    Fault.SERVER_ERROR_AFTER_COMMIT: "committed, then 500",
    Fault.PERMISSION_ERROR: "403",
    Fault.VALIDATION_ERROR: "400, invalid parameters",
    Fault.LATE_ARRIVAL: "timed out, request still in flight",
    Fault.DUPLICATE_REQUEST: "request duplicated",
    Fault.PAYLOAD_CHANGED: "payload altered in transit",
    Fault.STORE_RESET: "failed before it ran",
    Fault.STORE_REPLY_LOST: "took effect, reply lost",
}
"""How a timeline words the faults that strike a single step."""
