"""The tests run against the installed wheel, with real ranks."""

import subprocess
import sys
from pathlib import Path

import pytest

WATCHDOG = 120


@pytest.fixture(params=["auto", "fabric"])
def transport(request, monkeypatch):
    monkeypatch.setenv("GASPI_RS_TRANSPORT", request.param)


@pytest.fixture
def gaspi_run():
    """The command line that starts the wheel's own launcher."""
    return [str(Path(sys.executable).with_name("gaspi_run")), "--timeout", str(WATCHDOG)]


@pytest.fixture
def job(gaspi_run):
    def run(ranks, *arguments):
        command = [*gaspi_run, "-n", str(ranks), sys.executable, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return run
