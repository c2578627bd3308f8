"""Calls between two processes that take turns. Values are copied; other objects stay at home."""

import dataclasses
import io
import itertools
import operator
import pickle
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum
from multiprocessing.connection import Connection
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple, NoReturn

import attrs
from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from retryproof.simulation.tasks import Killed, Task, here

_SCALARS = (str, bytes, int, float, type(None))
_DATA = (*_SCALARS, tuple, list, dict, set, frozenset, Enum, type)
_VALUE_MODULES = ("datetime", "decimal", "uuid")
_W3C = TraceContextTextMapPropagator()


class _Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    carrier: dict[str, str]
    """The caller's trace context."""
    private: list[int]
    """Which arguments are among `Process.given`."""


class Peer(ABC):
    """The other process. Each thread that talks to it has a `Link` of its own."""

    is_scheduler = False

    def __init__(self, common: list[object]) -> None:
        self.common = common
        """Objects of which each side has its own, in the same order."""
        self.links: dict[Task | None, Link] = {}
        self.lent: dict[int, object] = {}
        self.numbers = itertools.count()
        self.given_back: list[int] = []

    @abstractmethod
    def news(self) -> Any:
        """What goes along with every message."""

    @abstractmethod
    def hear(self, news: Any) -> None: ...

    @abstractmethod
    def gone(self, *, awaited: bool = False) -> NoReturn:
        """The other process has ended; if `awaited`, while this thread waited for it."""

    @abstractmethod
    def outgoing(self, result: Any) -> Any:
        """What to answer when a call from the other side has returned `result`."""

    def ask(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self.links[here.task].ask(function, *args, **kwargs)


class Link:
    def __init__(self, peer: Peer, descriptor: int) -> None:
        self.peer = peer
        self.connection = Connection(descriptor)

    def ask(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function in the other process, serving its own calls until that returns."""
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        given = here.task.process.given if here.task else ()
        private = [place for place, each in enumerate(args) if id(each) in given]
        self._send("call", _Call(function, args, kwargs, carrier, private))
        while True:
            kind, body = self._receive()
            if kind == "return":
                return body
            if kind == "raise":
                raise _likeness(*body)
            answer = self._carry_out(body)
            del body  # So that what the call was lent goes back with the answer.
            self._send(*answer)

    def serve_one(self) -> None:
        self._send(*self._carry_out(self._receive()[1]))

    def _carry_out(self, call: _Call) -> tuple[str, Any]:
        function, args, kwargs, carrier, private = call
        if private and self.peer.is_scheduler and here.task:
            here.task.process.given = {id(args[place]): args[place] for place in private}
        in_trace = trace.get_current_span().get_span_context().is_valid
        token = context.attach(context.get_current() if in_trace else _W3C.extract(carrier))
        try:
            return "return", self.peer.outgoing(function(*args, **kwargs))
        except Killed:
            raise
        except BaseException as error:
            kind = next(it for it in type(error).__mro__ if _has_a_name(it))
            facts = {name: it for name, it in vars(error).items() if isinstance(it, _SCALARS)}
            return "raise", (kind, str(error), repr(error), facts)
        finally:
            context.detach(token)

    def _send(self, kind: str, body: Any) -> None:
        peer, buffer = self.peer, io.BytesIO()
        _Writer(buffer, peer).dump(body)
        given_back, peer.given_back = peer.given_back, []
        try:
            self.connection.send((kind, buffer.getvalue(), given_back, peer.news()))
        except OSError:
            peer.gone()

    def _receive(self) -> tuple[str, Any]:
        try:
            kind, data, given_back, news = self.connection.recv()
        except (EOFError, OSError):
            self.peer.gone(awaited=True)
        self.peer.hear(news)
        body = _Reader(data, self).load()
        for number in given_back:
            del self.peer.lent[number]
        return kind, body


class Remote:
    """An object in the other process."""

    def __init__(self, link: Link, number: int) -> None:
        self._link, self._number = link, number

    def _ask(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # The scheduler has no link, so it asks on that of the waiting thread which it asks about.
        link = self._link.peer.links.get(here.task, self._link)
        return link.ask(function, self, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._ask(getattr, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._ask(operator.call, *args, **kwargs)

    def __str__(self) -> str:
        return str(self._ask(str))

    def __repr__(self) -> str:
        return str(self._ask(repr))

    def __del__(self) -> None:
        self._link.peer.given_back.append(self._number)


class _Writer(pickle.Pickler):
    def __init__(self, buffer: io.BytesIO, peer: Peer) -> None:
        super().__init__(buffer)
        self._peer = peer

    def persistent_id(self, value: Any) -> str | None:
        peer = self._peer
        for number, common in enumerate(peer.common):
            if value is common:
                return f"common {number}"
        if type(value) is Remote and value._link.peer is peer:
            return f"yours {value._number}"
        if _is_value(value):
            return None
        number = next(peer.numbers)
        peer.lent[number] = value
        return f"mine {number}"


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes, link: Link) -> None:
        super().__init__(io.BytesIO(data))
        self._link = link

    def persistent_load(self, name: str) -> object:
        whose, number = name.split()
        if whose == "mine":
            return Remote(self._link, int(number))
        peer = self._link.peer
        return peer.common[int(number)] if whose == "common" else peer.lent[int(number)]


def _likeness(kind: Any, text: str, shown: str, facts: dict[str, Any]) -> BaseException:
    """Many exceptions do not survive pickling, and their frames must not be kept alive."""
    members = {"__str__": lambda self: text, "__repr__": lambda self: shown}
    error: BaseException = kind.__new__(type(kind.__name__, (kind,), members), text)
    vars(error).update(facts)
    return error


def _is_value(value: object) -> bool:
    kind: Any = type(value)
    if kind in (FunctionType, BuiltinFunctionType):
        return _has_a_name(value)
    if dataclasses.is_dataclass(kind):
        return bool(kind.__dataclass_params__.frozen)  # type: ignore[union-attr]
    if attrs.has(kind):
        return kind.__setattr__ is not object.__setattr__ and kind.__hash__ is not None
    return issubclass(kind, _DATA) or kind.__module__ in _VALUE_MODULES


def _has_a_name(value: Any) -> bool:
    """Whether the other process can import it."""
    return getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value
