from argparse import Namespace
from pathlib import Path
from typing import Any

from retryproof.api import replay
from retryproof.cli.output import conclude, working
from retryproof.report.certificate import FORMAT_VERSION, describe_failure
from retryproof.report.summary import explain
from retryproof.report.timeline import printable
from retryproof.search.findings import Finding
from retryproof.search.subjects import load


def run(arguments: Namespace) -> int:
    if arguments.real:
        return _run_real(arguments)
    with working() as progress:
        options = {"postgres_dsn": arguments.postgres_dsn, "progress": progress}
        finding = replay(arguments.regression, arguments.adapter, **options)
    if finding.verdict == "pass":
        tried = f"{finding.tally.examples - 1:,} other executions of the same calls and faults"
        text = f"PASS  the saved schedule holds, and so do {tried}"
    else:
        text = explain(finding)
    return conclude(arguments, _report(finding), text, [finding])


def _run_real(arguments: Namespace) -> int:
    from retryproof.real import replay

    with working() as progress:
        progress("replaying with real processes")
        subject = load(arguments.adapter)
        result = replay.replay(Path(arguments.regression), subject, arguments.postgres_dsn)
    finding, passed = result.finding, "PASS  the saved schedule was followed, and broke no rule"
    word = "CONFIRMED" if result.confirmed else "NOT CONFIRMED"
    other = ": the rule that broke is not the one saved" * (
        finding.verdict == "fail" and not result.confirmed
    )
    lines = [
        passed if finding.verdict == "pass" else explain(finding),
        f"{word}{other} (real processes: {result.processes}, SIGKILLs: {result.kills})",
    ]
    if result.disagreement:
        lines.append(printable(f"DISAGREES: {result.disagreement}"))
    report = _report(finding) | {
        "confirmed": result.confirmed,
        "processes": result.processes,
        "kills": result.kills,
        "disagreement": result.disagreement or None,
    }
    return conclude(arguments, report, "\n".join(lines), [finding])


def _report(finding: Finding) -> dict[str, Any]:
    return {
        "format": FORMAT_VERSION,
        "verdict": finding.verdict,
        "search": finding.search,
        "inconclusive": finding.doubt or None,
        "failures": [describe_failure(finding)] if finding.counterexample else [],
    }
