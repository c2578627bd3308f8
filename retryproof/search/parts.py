"""The parts of a certification. Each is independent, so that each can be a pytest item."""

import functools
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from attrs import asdict, evolve, frozen

from retryproof import worlds
from retryproof.agents import Agent
from retryproof.errors import Inconclusive, UsageError
from retryproof.interface import implements
from retryproof.model.faults import Fault
from retryproof.search import scenarios
from retryproof.search.exhaustive import explore
from retryproof.search.findings import Counterexample, Finding
from retryproof.search.first_use import first_use
from retryproof.search.scenarios import Bounds, Scenario
from retryproof.search.settings import Settings
from retryproof.search.shrink import shrink
from retryproof.search.subjects import Subject, adapter_of, target_of
from retryproof.search.trial import Failure, play
from retryproof.simulation.scope import AGENT_FRAMEWORKS
from retryproof.simulation.stage import Stage
from retryproof.worlds.base import STORE_FAULTS, MakeWorld

_STORE_TRIALS = Bounds(fault_kinds=(Fault.CRASH, *STORE_FAULTS, Fault.RESPONSE_LOST))
"""By default the run search leaves out faults that try only the runner."""
_AFFORDABLE_STEPS = {"keys": 25_000, "runs": 80_000}
"""For the default search. Threads and pollers, stepped by line, have schedules without end."""
_FRAMEWORK_SHARE = 0.4
"""Of the examples: one through a framework costs about ten times as much."""
_Search = Callable[[Stage, MakeWorld, Settings, Finding], Failure | None]


@frozen
class Part:
    name: str
    facet: str
    world: str
    search: _Search


def parts_of(subject: Subject, bounds: Bounds | None = None) -> list[Part]:
    """With `bounds`, only the exhaustive searches."""
    adapter = adapter_of(subject)
    if subject is not adapter:
        world = subject.world_type.name
        return [Part("machine", world, world, functools.partial(_generate, subject))]
    if issubclass(adapter, Agent):
        return _parts_of_agent(adapter, bounds)
    deepest = "approvals" if implements(adapter, "approvals") else "runs"
    exhaustive = functools.partial(_explore, bounds)
    parts = [
        Part("keys-exhaustive", "keys", "keys", exhaustive),
        Part("keys", "keys", "keys", functools.partial(_generate, "KeyMachine")),
        Part("tenants", "tenants", "keys", functools.partial(_generate, "TenantMachine")),
        Part("runs", "runs", "runs", functools.partial(_generate, "RunMachine")),
        Part("approvals", "approvals", "runs", functools.partial(_generate, "ApprovalMachine")),
        Part("runs-exhaustive", deepest, "runs", exhaustive),
        Part("everything", "approvals", "runs", functools.partial(_generate, "EverythingMachine")),
        Part("plans", "steps", "plans", functools.partial(_generate, "PlanMachine")),
    ]
    applicable = [part for part in parts if part.facet == "keys" or implements(adapter, part.facet)]
    return [part for part in applicable if bounds is None or part.name.endswith("exhaustive")]


def _parts_of_agent(agent: type[Agent], bounds: Bounds | None) -> list[Part]:
    if bounds:
        raise UsageError(f"{agent.__name__} is an agent; the exhaustive search is for stores")
    machines = {"approvals": "AgentApprovalMachine", "runs": "AgentMachine"}
    return [
        Part(facet, facet, "agents", functools.partial(_generate, f"agents.{machine}"))
        for facet, machine in machines.items()
        if agent.approvals or facet == "runs"
    ]


def check(subject: Subject, part: Part, settings: Settings) -> Finding:
    adapter = adapter_of(subject)
    names = (subject.__name__, target_of(subject), adapter.backend)
    finding = Finding(*names, part.name, part.facet, part.world)
    try:
        with _stage(subject, part.world, settings) as (stage, make):
            finding.version, stage.tracer.measuring = stage.backend.version, True
            try:
                failure = first_use(stage, part.world) or part.search(
                    stage, make, settings, finding
                )
            finally:
                own, stage.tracer.measuring = stage.scope.own_files, False
                finding.arcs = {file: it for file, it in stage.tracer.arcs.items() if file in own}
                finding.libraries = stage.scope.libraries()
            if failure:
                settings.progress("shrinking")
                finding.counterexample = explain(make, failure)
    except Inconclusive as reason:
        finding.doubt = str(reason)
    return finding


@contextmanager
def _stage(subject: Subject, world: str, settings: Settings) -> Iterator[tuple[Stage, MakeWorld]]:
    adapter = adapter_of(subject)
    cited = worlds.named(world).cited(adapter)
    with Stage.open(adapter, *cited, postgres_dsn=settings.postgres_dsn) as stage:
        if subject is adapter:
            yield stage, functools.partial(worlds.named(world), stage)
        else:
            from retryproof.search.generate import maker

            yield stage, maker(subject, stage)


def explain(make: MakeWorld, failure: Failure) -> Counterexample:
    shrunk = failure if failure.shrunk else shrink(make, failure)
    world = play(make, shrunk.schedule, explain=True)
    repeats, world.violations = bool(world.violations), world.violations or [shrunk.violation]
    return evolve(Counterexample.of(world), found_steps=failure.steps, repeats=repeats)


def _generate(
    machine: Subject | str, stage: Stage, make: MakeWorld, settings: Settings, finding: Finding
) -> Failure | None:
    # Hypothesis takes a while to import, and only this search needs it.
    from retryproof.search.generate import generate

    named = f"retryproof.statemachines.{machine}"
    chosen = pkgutil.resolve_name(named) if isinstance(machine, str) else machine
    if finding.world == "agents" and stage.scope.libraries() & AGENT_FRAMEWORKS:
        chosen = type(chosen.__name__, (chosen,), {"effort": chosen.effort * _FRAMEWORK_SHARE})
    failure = generate(chosen, stage, finding.tally, settings)
    if not failure:
        finding.doubt = "; ".join(finding.tally.missed())
    return failure


def _explore(
    bounds: Bounds | None, stage: Stage, make: MakeWorld, settings: Settings, finding: Finding
) -> Failure | None:
    if finding.world == "keys":
        scenario = scenarios.one_key(stage.adapter, bounds or Bounds())
    else:
        lease = worlds.named("runs").lease or 0
        scenario = scenarios.one_run(stage.adapter, bounds or _STORE_TRIALS, lease)
    if bounds is None:
        scenario = evolve(scenario, affordable_steps=_AFFORDABLE_STEPS[finding.world])
    return exhaust(scenario, make, settings, finding)


def exhaust(
    scenario: Scenario, make: MakeWorld, settings: Settings, finding: Finding
) -> Failure | None:
    bounds = scenario.bounds
    result = explore(make, scenario, finding.tally, progress=settings.progress)
    kinds = "all" if bounds.fault_kinds == set(Fault) else sorted(map(str, bounds.fault_kinds))
    finding.search = asdict(result, filter=lambda it, _: it.name != "failure")
    finding.search["bounds"] = asdict(bounds) | {"fault_kinds": kinds, "shard": list(bounds.shard)}
    if result.completed and not result.failure:
        finding.doubt = f"the search ran out of its budget, having completed {result.completed}"
    return result.failure
