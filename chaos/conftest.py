"""The staging tier takes real time, so it runs only when `-m` names it."""

import re

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "staging: real processes and kills; select with -m staging")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not re.search(r"\bstaging\b", config.getoption("markexpr")):
        staged = {item for item in items if item.get_closest_marker("staging")}
        config.hook.pytest_deselected(items=list(staged))
        items[:] = [item for item in items if item not in staged]
