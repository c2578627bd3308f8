"""What an agent implements."""

import inspect
import math
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from attrs import field, frozen

from retryproof import interface
from retryproof.agents.provider import Provider
from retryproof.errors import UsageError, unknown
from retryproof.interface import BACKENDS, Adapter, Env
from retryproof.model.faults import Fault
from retryproof.model.profiles import PROFILES, Profile
from retryproof.model.rules import RULES

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

OFFLINE = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
"""Stops the frameworks from exporting traces and checking for updates."""
_UNALTERED = tuple(it for it in PROFILES["stripe"].faults if it is not Fault.PAYLOAD_CHANGED)
PROVIDERS = {
    "durable": Profile("durable", math.inf, _UNALTERED),
    **{name: profile for name, profile in PROFILES.items() if name != "store"},
}
"""`durable` never alters a payload, so that a stable key is enough there, with no lookup."""
_HANDLERS = {
    "start": ("run_id", "request"),
    "decide": ("run_id", "approval_id", "approved"),
    "recover": ("run_id",),
    "edit": ("run_id", "approval_id", "arguments"),
    "close": (),
}


@frozen
class AgentEnv(Env):
    provider: Provider = field(factory=Provider)

    @property
    def tracer(self) -> "Tracer":
        """Its spans go to the trace gate, and nowhere else."""
        from retryproof.worlds.observer import tracer

        return tracer()


@frozen
class Turn:
    """Where a run stands. With neither `pending` nor `output`, it is still at work."""

    pending: Mapping[Any, Any] = field(factory=dict)
    """By approval id, the arguments of each call that awaits a decision."""
    output: object = None
    refunded: Collection[str] | None = None
    """The orders that a finished run reports as refunded, if it keeps such a record."""


class Agent(Adapter):
    """One process of an agent. Each handler may be `def` or `async def`."""

    promise = "exactly-once"
    provider: ClassVar[str] = "durable"
    approvals: ClassVar[bool] = True
    """Whether a refund needs a person's approval."""
    env: AgentEnv

    def start(self, run_id: str, request: dict[str, Any]) -> Any:
        raise NotImplementedError

    def decide(self, run_id: str, approval_id: Any, approved: bool) -> Any:
        raise NotImplementedError

    def recover(self, run_id: str) -> Any:
        raise NotImplementedError

    def close(self) -> Any:
        """Called before an orderly restart, and never in a crash."""


def env_of(adapter: type[Adapter], env: Env) -> Env:
    return AgentEnv(env.dsn, env.shared) if issubclass(adapter, Agent) else env


def variables_of(adapter: type[Adapter]) -> dict[str, str]:
    """A proxy would carry requests for the loopback endpoint off the machine."""
    return OFFLINE | {"no_proxy": "*", "NO_PROXY": "*"} if issubclass(adapter, Agent) else {}


def is_asynchronous(adapter: type[Adapter]) -> bool:
    names = _HANDLERS if issubclass(adapter, Agent) else ("execute",)
    return any(inspect.iscoroutinefunction(getattr(adapter, name, None)) for name in names)


def validate(agent: Any) -> None:
    """Refuse an agent, or any other adapter, whose declarations cannot be judged."""
    if not (isinstance(agent, type) and issubclass(agent, Agent)):
        return interface.validate(agent)
    name = agent.__name__
    for member, valid in (("backend", BACKENDS), ("provider", tuple(PROVIDERS))):
        if not hasattr(agent, member):
            raise UsageError(f"{name} must set `{member}` to one of: {', '.join(valid)}")
        if getattr(agent, member) not in valid:
            raise UsageError(f"{name}: {unknown(member, getattr(agent, member), valid)}")
    lease = agent.lease
    if lease is not None and not (type(lease) in (int, float) and 0 < lease < math.inf):
        raise UsageError(f"{name}.lease must be seconds above 0, or None, not {lease!r}")
    for member in ("start", "recover", *["decide"] * bool(agent.approvals)):
        if getattr(agent, member) is getattr(Agent, member):
            instead = ", or set `approvals = False`" * (member == "decide")
            parameters = ", ".join(_HANDLERS[member])
            raise UsageError(f"{name} must define {member}(self, {parameters}){instead}")
    methods = {it: ("self", *given) for it, given in _HANDLERS.items() if hasattr(agent, it)}
    for member, given in (methods | {"__init__": ("self", "env"), "setup": ("env",)}).items():
        try:
            inspect.signature(getattr(agent, member)).bind(*given)
        except TypeError:
            shown = ", ".join(("cls", *given) if member == "setup" else given)
            raise UsageError(f"{name}.{member} must take ({shown})") from None
    if not isinstance(agent.waive, Mapping):
        raise UsageError(f"{name}.waive must map each rule's name to the reason for waiving it")
    for rule in agent.waive.keys() - RULES.keys():
        raise UsageError(f"{name}.waive: {unknown('rule', rule, RULES)}")
    return None
