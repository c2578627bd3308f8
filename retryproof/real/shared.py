"""`env.shared` across processes. Only one runs at a time, so its contents go with the turn.

Every object that it has held has a number, the same in each process, so that identity holds and
a reference that a process has kept sees what the others do.
"""

import asyncio
import functools
import pickle
import threading
from collections import defaultdict, deque
from typing import Any

from retryproof.errors import Inconclusive
from retryproof.simulation import loops
from retryproof.simulation.scheduler import Simulation
from retryproof.simulation.tasks import Process
from retryproof.simulation.threads import Lock

_CONSTANT_MODULES = ("datetime", "decimal", "uuid", "enum")
_CONSTANTS = (str, bytes, int, float, type(None), type)
_COLLECTIONS = (dict, list, deque, set, tuple, frozenset)
_PROCESS, _LOCK_FACTORY = "process", "lock factory"
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

Description = tuple[Any, ...]
"""A pickle alone, or a class with the numbers of its items and those of its attributes."""


class SharedObjects:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._known: list[Any] = [simulation.backend.env.shared]
        self._numbers = {id(self._known[0]): 0}
        self._described: list[Description] = []

    def describe(self) -> list[Description]:
        try:
            # The list grows as the loop finds new objects.
            self._described = [self._describe(each) for each in self._known]
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            reason = Inconclusive(f"env.shared cannot pass between processes: {error}")
            self._simulation.fatal = reason  # So that the code under test cannot swallow it.
            raise reason from None
        return self._described

    def adopt(self, descriptions: list[Description]) -> None:
        made = dict(enumerate(self._known))

        def get(number: int) -> Any:
            if number not in made:
                kind, *parts = descriptions[number]
                if isinstance(kind, type) and issubclass(kind, tuple | frozenset):
                    base: Any = tuple if issubclass(kind, tuple) else frozenset
                    made[number] = base.__new__(kind, map(get, parts[0]))
                else:
                    made[number] = self._create(kind, parts)
            return made[number]

        self._known = [get(number) for number in range(len(descriptions))]
        self._numbers = {id(each): number for number, each in enumerate(self._known)}
        for number, (kind, *parts) in reversed(list(enumerate(descriptions))):
            if isinstance(kind, type) and self._described[number : number + 1] != [(kind, *parts)]:
                attributes = {name: get(part) for name, part in parts[1].items()}
                self._fill(get(number), [get(part) for part in parts[0]], attributes)
        self._described = descriptions

    def _refer(self, value: Any) -> int:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._known)
            self._known.append(value)
        return self._numbers[id(value)]

    def _describe(self, value: Any) -> Description:
        kind = type(value)
        if value is threading.Lock:
            return (_LOCK_FACTORY,)
        if kind is Process:
            return (_PROCESS, value.name)
        if issubclass(kind, _CONSTANTS) or any(
            cls.__module__ in _CONSTANT_MODULES for cls in kind.__mro__
        ):
            return (pickle.dumps(value),)
        in_python = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        if not (in_python or issubclass(kind, _COLLECTIONS) or kind is object):
            raise TypeError(f"it holds a {kind.__name__}, whose state cannot be copied")
        pickle.dumps(kind)
        items = list(value) if isinstance(value, _COLLECTIONS) else []
        if isinstance(value, dict):
            items += value.values()
        return (
            kind,
            tuple(map(self._refer, items)),
            {name: self._refer(each) for name, each in _attributes(value).items()},
        )

    def _create(self, kind: Any, parts: list[Any]) -> Any:
        if isinstance(kind, bytes):
            return pickle.loads(kind)
        if kind == _PROCESS:  # One that has died holds nothing, so nothing refers to it.
            return self._simulation.processes.get(parts[0])
        return threading.Lock if kind == _LOCK_FACTORY else kind.__new__(kind)

    def _fill(self, value: Any, items: list[Any], attributes: dict[str, Any]) -> None:
        if isinstance(value, dict):
            half = len(items) // 2
            value.clear()
            value.update(dict(zip(items[:half], items[half:], strict=True)))
        elif isinstance(value, list | deque | set):
            value.clear()
            (value.update if isinstance(value, set) else value.extend)(items)
        for process in self._simulation.processes.values():
            if isinstance(value, Lock | asyncio.Lock):
                process.locks.pop(value, None)
        if isinstance(value, Lock):
            Lock.__init__(value)
            if attributes.pop("locked"):
                value._real.acquire()
        elif hasattr(value, "__dict__"):
            vars(value).clear()
        for name, attribute in attributes.items():
            object.__setattr__(value, name, attribute)
        # So that a crash releases it.
        if isinstance(value, Lock) and value.holder:
            value.holder.locks[value] = value.release
        elif isinstance(value, asyncio.Lock) and "_holder" in attributes:
            attributes["_holder"].locks[value] = functools.partial(loops.release, value)


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, Lock):
        return {"locked": value.locked(), "holder": value.holder}
    if isinstance(value, defaultdict):
        return {"default_factory": value.default_factory}
    if isinstance(value, _COLLECTIONS) and not hasattr(value, "__dict__"):
        return {}
    state: Any = object.__getstate__(value)
    own, slots = state if isinstance(state, tuple) else (state, None)
    return {**(own or {}), **(slots or {})}
