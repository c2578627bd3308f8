"""How payloads, operations and keys are named."""

import hashlib
from typing import Any

import rfc8785


def payload_hash(payload: Any) -> str:
    """The hash of the RFC 8785 form. Raises ValueError for what is not JSON."""
    return "sha256:" + hashlib.sha256(rfc8785.dumps(payload)).hexdigest()


def idempotency_key(tenant: str, run_id: str, operation: str, hashed_payload: str) -> str:
    """64 ASCII characters, which every provider profile accepts."""
    parts = (tenant, run_id, operation, hashed_payload)
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def fingerprint(key: str) -> str:
    """Stands for a key in traces and logs."""
    return hashlib.sha256(key.encode()).hexdigest()[:16]
