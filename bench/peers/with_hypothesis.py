"""Checked steps a second, against a Hypothesis machine whose one rule does nothing."""

import contextlib

from hypothesis import HealthCheck, settings
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from retryproof.adapters.memory import MemoryStore
from retryproof.search.generate import generate
from retryproof.search.settings import Settings
from retryproof.simulation.stage import Stage
from retryproof.statemachines import KeyMachine
from retryproof.worlds.tally import Tally

from .timing import side_by_side


@contextlib.contextmanager
def ours():
    tally = Tally()
    with Stage.open(MemoryStore) as stage:
        yield lambda: generate(KeyMachine, stage, tally, Settings(seed=1)) or tally.steps


@contextlib.contextmanager
def theirs():
    steps = []

    class Empty(RuleBasedStateMachine):
        @rule()
        def step(self):
            steps.append(None)

    options = settings(
        max_examples=200, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    yield lambda: run_state_machine_as_test(Empty, settings=options) or len(steps)


def measure(rounds):
    result = side_by_side(ours, theirs, rounds)
    return {
        "checked_steps": result | {"ratio": result["ratio"] * result["size"][0] / result["size"][1]}
    }
