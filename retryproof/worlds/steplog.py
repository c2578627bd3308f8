"""The two stores of a run that keeps a plan: the adapter's step log, and one that is lent to it."""

import functools
import json
from typing import TYPE_CHECKING, Any

from attrs import evolve

from retryproof.adapters.memory import MemoryStore
from retryproof.interface import StepRecord
from retryproof.model.plans import events
from retryproof.worlds.workers import Worker

if TYPE_CHECKING:
    from retryproof.worlds.plans import PlanWorld

RACE = "two writers want one step's number"


class WatchedLog:
    """Turns what the adapter stores and reads into history."""

    def __init__(self, world: "PlanWorld", worker: Worker, adapter: Any) -> None:
        self._world, self._worker, self._adapter = world, worker, adapter

    def append_step(self, tenant: str, run_id: str, step: StepRecord) -> bool:
        world, worker, run = self._world, self._worker, f"{tenant}/{run_id}"
        written = _canonical(step)
        world.record(events.StepOffered(world.simulation.now, run, written))
        world.badges[worker.name] = step.plan_step_index
        try:
            stored = worker.finish(self._adapter.append_step(tenant, run_id, step))
        except Exception:
            # A unique violation may escape under a race. The writer then reads and tries again.
            world.tally.situations[RACE] += not worker.wounded
            raise
        finally:
            world.badges.pop(worker.name, None)
        if not isinstance(stored, int):
            raise world.misuse(f"returns a {type(stored).__name__} from append_step, not a bool")
        world.record(events.StepAnswered(world.simulation.now, run, written, bool(stored)))
        world.tally.situations[RACE] += not stored
        if world.simulation.journal is not None:
            index = "" if step.plan_step_index is None else f", index {step.plan_step_index}"
            text = f"{step.kind}{index}" if stored else "taken"
            world.note(worker.name, "state", f"log step {step.number}: {text}")
            world.simulation.journal[-1].plan_step = step.plan_step_index if stored else None
        return bool(stored)

    def load_steps(self, tenant: str, run_id: str) -> list[StepRecord]:
        world, worker, run = self._world, self._worker, f"{tenant}/{run_id}"
        world.record(events.ReadBegan(world.simulation.now, run, worker.name))
        steps = worker.finish(self._adapter.load_steps(tenant, run_id))
        if not (isinstance(steps, list | tuple) and all(map(_is_step, steps))):
            expected = "a list of StepRecord(int, str, int or None, JSON text)"
            raise world.misuse(f"returns {steps!r:.80} from load_steps, not {expected}")
        read = tuple(map(_canonical, steps))
        world.record(events.LogRead(world.simulation.now, run, worker.name, read))
        return list(read)


class LentStore:
    """Holds the runs and approvals of tool calls, so that the verdict is on the step log alone.

    It takes no steps and meets no faults.
    """

    def __init__(self, store: MemoryStore, worker: Worker) -> None:
        self._store, self._process = store, worker.process

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self._call, name)

    def _call(self, method: str, *arguments: Any) -> Any:
        self._process.quiet = True
        try:
            value = getattr(self._store, method)(*arguments)
        finally:
            self._process.quiet = False
        self._process.observe(value)
        return value


def _is_step(step: object) -> bool:
    return (
        isinstance(step, StepRecord)
        and isinstance(step.number, int)
        and isinstance(step.kind, str)
        and isinstance(step.plan_step_index, int | None)
        and isinstance(step.data, str)
    )


def _canonical(step: StepRecord) -> StepRecord:
    return evolve(step, data=_canonical_json(step.data))


@functools.lru_cache(maxsize=1024)
def _canonical_json(text: str) -> str:
    """A `jsonb` column changes spacing and the order of fields, and loses nothing by it."""
    try:
        return json.dumps(json.loads(text), sort_keys=True)
    except ValueError:
        return text
