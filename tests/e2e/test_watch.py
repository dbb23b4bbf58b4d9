"""The watch against the real API server, through a relay that can fall silent or lose its place."""

import asyncio
import contextlib

import pytest

from scaler.cluster import kube as kube_module
from scaler.cluster.kube import KubeClient
from scaler.cluster.watcher import ClusterWatcher
from scaler.plan.scaled_job import Key
from tests.support.waiting import until


@pytest.fixture
async def watcher(site, plane, clock, monkeypatch):
    monkeypatch.setattr(kube_module, "WATCH_SECONDS", 2)
    flowing = asyncio.Event()
    flowing.set()

    async def relay(reader, writer):
        async def copy(source, sink):
            with contextlib.closing(sink), contextlib.suppress(OSError):
                while data := await source.read(65536):
                    if flowing.is_set():
                        sink.write(data)

        back = await asyncio.open_connection("127.0.0.1", plane.url.rpartition(":")[2])
        await asyncio.gather(copy(reader, back[1]), copy(back[0], writer))

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    path = plane.folder / "relayed.kubeconfig"
    path.write_text(
        plane.admin.read_text().replace(
            plane.url, f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        )
    )
    kube = KubeClient(path)
    watching = ClusterWatcher(kube, clock, [site.namespace])
    assert "not been listed" in watching.problem
    task = asyncio.create_task(watching.run())
    await site.api.apply(site.manifest("old", site.queue()))
    await until(
        lambda: list(watching.view.scaled_jobs) if not watching.problem else None,
        [Key(site.namespace, "old")],
    )
    yield watching, kube, flowing
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    await kube.close()
    server.close()


async def replace_scaled_job(site):
    await site.api.delete("ScaledJob", site.namespace, "old")
    await site.api.apply(site.manifest("new", site.queue()))


async def test_a_dead_watch_makes_the_view_stale_and_no_deletion_is_lost(site, watcher):
    watching, _, flowing = watcher
    flowing.clear()
    await replace_scaled_job(site)
    await until(lambda: watching.problem)
    flowing.set()
    await until(
        lambda: list(watching.view.scaled_jobs) if not watching.problem else None,
        [Key(site.namespace, "new")],
        60,
    )


async def test_after_410_it_lists_again(site, watcher, monkeypatch, log):
    watching, _, _ = watcher
    real, resumed = KubeClient.watch, asyncio.Event()

    async def from_long_ago(kube, path, params):
        if "scaledjobs" in path:
            monkeypatch.setattr(KubeClient, "watch", real)
            resumed.set()
            await replace_scaled_job(site)
            params = params | {"resourceVersion": "1"}
        async for line in real(kube, path, params):
            yield line

    monkeypatch.setattr(KubeClient, "watch", from_long_ago)
    await until(resumed.is_set)
    await until(lambda: list(watching.view.scaled_jobs), [Key(site.namespace, "new")])
    assert "HTTP 410" in log("the cluster view is stale; listing again")[0]["why"]
