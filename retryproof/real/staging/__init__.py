"""The staging tier: real processes that race freely, in real time, and are killed at random."""

from retryproof.real.staging.driver import run_staging
from retryproof.real.staging.testing import staging_test

__all__ = ["run_staging", "staging_test"]
