"""Compare the steps that a run took with a reference."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import Factory, frozen

from retryproof.errors import UsageError, unknown

MODES = ("strict", "unordered", "subset", "superset")
ARGUMENT_MODES = ("exact", "ignore", "subset", "superset")


@frozen
class Step:
    name: str
    arguments: Mapping[str, Any] | None = None
    """None in a reference step matches any arguments."""


Message = Sequence[Step]
"""Steps that were issued together, and so have no order among themselves."""


@frozen
class Reference:
    messages: Sequence[Message]
    mode: str = "strict"
    arguments: str = "exact"
    overrides: Mapping[str, str] = Factory(dict)
    """An argument mode for each step name that needs its own."""

    def __attrs_post_init__(self) -> None:
        names = {step.name for step in _flat(self.messages)}
        checks: list[tuple[str, str, Sequence[str]]] = [("trajectory mode", self.mode, MODES)]
        checks += [("step in overrides", name, tuple(names)) for name in self.overrides]
        modes = (self.arguments, *self.overrides.values())
        checks += [("argument mode", mode, ARGUMENT_MODES) for mode in modes]
        for what, name, valid in checks:
            if name not in valid:
                raise UsageError(unknown(what, name, valid))

    def matches(self, actual: Sequence[Message]) -> bool:
        if self.mode == "strict":
            return len(actual) == len(self.messages) and all(
                len(taken) == len(wanted) == self._paired(taken, wanted)
                for taken, wanted in zip(actual, self.messages, strict=True)
            )
        taken, wanted = _flat(actual), _flat(self.messages)
        paired = self._paired(taken, wanted)
        all_taken, all_wanted = paired == len(taken), paired == len(wanted)
        return {"subset": all_taken, "superset": all_wanted}.get(self.mode, all_taken & all_wanted)

    def scores(self, actual: Sequence[Message]) -> dict[str, float]:
        """Soft scores, which are reported beside the gates and never decide one."""
        taken, wanted = _flat(actual), _flat(self.messages)
        paired = self._paired(taken, wanted)
        return {
            "step_coverage": paired / len(wanted) if wanted else 1.0,
            "needless_steps": len(taken) - paired,
        }

    def _paired(self, taken: Message, wanted: Message) -> int:
        """The size of a maximum matching: a greedy one would let order flip the answer."""
        fits = [[i for i, step in enumerate(taken) if self._fits(step, want)] for want in wanted]
        partner: dict[int, int] = {}

        def place(want: int, tried: set[int]) -> bool:
            for step in sorted(fits[want], key=partner.__contains__):
                if step not in tried:
                    tried.add(step)
                    if step not in partner or place(partner[step], tried):
                        partner[step] = want
                        return True
            return False

        return sum(place(want, set()) for want in range(len(wanted)))

    def _fits(self, step: Step, want: Step) -> bool:
        mode = self.overrides.get(want.name, self.arguments)
        if step.name != want.name or want.arguments is None or mode == "ignore":
            return step.name == want.name
        given = step.arguments or {}
        return (mode == "superset" or _within(given, want.arguments)) and (
            mode == "subset" or _within(want.arguments, given)
        )


def _flat(messages: Sequence[Message]) -> list[Step]:
    return [step for message in messages for step in message]


def _within(part: Mapping[str, Any], whole: Mapping[str, Any]) -> bool:
    return all(name in whole and _same(value, whole[name]) for name, value in part.items())


def _same(one: Any, other: Any) -> bool:
    """JSON equality, in which `true` is not `1`."""
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return len(one) == len(other) and _within(one, other)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)
