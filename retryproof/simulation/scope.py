"""Which modules are the code under test: the user's own, and the libraries that they call."""

import asyncio
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from retryproof.errors import Inconclusive, UsageError
from retryproof.simulation.tasks import Place

# Drivers, frameworks and test tools. Their globals are not idempotency state, and are large.
_INFRASTRUCTURE = frozenset(
    """aiohttp httpcore2 httpx2
    aiosqlite anyio asgiref asyncpg attr attrs boto3 botocore coverage django httpcore httpx
    hypothesis numpy opentelemetry pandas peewee pg8000 psycopg psycopg2 psycopg_pool pydantic
    pydantic_core pytest _pytest redis requests retryproof rfc8785 sqlalchemy sqlmodel
    time_machine typing_extensions urllib3 valkey yaml""".split()  # noqa: SIM905
) | frozenset(sys.stdlib_module_names)
# Only where they are installed: a user's own package may well be called `agents`.
AGENT_FRAMEWORKS = frozenset(
    """agents langchain langchain_core langgraph langsmith openai pydantic_ai
    pydantic_graph""".split()  # noqa: SIM905
)
_OUR_ADAPTERS = ("retryproof.adapters.", "retryproof.cli.templates.")


class Scope:
    def __init__(self, adapter: type, *others: type) -> None:
        self.modules: dict[str, ModuleType] = {}
        self.own_files: set[str] = set()
        self._roots = {cls.__module__ for cls in adapter.__mro__}
        for name in self._roots:
            self._include(name, None)
        self.files = {str(module.__file__) for module in self.modules.values()}
        homes = {sys.modules.get(cls.__module__) for other in others for cls in other.__mro__}
        self.shown_files = self.files | {getattr(home, "__file__", "") for home in homes}
        """Files whose lines a timeline cites."""

    def _include(self, name: str, library: str | None) -> None:
        """`library` is the installed package that refers to `name`; its dependencies stay out."""
        package, module = name.partition(".")[0], sys.modules.get(name)
        file = getattr(module, "__file__", None) or ""
        foreign = package in _INFRASTRUCTURE and not name.startswith(_OUR_ADAPTERS)
        foreign |= package in AGENT_FRAMEWORKS and "-packages" + os.sep in file
        if module is None or name in self.modules or foreign or not file.endswith(".py"):
            return
        if library not in (None, package):
            return
        self.modules[name] = module
        installed = "-packages" + os.sep in file and name not in self._roots
        if not installed:
            self.own_files.add(file)
        for other in set(_referenced(module, deep=not installed)):
            self._include(other, package if installed else None)

    def own_modules(self) -> list[ModuleType]:
        return [it for it in self.modules.values() if it.__file__ in self.own_files]

    def libraries(self) -> frozenset[str]:
        own = self.own_modules()
        packages = {name.partition(".")[0] for it in own for name in _referenced(it, deep=True)}
        files = {name: getattr(sys.modules.get(name), "__file__", None) for name in packages}
        return (
            frozenset(name for name, file in files.items() if file and file not in self.own_files)
            - sys.stdlib_module_names
        )

    def describe(self, stack: Iterable[Place]) -> str:
        """The innermost line of the code under test, and the user's own line that led to it."""
        places = [place for place in stack if place[0] in self.shown_files]
        own = [place for place in places if place[0] in self.own_files]
        shown = dict.fromkeys(cite(place) for place in places[:1] + own[:1])
        return " at " + ", called from ".join(shown) if shown else ""

    def describe_error(self, error: BaseException) -> str:
        stack = [(each.f_code.co_filename, n) for each, n in traceback.walk_tb(error.__traceback__)]
        return f"{error!r:.300}{self.describe(reversed(stack))}"

    def explain_exit(self, error: BaseException) -> Exception:
        if isinstance(error, UsageError | Inconclusive):
            return error
        reason = Inconclusive(f"the code exits with {self.describe_error(error)}")
        reason.__cause__ = error
        return reason

    def awaiting(self, loop: asyncio.AbstractEventLoop) -> list[Place]:
        """Where the loop's coroutines stand, innermost first."""
        places = []
        for job in asyncio.all_tasks(loop):
            coroutine: Any = job.get_coro()
            while frame := getattr(coroutine, "cr_frame", None):
                places.append((frame.f_code.co_filename, frame.f_lineno))
                coroutine = coroutine.cr_await
        return places[::-1]


def cite(place: Place) -> str:
    return f"{os.path.basename(place[0])}:{place[1]}"


def _referenced(module: ModuleType, deep: bool) -> Iterator[str]:
    for value in list(vars(module).values()):
        # `type(value)`, not `isinstance`: that would wake lazy objects such as Django's settings.
        kind = type(value)
        if issubclass(kind, ModuleType):
            yield value.__name__
            continue
        home = value.__module__ if issubclass(kind, type | FunctionType) else kind.__module__
        yield str(home)
        if deep and home == module.__name__:
            members = vars(value).values() if issubclass(kind, type) else [value]
            for member in members:
                if type(member) in (classmethod, staticmethod):
                    member = member.__func__
                if type(member) is FunctionType:
                    yield from _imported(member.__code__)


def _imported(code: CodeType) -> Iterator[str]:
    """A superset of the modules that a function imports in its body."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imported(constant)
