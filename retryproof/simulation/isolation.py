"""Gives each simulated process its own module-level state, as a real process has.

Containers that the code under test keeps in globals, class attributes, closures and default
arguments are swapped in place when another process runs. Locks, queues and `lru_cache`s cannot
be swapped, so they are replaced by a stand-in that makes one for each process.
"""

import _thread
import abc
import functools
import pkgutil
import queue
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from retryproof.simulation import threads
from retryproof.simulation.patches import REDIRECTS
from retryproof.simulation.scope import Scope
from retryproof.simulation.tasks import Process, here

_PLAIN_MODULES = {"types", "collections", "weakref", "_weakrefset", "asyncio.locks", "sched"}
# Where a checkpointer that lives in one process's memory is kept.
_PLAIN_MODULES |= {"langgraph.graph.state", "langgraph.checkpoint.memory"}
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_REMAKE: dict[type, Callable[[Any], Any]] = {
    _thread.LockType: lambda old: threading.Lock(),
    threads.Lock: lambda old: threading.Lock(),
    _thread.RLock: lambda old: threading.RLock(),
    threading._PyRLock: lambda old: threading.RLock(),  # type: ignore[attr-defined]
    threading.Condition: lambda old: threading.Condition(),
    threading.Event: lambda old: threading.Event(),
    threading.Semaphore: lambda old: threading.Semaphore(old._value),
    threading.BoundedSemaphore: lambda old: threading.BoundedSemaphore(old._initial_value),
    queue.Queue: lambda old: queue.Queue(old.maxsize),
    queue.SimpleQueue: lambda old: queue.SimpleQueue(),
    ThreadPoolExecutor: lambda old: ThreadPoolExecutor(old._max_workers),
    functools._lru_cache_wrapper: lambda old: functools.lru_cache(**old.cache_parameters())(
        old.__wrapped__
    ),
}
_LIBRARY_POOLS = {
    "anyio._backends._asyncio": "_threadpool",
    "asgiref.sync:SyncToAsync": "single_thread_executor",
}
"""Their other globals stay shared, but one process's work must not run in another's thread."""


class _PerProcess:
    def __init__(self, original: Any) -> None:
        self._original = original

    def _own(self) -> Any:
        if here.task is None:
            return self._original
        own = here.task.process.own
        if self not in own:
            kind = type(self._original)
            own[self] = _REMAKE[kind](self._original) if kind in _REMAKE else kind()
        return own[self]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own(), name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._own()(*args, **kwargs)

    def __get__(self, instance: object, owner: object = None) -> Any:
        is_method = instance is not None and callable(self._original)
        return MethodType(self, instance) if is_method else self

    def __enter__(self) -> Any:
        return self._own().__enter__()

    def __exit__(self, *error: object) -> Any:
        return self._own().__exit__(*error)


class Isolation:
    def __init__(self, scope: Scope, shared: Iterable[int] = ()) -> None:
        """Take the present state as that of a new process. `shared` are ids to leave alone."""
        self._modules = scope.modules
        self._shared = frozenset(shared)
        self._seen = {id(sys.modules), id(sys.path), *self._shared}
        self._stand_ins: dict[int, Any] = {}
        self._undo: list[Callable[[], None]] = []
        self._owners: list[Any] = []
        self._pending: list[Any] = [vars(module) for module in scope.modules.values()]
        while self._pending:
            self._visit(self._pending.pop())
        for home, name in _LIBRARY_POOLS.items():
            owner = home.partition(".")[0] in sys.modules and pkgutil.resolve_name(home)
            if pool := getattr(owner, name, None):
                setattr(owner, name, _PerProcess(pool))
                self._undo.append(functools.partial(setattr, owner, name, pool))
        self._live = [vars(each) if isinstance(each, type) else each for each in self._owners]
        self._initial = [_copy(each) for each in self._live]
        self._active: Process | None = None

    def changed(self) -> bool:
        return _differ(self._live, self._initial)

    def switch(self, process: Process | None) -> None:
        if process is self._active:
            return
        changes = {}
        if self.changed():
            for index, (live, initial) in enumerate(zip(self._live, self._initial, strict=True)):
                if _differ(live, initial):
                    changes[index] = _copy(live)
                    _fill(self._owners[index], initial)
        if self._active:
            self._active.globals = changes
        for index, contents in process.globals.items() if process else ():
            _fill(self._owners[index], contents)
        self._active = process

    def release(self) -> None:
        """Take out the stand-ins, and leave the state as it now is."""
        for undo in self._undo:
            undo()

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if issubclass(kind, dict):
            self._owners.append(value)
            for name, item in list(value.items()):
                if type(item) not in _SCALARS and name not in ("__builtins__", "__annotations__"):
                    self._adopt(item, value.__setitem__, name)
            if issubclass(kind, defaultdict):
                self._adopt_attribute(value, "default_factory")
        elif issubclass(kind, list | deque):
            self._owners.append(value)
            for index, item in enumerate(list(value)):
                self._adopt(item, value.__setitem__, index)
        elif issubclass(kind, set):
            self._owners.append(value)
        elif kind is tuple:
            self._pending.extend(value)
        elif kind is CellType and value != CellType():
            self._owners.append(value)
            self._adopt_attribute(value, "cell_contents")
        elif kind in (classmethod, staticmethod):
            self._pending.append(value.__func__)
        elif kind is FunctionType and value.__module__ in self._modules:
            self._pending += filter(None, (value.__kwdefaults__, vars(value)))
            self._pending += value.__closure__ or ()
            if value.__defaults__:
                self._adopt_attribute(value, "__defaults__")
        elif kind in (type, abc.ABCMeta) and self._is_plain_class(value):
            self._owners.append(value)
            self._pending.extend(value.__bases__)
            for name, item in list(vars(value).items()):
                self._adopt(item, functools.partial(setattr, value), name)
        if kind.__module__ in self._modules or kind.__module__ in _PLAIN_MODULES:
            self._pending.append(kind)
            if kind.__dictoffset__ and not issubclass(kind, type):
                self._pending.append(object.__getattribute__(value, "__dict__"))
            for cls in kind.__mro__:
                for name, slot in vars(cls).items() if "__slots__" in vars(cls) else ():
                    if type(slot) is MemberDescriptorType and hasattr(value, name):
                        store = functools.partial(object.__setattr__, value)
                        self._adopt(getattr(value, name), store, name)

    def _is_plain_class(self, cls: type) -> bool:
        """An ORM fills in its models lazily, and would not survive that being undone."""
        return cls.__module__ in self._modules and not hasattr(cls, "__table__")

    def _adopt_attribute(self, owner: object, name: str) -> None:
        self._adopt(getattr(owner, name), functools.partial(setattr, owner), name)

    def _adopt(self, value: Any, store: Callable[[Any, Any], None], name: Any) -> None:
        stand_in = self._stand_in(value)
        if stand_in is value:
            self._pending.append(value)
        else:
            store(name, stand_in)
            self._undo.append(lambda: store(name, value))

    def _stand_in(self, value: Any) -> Any:
        kind = type(value)
        if kind in _REMAKE and id(value) not in self._shared:
            return self._stand_ins.setdefault(id(value), _PerProcess(value))
        if kind in (classmethod, staticmethod, tuple):
            parts = value if kind is tuple else (value.__func__,)
            replaced = tuple(map(self._stand_in, parts))
            if any(new is not old for new, old in zip(replaced, parts, strict=True)):
                self._pending.extend(parts)
                return replaced if kind is tuple else kind(*replaced)
        return REDIRECTS.get(id(value), value)


def _differ(one: Any, other: Any) -> bool:
    try:
        return bool(one != other)
    except Exception:  # Only objects that are not identical get compared.
        return True


def _copy(container: Any) -> Any:
    if isinstance(container, CellType):
        return CellType(container.cell_contents)
    return container.copy()


def _fill(owner: Any, contents: Any) -> None:
    if isinstance(owner, CellType):
        owner.cell_contents = contents.cell_contents
    elif isinstance(owner, type):
        for name in vars(owner).keys() - contents.keys():
            delattr(owner, name)
        for name, value in contents.items():
            if vars(owner).get(name, owner) is not value:
                setattr(owner, name, value)
    elif isinstance(owner, dict):
        # Python imports a module once, so a package keeps the submodules that it has gained.
        for name in owner.keys() - contents.keys():
            if not isinstance(owner[name], ModuleType):
                del owner[name]
        for name, value in contents.items():
            owner[name] = value
    else:
        owner.clear()
        (owner.update if isinstance(owner, set) else owner.extend)(contents)
