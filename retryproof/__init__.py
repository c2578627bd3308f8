"""Test that a change is never made twice, and never made without approval."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from retryproof.agents import Agent as Agent
    from retryproof.agents import ProviderError as ProviderError
    from retryproof.agents import Turn as Turn
    from retryproof.api import certify as certify
    from retryproof.api import replay as replay
    from retryproof.api import run_fixture as run_fixture
    from retryproof.errors import UsageError as UsageError
    from retryproof.interface import Adapter as Adapter
    from retryproof.interface import Attempt as Attempt
    from retryproof.interface import Effect as Effect
    from retryproof.interface import Env as Env
    from retryproof.interface import InProgress as InProgress
    from retryproof.interface import KeyConflict as KeyConflict
    from retryproof.interface import OutcomeUnknown as OutcomeUnknown
    from retryproof.interface import RunRecord as RunRecord
    from retryproof.interface import StepRecord as StepRecord
    from retryproof.real.staging.testing import staging_test as staging_test
    from retryproof.search.scenarios import Bounds as Bounds
    from retryproof.testing import certification as certification
    from retryproof.testing import fixture_tests as fixture_tests

# Loaded on first use, because pytest imports this package in every run, for the plugin.
_HOMES = {
    "Adapter": "interface",
    "Agent": "agents",
    "Attempt": "interface",
    "Bounds": "search.scenarios",
    "Effect": "interface",
    "Env": "interface",
    "InProgress": "interface",
    "KeyConflict": "interface",
    "OutcomeUnknown": "interface",
    "ProviderError": "agents",
    "RunRecord": "interface",
    "StepRecord": "interface",
    "Turn": "agents",
    "UsageError": "errors",
    "certification": "testing",
    "certify": "api",
    "fixture_tests": "testing",
    "replay": "api",
    "run_fixture": "api",
    "staging_test": "real.staging.testing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'retryproof' has no attribute {name!r}")
    return getattr(import_module(f"retryproof.{_HOMES[name]}"), name)
