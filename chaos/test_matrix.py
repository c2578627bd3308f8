"""The fault matrix, on every store."""

from pathlib import Path

from retryproof import fixture_tests

test_matrix = fixture_tests(Path(__file__).parent / "fixtures")
