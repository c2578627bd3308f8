"""Replay a regression with real processes, and compare the outcome with the simulation's."""

import functools
import itertools
from pathlib import Path
from typing import Any

from attrs import define, evolve

from retryproof import worlds
from retryproof.errors import Inconclusive, UsageError
from retryproof.fixtures import regression
from retryproof.real.processes import RealSimulation, RealStage, ask
from retryproof.runner.runner import Runner
from retryproof.search.findings import Counterexample, Finding
from retryproof.search.subjects import Subject, adapter_of, target_of
from retryproof.search.trial import confirm, play
from retryproof.simulation.journal import Entry
from retryproof.simulation.scope import cite
from retryproof.worlds.actions import Schedule
from retryproof.worlds.base import MakeWorld, World


@define
class RealReplay:
    finding: Finding
    confirmed: bool = False
    """Whether the real processes broke the rule that the regression names."""
    processes: int = 0
    kills: int = 0
    disagreement: str = ""
    """Where the real processes and the simulation parted, if they did."""

    @property
    def verdict(self) -> str:
        return self.finding.verdict


def replay(path: Path, subject: Subject, postgres_dsn: str | None = None) -> RealReplay:
    saved, adapter = regression.load(path), adapter_of(subject)
    world = worlds.named(saved.world)
    if not world.fits(adapter, saved.schedule):
        raise UsageError(f"{path}: {subject.__name__} lacks a facet that this schedule uses")
    if subject.__module__ == "__main__" or "<locals>" in subject.__qualname__:
        raise UsageError(f"a new process cannot import {subject.__name__}; put it in a module")
    names = (subject.__name__, target_of(subject), adapter.backend)
    result = RealReplay(Finding(*names, path.name, world=saved.world))
    try:
        with RealStage.open(adapter, *world.cited(adapter), postgres_dsn=postgres_dsn) as stage:
            assert isinstance(stage, RealStage)
            result.finding.version = stage.backend.version
            make = _maker(subject, stage, world)
            if play(make, saved.schedule).violations:
                confirm(make, saved.schedule)  # Finds out whether pollers may be hurried.
            stage.notice_imports()
            simulated = play(make, saved.schedule, explain=True)
            with stage.real(target_of(subject), world.name):
                real = play(
                    _with_real_runner(make), saved.schedule, result.finding.tally, explain=True
                )
    except Inconclusive as reason:
        result.finding.doubt = str(reason)
        return result
    assert isinstance(real.simulation, RealSimulation)
    result.processes, result.kills = len(real.simulation.children), len(real.simulation.killed)
    result.disagreement = _disagreement(simulated, real)
    if not result.processes:
        result.finding.doubt = "the schedule ran none of the code in a process of its own"
    elif real.violations:
        result.confirmed = real.violations[0].rule == saved.rule
        if result.confirmed or not result.disagreement:
            result.finding.counterexample = evolve(Counterexample.of(real), path=path)
        else:  # It may come from the real replay's own limits, so it is no verdict on the code.
            result.finding.doubt = f"only the real processes break {real.violations[0].rule}"
    elif simulated.violations:
        result.finding.doubt = "the simulation breaks a rule, and the real processes do not"
    else:
        result.finding.doubt = _unfollowed(saved.schedule, tuple(real.log))
    return result


def _maker(subject: Subject, stage: RealStage, world: type[World]) -> MakeWorld:
    if subject is adapter_of(subject):
        return functools.partial(world, stage)
    if subject.world_type.name != world.name:
        raise UsageError(f"{subject.__name__} is not a machine for {world.name}")
    from retryproof.search.generate import maker

    return maker(subject, stage)


def _with_real_runner(make: MakeWorld) -> MakeWorld:
    """For a world that insists on the reference runner, whatever the adapter names."""

    def make_real(*args: Any, **named: Any) -> World:
        world = make(*args, **named)
        if vars(world).get("runner") is Runner:
            vars(world)["runner"] = functools.partial(ask, Runner)
        return world

    return make_real


def _unfollowed(schedule: Schedule, followed: Schedule) -> str:
    for number, (action, taken) in enumerate(itertools.zip_longest(schedule, followed), 1):
        if action and action != taken:
            what = " ".join(filter(None, (action.do, action.worker, action.fault)))
            return (
                f"the schedule cannot be followed at action {number} ({what}). Without --real, "
                "replay searches the schedules like it"
            )
    return ""


def _disagreement(simulated: World, real: World) -> str:
    journals = (map(_step, world.simulation.journal or ()) for world in (simulated, real))
    endings = (
        [f"a breach of {it.rule}" for it in world.violations[:1]] for world in (simulated, real)
    )
    one, other = map(itertools.chain, journals, endings)
    for ours, theirs in itertools.zip_longest(one, other, fillvalue="nothing more"):
        if ours != theirs:
            return f"the simulation has {ours}, where the real processes have {theirs}"
    return ""


def _step(entry: Entry) -> str:
    """Without its data, which may hold such things as a thread's id."""
    verb = entry.text.partition(" ")[0]
    place = f"at {cite(entry.where)}" if entry.where and entry.kind != "crash" else ""
    return " ".join(filter(None, (entry.worker, entry.kind, verb, entry.fault, place)))
