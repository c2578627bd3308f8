"""The text with which a run ends."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from retryproof.model import rules
from retryproof.model.graph import EDGES, edge_name
from retryproof.report import timeline
from retryproof.search.findings import Finding, overall
from retryproof.worlds.tally import Tally


def total(findings: Iterable[Finding]) -> Tally:
    tally = Tally()
    for finding in findings:
        tally.add(finding.tally)
    return tally


def gates_by_subject(findings: Iterable[Finding]) -> dict[str, dict[str, str]]:
    """A control that fails as it should counts as a pass."""
    verdicts: dict[str, dict[str, list[str]]] = {}
    for finding in findings:
        gates = verdicts.setdefault(finding.subject, {gate: [] for gate in rules.GATES})
        judged = +finding.tally.gates or (rules.GATES if finding.doubt else ())
        for gate in judged:  # A search stops at a failure, which leaves its other gates open.
            gates[gate].append("pass" if finding.verdict == "pass" else "inconclusive")
        if finding.counterexample:
            gates.setdefault(finding.counterexample.gate, []).append("fail")
    return {
        subject: {gate: overall(found) for gate, found in gates.items()}
        for subject, gates in sorted(verdicts.items())
    }


def summarise(findings: Sequence[Finding], seed: int, profile: str) -> Iterator[str]:
    tally, table = total(findings), gates_by_subject(findings)
    stores = {finding.subject: finding.store for finding in findings}
    columns = [["gate", "", *rules.GATES]]
    columns += [[name, stores[name], *(it[g] for g in rules.GATES)] for name, it in table.items()]
    for start in range(1, len(columns), 4):
        shown = [columns[0], *columns[start : start + 4]]
        for cells in zip(*shown, strict=True):
            padded = (
                it.ljust(max(map(len, column))) for it, column in zip(cells, shown, strict=True)
            )
            yield "  ".join(padded).rstrip()
    missed = [edge_name(*edge) for edge in EDGES if not tally.edges[edge_name(*edge)]]
    edges = f"{len(EDGES) - len(missed)} of {len(EDGES)} reached"
    sections = {
        "search": [f"{tally.examples:,} examples, {tally.steps:,} steps, profile {profile}"],
        "bounds": sorted(f"{it.subject} {describe_search(it)}" for it in findings if it.search),
        "faults": [counts(tally.faults) or "none"],
        "edges": ["; missed: ".join(filter(None, (edges, ", ".join(missed))))] * bool(tally.edges),
        "seed": [f"{seed} (repeat with --chaos-seed {seed})"],
    }
    yield from timeline.labelled(sections)


def counts(counter: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={counter[name]}" for name in sorted(counter))


def describe_search(finding: Finding) -> str:
    search = finding.search
    assert search
    bounds = search["bounds"]
    defaults = {"calls": 1, "payloads": 1, "clock_jumps": 0, "fault_kinds": "all", "shard": [1, 1]}
    named = [
        name for name in ("workers", "faults", *defaults) if bounds[name] != defaults.get(name)
    ]
    limits = " ".join(f"{name}={_plain(bounds[name])}" for name in named)
    ending = "exhausted" if search["exhausted"] else "stopped"
    if search["switches"] is not None:
        ending = f"exhausted up to {search['switches']} switches"
    size = f"{search['states']:,} states, {search['executions']:,} executions"
    return f"{finding.part}: {limits} {ending}; {size}, {search['peak_megabytes']} MB"


def explain(finding: Finding) -> str:
    """A finding that did not pass, with what its rule means and how it is usually fixed."""
    if finding.counterexample is None:
        return timeline.printable(f"INCONCLUSIVE {finding.subject}: {finding.doubt}")
    name = finding.counterexample.violation.rule
    rule = rules.RULES[name]
    advice = {"rule": f"{name}: {rule.meaning}", "fix": rule.fix}
    wrapped = (
        textwrap.fill(text, 100, initial_indent=label.ljust(8), subsequent_indent=" " * 8)
        for label, text in advice.items()
    )
    return "\n".join([timeline.render(finding), *(() if finding.fixture else wrapped)])


def describe_run(report: dict[str, Any]) -> Iterator[str]:
    """A fixture's result."""
    control = " (a control, failing as it expects)" * (
        report["verdict"] == "fail" and report["as_expected"]
    )
    yield timeline.printable(
        f"{report['verdict'].upper()}  {report['fixture_id']} on {report['store']}{control}"
    )
    effects = f"{report['side_effect_count']} made, {report['retry_count']} retries"
    score = report["trajectory_score"]
    yield from timeline.labelled(
        {
            "doubt": [report["inconclusive"]] * bool(report["inconclusive"]),
            "gates": [f"{gate:<32} {result}" for gate, result in report["gates"].items()],
            "broken": [f"{it['gate']}: {it['message']}" for it in report["violations"]],
            "states": [", ".join(report["states"])],
            "steps": [", ".join(report["trajectory"]) + f" (score {score})" * (score is not None)],
            "effects": [effects + ", deduplicated" * report["deduplicated"]],
        }
    )


def _plain(value: object) -> str:
    if not isinstance(value, list):
        return str(value)
    return ("," if all(isinstance(it, str) for it in value) else "/").join(map(str, value))
