"""A store made of Python objects. It has no faults of its own: code is preempted between lines."""

import functools
import itertools
import platform
import threading
from collections import deque
from collections.abc import Hashable, Iterable
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any
from uuid import UUID

from retryproof.interface import Env
from retryproof.simulation.backends.base import Backend
from retryproof.simulation.tasks import Process
from retryproof.simulation.threads import Lock

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_PRINTABLE = (date, timedelta, Decimal, UUID, Enum, itertools.count, bytearray, str, int, bytes)
_COLLECTIONS = (list, deque, set, frozenset)
_CODE = (type, ModuleType, BuiltinFunctionType)
_MOST_OWN_OBJECTS = 100


class Memory(Backend):
    version = f"Python {platform.python_version()}"
    preempts_lines = True

    def __init__(self) -> None:
        super().__init__()
        self.wipe()

    def wipe(self) -> None:
        self.env = Env()
        self._known: list[Any] = [self.env.shared]
        """Every object that the store has held: a process may still refer to one it has lost."""
        self._numbers = {id(self.env.shared): 0}

    def remember(self) -> None:
        """Objects cannot in general be copied, so the stage runs `setup` for each example."""

    restore = wipe

    def rows(self) -> tuple[str, ...]:
        return tuple(row for item in self.env.shared.items() for row in _rows(*item))

    def fingerprint(self) -> Hashable:
        # The list grows as the loop finds new objects.
        return hash(tuple([self._contents(each) for each in self._known]))

    def visible(self) -> Hashable:
        self.touches += 1
        return self.fingerprint()

    def own_state(self, root: object) -> Hashable:
        self.fingerprint()
        shared = len(self._known)
        self._refer(root)
        found = itertools.islice(self._known, shared, shared + _MOST_OWN_OBJECTS)
        contents = tuple([self._contents(each) for each in found])
        own, self._known[shared:] = self._known[shared:], []
        for each in own:
            del self._numbers[id(each)]
        readable = len(contents) == len(own) and object not in map(type, contents)
        return contents if readable else None

    def shared_objects(self) -> Iterable[int]:
        self.fingerprint()
        return list(self._numbers)

    def _refer(self, value: Any) -> Hashable:
        kind = type(value)
        if kind is str:
            return value  # type: ignore[no-any-return]
        if kind in _SCALARS:
            return (repr(value),)
        if isinstance(value, tuple):
            return ("tuple", *map(self._refer, value))
        if isinstance(value, Process):
            return ("process", value.name, value.life)
        if isinstance(value, _CODE):
            return ("code", getattr(value, "__qualname__", value.__name__))
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._known)
            self._known.append(value)
        return self._numbers[id(value)]

    def _contents(self, value: Any) -> Hashable:
        kind: type = type(value)
        parts: list[Any] = [kind]
        if isinstance(value, dict):
            parts += itertools.chain.from_iterable(value.items())
        elif isinstance(value, _COLLECTIONS):
            parts += value
        elif isinstance(value, Lock):
            return (value.locked(), self._refer(value.holder))
        elif isinstance(value, threading._PyRLock):  # type: ignore[attr-defined]
            # Not its owner: a thread's id differs from one execution to the next.
            return (value._block.locked() and value._count, self._refer(value._block))
        elif isinstance(value, _PRINTABLE):
            return repr(value)
        elif isinstance(value, FunctionType):
            parts += [value.__qualname__, *(cell.cell_contents for cell in value.__closure__ or ())]
        elif isinstance(value, MethodType):
            parts += [value.__self__, value.__name__]
        elif not (hasattr(value, "__dict__") or _slots(kind) or kind is object):
            return object()  # Its state cannot be read, so no other state may match this one.
        parts += itertools.chain.from_iterable(getattr(value, "__dict__", {}).items())
        parts += [getattr(value, name, None) for name in _slots(kind)]
        return tuple(map(self._refer, parts))


@functools.lru_cache(maxsize=1024)
def _slots(kind: type) -> list[str]:
    declared = (name for cls in kind.__mro__ for name in vars(cls).get("__slots__", ()))
    return [name for name in declared if not name.startswith("__")]


def _rows(name: object, value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{name!r}[{key!r}] = {item!r}" for key, item in value.items()]
    return [] if isinstance(value, Lock) else [f"{name!r} = {value!r}"]
