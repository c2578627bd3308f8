"""Follows the code under test by line: to cite it, to measure it, and in memory to preempt it."""

import dis
import functools
import linecache
import os
import sys
import threading
from collections import defaultdict
from types import BuiltinFunctionType, CodeType, FrameType, ModuleType
from typing import Any

from retryproof.simulation.scope import Scope
from retryproof.simulation.tasks import Task

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})
_PURE_MODULES = frozenset({"json", "hashlib", "uuid", "secrets", "math", "base64", "copy"})
_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME", "STORE_FAST_LOAD")


class Tracer:
    def __init__(self, scope: Scope, *, preempt: bool) -> None:
        self.scope = scope
        self.preempt = preempt
        self.measuring = False
        self.arcs: defaultdict[str, set[tuple[int, int]]] = defaultdict(set)
        """The jumps between lines that were taken, by file, as coverage.py counts them."""

    def follow(self, task: Task) -> None:
        """Called in the task's own thread."""
        citing = task.simulation.journal is not None
        if not (citing or self.preempt or self.measuring):
            sys.settrace(threading.gettrace())
            return
        scope, process = self.scope, task.process
        files = scope.shown_files if citing else scope.files if self.preempt else scope.own_files

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            code = frame.f_code
            file = code.co_filename
            if file not in files or code.co_name == "<module>":
                return None
            arcs, previous = self.arcs[file], frame.f_lineno
            preempt = self.preempt and file in scope.files

            def on_line(frame: FrameType, event: str, argument: object) -> Any:
                nonlocal previous
                if event == "line":
                    line = frame.f_lineno
                    arcs.add((previous, line))
                    previous = line
                    task.line = process.line = (file, line)
                    if preempt and not process.quiet and _may_share(frame):
                        task.pause("line", _source(file, line), detail=line)
                        # Before 3.13 Python writes its copy of the locals back. Refresh it, or
                        # it would undo what others have done to shared closures meanwhile.
                        frame.f_locals  # noqa: B018
                elif event == "return":
                    arcs.add((previous, -code.co_firstlineno))
                    if (caller := frame.f_back) and caller.f_code.co_filename in files:
                        task.line = (caller.f_code.co_filename, caller.f_lineno)
                return on_line

            return on_line

        sys.settrace(on_call)


@functools.cache
def _source(file: str, line: int) -> str:
    return linecache.getline(file, line).strip() or f"{os.path.basename(file)}:{line}"


@functools.cache
def _names_read(code: CodeType) -> dict[int | None, set[str]]:
    names = defaultdict(set)
    for instruction in dis.get_instructions(code):
        read = names[instruction.positions.lineno if instruction.positions else None]
        if instruction.opname.startswith(_LOADS):
            loaded = instruction.argval
            read.update(loaded if isinstance(loaded, tuple) else [loaded])
        elif instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars:
            read.add("<enclosing scope>")
    return dict(names)


def _may_share(frame: FrameType) -> bool:
    """Whether the line reads a name that could lead to shared state. If not, it is no step."""
    variables = frame.f_locals
    for name in _names_read(frame.f_code).get(frame.f_lineno, ()):
        for namespace in (variables, frame.f_globals, frame.f_builtins):
            if name in namespace:
                if not _is_private(namespace[name]):
                    return True
                break
        else:
            return True
    return False


def _is_private(value: object) -> bool:
    kind = type(value)
    if kind in _IMMUTABLE:
        return True
    if kind is ModuleType:
        return value.__name__ in _PURE_MODULES  # type: ignore[attr-defined]
    if kind is BuiltinFunctionType:
        return value.__module__ == "builtins"
    return kind is type and (value in _IMMUTABLE or issubclass(value, BaseException))  # type: ignore[arg-type]
