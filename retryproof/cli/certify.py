from argparse import Namespace
from typing import Any

from attrs import fields

from retryproof.api import certify
from retryproof.cli.output import conclude, working
from retryproof.errors import UsageError
from retryproof.search.scenarios import Bounds, parse_shard


def run(arguments: Namespace) -> int:
    names = ("profile", "seed", "postgres_dsn", "regressions")
    options = _given(arguments, *names)
    with working() as progress:
        certificate = certify(
            arguments.adapter, exhaustive=_bounds(arguments), progress=progress, **options
        )
    return conclude(arguments, certificate.to_json(), str(certificate), certificate.findings)


def _bounds(arguments: Namespace) -> Bounds | None:
    bounds = _given(arguments, *(field.name for field in fields(Bounds)))
    if bounds and not arguments.exhaustive:
        raise UsageError(f"--{next(iter(bounds)).replace('_', '-')} needs --exhaustive")
    if "shard" in bounds:
        bounds["shard"] = parse_shard(bounds["shard"])
    if "fault_kinds" in bounds:
        bounds["fault_kinds"] = bounds["fault_kinds"].lower().replace(",", " ").split()
    return Bounds(**bounds) if arguments.exhaustive else None


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}
