"""What a driver can choose, and what it can see of a world in order to choose."""

import json
from collections.abc import Hashable
from typing import Any, NamedTuple

from retryproof.model.faults import Fault


class Action(NamedTuple):
    do: str
    worker: str = ""
    fault: Fault | None = None
    branch: int = 0
    """Which of the worker's threads or connections takes a step, when several are ready."""
    seconds: float = 0.0
    data: str = "{}"
    """Further arguments as JSON text, which keeps the order of a payload's fields."""

    @classmethod
    def of(cls, do: str, worker: str = "", fault: Fault | None = None, **data: Any) -> "Action":
        return cls(do, worker, fault, data=json.dumps(data))

    @property
    def arguments(self) -> dict[str, Any]:
        return json.loads(self.data)  # type: ignore[no-any-return]

    @property
    def injects(self) -> Fault | None:
        """The fault that strikes a worker where it stands, if this action is one."""
        return Fault.CRASH if self.do == "crash" else self.fault if self.do == "step" else None


Schedule = tuple[Action, ...]


class View(NamedTuple):
    """One worker's part of a world's state."""

    name: str
    digest: int
    busy: bool
    entangled: bool
    """Whether it holds or awaits something, so that it and another's step can affect each other."""
    deadline: float
    moves: tuple[Action, ...]
    shape: Hashable
    """What it is about to do, without the data. This must repeat on replay."""


class Snapshot(NamedTuple):
    store: Hashable
    world: Hashable
    now: float
    views: tuple[View, ...]
