"""The migration that adds `plan_step_index`, stepped a statement at a time on a populated store."""

from contextlib import closing, contextmanager
from unittest import mock

import pytest

from retryproof.adapters import sql
from retryproof.adapters.postgres import PostgresStore
from retryproof.adapters.sqlite import SQLiteStore
from retryproof.interface import RunRecord, StepRecord
from retryproof.model.faults import Fault
from retryproof.simulation.stage import Stage
from retryproof.simulation.tasks import Task

OLD_STEPS = [StepRecord(1, "reply", None, '{"a": 1}'), StepRecord(2, "tool_result", None, "{}")]
OLD_RUN = RunRecord("acme", "r1", 1, "RUNNING", False, "{}")
OLD_INSERT = "INSERT INTO steps (tenant, run_id, number, kind, data) VALUES ('acme', 'r1', ?, ?, ?)"
STORES = pytest.mark.parametrize("store", [SQLiteStore, PostgresStore])


class Deployment:
    """A store at an older version of the schema, and workers that bring it up to date."""

    def __init__(self, store, simulation):
        self.store, self.simulation, self.env = store, simulation, simulation.backend.env
        self.errors, self.tasks = {}, {}

    def start(self, name, job=None):
        def work():
            try:
                (job or self.store.setup)(self.env)
            except Exception as error:
                self.errors[name] = error

        self.tasks[name] = Task(self.simulation.start(name), work)
        self.simulation.wake()

    def step(self, name, most=1000, fault=None):
        """Returns whether it has a further statement ready."""
        process = self.tasks[name].process
        for _ in range(most):
            if not process.points:
                break
            self.simulation.step(process, 0, fault if fault in process.points[0].faults else None)
            self.simulation.wake()
        return bool(process.points)

    def crash(self, name):
        self.simulation.crash(self.tasks.pop(name).process)
        self.simulation.wake()

    def finish(self, *names):
        for name in names * 2:
            self.step(name)
        assert [name for name in names if not self.tasks[name].done] == []
        assert {name: self.errors[name] for name in names if name in self.errors} == {}

    def run(self, job):
        results, name = [], f"job{len(self.tasks)}"

        def work(env):
            with closing(self.store(env)) as store:
                results.append(job(store))

        self.start(name, work)
        self.finish(name)
        return results[0]

    def check_up_to_date(self, old_steps=OLD_STEPS):
        new = StepRecord(len(old_steps) + 1, "reply", 0, "{}")
        assert self.run(lambda it: it.append_step("acme", "r1", new))
        assert self.run(lambda it: it.load_steps("acme", "r1")) == [*old_steps, new]
        assert self.run(lambda it: it.load_run("acme", "r1")) == OLD_RUN
        versions = self.run(lambda it: it.fetch("SELECT version FROM schema_versions ORDER BY 1"))
        assert versions == [(1,), (2,), (3,)]


@contextmanager
def deployment(store, version=2):
    base = next(it for it in (SQLiteStore, PostgresStore) if issubclass(store, it))

    class Older(base):
        @classmethod
        def setup(cls, env):
            with mock.patch.object(sql, "MIGRATIONS", sql.MIGRATIONS[:version]):
                super().setup(env)
            with closing(cls(env)) as old, old.connection() as db:
                old.save_run(OLD_RUN)
                for step in OLD_STEPS if version > 1 else ():
                    old.run(db, OLD_INSERT, step.number, step.kind, step.data)

    with Stage.open(Older) as stage, closing(stage.simulation()) as simulation:
        yield Deployment(store, simulation)


def repeat(store):
    with deployment(store) as site:
        for name in "ABC":
            site.start(name)
            site.finish(name)
        site.check_up_to_date()


def interrupt_each_statement(store, fault):
    """Returns the number of places at which it struck."""
    for taken in range(50):
        with deployment(store) as site:
            site.start("A")
            more = site.step("A", taken)
            if fault == Fault.CRASH:
                site.crash("A")
            else:
                site.step("A", 1, fault)
                site.step("A")
            site.start("B")
            site.finish("B")
            site.check_up_to_date()
        if not more:
            break
    return taken


def overlap_each_statement(store, crash):
    for taken in range(50):
        with deployment(store) as site:
            site.start("A")
            more = site.step("A", taken)
            site.start("B")
            site.step("B")
            if crash:
                site.crash("A")
            site.finish(*site.tasks)
            site.check_up_to_date()
        if not more:
            break
    return taken


@STORES
def test_it_can_be_repeated(store):
    repeat(store)


@STORES
def test_it_starts_from_a_schema_with_no_steps(store):
    with deployment(store, version=1) as site:
        site.start("A")
        site.finish("A")
        site.check_up_to_date(old_steps=[])


@STORES
@pytest.mark.parametrize("fault", [Fault.CRASH, Fault.STORE_RESET, Fault.STORE_REPLY_LOST])
def test_it_survives_a_fault_at_every_statement(store, fault):
    assert interrupt_each_statement(store, fault) >= 6


@STORES
@pytest.mark.parametrize("crash", [False, True], ids=["both finish", "the first crashes"])
def test_a_second_worker_may_begin_at_any_statement(store, crash):
    assert overlap_each_statement(store, crash) >= 6


@STORES
def test_a_worker_of_the_older_release_can_still_write(store):
    with deployment(store) as site:
        site.start("A")
        site.finish("A")
        site.run(lambda it: it.fetch(f"{OLD_INSERT} RETURNING 1", 3, "retry", "[]"))
        site.check_up_to_date([*OLD_STEPS, StepRecord(3, "retry", None, "[]")])


@pytest.mark.parametrize("base", [SQLiteStore, PostgresStore])
def test_a_migration_outside_a_transaction_is_caught_by_a_crash(base):
    class Piecemeal(base):
        @classmethod
        def setup(cls, env):
            with closing(cls.connect(env.dsn)) as db:
                if not db.execute("SELECT 1 FROM schema_versions WHERE version = 3").fetchall():
                    db.execute(sql.MIGRATIONS[2][0])
                    db.execute("INSERT INTO schema_versions VALUES (3)")

    repeat(Piecemeal)
    with pytest.raises(AssertionError, match="plan_step_index"):
        interrupt_each_statement(Piecemeal, Fault.CRASH)


def test_a_migration_without_its_lock_is_caught_by_a_second_worker():
    class Unlocked(PostgresStore):
        begin_migration = PostgresStore.begin

    repeat(Unlocked)
    with pytest.raises(AssertionError, match="plan_step_index"):
        overlap_each_statement(Unlocked, crash=False)


@STORES
def test_a_migration_that_fills_old_rows_in_is_caught(store):
    guessing = (*sql.MIGRATIONS[:2], (f"{sql.MIGRATIONS[2][0]} DEFAULT 0",))
    caught = pytest.raises(AssertionError, match="plan_step_index=0")
    with mock.patch.object(sql, "MIGRATIONS", guessing), caught:
        repeat(store)
