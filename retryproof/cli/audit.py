from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from retryproof.audit.verdict import audit
from retryproof.cli.output import conclude, working
from retryproof.model.rules import RULES
from retryproof.report import timeline
from retryproof.report.files import write

_SHOWN = 3


def run(arguments: Namespace) -> int:
    options = {name: getattr(arguments, name) for name in ("mapping", "contract", "complete")}
    with working() as progress:
        result = audit(*arguments.traces, waive=arguments.waive, progress=progress, **options)
    promoted = []
    for name, text in result.fixtures.items() if arguments.promote else ():
        promoted.append(path := Path(arguments.promote, f"{name}.yaml"))
        if not path.exists():  # One that is there may have been edited since.
            write(path, text)
    report = result.to_json() | {"promoted": list(map(str, promoted))}
    return conclude(arguments, report, "\n".join(_describe(report)))


def _describe(report: dict[str, Any]) -> Iterator[str]:
    shown = sum(result != "not-applicable" for result in report["gates"].values())
    size = f"{_runs(report['runs'])} in {report['spans']:,} spans"
    yield f"{report['verdict'].upper()}  {size}; they show {shown} of {len(report['gates'])} gates"
    gates = []
    for gate, result in report["gates"].items():
        counts = report["runs_by_result"][gate]
        spread = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        gates.append(f"{gate:<32} {result}" + f" ({spread})" * (len(counts) > 1))
    yield from timeline.labelled(
        {
            "gates": gates,
            "broken": [line for entry in report["violations"] for line in _examples(entry)],
            "fix": [f"{it['rule']}: {RULES[it['rule']].fix}" for it in report["violations"]],
            "doubt": [
                *report["inconclusive"],
                *(it for e in report["doubts"] for it in _examples(e)),
            ],
            "waived": report["waived"],
            "promoted": report["promoted"],
        }
    )


def _examples(entry: dict[str, Any]) -> Iterator[str]:
    for example in entry["examples"][:_SHOWN]:
        where = f"run {example['run']}, trace {example['traces'][0]}"
        yield f"{entry['rule']}: {example['message']} ({where})"
    if entry["runs"] > _SHOWN:
        yield f"{entry['rule']}: likewise in {_runs(entry['runs'] - _SHOWN)} more"


def _runs(count: int) -> str:
    return f"{count:,} run{'s' * (count != 1)}"
