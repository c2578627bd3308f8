"""The command line. Each command's module is imported only when that command runs."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from retryproof.errors import Inconclusive, UsageError

_ADAPTER = "FILE.py:Class, package.module:Class, or an installed adapter's name"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return int(import_module(f"{__name__}.{arguments.command}").run(arguments))
    except (UsageError, Inconclusive) as error:
        from retryproof.report.timeline import printable

        is_usage = isinstance(error, UsageError)
        text = "\n".join(map(printable, str(error).split("\n")))
        print(f"retryproof: {'error' if is_usage else 'inconclusive'}: {text}", file=sys.stderr)
        return 2 if is_usage else 3
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "retryproof",
        description="Test that a change is never made twice, and never made without approval.",
        epilog="Exit status: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive.",
    )
    add = parser.add_subparsers(dest="command", required=True, metavar="COMMAND").add_parser
    judging = argparse.ArgumentParser(add_help=False)
    judging.add_argument("--json", action="store_true", help="print one JSON object")
    on_store = argparse.ArgumentParser(add_help=False, parents=[judging])
    on_store.add_argument(
        "--postgres-dsn",
        metavar="DSN",
        help="make a scratch database on this server, instead of starting one",
    )
    save = on_store.add_argument_group("reports").add_argument
    save("--html", metavar="FILE", help="write a report that opens offline in a browser")
    save("--junit", metavar="FILE", help="write JUnit XML")
    save("--markdown", metavar="FILE", help="write a summary for a CI job's page")

    add("demo", help="find, shrink and explain a double refund")

    init = add("init", help="write an adapter and a test to start from")
    init.add_argument("folder", nargs="?", default=".")
    init.add_argument(
        "--backend", choices=("memory", "sqlite", "postgres", "redis"), default="sqlite"
    )

    certify = add("certify", parents=[on_store], help="check an adapter against its promise")
    certify.add_argument("adapter", help=_ADAPTER)
    certify.add_argument("--seed", type=int, help="repeat the run that printed this seed")
    certify.add_argument("--profile", choices=("quick", "default", "thorough"), default="default")
    certify.add_argument(
        "--regressions",
        metavar="FOLDER",
        help="where counterexamples are saved (chaos/regressions)",
    )
    bound = certify.add_argument_group("exhaustive search").add_argument
    bound("--exhaustive", action="store_true", help="try every schedule within the bounds below")
    for name, meaning in {
        "workers": "processes that call on one key (2)",
        "faults": "faults in one schedule (1)",
        "calls": "calls that each worker makes (1)",
        "payloads": "different payloads (1)",
        "clock-jumps": "jumps to either side of the lease or the TTL (0)",
        "max-executions": "give up, as inconclusive, after this many (50,000)",
        "max-states": "likewise, and so bound memory (5,000,000)",
    }.items():
        bound(f"--{name}", type=int, metavar="N", help=meaning)
    bound("--fault-kinds", metavar="A,B", help="only these kinds of fault (all)")
    bound("--shard", metavar="I/N", help="only the Ith of N parts of the search")

    run = add("run", parents=[on_store], help="run a fixture and judge it")
    run.add_argument("fixture")
    run.add_argument("--store", default="memory", help="memory, sqlite, postgres, or FILE.py:Class")
    run.add_argument("--grader", metavar="FILE.py:function", help="judges the run's output")
    run.add_argument("--otlp", metavar="FILE", help="write the run's spans as OTLP JSON")

    replay = add("replay", parents=[on_store], help="run a saved counterexample again")
    replay.add_argument("regression")
    replay.add_argument("adapter", help=_ADAPTER)
    replay.add_argument(
        "--real", action="store_true", help="with real processes, and SIGKILL for each crash"
    )

    audit = add("audit", parents=[judging], help="judge the runs in recorded traces")
    option = audit.add_argument
    option("traces", nargs="+", metavar="TRACES", help="files of OTLP JSON or JSON Lines")
    option("--mapping", metavar="FILE", help="your own names for the span attributes")
    option("--contract", metavar="FIXTURE", help="hold each run to its steps, tools and policy")
    option("--complete", action="store_true", help="no span was lost: a missing one is a failure")
    option("--waive", action="append", default=[], metavar="RULE", help="do not judge this rule")
    option(
        "--promote",
        nargs="?",
        const="chaos/fixtures",
        metavar="FOLDER",
        help="write failing runs as fixtures (to chaos/fixtures)",
    )
    return parser
