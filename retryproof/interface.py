"""What an adapter implements. The built-in adapters use nothing else."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol

from attrs import field, frozen

from retryproof.errors import UsageError, unknown
from retryproof.model.plans.steps import StepRecord as StepRecord
from retryproof.model.rules import RULES

BACKENDS = ("memory", "sqlite", "postgres", "redis")
PROMISES = ("exactly-once", "at-most-once", "at-least-once")

Payload = dict[str, Any]


class InProgress(Exception):
    """Another call holds the key. The caller retries."""


class KeyConflict(Exception):
    """The key was used with another payload. The caller does not retry."""


class OutcomeUnknown(Exception):
    """An earlier call on the key may or may not have made the effect."""


@frozen
class Env:
    """Where the store lives: at `dsn` or, for a memory backend, in `shared`."""

    dsn: str = field(default="", repr=False)
    shared: dict[Any, Any] = field(factory=dict)


class Effect(Protocol):
    def __call__(self, payload: Payload, *, sql: Callable[[str], Any] | None = None) -> Any:
        """Make the change: outside, or through `sql` inside the adapter's transaction."""


class Adapter:
    """One process's handle on an idempotency layer."""

    backend: ClassVar[str]
    promise: ClassVar[str]
    lease: ClassVar[float | None] = None
    ttl: ClassVar[float | None] = None
    waive: ClassVar[Mapping[str, str]] = {}
    """Rules that are not judged, each with the reason."""

    @classmethod
    def setup(cls, env: Env) -> None:
        """Create the schema."""

    def __init__(self, env: Env) -> None:
        self.env = env

    def execute(self, key: str, payload: Payload, effect: Effect) -> Any:
        """Return the result of the one effect that belongs to `key`."""
        raise NotImplementedError


@frozen
class RunRecord:
    tenant: str
    run_id: str
    version: int
    state: str
    finished: bool
    data: str
    """The runner's own JSON text."""


@frozen
class Attempt:
    attempt_id: int
    operation: int
    key_fingerprint: str


class Tenants(Protocol):
    def execute_for(self, tenant: str, key: str, payload: Payload, effect: Effect) -> Any:
        """`execute`, among one tenant's keys."""


class Runs(Protocol):
    def save_run(self, run: RunRecord, attempt: Attempt | None = None) -> bool:
        """Store both at once if `run.version` follows the stored version (1 for a new run)."""

    def load_run(self, tenant: str, run_id: str) -> RunRecord | None: ...

    def unfinished_runs(self) -> list[tuple[str, str]]:
        """The tenant and id of every run that is not finished."""

    def attempts(self, tenant: str, run_id: str) -> list[Attempt]: ...


class Approvals(Protocol):
    def request_approval(self, tenant: str, approval_id: str) -> bool | None:
        """Record the request unless it is known, and return its decision if it has one."""

    def decide(self, tenant: str, approval_id: str, approved: bool) -> bool:
        """Record the decision unless there is one, and return the one that stands."""


class Steps(Protocol):
    def append_step(self, tenant: str, run_id: str, step: StepRecord) -> bool:
        """Store the step unless the run has one of that number. Returns whether it did."""

    def load_steps(self, tenant: str, run_id: str) -> list[StepRecord]:
        """In the order of their numbers."""


FACETS: dict[str, type] = {"tenants": Tenants, "runs": Runs, "approvals": Approvals, "steps": Steps}


_SIGNATURES = {
    "setup": ("cls", "env"),
    "__init__": ("self", "env"),
    "execute": ("self", "key", "payload", "effect"),
}


def _methods(facet: str) -> list[str]:
    return [name for name in vars(FACETS[facet]) if not name.startswith("_")]


def implements(adapter: type, facet: str) -> bool:
    return facet in FACETS and all(hasattr(adapter, method) for method in _methods(facet))


def _signatures(adapter: type) -> dict[str, tuple[str, ...]]:
    return _SIGNATURES | {
        method: tuple(inspect.signature(getattr(protocol, method)).parameters)
        for facet, protocol in FACETS.items()
        if implements(adapter, facet)
        for method in _methods(facet)
    }


def validate(adapter: Any) -> None:
    """Refuse a class whose declarations cannot be judged."""
    if not (isinstance(adapter, type) and issubclass(adapter, Adapter)):
        raise UsageError(f"{adapter!r} is not a subclass of retryproof.Adapter")
    name = adapter.__name__
    for member, valid in (("backend", BACKENDS), ("promise", PROMISES)):
        if not hasattr(adapter, member):
            raise UsageError(f"{name} must set `{member}` to one of: {', '.join(valid)}")
        if getattr(adapter, member) not in valid:
            raise UsageError(f"{name}: {unknown(member, getattr(adapter, member), valid)}")
    for member in ("lease", "ttl"):
        seconds = getattr(adapter, member)
        if seconds is not None and not (type(seconds) in (int, float) and 0 < seconds < math.inf):
            raise UsageError(f"{name}.{member} must be seconds above 0, or None, not {seconds!r}")
    if adapter.promise == "exactly-once" and adapter.backend in ("memory", "redis"):
        raise UsageError(
            f"{name} promises exactly-once, but a {adapter.backend} backend has no transaction "
            "to make the effect in; promise at-most-once or at-least-once"
        )
    if adapter.execute is Adapter.execute:
        raise UsageError(f"{name} must define execute(self, key, payload, effect)")
    for member, parameters in _signatures(adapter).items():
        try:
            function = adapter if member == "__init__" else getattr(adapter, member)
            inspect.signature(function).bind(*parameters[member in ("setup", "__init__") :])
        except TypeError:
            raise UsageError(f"{name}.{member} must take ({', '.join(parameters)})") from None
    if not isinstance(adapter.waive, Mapping):
        raise UsageError(f"{name}.waive must map each rule's name to the reason for waiving it")
    for rule in adapter.waive.keys() - RULES.keys():
        raise UsageError(f"{name}.waive: {unknown('rule', rule, RULES)}")
    for facet in FACETS:
        missing = [method for method in _methods(facet) if not hasattr(adapter, method)]
        if 0 < len(missing) < len(_methods(facet)) and _methods(facet)[0] not in missing:
            raise UsageError(f"{name} has part of the {facet} facet, but lacks {missing[0]}")
    if implements(adapter, "approvals") and not implements(adapter, "runs"):
        raise UsageError(f"{name} has the approvals facet, which needs the runs facet too")
