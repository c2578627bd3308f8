"""The span attributes that an audit understands, and a mapping from other names to them."""

import functools
import hashlib
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from retryproof.errors import unknown
from retryproof.fixtures.document import Document, Either
from retryproof.model.graph import State
from retryproof.model.identity import payload_hash

FORMAT_VERSION = 1
Parse = Callable[[Any], Any]
"""Raises ValueError, with what the value should have been."""
Vocabulary = dict[str, tuple[str, Parse]]
"""For each attribute, its name among a span's facts and how its value is read."""


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _word(value: Any) -> str:
    return str(value).strip().lower()


def _number(value: Any) -> float:
    try:
        if 0 <= float(value) < math.inf:
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"must be a number from 0, not {value!r:.60}")


def _count(value: Any) -> int:
    return int(_number(value))


def _one_of(meanings: dict[str, Any]) -> Parse:
    def parse(value: Any) -> Any:
        if (word := _word(value)) not in meanings:
            problem = unknown("value", str(value)[:60], meanings)
            raise ValueError(f"has the {problem}. Translate others under `values` in a mapping")
        return meanings[word]

    return parse


def _hash_of_arguments(value: Any) -> str:
    """Empty for no arguments. The arguments themselves go no further than this."""
    try:
        arguments = json.loads(_text(value))
        return payload_hash(arguments) if arguments else ""
    except (ValueError, RecursionError):
        return hashlib.sha256(ascii(value).encode()).hexdigest()


_flag = _one_of({"true": True, "false": False, "1": True, "0": False})
_state = _one_of({state.lower(): str(state) for state in State})
_approval = _one_of({it: it for it in ("not_required", "pending", "approved", "rejected")})

ATTRIBUTES: Vocabulary = {
    "gen_ai.operation.name": ("activity", _word),
    "gen_ai.conversation.id": ("conversation", _text),
    "gen_ai.tool.name": ("tool", _text),
    "gen_ai.tool.call.id": ("call", _text),
    "gen_ai.tool.call.arguments": ("arguments", _hash_of_arguments),
    "error.type": ("error", _text),
    "http.response.status_code": ("status", _count),
    "retryproof.run.id": ("run", _text),
    "retryproof.tenant": ("tenant", _text),
    "retryproof.state": ("state", _state),
    "retryproof.state.previous": ("previous", _state),
    "retryproof.completed": ("completed", _count),
    "retryproof.step": ("step", _text),
    "retryproof.payload.hash": ("payload", _text),
    "retryproof.key.fingerprint": ("key", _text),
    "retryproof.attempt.id": ("attempt", _text),
    "retryproof.attempt.number": ("number", _count),
    "retryproof.retry.reason": ("reason", _word),
    "retryproof.retry.after": ("retry_after", _number),
    "retryproof.retry.advised": ("advised", _flag),
    "retryproof.policy.attempts": ("attempts", _count),
    "retryproof.policy.backoff": ("backoff", _number),
    "retryproof.policy.multiplier": ("multiplier", _number),
    "retryproof.policy.jitter": ("jitter", _number),
    "retryproof.policy.deadline": ("deadline", _number),
    "retryproof.approval.id": ("approval_id", _text),
    "retryproof.approval.state": ("approval", _approval),
    "retryproof.intent": ("intent", _text),
    "retryproof.deduplicated": ("deduplicated", _flag),
    "retryproof.lookup.found": ("found", _flag),
}


def load(path: Path) -> Vocabulary:
    document = Document(path)
    document.check_format(FORMAT_VERSION)
    shape = {
        "format?": int,
        "attributes?": {f"{name}?": Either(str) for name in ATTRIBUTES},
        "values?": {f"{name}?": dict for name in ATTRIBUTES},
    }
    given = document.check(shape, document.data)
    renamed = given.get("attributes", {})
    readers: Vocabulary = {}
    # A name that the mapping gives away loses its usual meaning, so mapped ones come last.
    for name in sorted(ATTRIBUTES, key=renamed.__contains__):
        fact, parse = ATTRIBUTES[name]
        if table := given.get("values", {}).get(name):
            for theirs, ours in table.items():
                try:
                    parse(ours)
                except ValueError as error:
                    raise document.error(("values", name, theirs), f"{name} {error}") from None
            words = {_word(theirs): ours for theirs, ours in table.items()}
            parse = functools.partial(_translate, words, parse)
        readers |= dict.fromkeys(renamed.get(name, [name]), (fact, parse))
    return readers


def _translate(words: dict[str, Any], parse: Parse, value: Any) -> Any:
    return parse(words.get(_word(value), value))
