"""Real processes, a real queue and real kills: `pytest chaos/ -m staging`."""

from retryproof import staging_test

test_postgres = staging_test("postgres")
test_sqlite = staging_test("sqlite")
