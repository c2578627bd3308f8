from argparse import Namespace

from retryproof.api import run_fixture
from retryproof.cli.output import conclude, working
from retryproof.report import timeline
from retryproof.report.files import write
from retryproof.report.summary import describe_run
from retryproof.search.subjects import load


def run(arguments: Namespace) -> int:
    with working():
        grader = load(arguments.grader) if arguments.grader else None
        options = {"grader": grader, "postgres_dsn": arguments.postgres_dsn}
        result = run_fixture(arguments.fixture, arguments.store, **options)
    if arguments.otlp:
        from retryproof.audit.otlp import encode

        write(arguments.otlp, encode(result.spans))
    lines = list(describe_run(result.report))
    if result.finding.counterexample:
        lines += ["", timeline.render(result.finding)]
    return conclude(arguments, result.report, "\n".join(lines), [result.finding])
