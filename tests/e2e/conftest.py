"""These tests run in real time, as other processes take part."""

import pytest

from scaler.clock import Clock
from tests.rig.control_plane import ControlPlane
from tests.rig.proxy import SlowProxy
from tests.rig.site import Site
from tests.support.client import assert_no_secret


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as started:
        yield started


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def site(plane, pipelines, pool, bus):
    async with Site(plane, pipelines, pool, bus) as started:
        yield started
        log = started.scaler.log()
        print(log[-20_000:])
        assert_no_secret(log)
        assert "Traceback" not in log
        assert "unexpectedly" not in log
        assert [pod.name for pod in started.pods.pods.values() if pod.killed and pod.busy_at] == []


@pytest.fixture
async def proxy(site, plane):
    """Replicas that start from now on reach the API server through it."""
    async with SlowProxy(plane) as started:
        site.scaler.api_url = started.url
        yield started
