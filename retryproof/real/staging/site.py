"""The servers and files of one staging check. They are started for it, and gone afterwards."""

import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any
from urllib.parse import quote

import psycopg
from attrs import frozen

from retryproof.adapters.sqlite import SQLiteStore
from retryproof.errors import UsageError
from retryproof.interface import Adapter, Env, implements
from retryproof.real.staging.broker import Broker
from retryproof.real.staging.workload import Order
from retryproof.simulation.backends.servers import Scratch, start_postgres, start_redis

_RESTART_SECONDS = 60


@frozen
class Site:
    adapter: type[Adapter]
    env: Env
    orders: dict[str, Order]
    redis: Scratch
    address: str
    password: str
    postgres: Scratch | None
    effects_table = "retryproof_effects"

    @property
    def run_store(self) -> tuple[type[Adapter], Env]:
        """The built-in store keeps the runs for an adapter that has only keys."""
        if implements(self.adapter, "approvals"):
            return self.adapter, self.env
        return SQLiteStore, Env(str(self.redis.path / "runs.db"))

    def broker(self) -> Broker:
        return Broker(self.address, self.password)

    def connect(self) -> Any:
        if self.postgres:
            return psycopg.connect(self.env.dsn, autocommit=True)
        return sqlite3.connect(self.env.dsn, timeout=60, isolation_level=None)

    def effects(self, prefix: str = "") -> set[str]:
        """The names of the effects that the database has committed."""
        query = f"SELECT id FROM {self.effects_table} WHERE id >= '{prefix}' AND id < '{prefix}~'"
        with closing(self.connect()) as database:
            return {name for (name,) in database.execute(query)}

    def crash_postgres(self) -> None:
        """Returns once the server has recovered."""
        assert self.postgres
        before, deadline = self._postgres_started(), time.monotonic() + _RESTART_SECONDS
        self.postgres.restart()
        while self._postgres_started() == before:
            if time.monotonic() > deadline:
                raise UsageError("the throwaway PostgreSQL did not stop")
            time.sleep(0.01)

    def _postgres_started(self) -> object:
        def ask() -> object:
            with closing(self.connect()) as database:
                return database.execute("SELECT pg_postmaster_start_time()").fetchone()

        assert self.postgres
        return self.postgres.connect(ask, psycopg.OperationalError)


@contextmanager
def open_site(adapter: type[Adapter], orders: list[Order]) -> Iterator[Site]:
    password, postgres = secrets.token_hex(12), None
    with ExitStack() as stack:
        redis, address = start_redis(password)
        stack.callback(redis.close)
        # In the queue's folder, which its supervisor removes however this process ends.
        dsn = str(redis.path / "store.db")
        if adapter.backend == "postgres":
            postgres, _ = start_postgres("fsync=on", "synchronous_commit=on")
            stack.callback(postgres.close)
            dsn = f"postgresql://retryproof@/postgres?host={quote(str(postgres.path))}&port=5432"
        by_name = {order.name: order for order in orders}
        site = Site(adapter, Env(dsn), by_name, redis, address, password, postgres)
        with closing(redis.connect(site.broker, OSError)) as broker:
            broker.create_streams()
        if postgres:
            postgres.connect(site.connect, psycopg.OperationalError).close()
        yield site
