"""What scripted models say. Each script is a list of turns, as the `script` action takes them."""

import random
from typing import Any

from retryproof.model.plans.plan import Status
from retryproof.model.plans.turns import EXECUTORS

Turn = dict[str, Any]
_TITLES = ("find", "fix", "tell")
# Within the limit, at it, past it, and past it in the middle of a character.
_OUTPUTS = ("ok", "x" * 32, "x" * 50, "x" + "€" * 12)
_LONG_OUTPUT = "x" * 17_000
"""Makes a step as long as one with a result at the default limit."""
_RETRIES = ({"attempts": 1}, {"attempts": 2, "backoff": 20.0}, {"attempts": 4, "backoff": 20.0})


def forgetful(draw: random.Random) -> list[Turn]:
    """Works through its plan, and often does not say which step it is on."""
    titles = _TITLES[: draw.choice((1, 2))]
    turns = [_plan(*titles)]
    for title in titles:
        start = _mark(title, Status.IN_PROGRESS) if draw.random() < 0.4 else {}
        turns.append(start | _calls(draw, *draw.choices(("search", "edit"), k=draw.choice((1, 2)))))
        turns += [_mark(title, Status.COMPLETED)] * (draw.random() < 0.6)
    return turns


def fickle(draw: random.Random) -> list[Turn]:
    """Jumps ahead, blocks steps, puts them back, and revises its plan."""
    turns, endings = [_plan(*_TITLES)], (Status.COMPLETED, Status.BLOCKED)
    if draw.random() < 0.5:  # While the first step is in progress.
        turns.append(_mark("tell", draw.choice(endings)))
    if draw.random() < 0.5:
        turns += [_mark("find", Status.NOT_STARTED), _mark("fix", draw.choice(endings))]
    for _ in range(draw.randint(1, 3)):
        if draw.random() < 0.35:
            turns.append(_plan(*draw.sample((*_TITLES, "check"), 3)))
        else:
            turns.append(_mark(draw.choice(_TITLES), draw.choice(list(Status))))
    return [*turns, _calls(draw, "search")] if draw.random() < 0.3 else turns


def reckless(draw: random.Random) -> list[Turn]:
    """Plans a graph, and then pushes against each of its constraints."""
    first = {
        "title": "find",
        "tools": ["search"],
        "cost_cap": 2.0,
        "retry": draw.choice(_RETRIES),
        "done_when": ["search"],
    }
    nodes = [first, {"title": "fix", "depends_on": ["find"]}]
    pushes = [
        _mark("fix", draw.choice((Status.IN_PROGRESS, Status.IN_PROGRESS, Status.COMPLETED))),
        _mark("find", Status.COMPLETED),
        _calls(draw, "edit"),
    ]
    draw.shuffle(pushes)
    pushes.insert(draw.choice((0, 2, 3, 3)), _calls(draw, "search", "search", "search"))
    start = _mark("find", Status.IN_PROGRESS) if draw.random() < 0.7 else {}
    return [{"plan": draw.sample(nodes, 2)} | start, *pushes, _mark("find", Status.COMPLETED)]


def insistent(draw: random.Random) -> list[Turn]:
    """Keeps asking for a tool that needs approval."""
    return [_plan("fix"), *(_calls(draw, "refund") for _ in range(draw.choice((2, 3, 3))))]


def brief(draw: random.Random) -> list[Turn]:
    return [_plan("find", "fix"), _calls(draw, draw.choice(("search", "edit")))]


def _plan(*titles: str) -> Turn:
    return {"plan": [{"title": title} for title in titles]}


def _mark(title: str, status: Status) -> Turn:
    return {"marks": [{"step": title, "status": str(status)}]}


def _calls(draw: random.Random, *tools: str) -> Turn:
    def call(tool: str) -> dict[str, Any]:
        payload = {"text": _LONG_OUTPUT if draw.random() < 0.04 else draw.choice(_OUTPUTS)}
        return {"tool": tool, "payload": payload, "executor": draw.choice(EXECUTORS)}

    return {"calls": [call(tool) for tool in tools]}
