"""An example's spans as trees, one for each trace."""

from collections.abc import Iterator
from typing import Any

from retryproof.model.history import SpanExported


def trees(spans: list[SpanExported]) -> dict[str, list[dict[str, Any]]]:
    """By trace, each span under its parent. One whose parent was never exported says so."""
    unique = {(span.trace_id, span.span_id): span for span in spans}
    children: dict[tuple[str, str | None], list[SpanExported]] = {}
    for span in unique.values():
        parent = span.parent_id if (span.trace_id, span.parent_id) in unique else None
        children.setdefault((span.trace_id, parent), []).append(span)

    def below(trace: str, parent: str | None) -> Iterator[dict[str, Any]]:
        for span in children.get((trace, parent), ()):
            yield {
                "name": span.name,
                "adrift": span.parent_id != parent,
                "children": list(below(trace, span.span_id)),
            }

    return {trace: list(below(trace, None)) for trace, parent in children if parent is None}
