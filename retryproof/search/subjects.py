"""What can be certified: an adapter, or a machine that names one. And how each is named."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from retryproof.agents.interface import validate
from retryproof.errors import UsageError, unknown
from retryproof.interface import Adapter

ENTRY_POINTS = "retryproof.adapters"
Subject = type[Any]


def adapter_of(subject: Subject) -> type[Adapter]:
    adapter: type[Adapter] = subject
    if hasattr(subject, "world_type"):
        if not hasattr(subject, "adapter"):
            raise UsageError(f"{subject.__name__} must set `adapter`")
        adapter = subject.adapter
    validate(adapter)
    return adapter


def target_of(subject: Subject) -> str:
    """The text from which `load` finds it again."""
    file = getattr(sys.modules.get(subject.__module__), "__file__", None)
    if file is None or "-packages" in file or subject.__module__.startswith("retryproof."):
        return f"{subject.__module__}:{subject.__name__}"
    return f"{os.path.relpath(file)}:{subject.__name__}"


def load(target: str) -> Any:
    """From `FILE.py:Name`, `package.module:Name`, or the name of an entry point."""
    where, colon, name = target.rpartition(":")
    if not colon and not target.lower().endswith(".py"):
        installed = entry_points(group=ENTRY_POINTS)
        if target.lower() not in installed.names and target not in installed.names:
            problem = unknown("adapter", target, installed.names)
            raise UsageError(f"{problem}. Name your own as FILE.py:Class")
        return installed[target if target in installed.names else target.lower()].load()
    module = _import(where or target)
    if colon and hasattr(module, name):
        return getattr(module, name)
    own = [it for it, value in inspect.getmembers(module, callable) if _is_from(value, module)]
    if not colon:
        raise UsageError(f"name a class, as {target}:Class. It has: {', '.join(own) or 'none'}")
    raise UsageError(f"{where}: {unknown('name', name, own)}")


def _is_from(value: Any, module: ModuleType) -> bool:
    return getattr(value, "__module__", None) == module.__name__


def _import(where: str) -> ModuleType:
    is_file = where.lower().endswith(".py")
    if is_file and not os.path.isfile(where):
        raise UsageError(f"{where}: no such file")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return _import_file(Path(where).resolve()) if is_file else importlib.import_module(where)
    except (Exception, SystemExit) as error:
        frames = [it for it in traceback.extract_tb(error.__traceback__) if where in it.filename]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise UsageError(
            f"{where}{line}: cannot be imported: {type(error).__name__}: {error}"
        ) from error


def _import_file(path: Path) -> ModuleType:
    """As pytest does: under its package's name, with the folder above that on the path."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    name = ".".join(path.relative_to(root).with_suffix("").parts)
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    if "." in name and "." not in path.stem:
        return importlib.import_module(name)
    while name in sys.modules or name in sys.stdlib_module_names:
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
