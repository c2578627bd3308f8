"""Audits of the spans that Pydantic AI itself emits."""

import uuid

import pytest
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from retryproof.audit.otlp import encode
from retryproof.audit.verdict import audit
from retryproof.model.identity import fingerprint


@pytest.fixture
def audit_refund(tmp_path, monkeypatch):
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)
    from pydantic_ai import Agent, InstrumentationSettings, ModelRetry
    from pydantic_ai.models.test import TestModel

    def run(key=None, content=False):
        exporter, provider = InMemorySpanExporter(), TracerProvider(resource=Resource({}))
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        agent, calls = Agent(TestModel(), name="refunds"), []
        agent.instrument = InstrumentationSettings(
            tracer_provider=provider, include_content=content
        )

        @agent.tool_plain
        def refund(order: int) -> str:
            span = trace.get_current_span()
            calls.append(order)
            if key:
                span.set_attribute("retryproof.step", f"refund {order}")
                span.set_attribute("retryproof.key.fingerprint", fingerprint(key()))
            if len(calls) == 1:
                span.set_attribute("error.type", "TimeoutError")
                raise ModelRetry("timed out")
            return "refunded"

        agent.run_sync("Refund order 1042")
        (tmp_path / "spans.json").write_text(encode(exporter.get_finished_spans()))
        return audit(tmp_path / "spans.json")

    return run


def test_a_repeated_call_is_judged_by_the_key_that_the_tool_records(audit_refund):
    assert audit_refund().gates["idempotency"] == "inconclusive"
    assert audit_refund(key=lambda: uuid.uuid4().hex).gates["idempotency"] == "fail"
    assert audit_refund(key=lambda: "refund-1042").verdict == "pass"


def test_captured_arguments_are_a_leak(audit_refund):
    assert list(audit_refund(content=True).violations) == ["no_leak"]
