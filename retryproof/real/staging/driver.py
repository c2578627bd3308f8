"""Feeds the queue, kills workers and the database, waits for the work to end, and judges it."""

import asyncio
import inspect
import random
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from attrs import field, frozen

from retryproof.errors import UsageError
from retryproof.model import history
from retryproof.real.staging import workload
from retryproof.real.staging.broker import Broker
from retryproof.real.staging.crew import Crew, apart
from retryproof.real.staging.judge import Final, judge
from retryproof.real.staging.report import StagingReport
from retryproof.real.staging.site import Site, open_site
from retryproof.search.settings import new_seed
from retryproof.search.subjects import Subject, adapter_of, load

_LIMITS = {
    "operations": (1, 1_000_000),
    "kills": (0, 100_000),
    "restarts": (0, 1000),
    "workers": (2, 64),
    "seconds": (1, 86_400),
}
_STALL = 30.0
"""Seconds without a blow or a finished job, after which the rest is taken to be stuck."""
_TICK = 0.01


@frozen(kw_only=True)
class Load:
    operations: int = 500
    kills: int = 20
    restarts: int = 2
    """Hard stops of PostgreSQL. SQLite has no server to stop."""
    workers: int = 4
    seconds: int = 300
    """The work is cut short, as inconclusive, after this long."""
    seed: int = field(factory=new_seed)

    def __attrs_post_init__(self) -> None:
        for name, (least, most) in _LIMITS.items():
            if type(value := getattr(self, name)) is not int or not least <= value <= most:
                raise UsageError(
                    f"{name} must be a whole number from {least} to {most:,}, not {value!r}"
                )


def run_staging(
    subject: Subject | str, *, progress: Callable[[str], None] = lambda text: None, **options: Any
) -> StagingReport:
    """The options are the fields of `Load`."""
    adapter = adapter_of(load(subject) if isinstance(subject, str) else subject)
    if adapter.backend not in ("sqlite", "postgres"):
        raise UsageError(
            f"{adapter.__name__} is on {adapter.backend}; staging needs sqlite or postgres"
        )
    wanted, began = Load(**options), time.monotonic()
    report = StagingReport(adapter.__name__, adapter.backend, wanted.seed, wanted.workers)
    orders = list(workload.orders(wanted.operations, wanted.seed))
    with open_site(adapter, orders) as site, closing(site.broker()) as broker:
        apart(f"{adapter.__name__}.setup", lambda: _set_up(site), 60)
        with closing(Crew(site, broker, wanted.workers, wanted.seed)) as crew:
            finished = _drive(site, broker, crew, wanted, report, progress)
            crew.dismiss()
        report.kills, report.overruns = crew.kills, crew.overruns
        report.faults = broker.counts()
        progress("judging")
        final = apart(f"reading {adapter.__name__}", lambda: _read(site), 60 + wanted.seconds)
        judge(site, broker, final, report, settled=finished)
    if not finished:
        report.doubts.append(f"the workers hung, or needed more than {wanted.seconds} s")
    report.seconds = round(time.monotonic() - began, 1)
    return report


def _drive(
    site: Site,
    broker: Broker,
    crew: Crew,
    wanted: Load,
    report: StagingReport,
    progress: Callable[[str], None],
) -> bool:
    """Returns whether every run has had its chance to finish."""
    chance, names = random.Random(wanted.seed), list(site.orders)
    # Each blow falls when a certain run is submitted, so that all fall while there is work.
    blows = ["kill"] * wanted.kills + ["restart"] * (wanted.restarts if site.postgres else 0)
    plan = sorted(((chance.randint(1, len(names)), blow) for blow in blows), reverse=True)
    deadline = time.monotonic() + wanted.seconds
    submitted, waiting, moved = 0, 0, time.monotonic()
    while (now := time.monotonic()) < deadline:
        crew.fill()
        before, (waiting, undelivered) = waiting, broker.backlog()
        moved = now if waiting != before else moved
        progress(f"{submitted:,} of {len(names):,} runs submitted, {crew.kills} kills")
        if plan and plan[-1][0] <= submitted:
            time.sleep(chance.random() * _TICK)
            if plan.pop()[1] == "kill":
                crew.kill(chance.randrange(wanted.workers))
            else:
                site.crash_postgres()
                report.restarts += 1
            moved = time.monotonic()
        elif submitted < len(names) and undelivered < wanted.workers:
            private = (workload.CREDENTIAL,), ("amount_in_cents",)
            broker.record(
                history.RunStarted(time.time(), names[submitted], workload.POLICY, *private)
            )
            broker.submit(names[submitted])
            submitted, moved = submitted + 1, now
        elif (submitted == len(names) and not waiting) or now > moved + _STALL:
            return submitted == len(names) and not undelivered
        else:
            time.sleep(_TICK)
    return False


def _set_up(site: Site) -> None:
    for adapter, env in dict([(site.adapter, site.env), site.run_store]).items():
        _finish(adapter.setup(env))
        asyncio.set_event_loop(asyncio.new_event_loop())
        adapter(env)  # Many libraries create their tables when they start.
    collation = ' COLLATE "C"' if site.postgres else ""
    with closing(site.connect()) as database:
        database.execute(f"CREATE TABLE {site.effects_table} (id text{collation} PRIMARY KEY)")


def _read(site: Site) -> Final:
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    kind, env = site.run_store
    store: Any = kind(env)
    runs = {}
    for name, order in site.orders.items():
        where = (order.tenant, order.run_id)
        record, attempts = (_finish(ask(*where), loop) for ask in (store.load_run, store.attempts))
        runs[name] = record, tuple(attempt.attempt_id for attempt in attempts)
    return Final(runs, site.effects())


def _finish(outcome: Any, loop: asyncio.AbstractEventLoop | None = None) -> Any:
    if not inspect.isawaitable(outcome):
        return outcome
    return (loop or asyncio.new_event_loop()).run_until_complete(outcome)
