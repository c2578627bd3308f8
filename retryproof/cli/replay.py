from argparse import Namespace

from retryproof.api import replay
from retryproof.cli.output import conclude, working
from retryproof.report.certificate import FORMAT_VERSION, describe_failure
from retryproof.report.summary import explain


def run(arguments: Namespace) -> int:
    with working() as progress:
        options = {"postgres_dsn": arguments.postgres_dsn, "progress": progress}
        finding = replay(arguments.regression, arguments.adapter, **options)
    report = {
        "format": FORMAT_VERSION,
        "verdict": finding.verdict,
        "search": finding.search,
        "inconclusive": finding.doubt or None,
        "failures": [describe_failure(finding)] if finding.counterexample else [],
    }
    if finding.verdict == "pass" and finding.search:
        tried = f"{finding.search['executions']:,} other executions of the same calls and faults"
        return conclude(arguments, report, f"PASS  the saved schedule holds, and so do {tried}")
    return conclude(arguments, report, explain(finding))
