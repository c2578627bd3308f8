"""The retry state graph."""

from enum import StrEnum


class State(StrEnum):
    PENDING = "PENDING"
    WAITING_APPROVAL = "WAITING_APPROVAL"
    RUNNING = "RUNNING"
    RETRY_SCHEDULED = "RETRY_SCHEDULED"
    RECONCILIATION_REQUIRED = "RECONCILIATION_REQUIRED"
    SUCCEEDED = "SUCCEEDED"
    FAILED_PERMANENT = "FAILED_PERMANENT"
    REJECTED = "REJECTED"


GRAPH: dict[State, tuple[State, ...]] = {
    State.PENDING: (State.WAITING_APPROVAL, State.RUNNING),
    State.WAITING_APPROVAL: (State.RUNNING, State.REJECTED),
    State.RUNNING: (
        State.SUCCEEDED,
        State.RETRY_SCHEDULED,
        State.FAILED_PERMANENT,
        State.RECONCILIATION_REQUIRED,
        State.WAITING_APPROVAL,
    ),
    State.RETRY_SCHEDULED: (State.RUNNING, State.FAILED_PERMANENT, State.RECONCILIATION_REQUIRED),
    State.RECONCILIATION_REQUIRED: (
        State.SUCCEEDED,
        State.RUNNING,
        State.RETRY_SCHEDULED,
        State.FAILED_PERMANENT,
    ),
}
EDGES = tuple((source, target) for source, targets in GRAPH.items() for target in targets)
TERMINAL = frozenset(State) - GRAPH.keys()


def edge_name(source: str, target: str) -> str:
    return f"{source} -> {target}"


def mermaid() -> str:
    """The graph as the manual draws it."""
    edges = (f"    {source} --> {target}" for source, target in EDGES)
    return "\n".join(["stateDiagram-v2", *edges])
