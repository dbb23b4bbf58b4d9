"""The fixtures that all tests share.

They provide a fake clock, the scaler's log, local servers that stand in for Azure, and the real scaler
running in the test's process. No test needs the network or an Azure account.
"""

import asyncio
import contextlib
import io
import json
import os
from pathlib import Path

import pytest
import uvloop
from hypothesis import settings

# This import must come first, because aiohttp reads the trusted certificate authorities when it is
# imported.
from tests.support.trust import AUTHORITY

# isort: split
from scaler.api import logs
from scaler.api.server import running
from scaler.control.settings import Settings
from tests.simulation.entra import Entra
from tests.simulation.stand_ins.pipelines import Pipelines
from tests.simulation.stand_ins.service_bus import ServiceBus
from tests.support.amqp import AmqpPeer
from tests.support.client import Client
from tests.support.clock import FakeClock

# Property tests try the same examples in every run, and do not fail on a slow machine.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

LOG = io.StringIO()
with contextlib.redirect_stderr(LOG):
    logs.configure("info")
TLS = AUTHORITY.issue("azure").server_context()


def pytest_asyncio_loop_factories(config, item):
    """Run asynchronous tests on uvloop, which the `serve` command uses too."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True)
def log():
    """Provide a function that returns the lines logged during this test, or those of one event.

    With `forget=True` the function also clears the log. A test does so after errors that it expects,
    because the `simulate` fixture fails a test that leaves an error in the log.
    """

    def lines(event=None, forget=False):
        logged = [json.loads(line) for line in LOG.getvalue().splitlines()]
        if forget:
            LOG.seek(0)
            LOG.truncate()
        return [line for line in logged if event in (None, line["event"])]

    lines(forget=True)
    return lines


@pytest.fixture
def recorded():
    """Provide a function that reads a recorded reply of Azure, or skip the test if there are none."""
    default_folder = Path(__file__).parents[2] / "shared/recorded"
    folder = Path(os.environ.get("AZURE_RECORDINGS", default_folder))
    if not folder.is_dir():
        pytest.skip("AZURE_RECORDINGS names no folder of recorded replies")
    return lambda name: (folder / name).read_bytes()


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
async def entra(clock, tmp_path, monkeypatch):
    """Run a token endpoint, and set the variables that the workload identity webhook gives a pod."""
    async with Entra(clock, TLS) as stand_in:
        stand_in.trusted.add(("tenant", "client", "federated-token-1"))
        (tmp_path / "federated").write_text("federated-token-1")
        monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "federated"))
        monkeypatch.setenv("AZURE_AUTHORITY_HOST", stand_in.url)
        monkeypatch.setenv("AZURE_TENANT_ID", "tenant")
        monkeypatch.delenv("AZURE_CLIENT_ID", raising=False)
        yield stand_in


@pytest.fixture
async def bus(clock, entra):
    """Run a stand-in for the HTTPS API of Service Bus."""
    async with ServiceBus(clock, TLS, entra) as stand_in:
        yield stand_in


@pytest.fixture
async def amqp(bus):
    """Run a stand-in for the AMQP endpoint of Service Bus."""
    async with AmqpPeer(bus, TLS) as peer:
        yield peer


@pytest.fixture
async def pipelines(clock, entra):
    """Run a stand-in for Azure Pipelines, which has no pools yet."""
    async with Pipelines(clock, entra) as stand_in:
        yield stand_in


@pytest.fixture
def pool(pipelines):
    """Add the pool that `Client.agents` reads by default."""
    return pipelines.add_pool("builds")


@pytest.fixture
def serve(clock, bus, pipelines):
    """Provide a context manager that runs the real scaler in this process and yields a `Client`.

    The keyword arguments of the context manager are fields of `Settings`.
    """

    @contextlib.asynccontextmanager
    async def serving(**options):
        server_settings = Settings(listen="127.0.0.1:0", http_listen="127.0.0.1:0", **options)
        async with running(server_settings, clock) as server:
            client = Client(server, bus, pipelines)
            try:
                yield client
            finally:
                await client.channel.close()

    return serving


@pytest.fixture
async def client(serve):
    """Run the scaler with its default settings, and provide a `Client` for it."""
    started_client = asyncio.Future()
    test_finished = asyncio.Event()

    # A fixture is set up in one task and torn down in another, but the server must start and stop
    # in the same task.
    async def run_server():
        async with serve() as new_client:
            started_client.set_result(new_client)
            await test_finished.wait()

    server_task = asyncio.create_task(run_server())
    await asyncio.wait([started_client, server_task], return_when=asyncio.FIRST_COMPLETED)
    if server_task.done():
        # The server could not start, and this raises its error.
        server_task.result()
    yield started_client.result()
    test_finished.set()
    await server_task
