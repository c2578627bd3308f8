"""What differs between real processes that run the same code: ids drawn on import, and `hash`.

A module is imported once here, so without this every worker would have the same `WORKER_ID`.
"""

import ast
import functools
import linecache
import sys
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any, NamedTuple
from uuid import UUID

from retryproof.simulation.tasks import here

_DRAWS = frozenset(
    """uuid1 uuid4 getpid urandom token_hex token_bytes token_urlsafe getrandbits randint randrange
    randbelow""".split()  # noqa: SIM905
)
_IDS = (str, bytes, int, UUID)


class _Drawn(NamedTuple):
    expression: CodeType
    names: dict[str, Any]
    holders: list[tuple[object, str]]
    """Where it was assigned, and wherever that has been imported."""


class DrawnIds:
    def __init__(self, modules: list[ModuleType]) -> None:
        self._drawn = [
            _Drawn(expression, vars(module), [(owner, name), *_importers(modules, owner, name)])
            for module in modules
            for owner, name, expression in _assignments(module)
        ]

    def draw_again(self) -> None:
        """As a process starts. `Isolation` then keeps the new values for it alone."""
        for expression, names, holders in self._drawn:
            value = eval(expression, names)
            for owner, name in holders:
                setattr(owner, name, value)


def _assignments(module: ModuleType) -> Iterator[tuple[object, str, CodeType]]:
    """Those at the top of the module or of a class whose value is an id, or is made from one."""
    file, sources = str(module.__file__), set(_DRAWS)
    for top in _parse("".join(linecache.getlines(file))):
        owner = vars(module).get(top.name) if isinstance(top, ast.ClassDef) else module
        for statement in top.body if isinstance(top, ast.ClassDef) else [top]:
            match statement:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                    ast.Name(name), _, ast.expr() as value
                ):
                    code = compile(ast.Expression(value), file, "eval")
                    members = getattr(owner, "__dict__", {})
                    is_id = type(members.get(name)) in _IDS and sources & set(code.co_names)
                    # A class's other members would be out of the expression's reach.
                    if is_id and (owner is module or members.keys().isdisjoint(code.co_names)):
                        sources.add(name)
                        yield owner, name, code


@functools.lru_cache(maxsize=256)
def _parse(source: str) -> list[ast.stmt]:
    return ast.parse(source).body if any(name in source for name in _DRAWS) else []


def _importers(modules: list[ModuleType], owner: object, name: str) -> list[tuple[object, str]]:
    value = getattr(owner, name)
    return [(it, name) for it in modules if it is not owner and vars(it).get(name) is value]


def salted_hash(value: object, /) -> int:
    """Text hashes differently in each process. Dicts and sets go on using the real hash."""
    if here.task and _holds_text(value) and sys._getframe(1).f_code.co_name != "__hash__":
        return hash((value, here.task.process.pid))
    return hash(value)


def _holds_text(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return any(map(_holds_text, value))
    return isinstance(value, str | bytes)
