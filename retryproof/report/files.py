"""Write the report files that were asked for. Each format's module is loaded only then."""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from retryproof.errors import UsageError
from retryproof.search.findings import Finding

FORMATS = ("html", "junit", "markdown")


def write_reports(
    paths: Mapping[str, str | None],
    findings: Sequence[Finding],
    report: Mapping[str, Any],
    postgres_dsn: str | None = None,
) -> None:
    """`paths` are by format. `report` is what `--json` prints, and has at least a `verdict`."""
    if not any(paths.values()):
        return
    from retryproof.report.overview import Overview
    from retryproof.report.passwords import hider

    overview = Overview.of(findings, report, hider(postgres_dsn))
    for name, path in paths.items():
        if path:
            write(path, import_module(f"retryproof.report.{name}").render(overview))


def write(path: str | os.PathLike[str], text: str) -> None:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
