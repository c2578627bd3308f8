"""What can be counted from stored steps, without reading their data."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence

from retryproof.model.plans.steps import ATTRIBUTED, Kind, StepRecord


def count(steps: Sequence[StepRecord], totals: Counter[str], loads: Counter[int]) -> None:
    """Add one run's log. `loads` holds how many plan steps made each number of tool calls."""
    work = [step for step in steps if step.kind in ATTRIBUTED]
    attributed = [step for step in work if step.plan_step_index is not None]
    totals.update(step.kind for step in steps)
    totals.update(attributable=len(work), attributed=len(attributed))
    calls = Counter(it.plan_step_index for it in attributed if it.kind == Kind.TOOL_RESULT)
    loads.update(calls.values())


def summarise(totals: Counter[str], loads: Counter[int]) -> dict[str, float]:
    if not totals["attributable"]:
        return {}
    calls = list(loads.elements()) or [0]
    return {
        "runs": totals[Kind.START],
        "attribution coverage (%)": round(100 * totals["attributed"] / totals["attributable"], 1),
        "tool calls per plan step, median": statistics.median(calls),
        "tool calls per plan step, maximum": max(calls),
        "retries": totals[Kind.RETRY],
        "demotions": totals[Kind.DEMOTION],
    }


def plan_figures(logs: Iterable[Sequence[StepRecord]]) -> dict[str, float]:
    """The figures of any number of runs, each as `load_steps` returns it."""
    totals: Counter[str] = Counter()
    loads: Counter[int] = Counter()
    for steps in logs:
        count(steps, totals, loads)
    return summarise(totals, loads)
