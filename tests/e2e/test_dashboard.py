"""Tests that the chart's Grafana dashboard shows true figures.

The metrics of two simulated hours are loaded into a real Prometheus, which then runs every query of
the dashboard. Each query must return data, and the first four panels must agree with what happened
in the simulation.
"""

import asyncio
import contextlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import httpx
import pytest

from scaler.api.metrics import render_metrics
from scaler.config.file import parse_config
from scaler.control.settings import Settings
from tests.rig.control_plane import free_port
from tests.rig.release import render
from tests.simulation.simulation import Simulation
from tests.simulation.stand_ins.stand_in import Fault
from tests.simulation.workload import Program, ScaledJob
from tests.support.commands import run
from tests.support.waiting import until

SIMULATED_MINUTES = 120
BUILDS_PER_BURST = 4


class Recording(NamedTuple):
    statuses: list
    """The scaler's status at the end of each minute."""
    builds: list
    idle_seconds: float
    """The total time for which agents were online without a build."""


def simulate():
    """Simulate a burst of builds every five minutes, for a ScaledJob with one warm Job."""
    agent = Program(node_seconds=(70, 70), register_seconds=(5, 5), work_seconds=(100, 300))
    scaled_jobs = [
        ScaledJob("agents", {"warmJobs": 1, "share": "root", "demands": "go"}, agent, interval=5),
        # These two exist so that the panels for forecasts and for failures have data too.
        ScaledJob("learning", {"targetWaitSeconds": 20, "demands": "x", "demandsMatch": "all"}),
        ScaledJob("crashing", {"share": "root"}, Program(fault="exit"), queue="orders"),
    ]
    config = parse_config({"budgets": {"root": {"resources": {"cpu": "50"}}}, "backoff": None})
    burst_minutes = range(5, SIMULATED_MINUTES - 10, 5)

    with Simulation(scaled_jobs, Settings(cluster_view=True, config=config)) as sim:
        sim.azure.queues["orders"].send(1)
        statuses = []
        builds = []
        for minute in range(SIMULATED_MINUTES):
            if minute in burst_minutes:
                builds += [sim.organization.queue() for _ in range(BUILDS_PER_BURST)]
            sim.run(60)
            statuses.append(sim.status())

        idle_seconds = sum(build.assigned_at - build.agent.created_at for build in builds)
        for remaining_agent in sim.organization.pool.agents.values():
            if remaining_agent.online:
                idle_seconds += sim.clock.now() - remaining_agent.created_at
    return Recording(statuses, builds, idle_seconds)


async def traffic_samples(client, pipelines):
    """Return the samples about calls and requests from a real server, as a simulation has none."""
    pipelines.fault = Fault(429)
    await client.error(client.agents())
    reply = await client.get("/metrics")
    return re.findall(r"^keda_azure_scaler_(?:upstream|call)_.*", reply.text, re.MULTILINE)


def as_open_metrics(statuses, constant_samples):
    """Return a scrape for each status, with timestamps, in the format that promtool imports."""
    lines = []
    for status in statuses:
        scrape = render_metrics(status).decode().splitlines() + constant_samples
        lines += [f"{line} {status.now:.0f}\n" for line in scrape if not line.startswith("#")]
    return "".join(lines) + "# EOF\n"


@contextlib.asynccontextmanager
async def running_prometheus(open_metrics, folder):
    """Run a Prometheus that holds these samples, and yield an HTTP client for it."""
    (folder / "scrapes").write_text(open_metrics)
    (folder / "config").write_text("{}")
    await run("promtool", "tsdb", "create-blocks-from", "openmetrics", "scrapes", cwd=folder)
    address = f"127.0.0.1:{free_port()}"
    flags = ("--config.file=config", "--storage.tsdb.path=data", f"--web.listen-address={address}")
    process = await asyncio.create_subprocess_exec("prometheus", *flags, cwd=folder)
    http = httpx.AsyncClient(base_url=f"http://{address}")

    async def is_ready():
        try:
            reply = await http.get("/-/ready")
        except httpx.TransportError:
            return False
        return reply.is_success

    try:
        await until(is_ready)
        yield http
    finally:
        await http.aclose()
        process.kill()
        await process.wait()


async def dashboard_panels():
    values = {"monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True}}
    manifests = await render("scaler", values)
    # The first ConfigMap holds the scaler's config file.
    config_maps = [manifest for manifest in manifests if manifest["kind"] == "ConfigMap"]
    (dashboard,) = config_maps[-1]["data"].values()
    return json.loads(dashboard)["panels"]


async def latest_values(prometheus, panel, statuses):
    """Return the latest value of each query of a panel. Fail if a query returns no data."""
    time_range = {"start": statuses[0].now, "end": statuses[-1].now, "step": 60}
    values = []
    for target in panel["targets"]:
        # Grafana would fill in these variables.
        query = target["expr"].replace("$namespace", ".*")
        query = query.replace("$__range", f"{SIMULATED_MINUTES}m")
        reply = await prometheus.get("/api/v1/query_range", params={"query": query, **time_range})
        series = reply.raise_for_status().json()["data"]["result"]
        assert series, f"no data for {query}"
        _timestamp, value = series[0]["values"][-1]
        values.append(float(value))
    return values


@pytest.mark.usefixtures("pool")
async def test_the_dashboard_shows_what_happened(tmp_path, client, pipelines):
    # A simulation runs its own event loop, so it needs another thread.
    with ThreadPoolExecutor() as threads:
        recording = threads.submit(simulate).result()
    open_metrics = as_open_metrics(recording.statuses, await traffic_samples(client, pipelines))
    panels = await dashboard_panels()

    async with running_prometheus(open_metrics, tmp_path) as prometheus:
        shown = [await latest_values(prometheus, panel, recording.statuses) for panel in panels]

    median_wait, p95_wait, _ = shown[0]
    (warm_fraction,) = shown[1]
    (idle_hours,) = shown[2]
    build_count, lost_count, _ = shown[3]

    # An agent takes 75 s to start, which falls in the histogram's bucket from 60 to 90 s.
    waits = sorted(build.assigned_at - build.queued_at for build in recording.builds)
    assert 60 < waits[len(waits) // 2] <= waits[-1] <= 90
    assert 60 < median_wait < p95_wait <= 90
    # The warm Job takes one build of each burst.
    assert warm_fraction == pytest.approx(1 / BUILDS_PER_BURST)
    assert idle_hours == pytest.approx(recording.idle_seconds / 3600, rel=0.05)
    assert build_count == pytest.approx(len(recording.builds), abs=1)
    assert lost_count == 0
