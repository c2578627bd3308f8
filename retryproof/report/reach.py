"""The lines and branches of an adapter that no example reached, as coverage.py counts them."""

import hashlib
import inspect
import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from retryproof.search.findings import Finding


def _arcs(findings: Iterable[Finding]) -> dict[str, set[tuple[int, int]]]:
    merged: dict[str, set[tuple[int, int]]] = {}
    for finding in findings:
        for file, arcs in finding.arcs.items():
            if arcs and os.path.isfile(file):
                merged.setdefault(file, set()).update(arcs)
    return merged


def source_hash(findings: Iterable[Finding]) -> str:
    """Stands for the version of the adapter's own files."""
    sources = sorted(Path(file).read_bytes() for file in _arcs(findings))
    return "sha256:" + hashlib.sha256(b"".join(sources)).hexdigest()[:12]


def unreached(methods: set[str], findings: Iterable[Finding]) -> list[dict[str, Any]]:
    """In the functions that ran and in `methods`, since a file may hold other things too."""
    import coverage

    arcs = _arcs(findings)
    if not arcs:
        return []
    measurement = coverage.Coverage(data_file=None, branch=True, config_file=False)
    measurement.get_data().add_arcs({os.path.realpath(file): it for file, it in arcs.items()})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        measurement.json_report(outfile=str(path))
        files = json.loads(path.read_bytes())["files"]
    results = []
    for file, report in sorted(files.items()):
        functions = [
            function
            for name, function in report["functions"].items()
            if name and (function["executed_lines"] or name in methods)
        ]
        lines = sorted(line for function in functions for line in function["missing_lines"])
        branches = sorted(
            branch
            for function in functions
            for branch in function["missing_branches"]
            # What follows a function of one line is the rest of its class.
            if not set(branch) & set(lines) and function["executed_lines"][1:]
        )
        if lines or branches:
            results.append({"file": file, "lines": lines, "branches": branches})
    return results


def methods_of(adapter: type) -> set[str]:
    """Those that an example could have called: not overridden, and not part of the set-up."""
    members = (
        getattr(adapter, name, None) for name in dir(adapter) if name not in ("setup", "close")
    )
    return {member.__qualname__ for member in members if inspect.isroutine(member)}


def describe(file: dict[str, Any]) -> str:
    branches = (f"{start}->{end if end > 0 else 'exit'}" for start, end in file["branches"])
    return f"{os.path.basename(file['file'])}: {', '.join([*map(str, file['lines']), *branches])}"
