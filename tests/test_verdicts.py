"""Adapters that cannot be judged, or that misuse the interface, never pass and never hang."""

import asyncio
import itertools
import os
import re
import select
import sqlite3
import sys
import threading
import time

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.stateful import invariant, rule, run_state_machine_as_test

from retryproof import Adapter, InProgress, UsageError, certify, replay
from retryproof.simulation import scheduler
from retryproof.statemachines import KeyMachine
from retryproof.worlds.base import Violated

from .catalogue.stores.memory import MemoryReadThenWrite
from .catalogue.stores.memory_styles import MemorySetdefault
from .catalogue.stores.sqlite import SqliteClaim, SqliteUncheckedReplay


def quickly(adapter, **options):
    return certify(adapter, profile="quick", seed=1, **{"regressions": None} | options)


def doing(first, base=SqliteClaim):
    class Store(base):
        def execute(self, key, payload, effect):
            first()
            return super().execute(key, payload, effect)

    return Store


def spin():
    while True:
        pass


def coin_that_replay_cannot_see(flips=itertools.count()):  # noqa: B008
    if next(flips) % 7 == 0:
        time.sleep(1)


@pytest.mark.parametrize(
    ("misdeed", "reason"),
    [
        (spin, "the code (spins|blocks) for"),
        (lambda: select.select([], [], [], 2.5), "the code (spins|blocks) for"),
        (lambda: threading.Event().wait(), "never returns"),
        (lambda: sys.exit(1), "exits with SystemExit"),
        (lambda: os._exit(1), "exits with SystemExit"),
        (coin_that_replay_cannot_see, "differs between identical runs"),
    ],
    ids=["spin", "system call", "event", "exit", "hard exit", "coin"],
)
def test_inconclusive_names_the_line(misdeed, reason, monkeypatch):
    monkeypatch.setattr(scheduler, "PATIENCE", 1.5)
    certificate = quickly(doing(misdeed))
    assert certificate.verdict == "inconclusive"
    assert re.search(reason + r".* (at|after|to) \w+\.py:\d+", certificate.findings[0].doubt)


class Base(Adapter):
    backend = "memory"
    promise = "at-most-once"

    def execute(self, key, payload, effect):
        return effect(payload)


async def forgets_to_await(self, key, payload, effect):
    effect(payload)
    await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"backend": "postgress"}, "did you mean 'postgres'"),
        ({"promise": "exactly-once"}, "has no transaction"),
        ({"lease": "30"}, "must be seconds"),
        ({"waive": {"one_efect": ""}}, "did you mean 'one_effect'"),
        ({"execute": lambda self, key: 0}, r"must take \(self, key, payload, effect\)"),
        ({"execute": lambda self, key, payload, effect: effect()}, "must call `effect"),
        ({"execute": lambda self, key, payload, effect: effect({"x": key})}, "not a payload"),
        (
            {"execute": lambda self, key, payload, effect: effect(payload, sql=print)},
            "no transactions",
        ),
        ({"execute": lambda self, key, payload, effect: object()}, "not JSON"),
        ({"execute": forgets_to_await}, "must await"),
        ({"__init__": lambda self, env: 1 / 0}, "__init__ raised ZeroDivisionError"),
        ({"save_run": print}, "lacks load_run"),
        (
            {"backend": "sqlite", "execute": lambda *_, **__: sqlite3.connect("mine.db")},
            "its store must be the one at env.dsn",
        ),
    ],
)
def test_misuse_is_a_usage_error(members, message):
    with pytest.raises(UsageError, match=message):
        quickly(type("Store", (Base,), members))


def refuse(*_):
    raise InProgress


@pytest.mark.parametrize(
    "execute",
    [lambda *_: 1 / 0, refuse, lambda *_: {"made": "up"}, lambda *_: None],
    ids=["raises", "refuses", "invents", "returns nothing"],
)
def test_an_adapter_that_does_no_work_fails(execute):
    assert quickly(type("Store", (Base,), {"execute": execute})).verdict == "fail"


def test_a_waiver_is_on_the_certificate():
    class Lenient(SqliteUncheckedReplay):
        waive = {"true_result": "the gateway compares payloads"}  # noqa: RUF012

    certificate = quickly(Lenient)
    assert (certificate.verdict, certificate.to_json()["rules"]["true_result"]) == (
        "pass",
        "waived",
    )
    assert "the gateway compares payloads" in str(certificate)


def test_the_certificate_lists_lines_that_were_never_reached():
    class Store(MemorySetdefault):
        def execute(self, key, payload, effect):
            if key == "never generated":
                return sys._getframe().f_lineno
            return super().execute(key, payload, effect)

    facts = quickly(Store).to_json()
    [file] = facts["unreached"]
    assert file["lines"] == [Store.execute.__code__.co_firstlineno + 2]
    assert facts["facets"]["keys"] == "passed" and facts["facets"]["runs"] == "not implemented"


def test_a_seed_repeats():
    first, second = (quickly(SqliteClaim).to_json() for _ in range(2))
    assert (first["steps"], first["faults"]) == (second["steps"], second["faults"])


class FewEntries(KeyMachine):
    adapter = MemorySetdefault

    @invariant()
    def at_most_two_keys(self):
        assert len(self.world.stage.backend.env.shared) <= 2


def test_a_subclass_adds_an_invariant(tmp_path):
    [finding] = quickly(FewEntries, regressions=tmp_path).findings
    example = finding.counterexample
    assert "at_most_two_keys does not hold" in example.violation.message
    assert sum(action.do == "call" for action in example.schedule) == 3
    assert replay(example.path, FewEntries).verdict == "fail"


def test_a_subclass_adds_a_rule():
    class Flushing(KeyMachine):
        adapter = MemorySetdefault

        @rule()
        def someone_flushes_the_cache(self):
            self.world.stage.backend.env.shared.clear()

    certificate = quickly(Flushing)
    assert certificate.verdict == "fail"
    assert not certificate.findings[0].counterexample.repeats


def test_a_machine_runs_under_plain_hypothesis():
    class Racy(KeyMachine):
        adapter = MemoryReadThenWrite

    options = settings(
        derandomize=True,
        database=None,
        deadline=None,
        phases=["generate"],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    with pytest.raises(Violated):
        run_state_machine_as_test(Racy, settings=options)
