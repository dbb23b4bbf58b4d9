"""This module starts the servers whose CPU and memory the benchmarks measure.

So that nothing else disturbs the figures, a measured server gets the machine's last core for itself.
The module also starts a cluster that has only an API server, and fills it with ScaledJobs, Jobs and
pods. No controller runs in that cluster, so the objects stay exactly as they were created.
"""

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

BASELINE = "grpc.aio, answering constants"
"""The name of `constant_server` in the tables."""

_ALL_CORES = sorted(os.sched_getaffinity(0))
_SERVER_CORES = _ALL_CORES[-1:]
_OTHER_CORES = _ALL_CORES[:-1] or _ALL_CORES
_CONCURRENT_REQUESTS = 8
_POD_SPEC = {
    "restartPolicy": "Never",
    "containers": [
        {"name": "main", "image": "main", "resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}
    ],
}


class Server(NamedTuple):
    grpc_address: str
    process: psutil.Process
    http_url: str = ""
    """The URL is empty for the baseline, which serves no HTTP."""

    def cpu_seconds(self) -> float:
        times = self.process.cpu_times()
        return times.user + times.system

    def memory_mib(self) -> float:
        return self.process.memory_info().rss / 2**20


@asynccontextmanager
async def _run_on_server_core(*command: object) -> AsyncIterator[psutil.Process]:
    process = await asyncio.create_subprocess_exec(
        *map(str, command),
        stderr=DEVNULL,
        preexec_fn=lambda: os.sched_setaffinity(0, _SERVER_CORES),
    )
    try:
        yield psutil.Process(process.pid)
    finally:
        process.terminate()
        await process.wait()


@asynccontextmanager
async def constant_server() -> AsyncIterator[Server]:
    """Run the baseline, which is a gRPC server that answers constants."""
    address = f"127.0.0.1:{free_port()}"
    async with (
        _run_on_server_core(sys.executable, "-m", "benchmarks.constant_server", address) as process,
        grpc.aio.insecure_channel(address) as channel,
    ):
        await channel.channel_ready()
        yield Server(address, process)


@asynccontextmanager
async def scaler(api: Api | None, *flags: str) -> AsyncIterator[Server]:
    """Run the scaler, and wait until it answers. If `api` is None, it has no cluster view."""
    grpc_address = f"127.0.0.1:{free_port()}"
    http_address = f"127.0.0.1:{free_port()}"
    http_url = f"http://{http_address}"
    cluster_flag = f"--kubeconfig={api.plane.admin}" if api else "--alone"
    listen_flags = [f"--listen={grpc_address}", f"--http-listen={http_address}"]

    async def is_answering() -> bool:
        try:
            response = await client.get(f"{http_url}/status")
        except httpx.TransportError:
            return False
        return response.json()["notAnswering"] is None

    async with (
        _run_on_server_core(COMMAND, "serve", *listen_flags, cluster_flag, *flags) as process,
        httpx.AsyncClient() as client,
    ):
        await until(is_answering, seconds=120)
        yield Server(grpc_address, process, http_url)


@asynccontextmanager
async def cluster_without_controllers() -> AsyncIterator[Api]:
    """Run an API server, and yield a client for it.

    In the meantime this process and its children (the API server, the stand-ins and the load) keep
    off the measured server's core, unless the machine has only one.
    """
    os.sched_setaffinity(0, _OTHER_CORES)
    with (
        tempfile.TemporaryDirectory() as folder,
        ControlPlane(Path(folder), controllers=False) as control_plane,
    ):
        api = Api(control_plane)
        async with api.http:
            yield api
    os.sched_setaffinity(0, _ALL_CORES)


async def add_scaled_job(api: Api, name: str, metadata: dict[str, str], interval: int) -> None:
    """Create a ScaledJob with one trigger. `metadata` is what KEDA would send for that trigger."""
    # In a call, a key that ends in FromEnv holds the secret. In a manifest, it names a variable.
    manifest_metadata = dict(metadata)
    for key in metadata:
        if key.endswith("FromEnv"):
            manifest_metadata[key] = "VARIABLE"

    scaled_job = {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledJob",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {
            "pollingInterval": interval,
            "jobTargetRef": {"template": {"spec": _POD_SPEC}},
            "triggers": [{"type": "external", "metadata": manifest_metadata}],
        },
    }
    await api.apply(scaled_job)


async def recreate_scaled_job(api: Api, name: str, metadata: dict[str, str], interval: int) -> None:
    """Give a ScaledJob another trigger, and keep its generation at 1.

    An edit would raise the generation, and the scaler would take the existing Jobs for out of date.
    """
    await api.delete("ScaledJob", NAMESPACE, name)
    await add_scaled_job(api, name, metadata, interval)


async def add_running_job(api: Api, scaled_job_name: str, job_name: str) -> str:
    """Create a Job of the ScaledJob with a running pod, and return the name of the pod."""
    labels = {"scaledjob.keda.sh/name": scaled_job_name}
    annotations = {"scaledjob.keda.sh/generation": "1"}
    job_manifest = {
        "metadata": {"name": job_name, "labels": labels, "annotations": annotations},
        "spec": {"template": {"spec": _POD_SPEC}},
    }
    job = await api.create("Job", NAMESPACE, job_manifest)

    pod_name = f"{job_name}-bcdfg"
    job_uid = job["metadata"]["uid"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job_name, "uid": job_uid}
    pod_manifest = {
        "metadata": {"name": pod_name, "labels": labels, "ownerReferences": [owner]},
        "spec": _POD_SPEC,
    }
    await api.create("Pod", NAMESPACE, pod_manifest)
    await api.patch("Pod", NAMESPACE, f"{pod_name}/status", {"status": {"phase": "Running"}})
    return pod_name


async def a_few_at_once(steps: Iterable[Awaitable[object]]) -> None:
    """Await all steps, eight at a time, so that thousands do not reach the API server at once."""
    remaining_steps = iter(steps)

    async def work_through_steps() -> None:
        for step in remaining_steps:
            await step

    await asyncio.gather(*(work_through_steps() for _ in range(_CONCURRENT_REQUESTS)))
