"""Runners that are wrong on purpose. A fixture uses one to show that a gate can fail."""

import uuid

from opentelemetry.context import Context

from retryproof.runner.run import Run
from retryproof.runner.runner import Runner


class NewKeyEachAttempt(Runner):
    def key(self, run: Run) -> str:
        return uuid.uuid4().hex


class DropsContextOnRetry(Runner):
    def trace_context(self, run: Run) -> Context | None:
        return Context() if run.progress.attempts > 1 else super().trace_context(run)
