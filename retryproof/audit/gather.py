"""Gather spans, which come in no order, into runs. They are sorted on disk, not in memory."""

import marshal
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from retryproof.audit.otlp import Span

_TELLING = frozenset({"activity", "tool", "key", "number", "approval", "deduplicated", "state"})


class RunName(NamedTuple):
    by: str
    """What holds its spans together: `run`, `conversation` or `trace`."""
    tenant: str
    id: str

    def __str__(self) -> str:
        return f"{self.tenant}/{self.id}" if self.tenant else self.id


def runs(spans: Iterable[Span]) -> Iterator[tuple[RunName, list[Span]]]:
    """In the order of their names. A span that was exported twice appears once."""
    # With no name, the database is a private file that is gone when it closes.
    with closing(sqlite3.connect("")) as database:
        database.execute("PRAGMA journal_mode = OFF")
        database.execute("CREATE TABLE spans (trace, span)")
        database.execute("CREATE TABLE shares (by, id, tenant, spans)")
        rows = ((span.trace, marshal.dumps(tuple(span))) for span in spans)
        database.executemany("INSERT INTO spans VALUES (?, ?)", rows)
        traces = groupby(database.execute("SELECT * FROM spans ORDER BY trace"), itemgetter(0))
        shares = (
            (name.by, name.id, name.tenant, marshal.dumps([tuple(span) for span in share]))
            for _, group in traces
            for name, share in _share_out(Span(*marshal.loads(row[1])) for row in group).items()
        )
        database.executemany("INSERT INTO shares VALUES (?, ?, ?, ?)", shares)
        ordered = database.execute("SELECT * FROM shares ORDER BY by, id, tenant DESC")
        for (by, identifier), group in groupby(ordered, itemgetter(0, 1)):
            for tenant, parts in _by_tenant(group).items():
                name = RunName(by, tenant, identifier)
                for turn in _turns(parts) if by == "conversation" else [parts]:
                    yield name, [span for part in turn for span in part]


def _share_out(trace: Iterable[Span]) -> dict[RunName, list[Span]]:
    """A span that names no run belongs to the trace's only run, or to its nearest ancestor's."""
    spans = {span.id: span for span in trace}
    for by in ("run", "conversation"):
        if owners := {
            span.id: RunName(by, span.facts.get("tenant", ""), span.facts[by])
            for span in spans.values()
            if by in span.facts
        }:
            break
    tenants = {name.id: name for name in sorted(set(owners.values()))}
    owners = {it: name if name.tenant else tenants[name.id] for it, name in owners.items()}
    names = set(owners.values())
    whole = (
        names.pop() if len(names) == 1 else RunName("trace", "", next(iter(spans.values())).trace)
    )
    for span in spans.values():
        path, current = set(), span.id
        while current in spans and current not in owners and current not in path:
            path.add(current)
            current = spans[current].parent or ""
        owners |= dict.fromkeys(path, owners.get(current, whole))
    shares: dict[RunName, list[Span]] = {}
    for span in spans.values():
        if span.parent in spans:
            outside = owners[span.parent] != owners[span.id]
        else:  # Whatever called the agent need not be in these files.
            outside = span.remote or is_agent(span)
        shares.setdefault(owners[span.id], []).append(
            span._replace(parent=None) if outside else span
        )
    return {
        name: share
        for name, share in shares.items()
        if name.by != "trace" or any(_TELLING & span.facts.keys() for span in share)
    }


def _by_tenant(rows: Iterable[tuple[str, str, str, bytes]]) -> dict[str, list[list[Span]]]:
    """Traces that name no tenant, which come last, join the run's tenant if it has only one."""
    parts: dict[str, list[list[Span]]] = {}
    for _, _, tenant, data in rows:
        tenant = next(iter(parts)) if len(parts) == 1 and not tenant else tenant
        parts.setdefault(tenant, []).append([Span(*span) for span in marshal.loads(data)])
    return parts


def _turns(traces: list[list[Span]]) -> list[list[list[Span]]]:
    """Each turn of a conversation is a run. A trace with no agent in it strayed from a turn."""
    turns: list[list[list[Span]]] = []
    ordered = sorted(
        (min(span.start for span in it), not any(map(is_agent, it)), it[0].trace, it)
        for it in traces
    )
    for _, stray, _, trace in ordered:
        if stray and turns and any(map(is_agent, turns[-1][0][:1])):
            turns[-1].append(trace)
        else:
            turns.append([sorted(trace, key=is_agent, reverse=True)])
    return turns


def is_agent(span: Span) -> bool:
    return span.facts.get("activity") in ("invoke_agent", "invoke_workflow")
