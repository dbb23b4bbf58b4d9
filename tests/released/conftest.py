"""Fixtures that reach the product as a user does: through its commands.

The tests in this folder, and `tests/e2e/test_released.py`, pin what has been released. They import
nothing internal, so they must pass unchanged after any rewrite. Add to them, and never remove.
"""

import pytest

from scaler.cli.main import main
from tests.released.process import serving
from tests.support.client import Client


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """Run a command in an empty folder, check its exit code, and return its standard output."""
    monkeypatch.chdir(tmp_path)

    def run_command(*argv, expect=0):
        try:
            code = main([str(argument) for argument in argv])
        except SystemExit as stop:
            code = stop.code
        printed = capsys.readouterr()
        assert code == expect, printed.out + printed.err
        return printed.out

    return run_command


@pytest.fixture
async def server(tmp_path, bus, pipelines):
    """A `serve` process without a cluster. It starts after the stand-ins, to get their variables."""
    async with serving(tmp_path, {"alone": "true", "refresh-seconds": 0}) as started:
        yield started


@pytest.fixture
async def client(server, bus, pipelines):
    """Replaces the fixture of the same name that runs the server inside the test's process."""
    caller = Client(server, bus, pipelines)
    async with caller.channel:
        yield caller
