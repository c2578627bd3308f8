"""OpenTelemetry spans for a run that outlives its processes.

No process lives long enough to hold the root span open. Its ids are stored with the run, and
whoever finishes the run emits it.
"""

import contextvars
import secrets
import time

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from retryproof.runner.run import Run

_root: contextvars.ContextVar[trace.SpanContext | None] = contextvars.ContextVar(
    "root", default=None
)


class _StoredIds(RandomIdGenerator):
    def generate_trace_id(self) -> int:
        return root.trace_id if (root := _root.get()) else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return root.span_id if (root := _root.get()) else super().generate_span_id()


def tracer(processor: SpanProcessor) -> trace.Tracer:
    resource = Resource({"service.name": "retryproof"})
    provider = TracerProvider(ALWAYS_ON, resource, False, id_generator=_StoredIds())
    provider.add_span_processor(processor)
    return provider.get_tracer("retryproof")


def new_traceparent() -> str:
    return f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01"


def context(traceparent: str) -> Context:
    return TraceContextTextMapPropagator().extract({"traceparent": traceparent}, Context())


def identity(run: Run) -> dict[str, str]:
    """The attributes that every span carries."""
    ids = dict.fromkeys(("gen_ai.conversation.id", "retryproof.run.id"), run.run_id)
    return ids | {"retryproof.tenant": run.tenant}


def emit_root(tracer: trace.Tracer, run: Run) -> None:
    attributes: dict[str, str | int] = {
        "gen_ai.operation.name": "invoke_agent",
        "retryproof.state": str(run.state),
        "retryproof.completed": run.position,
    }
    token = _root.set(trace.get_current_span(context(run.traceparent)).get_span_context())
    try:
        span = tracer.start_span(
            "invoke_agent retryproof",
            Context(),
            attributes=identity(run) | attributes,
            start_time=round(run.started * 1e9),
        )
    finally:
        _root.reset(token)
    span.end(time.time_ns())
