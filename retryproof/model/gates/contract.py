"""What a gate is, and what a run may declare beyond the fixed rules."""

from collections.abc import Callable
from typing import Protocol

from attrs import frozen

from retryproof.model.history import RunEvent, Violation
from retryproof.model.trajectory import Reference


class Gate(Protocol):
    @property
    def judged(self) -> bool:
        """Whether the history has held anything for this gate to judge."""

    def observe(self, event: RunEvent) -> Violation | None: ...


@frozen
class Contract:
    grader: Callable[[str], bool] | None = None
    trajectory: Reference | None = None
    allowed_tools: frozenset[str] | None = None
    forbidden_before_approval: frozenset[str] = frozenset()
