"""What an exhaustive search explores: the outside events, and how many faults may strike."""

import math
import re
import string
from itertools import pairwise

from attrs import field, frozen

from retryproof.errors import UsageError, unknown
from retryproof.interface import Adapter, implements
from retryproof.model.faults import Fault
from retryproof.model.promises import TOLERANCE
from retryproof.worlds.actions import Action, Schedule
from retryproof.worlds.base import COMMON_ACTIONS

_MOST_WORKERS = 8


def _kinds(names: object) -> frozenset[Fault]:
    kinds = [names] if isinstance(names, str) else list(names)  # type: ignore[call-overload]
    for name in kinds:
        if name not in list(Fault):
            raise UsageError(unknown("fault kind", name, map(str, Fault)))
    return frozenset(map(Fault, kinds))


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise UsageError(f"a shard is written as 2/4, for the second of four, not {text!r}")
    return int(found[1]), int(found[2])


@frozen(kw_only=True)
class Bounds:
    workers: int = 2
    faults: int = 1
    calls: int = 1
    """Calls that each worker makes, one after another."""
    payloads: int = 1
    clock_jumps: int = 0
    fault_kinds: frozenset[Fault] = field(default=frozenset(Fault), converter=_kinds)
    max_executions: int = 50_000
    max_states: int = 5_000_000
    shard: tuple[int, int] = (1, 1)
    """Which part of the search this is, and of how many."""

    def __attrs_post_init__(self) -> None:
        least = dict.fromkeys(("workers", "calls", "payloads", "max_executions", "max_states"), 1)
        for name, minimum in (least | {"faults": 0, "clock_jumps": 0}).items():
            value = getattr(self, name)
            if type(value) is not int or value < minimum:
                raise UsageError(f"{name} must be a whole number from {minimum}, not {value!r}")
        for name in ("workers", "calls", "payloads"):
            if getattr(self, name) > _MOST_WORKERS:
                raise UsageError(f"{name} may be at most {_MOST_WORKERS}")
        if not 1 <= self.shard[0] <= self.shard[1]:
            raise UsageError("there is no shard {} of {}".format(*self.shard))


@frozen
class Choice:
    """Something that happens once, in one of several ways."""

    actions: tuple[Action, ...]
    after: tuple[int, ...] = ()
    """The choices that come first."""


@frozen
class Scenario:
    choices: tuple[Choice, ...]
    bounds: Bounds
    jumps: tuple[float, ...] = ()
    """How far the clock may jump."""
    most_switches: float = math.inf
    affordable_steps: int = 0
    """If set, the bound on switches is raised for as long as this many steps allow."""


def one_key(adapter: type[Adapter], bounds: Bounds) -> Scenario:
    """Workers are alike, so it loses nothing to start them in the order of their names."""
    choices: list[Choice] = []
    for number in range(bounds.workers * bounds.calls):
        worker = string.ascii_uppercase[number % bounds.workers]
        amounts = range(1, (bounds.payloads if number else 1) + 1)
        calls = (Action.of("call", worker, key="k", payload={"amount": it}) for it in amounts)
        previous = number - (1 if number < bounds.workers else bounds.workers)
        choices.append(Choice(tuple(calls), (previous,) if number else ()))
    limits = [seconds for seconds in (adapter.lease, adapter.ttl) if seconds] or [3600.0]
    near = (limit + side * 2 * TOLERANCE for limit in limits for side in (-1, 1))
    return Scenario(tuple(choices), bounds, tuple(sorted({it for it in near if it > 0})))


def one_run(adapter: type[Adapter], bounds: Bounds, lease: float) -> Scenario:
    """One worker starts a run. Each other brings a decision, or is handed the same run."""
    approvals = implements(adapter, "approvals")
    run = {"tenant": "acme", "run": "r"}
    call = {"tool": "refund", "payload": {"amount": 1}}
    calls = [call | {"approval": "pending" if approvals else "not_required"}] * bounds.calls
    choices = [Choice((Action.of("start", "A", None, **run, input="", calls=calls),))]
    for number, worker in enumerate(string.ascii_uppercase[1 : bounds.workers]):
        decisions = [
            Action.of("decide", worker, None, **run, request=request, approved=approved)
            for request in range(bounds.calls)
            for approved in (True, False)
        ]
        deliveries = [Action.of("deliver", worker, None, **run)]
        choices.append(Choice(tuple(decisions if approvals else deliveries), (number,)))
    return Scenario(tuple(choices), bounds, (lease + 1,))


def around(schedule: Schedule) -> Scenario:
    """The same calls, jumps and kinds of fault as in a schedule, wherever the steps now fall."""
    outside = [
        it for it in schedule if it.do not in COMMON_ACTIONS or it.do in ("advance", "finish")
    ]
    choices = tuple(Choice((it,), (n - 1,) if n else ()) for n, it in enumerate(outside))
    faults = [action.injects for action in schedule if action.injects]
    bounds = Bounds(faults=len(faults), fault_kinds=frozenset(faults))
    workers = [action.worker for action in schedule if action.worker]
    switches = sum(one != other for one, other in pairwise(workers))
    return Scenario(choices, bounds, most_switches=switches + 2, affordable_steps=60_000)
