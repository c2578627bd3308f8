"""The reference runner for an agent that keeps a plan, and everything that is needed to call it."""

from retryproof.model.plans.figures import plan_figures
from retryproof.model.plans.log import Log, Options
from retryproof.model.plans.plan import Node, Status
from retryproof.model.plans.turns import Tool, ToolCall, Turn
from retryproof.runner.plans.runner import PlanRunner

__all__ = [
    "Log",
    "Node",
    "Options",
    "PlanRunner",
    "Status",
    "Tool",
    "ToolCall",
    "Turn",
    "plan_figures",
]
