"""One module for each kind of store. A backend starts on first use and lasts until exit."""

import atexit
import functools

from retryproof.simulation.backends.base import Backend


def get(name: str, postgres_dsn: str | None = None) -> Backend:
    return _start(name, postgres_dsn if name == "postgres" else None)


@functools.cache
def _start(name: str, postgres_dsn: str | None) -> Backend:
    # Imported here, so that a run pays only for the drivers that it uses.
    backend: Backend
    if name == "memory":
        from retryproof.simulation.backends.memory import Memory

        backend = Memory()
    elif name == "sqlite":
        from retryproof.simulation.backends.sqlite import SQLite

        backend = SQLite()
    elif name == "postgres":
        from retryproof.simulation.backends.postgres import Postgres

        backend = Postgres(postgres_dsn)
    else:
        from retryproof.simulation.backends.redis import Redis

        backend = Redis()
    atexit.register(backend.close)
    return backend
