"""The processes that the cost benchmarks measure, and a cluster with nothing but an API server."""

import asyncio
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import DEVNULL
from typing import NamedTuple

import grpc
import httpx
import psutil

from benchmarks.load import NAMESPACE
from tests.rig.api import Api
from tests.rig.control_plane import ControlPlane, free_port
from tests.support.commands import COMMAND
from tests.support.waiting import until

_CORES = sorted(os.sched_getaffinity(0))
"""A server gets the last for itself."""
POD_SPEC = {
    "restartPolicy": "Never",
    "containers": [
        {"name": "main", "image": "main", "resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}
    ],
}


class Server(NamedTuple):
    address: str
    process: psutil.Process
    url: str = ""

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def mebibytes(self) -> float:
        return self.process.memory_info().rss / 2**20


@asynccontextmanager
async def _running(*argv: object) -> AsyncIterator[psutil.Process]:
    process = await asyncio.create_subprocess_exec(
        *map(str, argv), stderr=DEVNULL, preexec_fn=lambda: os.sched_setaffinity(0, _CORES[-1:])
    )
    try:
        yield psutil.Process(process.pid)
    finally:
        process.terminate()
        await process.wait()


@asynccontextmanager
async def constant_server(*flags: str) -> AsyncIterator[Server]:
    address = f"127.0.0.1:{free_port()}"
    async with (
        _running(sys.executable, "-m", "benchmarks.constant_server", address, *flags) as process,
        grpc.aio.insecure_channel(address) as channel,
    ):
        await channel.channel_ready()
        yield Server(address, process)


@asynccontextmanager
async def scaler(api: Api | None, *flags: str) -> AsyncIterator[Server]:
    address, http = (f"127.0.0.1:{free_port()}" for _ in range(2))
    view = f"--kubeconfig={api.plane.admin}" if api else "--alone"

    async def answering() -> bool:
        try:
            return (await client.get(f"http://{http}/status")).json()["notAnswering"] is None
        except httpx.TransportError:
            return False

    async with (
        _running(
            COMMAND, "serve", f"--listen={address}", f"--http-listen={http}", view, *flags
        ) as process,
        httpx.AsyncClient() as client,
    ):
        await until(answering, seconds=120)
        yield Server(address, process, f"http://{http}")


@asynccontextmanager
async def bare_cluster() -> AsyncIterator[Api]:
    """It, the stand-ins and the load keep off the server's core, if there is another."""
    os.sched_setaffinity(0, _CORES[:-1] or _CORES)
    with (
        tempfile.TemporaryDirectory() as folder,
        ControlPlane(Path(folder), controllers=False) as plane,
    ):
        api = Api(plane)
        async with api.http:
            yield api
    os.sched_setaffinity(0, _CORES)


async def add_scaled_job(api: Api, name: str, metadata: dict[str, str], interval: int) -> None:
    declared = {
        key: "VARIABLE" if key.endswith("FromEnv") else value for key, value in metadata.items()
    }
    spec = {
        "pollingInterval": interval,
        "jobTargetRef": {"template": {"spec": POD_SPEC}},
        "triggers": [{"type": "external", "metadata": declared}],
    }
    meta = {"name": name, "namespace": NAMESPACE}
    await api.apply(
        {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledJob", "metadata": meta, "spec": spec}
    )


async def renew(api: Api, name: str, metadata: dict[str, str], interval: int) -> None:
    """Change a ScaledJob's trigger, and leave its generation at 1."""
    await api.delete("ScaledJob", NAMESPACE, name)
    await add_scaled_job(api, name, metadata, interval)


async def add_running_job(api: Api, owner: str, name: str) -> str:
    """Returns its pod's name."""
    labels, marks = {"scaledjob.keda.sh/name": owner}, {"scaledjob.keda.sh/generation": "1"}
    meta = {"name": name, "labels": labels, "annotations": marks}
    job = await api.create(
        "Job", NAMESPACE, {"metadata": meta, "spec": {"template": {"spec": POD_SPEC}}}
    )
    parent = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
    meta = {"name": f"{name}-bcdfg", "labels": labels, "ownerReferences": [parent]}
    await api.create("Pod", NAMESPACE, {"metadata": meta, "spec": POD_SPEC})
    await api.patch("Pod", NAMESPACE, f"{meta['name']}/status", {"status": {"phase": "Running"}})
    return meta["name"]


async def a_few_at_once(work: Iterable[Awaitable[object]]) -> None:
    async def worker() -> None:
        for step in remaining:
            await step

    remaining = iter(work)
    await asyncio.gather(*(worker() for _ in range(8)))
