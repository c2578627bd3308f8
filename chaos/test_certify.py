"""The machines and the two-worker, one-fault search, on every store."""

from retryproof import certification

test_postgres = certification("postgres")
test_sqlite = certification("sqlite")
test_memory = certification("memory")
