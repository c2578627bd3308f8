"""OTLP JSON. One document or one batch a line, it is read as a stream, a span at a time."""

import codecs
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import ijson  # type: ignore[import-untyped]

from retryproof.audit.vocabulary import Vocabulary
from retryproof.errors import UsageError
from retryproof.model.identity import fingerprint

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_SPANS = "resourceSpans.item.scopeSpans.item.spans.item"
_CHUNK = 1 << 16
_KEY_LENGTHS = range(8, 256)
"""A shorter key may equal another value by chance."""
_REMOTE_PARENT = 0x200
_fingerprint = functools.lru_cache(4096)(fingerprint)


class Span(NamedTuple):
    trace: str
    id: str
    parent: str | None
    name: str
    start: float
    end: float
    failed: bool
    links: tuple[str, ...]
    facts: dict[str, Any]
    marks: tuple[str, ...]
    """Fingerprints of its other values, by which a raw key among them is recognised."""
    remote: bool
    """Whether its parent is in another service, whose spans need not be here."""


class Truncated(Exception):
    """The file ends in the middle of a batch, as it does while a collector is writing."""


def read(path: Path, vocabulary: Vocabulary, advanced: Callable[[int], None]) -> Iterator[Span]:
    """`advanced` is told how many bytes have been read since it was last called."""
    batch: list[Any] = ijson.sendable_list()
    parser = ijson.items_coro(batch, _SPANS, multiple_values=True)
    line, last_text, previous_text, starts_batch = 1, 0, 0, False
    try:
        with open(path, "rb") as file:
            # Fed no more than a line at a time, so that the line of an error is known.
            while chunk := file.readline(_CHUNK).removeprefix(codecs.BOM_UTF8):
                if not chunk.isspace() and last_text != line:
                    previous_text, last_text = last_text, line
                    starts_batch = chunk.startswith(b'{"resource')
                try:
                    parser.send(chunk)
                except ijson.JSONError as error:
                    if _is_cut_short(chunk, error) and all(map(bytes.isspace, file)):
                        raise Truncated(f"{path}:{line}: the last line is cut short") from None
                    hint = f"; is line {previous_text} cut short?" * (starts_batch and line > 1)
                    raise ValueError(f"not valid JSON: {_reason(error)}{hint}") from None
                yield from (_span(raw, vocabulary) for raw in batch if not _is_verdict(raw))
                batch.clear()
                line += chunk.endswith(b"\n")
                advanced(len(chunk))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise UsageError(f"{path}:{line}: {error}") from None
    except (TypeError, AttributeError, KeyError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UsageError(f"{path}:{line}: a span is not as OTLP defines it: {problem}") from None
    try:
        parser.close()
    except ijson.JSONError:
        if last_text:
            raise Truncated(f"{path}:{last_text}: the last line is cut short") from None


def _reason(error: Exception) -> str:
    """Only the first line: the others quote the file, which may hold secrets."""
    text = error.args[0]
    return str(text.decode(errors="replace") if isinstance(text, bytes) else text).split("\n")[0]


def _is_cut_short(chunk: bytes, error: Exception) -> bool:
    """A line that was cut inside a string, and then given its line end."""
    return chunk.endswith(b"\n") and "inside string" in _reason(error)


def _is_verdict(raw: dict[str, Any]) -> bool:
    """What a live run concluded is no evidence."""
    events = raw.get("events") or ()
    return raw.get("name") == "verdict" and any(it["name"] == "retryproof.gate" for it in events)


def _span(raw: dict[str, Any], vocabulary: Vocabulary) -> Span:
    facts, others = {}, []
    for attribute in raw.get("attributes") or ():
        for value in (attribute.get("value") or {}).values():
            if (reader := vocabulary.get(attribute["key"])) is None:
                others.append(value)
            elif value != "" and value is not None:
                try:
                    facts[reader[0]] = reader[1](value)
                except ValueError as error:
                    raise ValueError(f"{attribute['key']} {error}") from None
    for event in raw.get("events") or ():
        for attribute in event.get("attributes") or ():
            others += (attribute.get("value") or {}).values()
    parent = raw.get("parentSpanId") or ""
    return Span(
        _id(raw["traceId"]),
        _id(raw["spanId"]),
        _id(parent) if parent.strip("0") else None,
        str(raw.get("name", "")),
        int(raw.get("startTimeUnixNano") or 0) / 1e9,
        int(raw.get("endTimeUnixNano") or 0) / 1e9,
        (raw.get("status") or {}).get("code") in (2, "STATUS_CODE_ERROR"),
        tuple(_id(link["traceId"]) for link in raw.get("links") or ()),
        facts,
        tuple(_fingerprint(it) for it in others if type(it) is str and len(it) in _KEY_LENGTHS),
        bool(int(raw.get("flags") or 0) & _REMOTE_PARENT),
    )


def _id(text: str) -> str:
    try:
        int(text, 16)
    except ValueError:
        raise ValueError(f"the id {text!r:.40} is not hex; OTLP JSON does not use base64") from None
    return text.lower()


def encode(spans: Iterable["ReadableSpan"]) -> str:
    """One batch on one line, which is both a JSON document and JSON Lines."""
    resources = [
        {
            "resource": {"attributes": _attributes(span.resource.attributes)},
            "scopeSpans": [{"scope": {"name": "retryproof"}, "spans": [_encoded(span)]}],
        }
        for span in spans
    ]
    return json.dumps({"resourceSpans": resources}) + "\n"


def _encoded(span: "ReadableSpan") -> dict[str, Any]:
    def ids(context: Any) -> dict[str, str]:
        return {"traceId": f"{context.trace_id:032x}", "spanId": f"{context.span_id:016x}"}

    return {
        **ids(span.context),
        "parentSpanId": f"{span.parent.span_id:016x}" if span.parent else "",
        "name": span.name,
        "kind": span.kind.value + 1,
        "startTimeUnixNano": str(span.start_time),
        "endTimeUnixNano": str(span.end_time),
        "attributes": _attributes(span.attributes),
        "events": [
            {
                "name": it.name,
                "timeUnixNano": str(it.timestamp),
                "attributes": _attributes(it.attributes),
            }
            for it in span.events
        ],
        "links": [ids(link.context) for link in span.links],
        "status": {"code": span.status.status_code.value},
    }


def _attributes(values: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    return [{"key": key, "value": _value(value)} for key, value in (values or {}).items()]


def _value(value: Any) -> dict[str, Any]:
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case tuple() | list():
            return {"arrayValue": {"values": [_value(item) for item in value]}}
    return {"stringValue": str(value)}
