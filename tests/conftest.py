import json

import coverage
import pytest

from retryproof.cli import main

pytest_plugins = ["pytester"]


def pytest_sessionfinish():
    # xdist does not wait long for a worker to exit, which is when coverage would save.
    if measurement := coverage.Coverage.current():
        measurement.save()


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs the command line in an empty folder, and returns its status and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in arguments and out else out + err

    return run
