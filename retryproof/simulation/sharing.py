"""Whether a line of Python can touch what another process touches. If it cannot, it is no step.

When in doubt it can. A call to a function that is itself followed by line touches nothing.
"""

import dis
import functools
from collections import defaultdict
from collections.abc import Container
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import attrs

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})
_PURE_MODULES = frozenset({"json", "hashlib", "uuid", "secrets", "math", "base64", "copy"})
_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME", "STORE_FAST_LOAD")
_UNKNOWN = object()


@attrs.frozen
class _Frozen:
    pass


def may_share(frame: FrameType, followed: Container[str], private: Container[int]) -> bool:
    """`followed` are files, and `private` the ids of objects that only this process changes."""
    variables = frame.f_locals
    for name, attribute in _names_read(frame.f_code).get(frame.f_lineno, ()):
        value = variables.get(name, _UNKNOWN)
        if value is _UNKNOWN:
            value = frame.f_globals.get(name, frame.f_builtins.get(name, _UNKNOWN))
        if type(value) in _IMMUTABLE or id(value) in private:
            continue
        if attribute and not _is_private(value, ()):
            value = _member(value, attribute)
        if not _is_private(value, followed):
            return True
    return False


@functools.cache
def _names_read(code: CodeType) -> dict[int | None, list[tuple[str, str]]]:
    """For each line, the names that it loads, each with the attribute that it then takes."""
    names: defaultdict[int | None, list[tuple[str, str]]] = defaultdict(list)
    after_load = False
    for instruction in dis.get_instructions(code):
        read = names[instruction.positions.lineno if instruction.positions else None]
        operation, argument = instruction.opname, instruction.argval
        if operation.startswith(_LOADS):
            loaded = argument if isinstance(argument, tuple) else [argument]
            read += ((name, "") for name in loaded[operation.startswith("STORE") :])
        elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
            if after_load and read and not instruction.is_jump_target:
                read[-1] = (read[-1][0], argument)
        elif operation == "STORE_DEREF" and argument in code.co_freevars:
            read.append(("<enclosing scope>", ""))
        after_load = operation.startswith(_LOADS)
    return dict(names)


def _member(owner: Any, name: str) -> object:
    """The attribute, if nobody else can rebind it and reading it runs no code."""
    kind = type(owner)
    if kind is ModuleType:
        return vars(owner).get(name, _UNKNOWN)
    for cls in kind.__mro__:
        if name in vars(cls):
            method = vars(cls)[name]
            own = object.__getattribute__(owner, "__dict__") if kind.__dictoffset__ else ()
            return method if type(method) is FunctionType and name not in own else _UNKNOWN
    return _UNKNOWN


def _is_private(value: Any, followed: Container[str]) -> bool:
    kind: Any = type(value)
    if kind in _IMMUTABLE:
        return True
    if kind is FunctionType:
        return value.__code__.co_filename in followed or value.__module__ in _PURE_MODULES
    if kind is ModuleType:
        return value.__name__ in _PURE_MODULES
    if kind is BuiltinFunctionType:
        return bool(value.__module__ == "builtins")
    if kind is type:
        return value.__module__ == "builtins" or issubclass(value, BaseException | tuple)
    if issubclass(kind, tuple) and not kind.__dictoffset__:
        return all(_is_private(item, ()) for item in value)
    fields = _frozen_fields(kind)
    return bool(fields) and all(_is_private(getattr(value, name, _UNKNOWN), ()) for name in fields)


@functools.lru_cache(maxsize=1024)
def _frozen_fields(kind: Any) -> list[str]:
    if getattr(vars(kind).get("__dataclass_params__"), "frozen", False):
        return list(vars(kind)["__dataclass_fields__"])
    return list(attrs.fields_dict(kind)) if kind.__setattr__ is _Frozen.__setattr__ else []
