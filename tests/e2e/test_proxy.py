"""`HTTPS_PROXY` and `NO_PROXY`, with a proxy that refuses whatever it is asked."""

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
async def asked(monkeypatch):
    lines = []

    async def refuse(reader, writer):
        lines.append(await reader.readline())
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        for name in ("https_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "fd00::/8,.svc")
        monkeypatch.delenv("NO_PROXY")
        yield lines


async def test_an_ipv6_range_breaks_no_call(plane, client, pool, bus, asked, monkeypatch):
    monkeypatch.setenv("no_proxy", "fd00::/8, ::1, 127.0.0.1")
    pool.queue()
    bus.queues["orders"] = Entity(waiting=2)
    assert [await client.metric(each) for each in (client.agents(), client.queue())] == [1, 2]
    kube = KubeClient(plane.admin)
    assert (await kube.time() > 0, asked) == (True, [])
    await kube.close()


async def test_azure_is_reached_through_the_proxy(client, pipelines, asked):
    pools = client.server.scaler.reader.azure.organization(
        PipelinesAccess(pipelines.url, Secret("t"))
    ).client
    with pytest.raises(Failure, match="cannot be read"):
        await pools.builds(1)
    assert (len(asked), pipelines.request_count) == (1, 0)


async def test_a_pods_own_api_server_is_not(plane, asked, monkeypatch, tmp_path):
    for name, text in {
        "token": ADMIN_TOKEN,
        "namespace": "a",
        "ca.crt": AUTHORITY.cert.read_text(),
    }.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.url.rpartition(":")[2])
    monkeypatch.setattr(
        KubeConfig, "from_service_account", partial(KubeConfig.from_service_account, tmp_path)
    )
    in_pod, outside = KubeClient(None), KubeClient(plane.admin)
    assert (await in_pod.time() > 0, asked) == (True, [])
    with pytest.raises(KubeError):
        await outside.time()
    assert asked[0].startswith(b"CONNECT 127.0.0.1:")
    await asyncio.gather(in_pod.close(), outside.close())


async def test_service_bus_is_reached_through_the_proxy(client, bus, asked):
    bus.queues["orders"] = Entity(waiting=2)
    with pytest.raises(grpc.RpcError, match="cannot be read"):
        await client.metric(client.queue())
    assert asked[0].startswith(b"CONNECT 127.0.0.1:")


async def test_a_socks_proxy_for_other_programs_is_ignored(client, bus, asked, monkeypatch):
    monkeypatch.setenv("all_proxy", os.environ["https_proxy"].replace("http", "socks5"))
    monkeypatch.delenv("https_proxy")
    monkeypatch.delenv("HTTPS_PROXY", raising=False)
    bus.queues["orders"] = Entity(waiting=2)
    assert (await client.metric(client.queue()), asked) == (2, [])


@pytest.mark.parametrize("login", ["me:hush#hush", "me:hush/hush", "me:12/hush", "me:12#hush"])
async def test_a_malformed_proxy_is_named_without_its_password(client, asked, monkeypatch, login):
    monkeypatch.setenv("https_proxy", os.environ["https_proxy"].replace("//", f"//{login}@"))
    with pytest.raises(grpc.RpcError, match="HTTPS_PROXY is no http or https URL") as error:
        await client.metric(client.queue())
    assert "hush" not in error.value.details()
