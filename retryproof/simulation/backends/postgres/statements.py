"""What the relay must know about a statement, and how it bends one to the virtual clock."""

import functools
import re

from attrs import frozen

from retryproof.simulation.backends import sql

_TIMEOUTS = "(?:lock|statement|idle_in_transaction_session|idle_session|transaction)_timeout"
_AMBIENT = re.compile(
    rf"""(?P<literal>'now'(?=\s*::\s*(?:timestamp|date)))
    |\b(?P<intro>(?:AS|DO)\s+)'(?P<body>(?:[^']|'')*)'|{sql.OPAQUE}
    |(?<![\w.$])(?:pg_catalog\.|public\.)?
     (?P<function>now|(?:clock|statement|transaction)_timestamp|timeofday|gen_random_uuid
        |uuid_generate_v4|uuidv4|pg_sleep|pg_backend_pid|random(?=\s*\(\s*\)))(?=\s*\()
    |(?<![\w.$])(?P<keyword>current_timestamp|current_date|current_time|localtimestamp|localtime)
     \b(?P<precision>\s*\()?
    |\b(?P<set>(?:RE)?SET\s+(?:LOCAL\s+|SESSION\s+)?)(?P<timeout>{_TIMEOUTS})\b""",
    re.I | re.S | re.X,
)
_SETS_TIMEOUT = re.compile(
    r"\bSET\s+(LOCAL\s+)?(?:SESSION\s+)?(lock|statement)_timeout\s*(?:=|TO)\s*'?([\d.]+)\s*(\w*)",
    re.I,
)
_UNITS = {"us": 1e-6, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_SEPARATOR = re.compile(rf"{sql.OPAQUE}|(;)", re.S)
_HOUSEKEEPING = {"BEGIN", "START", "SET", "RESET", "SHOW", "DEALLOCATE", "SAVEPOINT", "RELEASE"}
_INTROSPECTION = re.compile(
    r"\s*SELECT\s+(1|(pg_catalog\.)?(version|current_schema|set_config|current_setting)\([^()]*\))"
    r"\s*$|.*\b(pg_type|pg_namespace|pg_settings|pg_timezone_names)\b",
    re.I | re.S,
)
_SESSION_STATE = re.compile(
    r"advisory_lock|set_config|\b(TEMP|TEMPORARY|PREPARE|DECLARE)\b|(^|;)\s*SET\b", re.I
)


@frozen
class Statement:
    text: bytes
    """What the server is sent."""
    summary: str
    verbs: frozenset[str]
    housekeeping: bool
    only_reads: bool
    ambient: bool
    """Whether it reads the clock or draws random numbers."""
    marks_session: bool
    """Whether it may leave something in the session that outlasts its transaction."""
    takes_snapshot: bool
    timeouts: tuple[tuple[str, float, bool], ...]
    """For each timeout that it sets: the kind, the seconds, and whether for one transaction."""


@functools.lru_cache(maxsize=4096)
def read(raw: bytes) -> Statement:
    text = raw.decode(errors="surrogateescape")
    rewritten = _AMBIENT.sub(_virtual, text)
    parts = _SEPARATOR.sub(lambda found: "\0" if found[1] else found[0], text).split("\0")
    verbs = {part: words[0] for part in parts if (words := sql.words(part))}
    return Statement(
        text=rewritten.encode(errors="surrogateescape"),
        summary=sql.summary(raw.decode(errors="replace")),
        verbs=frozenset(verbs.values()),
        housekeeping=all(
            verb in _HOUSEKEEPING or (verb in ("SELECT", "WITH") and _INTROSPECTION.match(part))
            for part, verb in verbs.items()
        ),
        only_reads=set(verbs.values()) <= {"SELECT"} and "(" not in text,
        ambient='retryproof."' in rewritten,
        marks_session=bool(_SESSION_STATE.search(text)),
        takes_snapshot=bool(re.search(r"SERIALIZABLE|REPEATABLE\W+READ", text, re.I)),
        timeouts=tuple(
            (kind.lower(), float(amount) * _UNITS.get(unit, 1e-3), bool(local))
            for local, kind, amount, unit in _SETS_TIMEOUT.findall(text)
        ),
    )


def _virtual(found: re.Match[str]) -> str:
    if found["literal"]:
        return 'retryproof."now"()'
    if found["intro"]:  # A function's body in plain quotes, as pg_dump once wrote them.
        body = _AMBIENT.sub(_virtual, found["body"].replace("''", "'"))
        return "{}'{}'".format(found["intro"], body.replace("'", "''"))
    if found["function"]:
        return f'retryproof."{found["function"].lower()}"'
    if found["keyword"]:
        return f'retryproof."{found["keyword"].lower()}"{found["precision"] or "()"}'
    if found["timeout"]:  # The server's own timers run on the real clock.
        return f"{found['set']}retryproof.{found['timeout']}"
    return found[0]
