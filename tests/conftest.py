import asyncio
import contextlib
import io
import json
import os
from pathlib import Path

import pytest
import uvloop
from hypothesis import settings

# First of all: aiohttp reads the trusted authorities when it is imported.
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

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

LOG = io.StringIO()
with contextlib.redirect_stderr(LOG):
    logs.configure("info")
TLS = AUTHORITY.issue("azure").server_context()


def pytest_asyncio_loop_factories(config, item):
    """The loop that `serve` runs on."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True)
def log():
    """A function that returns the lines logged so far. A test forgets the errors that it expected."""

    def lines(event=None, forget=False):
        found = [json.loads(line) for line in LOG.getvalue().splitlines()]
        if forget:
            LOG.seek(0)
            LOG.truncate()
        return [line for line in found if event in (None, line["event"])]

    lines(forget=True)
    return lines


@pytest.fixture
def recorded():
    folder = Path(os.environ.get("AZURE_RECORDINGS", Path(__file__).parents[2] / "shared/recorded"))
    if not folder.is_dir():
        pytest.skip("AZURE_RECORDINGS names no folder of recorded replies")
    return lambda name: (folder / name).read_bytes()


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
async def entra(clock, tmp_path, monkeypatch):
    """A token endpoint, and the environment that the workload identity webhook gives a pod."""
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
    async with ServiceBus(clock, TLS, entra) as stand_in:
        yield stand_in


@pytest.fixture
async def amqp(bus):
    async with AmqpPeer(bus, TLS) as peer:
        yield peer


@pytest.fixture
async def pipelines(clock, entra):
    async with Pipelines(clock, entra) as stand_in:
        yield stand_in


@pytest.fixture
def pool(pipelines):
    return pipelines.add_pool("builds")


@pytest.fixture
def serve(clock, bus, pipelines):
    """Runs the real server in this process, and gives a client on a real channel."""

    @contextlib.asynccontextmanager
    async def serving(**options):
        async with running(Settings("127.0.0.1:0", "127.0.0.1:0", **options), clock) as server:
            client = Client(server, bus, pipelines)
            try:
                yield client
            finally:
                await client.channel.close()

    return serving


@pytest.fixture
async def client(serve):
    """A fixture is set up and torn down in two tasks, and the server must live in one."""
    ready, done = asyncio.Future(), asyncio.Event()

    async def hold():
        async with serve() as started:
            ready.set_result(started)
            await done.wait()

    task = asyncio.create_task(hold())
    await asyncio.wait([ready, task], return_when=asyncio.FIRST_COMPLETED)
    yield task.result() if task.done() else ready.result()
    done.set()
    await task
