"""`trace_correlation`: one trace for a run, with no orphan and no secret in it."""

from attrs import Factory, define, field

from retryproof.model import history
from retryproof.model.graph import TERMINAL
from retryproof.model.history import Violation


def _in_order(names: set[str]) -> str:
    """Equal gates must have equal reprs, or a search would take them for different states."""
    return repr(sorted(names))


@define
class TraceGate:
    private: set[str] = field(factory=set, repr=_in_order)
    spans: set[str] = field(factory=set, repr=_in_order)
    parents: set[str] = field(factory=set, repr=_in_order)
    traces: set[str] = field(factory=set, repr=_in_order)
    links: dict[str, tuple[str, ...]] = Factory(dict)
    """The traces that each trace's root links to."""
    may_have_lost_spans: bool = False
    root_is_open: bool = False

    @property
    def judged(self) -> bool:
        return bool(self.spans)

    def observe(self, event: history.RunEvent) -> Violation | None:
        match event:
            case history.RunStarted():
                self.private.update(event.secrets, event.private)
            case history.AttemptSent() if event.key:
                self.private.add(event.key)
            case history.SpanExported():
                return self._span(event)
            case history.SpanLost() | history.RunDisrupted():
                self.may_have_lost_spans = True
            case history.RunRecorded():
                self.root_is_open = event.state not in TERMINAL
            case history.RunSettled():
                return self._settled()
        return None

    def _span(self, span: history.SpanExported) -> Violation | None:
        self.spans.add(span.span_id)
        self.traces.add(span.trace_id)
        if span.parent_id is None:
            self.links[span.trace_id] = span.linked_traces
        else:
            self.parents.add(span.parent_id)
        if any(text in span.text for text in self.private):
            return Violation("no_leak", f"span {span.name!r} holds a raw key, payload or secret")
        return None

    def _settled(self) -> Violation | None:
        """Spans end in no fixed order, so orphans can be told only at the end."""
        attached = {
            trace for trace, links in self.links.items() if self.traces & set(links) - {trace}
        }
        if len(self.traces - attached) > 1:
            return Violation("one_trace", "an orphan span started a second trace for the run")
        if not self.may_have_lost_spans and len(self.parents - self.spans) > self.root_is_open:
            return Violation("one_trace", "an orphan span names a parent that does not exist")
        return None
