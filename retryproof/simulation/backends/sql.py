"""Just enough reading of SQL to tell what a statement is. The database does the parsing."""

import functools
import re

OPAQUE = r"""(?<![\w$])[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/"""
"""String literals, quoted names and comments."""
_WORD = re.compile(rf"{OPAQUE}|([A-Za-z_]\w*)", re.S)


def words(statement: str) -> list[str]:
    return [word.upper() for word in _WORD.findall(statement) if word]


@functools.lru_cache(maxsize=4096)
def summary(statement: str) -> str:
    return " ".join(statement.split()).removesuffix(";")
