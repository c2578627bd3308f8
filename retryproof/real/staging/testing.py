"""A staging check as a pytest item."""

from collections.abc import Callable
from typing import Any

import pytest

from retryproof.errors import Inconclusive, UsageError
from retryproof.plugin import SEED
from retryproof.real.staging.driver import run_staging
from retryproof.search.subjects import Subject


def staging_test(subject: Subject | str, **options: Any) -> Callable[..., None]:
    """A test marked `staging`. Give it a name that begins with `test_`."""

    @pytest.mark.chaos
    @pytest.mark.staging
    def test(request: pytest.FixtureRequest) -> None:
        try:
            report = run_staging(subject, **{"seed": request.config.stash[SEED], **options})
            passed, text = report.verdict == "pass", str(report)
        except (UsageError, Inconclusive) as error:
            passed, text = False, f"{type(error).__name__}: {error}"
        if not passed:
            pytest.fail(text, pytrace=False)
        print(text)

    return test
