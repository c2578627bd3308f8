"""Follows the code under test by line: to cite it, to measure it, and in memory to preempt it."""

import functools
import linecache
import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import MutableMapping, MutableSet
from types import FrameType
from typing import Any

from retryproof.simulation.scope import Scope
from retryproof.simulation.sharing import may_share
from retryproof.simulation.tasks import Task

_SQL = re.compile(r"\s*(SELECT|INSERT|UPDATE|DELETE|WITH)\s", re.I)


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
        scope, stepped, process = self.scope, self.scope.files, task.process
        files = scope.shown_files if citing else scope.files if self.preempt else scope.own_files
        atomic: list[FrameType] = []

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            code = frame.f_code
            file = code.co_filename
            if file not in files or code.co_name == "<module>":
                return None
            arcs, previous = self.arcs[file], frame.f_lineno
            previous *= -1 if previous == code.co_firstlineno else 1  # An entry, or a resumption.
            preempt = self.preempt and file in stepped
            if preempt and (atomic or (process.locks and _is_library_container(frame, scope))):
                atomic.append(frame)
                preempt = False
            relays = citing and not preempt and _is_handed_sql(frame)

            def on_line(frame: FrameType, event: str, argument: object) -> Any:
                nonlocal previous
                if event == "line":
                    line = frame.f_lineno
                    arcs.add((previous, line))
                    previous = line
                    if not relays:
                        task.line = process.line = (file, line)
                    if preempt and not process.quiet and may_share(frame, stepped, process.given):
                        task.pause("line", _source(file, line), detail=line)
                        # Before 3.13 Python writes its copy of the locals back. Refresh it, or
                        # it would undo what others have done to shared closures meanwhile.
                        frame.f_locals  # noqa: B018
                elif event == "return":
                    arcs.add((previous, -code.co_firstlineno))
                    if atomic and atomic[-1] is frame:
                        atomic.pop()
                    caller = frame.f_back
                    if caller and not relays and caller.f_code.co_filename in files:
                        task.line = (caller.f_code.co_filename, caller.f_lineno)
                return on_line

            return on_line

        sys.settrace(on_call)


def _is_library_container(frame: FrameType, scope: Scope) -> bool:
    """Under a lock its methods are one step, as a dict's are. A crash does not tear its insides."""
    is_library = frame.f_code.co_filename not in scope.own_files
    return is_library and issubclass(type(frame.f_locals.get("self")), MutableMapping | MutableSet)


def _is_handed_sql(frame: FrameType) -> bool:
    """A helper that only passes a statement on. The line that wrote it is the one to cite."""
    return any(type(value) is str and _SQL.match(value) for value in frame.f_locals.values())


@functools.cache
def _source(file: str, line: int) -> str:
    return linecache.getline(file, line).strip() or f"{os.path.basename(file)}:{line}"
