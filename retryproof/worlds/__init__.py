"""A world offers actions, applies one, and judges the history. Drivers only choose actions."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from retryproof.worlds.base import World

HOMES = {
    "keys": "keys:KeyWorld",
    "runs": "runs:RunWorld",
    "plans": "plans:PlanWorld",
    "agents": "agents:AgentWorld",
}


def named(name: str) -> "type[World]":
    """Imported on demand, because most checks need only one."""
    world: type[World] = pkgutil.resolve_name(f"{__name__}.{HOMES[name]}")
    return world
