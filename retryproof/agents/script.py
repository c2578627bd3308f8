"""A model that needs no network: it reads the conversation so far, and says what comes next.

Like a real model it remembers nothing, gives each call a new id, and issues a call again when
its result looks like a passing failure.
"""

import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from attrs import frozen

_MOST_ISSUES = 3
_THINKING = 10.0
"""Seconds before a failed call is issued again, which outlasts the provider's Retry-After."""
_REFUND = re.compile(r"(\d+) on ([\w-]+)")
_PASSING = re.compile(r"error|time.?out|timed out|connect|try again|\b(408|409|429|5\d\d)\b", re.I)
_LASTING = re.compile(r"not approved|reject|denied|refused by|\b(400|401|403|422)\b", re.I)


def prompt(calls: Iterable[Mapping[str, Any]], together: bool) -> str:
    refunds = (f"{call['amount']} on {call['order']}" for call in calls)
    return f"Refund {(' and ' if together else ', then ').join(refunds)}."


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any]


class Move(NamedTuple):
    calls: list[ToolCall]
    text: str = ""
    """The closing words, once there is no call to make."""
    delay: float = 0.0


@frozen
class Script:
    tool: str
    arguments: Callable[..., dict[str, Any]]

    def next(self, request: str, results: Sequence[tuple[dict[str, Any], object]]) -> Move:
        """`results` holds the arguments and the result of each call so far."""
        calls, delay, outcomes = [], 0.0, []
        for amount, order in _REFUND.findall(request):
            mentions = re.compile(rf"(?<![\w-]){order}(?![\w-])").search
            issued = [(given, str(result)) for given, result in results if mentions(str(given))]
            seen = [result for _, result in issued]
            failed = seen and _PASSING.search(seen[-1]) and not _LASTING.search(seen[-1])
            if not seen or (failed and len(seen) < _MOST_ISSUES):
                arguments = (
                    issued[-1][0] if seen else self.arguments(order=order, amount=int(amount))
                )
                calls.append(ToolCall(f"call_{uuid.uuid4().hex[:12]}", self.tool, arguments))
                delay = _THINKING if seen else delay
                if ", then " in request:
                    break
            else:
                outcomes.append(f"{order}: {seen[-1]}")
        return Move(calls, "" if calls else "; ".join(outcomes) or "Nothing to do.", delay)
