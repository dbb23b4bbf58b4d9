"""Tests which calls go through the proxy that `HTTPS_PROXY` and `NO_PROXY` describe.

The proxy in these tests records each request and then closes the connection. A call that goes
through the proxy therefore fails, and a call that bypasses it succeeds.
"""

import asyncio
import os
from functools import partial

import grpc
import pytest
from lightkube import KubeConfig

from scaler.cluster.kube import KubeClient, KubeError
from scaler.config.access import PipelinesAccess, Secret
from scaler.failure import Failure
from tests.rig.control_plane import ADMIN_TOKEN
from tests.simulation.stand_ins.service_bus import Entity
from tests.support.trust import AUTHORITY


@pytest.fixture
async def proxy_requests(client, monkeypatch):
    """The first line of each request to a proxy that the environment names.

    It depends on `client` so that the test's own gRPC channel opens first and bypasses the proxy.
    """
    request_lines = []

    async def record_and_close(reader, writer):
        request_lines.append(await reader.readline())
        writer.close()

    async with await asyncio.start_server(record_and_close, "127.0.0.1", 0) as proxy:
        port = proxy.sockets[0].getsockname()[1]
        for variable in ("https_proxy", "http_proxy"):
            monkeypatch.setenv(variable, f"http://127.0.0.1:{port}")
        monkeypatch.setenv("no_proxy", "fd00::/8,.svc")
        monkeypatch.delenv("NO_PROXY")
        yield request_lines


def pretend_to_run_in_a_pod(plane, monkeypatch, folder):
    """Provide the service account files and the variables that Kubernetes gives a pod."""
    (folder / "token").write_text(ADMIN_TOKEN)
    (folder / "namespace").write_text("scaler")
    (folder / "ca.crt").write_text(AUTHORITY.cert.read_text())
    read_from_folder = partial(KubeConfig.from_service_account, folder)
    monkeypatch.setattr(KubeConfig, "from_service_account", read_from_folder)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))


async def test_an_ipv6_range_in_no_proxy_breaks_no_call(
    plane, client, pool, bus, proxy_requests, monkeypatch
):
    monkeypatch.setenv("no_proxy", "fd00::/8, ::1, 127.0.0.1")
    pool.queue()
    bus.queues["orders"] = Entity(waiting=2)
    kube = KubeClient(plane.admin)

    pool_metric = await client.metric(client.agents())
    queue_metric = await client.metric(client.queue())
    api_server_time = await kube.time()
    await kube.close()

    assert pool_metric == 1
    assert queue_metric == 2
    assert api_server_time > 0
    assert proxy_requests == []


async def test_azure_devops_is_reached_through_the_proxy(client, pipelines, proxy_requests):
    access = PipelinesAccess(pipelines.url, Secret("t"))
    organization = client.server.scaler.reader.azure.organization(access)

    with pytest.raises(Failure, match="cannot be read"):
        await organization.client.builds(1)

    assert len(proxy_requests) == 1
    assert pipelines.request_count == 0


async def test_service_bus_is_reached_through_the_proxy(client, bus, proxy_requests):
    bus.queues["orders"] = Entity(waiting=2)

    with pytest.raises(grpc.RpcError, match="cannot be read"):
        await client.metric(client.queue())

    assert proxy_requests[0].startswith(b"CONNECT 127.0.0.1:")


async def test_the_api_server_is_reached_through_the_proxy_only_from_outside_the_cluster(
    plane, proxy_requests, monkeypatch, tmp_path
):
    pretend_to_run_in_a_pod(plane, monkeypatch, tmp_path)
    client_in_pod = KubeClient(None)
    client_with_kubeconfig = KubeClient(plane.admin)

    api_server_time = await client_in_pod.time()
    assert api_server_time > 0
    assert proxy_requests == []

    with pytest.raises(KubeError):
        await client_with_kubeconfig.time()
    assert proxy_requests[0].startswith(b"CONNECT 127.0.0.1:")

    await asyncio.gather(client_in_pod.close(), client_with_kubeconfig.close())


async def test_a_socks_proxy_for_other_programs_is_ignored(
    client, bus, proxy_requests, monkeypatch
):
    monkeypatch.setenv("all_proxy", os.environ["https_proxy"].replace("http", "socks5"))
    monkeypatch.delenv("https_proxy")
    monkeypatch.delenv("HTTPS_PROXY", raising=False)
    bus.queues["orders"] = Entity(waiting=2)

    metric = await client.metric(client.queue())

    assert metric == 2
    assert proxy_requests == []


@pytest.mark.usefixtures("proxy_requests")
@pytest.mark.parametrize("login", ["me:hush#hush", "me:hush/hush", "me:12/hush", "me:12#hush"])
async def test_the_error_for_a_malformed_proxy_url_hides_its_password(client, monkeypatch, login):
    monkeypatch.setenv("https_proxy", os.environ["https_proxy"].replace("//", f"//{login}@"))

    with pytest.raises(
        grpc.RpcError, match="HTTPS_PROXY is not a valid http:// or https:// URL"
    ) as error:
        await client.metric(client.queue())

    assert "hush" not in error.value.details()
