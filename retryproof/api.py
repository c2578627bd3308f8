"""The Python calls. The command line is a thin layer over these."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import evolve

from retryproof.report.certificate import Certificate
from retryproof.search import parts
from retryproof.search.findings import Finding
from retryproof.search.settings import Settings
from retryproof.search.subjects import Subject, load

if TYPE_CHECKING:
    from retryproof.fixtures.grading import FixtureRun, Grader

File = str | os.PathLike[str]


def certify(subject: Subject | str, **options: Any) -> Certificate:
    """Check an adapter or a machine. The options are the fields of `Settings`."""
    chosen, settings = _resolve(subject), Settings(**options)
    findings: list[Finding] = []
    for part in parts.parts_of(chosen, settings.exhaustive):
        # Whatever has already gone wrong would only go wrong again.
        spoilt = [it for it in findings if it.counterexample or (it.doubt and not it.search)]
        if any(it.world == part.world or part.name == "everything" for it in spoilt):
            continue
        named = evolve(settings, progress=functools.partial(_announce, settings, part))
        findings.append(check_and_keep(chosen, part, named))
    return Certificate(chosen, settings, findings)


def _announce(settings: Settings, part: parts.Part, text: str) -> None:
    settings.progress(f"{part.name}: {text}")


def check_and_keep(subject: Subject, part: parts.Part, settings: Settings) -> Finding:
    finding = parts.check(subject, part, settings)
    if finding.counterexample:
        from retryproof.fixtures.replay import keep

        keep(finding, subject, settings)
    return finding


def replay(regression: File, subject: Subject | str, **options: Any) -> Finding:
    """Run a saved counterexample again. The result has a `verdict`."""
    from retryproof.fixtures import replay

    return replay.replay(Path(regression), _resolve(subject), Settings(**options))


def run_fixture(
    fixture: File,
    store: Subject | str = "memory",
    *,
    grader: "Grader | None" = None,
    postgres_dsn: str | None = None,
) -> "FixtureRun":
    from retryproof.fixtures.fixture import load
    from retryproof.fixtures.grading import grade

    return grade(load(Path(fixture)), _resolve(store), grader, postgres_dsn)


def _resolve(subject: Subject | str) -> Subject:
    return load(subject) if isinstance(subject, str) else subject
