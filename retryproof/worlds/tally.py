"""What a search has done, so that a pass can show that it was not empty."""

from collections import Counter
from typing import Any

from attrs import Factory, asdict, define

from retryproof.model.plans import figures


@define
class Tally:
    examples: int = 0
    steps: int = 0
    faults: Counter[str] = Factory(Counter)
    """How often each kind fired. A kind that could have fired, and never did, is here with 0."""
    situations: Counter[str] = Factory(Counter)
    """Likewise for the situations that a search must reach."""
    edges: Counter[str] = Factory(Counter)
    gates: Counter[str] = Factory(Counter)
    """The examples in which each gate had something to judge."""
    notes: Counter[str] = Factory(Counter)
    logged_steps: Counter[str] = Factory(Counter)
    """The steps of runs that keep a plan: by kind, and those attributable and attributed."""
    calls_per_plan_step: Counter[int] = Factory(Counter)
    """How many plan steps made each number of tool calls."""

    def plan_figures(self) -> dict[str, float]:
        """By label. Empty if no plan ran."""
        return figures.summarise(self.logged_steps, self.calls_per_plan_step)

    def missed(self) -> list[str]:
        unfired = [f"the fault {kind} never fired" for kind, n in self.faults.items() if not n]
        unseen = [f"it never happened that {what}" for what, n in self.situations.items() if not n]
        untaken = [f"no run went {edge}" for edge, n in self.edges.items() if not n]
        return unfired + unseen + untaken

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self, recurse=False).items()
        return {
            name: value if isinstance(value, int) else {str(k): value[k] for k in sorted(value)}
            for name, value in fields
        } | {"plan_figures": self.plan_figures()}

    def add(self, other: "Tally") -> None:
        for name, value in asdict(other, recurse=False).items():
            if isinstance(value, int):
                setattr(self, name, getattr(self, name) + value)
            else:
                getattr(self, name).update(value)
