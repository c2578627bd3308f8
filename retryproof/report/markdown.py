"""A summary for a CI job's page. Users' text appears only as code, where it has no meaning."""

import re
from collections.abc import Iterator

from retryproof.model.graph import EDGES
from retryproof.report import summary
from retryproof.report.overview import Overview

MOST_FAILURES = 20
"""A job's page has a limit on its size."""


def render(overview: Overview) -> str:
    return "\n\n".join(filter(None, _blocks(overview))) + "\n"


def _blocks(overview: Overview) -> Iterator[str]:
    def code(value: object) -> str:
        text = overview.text(value)
        fence = _fence(text, 1)
        return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"

    tally, failures = overview.tally, overview.failures
    yield f"## retryproof: {overview.verdict.upper()}"
    yield ", ".join(f"{name} {code(value)}" for name, value in overview.facts.items())
    if overview.stores:
        names = (f"{code(name)} ({store})" for name, store in overview.stores.items())
        rows = [["Gate", *(name.replace("|", "\\|") for name in names)]]
        rows.append(["---"] * len(rows[0]))
        for gate, results in overview.gates.items():
            rows.append([code(gate), *map(_result, results.values())])
        yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    missed = overview.missed_edges
    edges = f"{len(EDGES) - len(missed)} of {len(EDGES)}"
    points = [
        *(f"**Open:** {code(doubt)}" for doubt in overview.doubts),
        *(f"Waived: {code(f'{rule}: {why}')}" for rule, why in overview.waivers.items()),
        *(f"Bounds: {code(bounds)}" for bounds in overview.bounds),
        f"Faults fired: {code(summary.counts(tally.faults) or 'none')}",
        *[f"Edges reached: {edges}"] * bool(tally.edges),
        *[f"Edges missed: {code(', '.join(missed))}"] * bool(tally.edges and missed),
        *(f"Plans, {label}: {figure}" for label, figure in overview.plan_figures.items()),
    ]
    yield "\n".join(f"- {point}" for point in points)
    for finding in failures[:MOST_FAILURES]:
        text = overview.explain(finding)
        yield f"### {code(finding.subject)}, {code(finding.part)}"
        yield f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"
    if len(failures) > MOST_FAILURES:
        yield f"{len(failures) - MOST_FAILURES} more failures are in the HTML report."


def _result(result: str) -> str:
    return f"**{result}**" if result in ("fail", "inconclusive") else result


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
