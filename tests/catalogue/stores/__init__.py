"""Idempotency stores with a known verdict, written as a user would write them.

A broken store names its `defect`, and its last base class is its correct twin. Every other
adapter in these modules is correct.
"""

from importlib import import_module
from typing import NamedTuple

from retryproof import Adapter

BACKENDS = ["memory", "sqlite", "postgres", "redis"]
STYLES = [
    "memory_styles",
    "sqlite_styles",
    "postgres_styles",
    "redis_styles",
    "django_orm",
    "sqlalchemy_orm",
]


class Defect(NamedTuple):
    kind: str
    broken: type
    twin: type


def adapters_in(module_names):
    for name in module_names:
        module = import_module(f".{name}", __name__)
        for value in vars(module).values():
            is_adapter = isinstance(value, type) and issubclass(value, Adapter)
            if is_adapter and value.__module__ == module.__name__:
                yield value


DEFECTS = [
    Defect(adapter.defect, adapter, adapter.__bases__[-1])
    for adapter in adapters_in(BACKENDS)
    if hasattr(adapter, "defect")
]


def __getattr__(name):
    # CORRECT is built on demand, because it needs Django and SQLAlchemy, which import slowly.
    if name == "CORRECT":
        return [each for each in adapters_in(BACKENDS + STYLES) if not hasattr(each, "defect")]
    raise AttributeError(name)
