"""A run, as it is stored."""

import json
from typing import Any, Self

from attrs import asdict, frozen

from retryproof.interface import RunRecord
from retryproof.model.graph import TERMINAL, State
from retryproof.model.identity import payload_hash

FORMAT_VERSION = 1


@frozen
class Call:
    tool: str
    payload: dict[str, Any]
    needs_approval: bool = False


@frozen
class Progress:
    """How far the present operation has come."""

    attempts: int = 0
    first_sent: float = 0.0
    quiet_after: float = 0.0
    """When no request that was sent can land any more."""
    due: float = 0.0
    """When the next attempt may start or, in an attempt, when its lease ends."""
    unsure: bool = False
    """Whether an attempt may have made the effect."""
    final: bool = False
    """Whether a reply has ruled out further attempts."""
    reason: str = ""


@frozen
class Run:
    tenant: str
    run_id: str
    input: str
    calls: tuple[Call, ...]
    traceparent: str
    started: float
    version: int = 0
    state: State = State.PENDING
    results: tuple[Any, ...] = ()
    attempt_id: int = 0
    progress: Progress = Progress()

    @property
    def position(self) -> int:
        return len(self.results)

    @property
    def call(self) -> Call:
        return self.calls[self.position]

    @property
    def payload_hash(self) -> str:
        return payload_hash(self.call.payload)

    @property
    def output(self) -> str:
        done = ", ".join(call.tool for call in self.calls[: self.position]) or "nothing"
        return f"{self.state}: completed {done}"

    def to_record(self) -> RunRecord:
        data = json.dumps({"format": FORMAT_VERSION, **asdict(self)})
        finished = self.state in TERMINAL
        return RunRecord(self.tenant, self.run_id, self.version, str(self.state), finished, data)

    @classmethod
    def from_record(cls, record: RunRecord) -> Self:
        fields = json.loads(record.data)
        if (version := fields.pop("format")) != FORMAT_VERSION:
            raise ValueError(f"run {record.run_id!r} is stored in the unknown format {version}")
        fields.update(
            version=record.version,
            state=State(record.state),
            calls=tuple(Call(**call) for call in fields["calls"]),
            results=tuple(fields["results"]),
            progress=Progress(**fields["progress"]),
        )
        return cls(**fields)
