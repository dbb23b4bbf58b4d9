"""Tests that the scaler's view of the cluster recovers from a broken watch.

A `ClusterWatcher` runs in this process against the real API server. While its watch is broken, the
test replaces the ScaledJob `old` with `new`. Afterwards the view must show only `new`.
"""

import asyncio
from functools import partial

import pytest

from scaler.cluster import kube as kube_module
from scaler.cluster.kube import KubeClient
from scaler.cluster.watcher import ClusterWatcher
from scaler.plan.scaled_job import Key
from tests.rig.control_plane import ADMIN_TOKEN
from tests.rig.proxy import relay
from tests.support.waiting import until


@pytest.fixture
def network_is_up():
    """While this event is clear, all data between the watcher and the API server is lost."""
    event = asyncio.Event()
    event.set()
    return event


@pytest.fixture
async def kube(plane, network_is_up):
    """A client that reaches the API server through a relay which obeys `network_is_up`."""
    forward = partial(relay, port=plane.port, is_up=network_is_up.is_set)
    server = await asyncio.start_server(forward, "127.0.0.1", 0)
    url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    client = KubeClient(plane.write_kubeconfig("relayed", ADMIN_TOKEN, "default", url))
    yield client
    await client.close()
    server.close()


@pytest.fixture
async def watcher(site, kube, clock, monkeypatch):
    """A running watcher that has seen the ScaledJob `old`, and renews its watches every 2 s."""
    monkeypatch.setattr(kube_module, "WATCH_SECONDS", 2)
    cluster_watcher = ClusterWatcher(kube, clock, [site.namespace])
    assert "not been listed" in cluster_watcher.problem

    task = asyncio.create_task(cluster_watcher.run())
    await site.api.apply(site.manifest("old", site.queue()))
    await until(lambda: current_scaled_jobs(cluster_watcher), [Key(site.namespace, "old")])
    yield cluster_watcher
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


def current_scaled_jobs(watcher):
    """Return the keys of the ScaledJobs in the view, or None while the view is stale."""
    if watcher.problem:
        return None
    return list(watcher.view.scaled_jobs)


async def replace_old_with_new(site):
    await site.api.delete("ScaledJob", site.namespace, "old")
    await site.api.apply(site.manifest("new", site.queue()))


async def test_a_silent_watch_makes_the_view_stale_and_no_deletion_is_lost(
    site, watcher, network_is_up
):
    network_is_up.clear()
    await replace_old_with_new(site)
    await until(lambda: watcher.problem)

    network_is_up.set()

    await until(lambda: current_scaled_jobs(watcher), [Key(site.namespace, "new")], seconds=60)


async def test_the_watcher_lists_again_after_http_410(site, watcher, monkeypatch, log):
    real_watch = KubeClient.watch
    watch_was_renewed = asyncio.Event()

    async def watch_once_from_an_expired_version(kube, path, params):
        if "scaledjobs" in path:
            monkeypatch.setattr(KubeClient, "watch", real_watch)
            watch_was_renewed.set()
            await replace_old_with_new(site)
            params = params | {"resourceVersion": "1"}
        async for line in real_watch(kube, path, params):
            yield line

    monkeypatch.setattr(KubeClient, "watch", watch_once_from_an_expired_version)
    await until(watch_was_renewed.is_set)
    await until(lambda: list(watcher.view.scaled_jobs), [Key(site.namespace, "new")])

    warnings = log("the cluster view is stale; listing again")
    assert "HTTP 410" in warnings[0]["why"]
