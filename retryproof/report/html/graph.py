"""The state graph as boxes and arrows."""

import math
from collections import Counter
from typing import Any

from retryproof.model.graph import EDGES, TERMINAL, State, edge_name

_CENTRES = {
    State.PENDING: (60, 115),
    State.WAITING_APPROVAL: (240, 30),
    State.REJECTED: (760, 30),
    State.RUNNING: (240, 200),
    State.RETRY_SCHEDULED: (510, 110),
    State.RECONCILIATION_REQUIRED: (510, 290),
    State.FAILED_PERMANENT: (760, 200),
    State.SUCCEEDED: (140, 290),
}
_HEIGHT = 32
_GAP = 5
"""Between a box and an arrow, and half of that between two arrows that run side by side."""


def draw(taken: Counter[str]) -> dict[str, Any]:
    boxes = [
        {"name": state, "x": x, "y": y, "width": _width(state), "final": state in TERMINAL}
        for state, (x, y) in _CENTRES.items()
    ]
    arrows = [
        {"name": edge_name(*edge), "count": taken[edge_name(*edge)], "ends": _ends(*edge)}
        for edge in EDGES
    ]
    return {"boxes": boxes, "arrows": arrows, "height": _HEIGHT}


def _width(state: State) -> int:
    return 8 * len(state) + 24


def _ends(source: State, target: State) -> list[float]:
    (x1, y1), (x2, y2) = _CENTRES[source], _CENTRES[target]
    length = math.dist((x1, y1), (x2, y2))
    dx, dy = (x2 - x1) / length, (y2 - y1) / length
    aside = _GAP * ((target, source) in EDGES)

    def edge_of(state: State, sign: int) -> list[float]:
        x, y = _CENTRES[state]
        limits = ((_width(state) / 2, dx, -dy * aside), (_HEIGHT / 2, dy, dx * aside))
        reach = min(
            (half + _GAP - shift * math.copysign(1, sign * along)) / abs(along)
            for half, along, shift in limits
            if along
        )
        return [
            round(x + sign * dx * reach - dy * aside),
            round(y + sign * dy * reach + dx * aside),
        ]

    return edge_of(source, 1) + edge_of(target, -1)
