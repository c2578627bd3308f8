"""A plan: steps in order, which may also be the nodes of a graph. At most one is in progress."""

import graphlib
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, Self

from attrs import Factory, evolve, field, frozen

from retryproof.model.policy import RetryPolicy


class Status(StrEnum):
    NOT_STARTED = "not_started"
    IN_PROGRESS = "in_progress"
    COMPLETED = "completed"
    BLOCKED = "blocked"


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _names_or_none(names: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if names is None else _names(names)


@frozen
class Node:
    title: str
    """Names the step, in this plan and in its revisions."""
    depends_on: tuple[str, ...] = field(default=(), converter=_names)
    tools: tuple[str, ...] | None = field(default=None, converter=_names_or_none)
    """The tools that it may call. None permits all."""
    cost_cap: float | None = None
    retry: RetryPolicy | None = None
    done_when: tuple[str, ...] = field(default=(), converter=_names)
    """The tools that must have succeeded in it before it can be completed."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        retry = fields.get("retry")
        fields = fields | {"retry": None if retry is None else RetryPolicy(**retry)}
        return cls(**fields)


@frozen
class Standing:
    """What has become of a step. It outlasts revisions, even one that drops the step."""

    index: int
    """Steps are numbered as they first appear, so an index never changes its meaning."""
    status: Status = Status.NOT_STARTED
    put_back: bool = False
    spent: float = 0.0
    succeeded: tuple[str, ...] = ()


@frozen
class Plan:
    nodes: dict[str, Node] = Factory(dict)
    standings: dict[str, Standing] = Factory(dict)

    @property
    def current(self) -> Node | None:
        """The step in progress."""
        return next((it for it in self.nodes.values() if self.has(it, Status.IN_PROGRESS)), None)

    @property
    def index(self) -> int | None:
        return self.standings[node.title].index if (node := self.current) else None

    @property
    def next_to_start(self) -> Node | None:
        for node in self.nodes.values():
            untouched = (
                self.has(node, Status.NOT_STARTED) and not self.standings[node.title].put_back
            )
            if untouched and not self.awaited(node):
                return node
        return None

    def has(self, node: Node, status: Status) -> bool:
        return self.standings[node.title].status == status

    def awaited(self, node: Node) -> list[str]:
        """Its dependencies that are not completed."""
        return [it for it in node.depends_on if self.standings[it].status != Status.COMPLETED]

    def undone(self, node: Node) -> list[str]:
        """What its done condition still lacks."""
        return [it for it in node.done_when if it not in self.standings[node.title].succeeded]

    def permits(self, tool: str) -> bool:
        """A plan's limits cannot be escaped by working outside its steps."""
        if node := self.current:
            return node.tools is None or tool in node.tools
        return all(it.tools is None for it in self.nodes.values())

    def affords(self, cost: float) -> bool:
        if node := self.current:
            total = round(self.standings[node.title].spent + cost, 9)
            return node.cost_cap is None or total <= node.cost_cap
        return not cost or all(it.cost_cap is None for it in self.nodes.values())

    def revised(self, nodes: Iterable[Node]) -> "Plan":
        by_title, current = {node.title: node for node in nodes}, self.current
        kept = self._paused() if current and current.title not in by_title else self
        standings = dict(kept.standings)
        for title in by_title:
            standings.setdefault(title, Standing(len(standings)))
        return Plan(by_title, standings)

    def marked(self, title: str, status: Status) -> "Plan":
        plan = self._paused() if status == Status.IN_PROGRESS else self
        return plan._with(title, status=status, put_back=status == Status.NOT_STARTED)

    def charged(self, tool: str, cost: float, *, succeeded: bool) -> "Plan":
        if not (node := self.current):
            return self
        standing = self.standings[node.title]
        tools = sorted({*standing.succeeded, tool}) if succeeded else standing.succeeded
        return self._with(node.title, spent=standing.spent + cost, succeeded=tuple(tools))

    def _paused(self) -> "Plan":
        return self._with(it.title, status=Status.NOT_STARTED) if (it := self.current) else self

    def _with(self, title: str, **changes: Any) -> "Plan":
        standing = evolve(self.standings[title], **changes)
        return Plan(self.nodes, self.standings | {title: standing})


def flaw(nodes: tuple[Node, ...]) -> str:
    """Why these steps are no plan, if they are none."""
    graph = {node.title: node.depends_on for node in nodes}
    if len(graph) < len(nodes):
        return "two steps have one title"
    for node in nodes:
        for title in node.depends_on:
            if title not in graph:
                return f"{node.title!r} depends on {title!r}, which is not in the plan"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return f"{error.args[1][0]!r} depends on itself"
    return ""
