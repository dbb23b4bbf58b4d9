"""Fixtures for the tests that run against a real Kubernetes control plane.

`plane` is the control plane, which all tests of a process share. `site` gives one test a namespace
of its own, with KEDA, pods, Azure and the scaler around it; `tests/rig/site.py` describes it.
"""

import pytest

from scaler.clock import Clock
from tests.rig.api import Api
from tests.rig.control_plane import ControlPlane
from tests.rig.proxy import SlowProxy
from tests.rig.site import Site
from tests.support.client import assert_no_secret


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as control_plane:
        yield control_plane


@pytest.fixture
def clock():
    """These tests run in real time, because other processes take part."""
    return Clock()


@pytest.fixture
async def api(plane):
    """A client of the API server, for tests that need no site."""
    client = Api(plane)
    async with client.http:
        yield client


@pytest.fixture
async def site(plane, pipelines, pool, bus):
    """A site that fails the test if the scaler logs a secret or a crash, or a busy pod is killed."""
    async with Site(plane, pipelines, pool, bus) as running_site:
        yield running_site

        log = running_site.scaler.log()
        # pytest shows this output only if the test fails.
        print(log[-20_000:])
        assert_no_secret(log)
        assert "Traceback" not in log
        assert "unexpectedly" not in log

        pods = running_site.pods.pods.values()
        killed_while_busy = [pod.name for pod in pods if pod.killed and pod.busy_at]
        assert killed_while_busy == []


@pytest.fixture
async def proxy(site, plane):
    """A proxy that can delay the scaler's requests to the API server."""
    async with SlowProxy(plane) as slow_proxy:
        site.scaler.api_url = slow_proxy.url
        yield slow_proxy
