"""Keep the passwords of connection strings out of report files."""

import os
import re
from collections.abc import Callable
from urllib.parse import unquote

_HIDDEN = "***"
_PATTERNS = (
    re.compile(r"(://[^\s:/@]{0,200}:)([^\s/]{1,500})(?=@)"),
    re.compile(r"""(?i)(password['"]?\s{0,9}[=:]\s{0,9})('(?:\\.|[^'\\])*'|"[^"]*"|[^\s&'"]+)"""),
)
_SHORTEST = 6


def hider(dsn: str | None) -> Callable[[str], str]:
    """Hides whatever is written as a password, and this DSN's own wherever it turns up."""
    written = [match[2].strip("'\"") for it in _PATTERNS for match in it.finditer(dsn or "")]
    known = {*written, *map(unquote, written), os.environ.get("PGPASSWORD", "")}
    # To blank a common word, such as `postgres`, everywhere would only give it away.
    public = f"{_by_pattern(dsn or '')} postgres password"
    secrets = sorted((it for it in known if len(it) >= _SHORTEST and it not in public), key=len)

    def hide(text: str) -> str:
        for secret in reversed(secrets):
            text = text.replace(secret, _HIDDEN)
        return _by_pattern(text)

    return hide


def _by_pattern(text: str) -> str:
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\1{_HIDDEN}", text)
    return text
