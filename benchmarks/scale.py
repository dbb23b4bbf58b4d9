"""This benchmark measures the scaler's memory, CPU and latency with 1,000 ScaledJobs.

The ScaledJobs poll every 5 s, and have 5,000 Jobs in a real API server. 900 of them share ten pools,
99 read a queue each, and one reads a list of 1,000 queues. The speed of a shared machine drifts within
minutes, so all rows are measured in three turns, and each turn measures the baseline again.
"""

import asyncio
import itertools
import json
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from statistics import median
from typing import NamedTuple

import httpx
from aiohttp import web

from benchmarks import servers
from benchmarks.figures import markdown_table, percentile
from benchmarks.load import NAMESPACE, Triggers, run_polls
from scaler.clock import Clock
from scaler.control.planner import HANDOVER_SECONDS
from scaler.demo.calls import pool_trigger
from tests.rig.api import Api
from tests.simulation.stand_ins.agent_pool import AgentPool
from tests.simulation.stand_ins.pipelines import Pipelines
from tests.simulation.stand_ins.service_bus import Entity, ServiceBus
from tests.simulation.stand_ins.stand_in import StandIn
from tests.support.trust import AUTHORITY

POOLS = 10
SCALED_JOBS_PER_POOL = 90
QUEUES = 1000
SINGLE_QUEUE_SCALED_JOBS = 99
JOBS_PER_SCALED_JOB = 5
INTERVAL_SECONDS = 5
ROUNDS = 6
TURNS = 3
SCRAPE_AFTER_SECONDS = 10

_NEW_JOB_NUMBERS = itertools.count()


class Figures(NamedTuple):
    """The figures of one row in one turn."""

    peak_mib: float
    cpu_cores: float
    median_call_seconds: float
    p99_call_seconds: float


async def measure() -> str:
    clock = Clock()
    async with (
        Pipelines(clock) as pipelines,
        ServiceBus(clock, AUTHORITY.issue("bus").server_context()) as bus,
        servers.cluster_without_controllers() as api,
    ):
        triggers = await _populate(api, pipelines, bus)
        _cache_replies(pipelines)
        _cache_replies(bus)

        # Triggers are polled in this order. Shuffling mixes the calls for different sources.
        shuffled_triggers = dict(random.Random(1).sample(list(triggers.items()), len(triggers)))
        turns = [await _measure_turn(api, shuffled_triggers) for _ in range(TURNS)]
    return _table(turns)


async def _populate(api: Api, pipelines: Pipelines, bus: ServiceBus) -> Triggers:
    """Create the queues, the pools, the ScaledJobs and their Jobs, and return the triggers."""
    triggers = _add_queues(bus)
    pools_by_scaled_job = {}
    for pool_index in range(POOLS):
        pool = pipelines.add_pool(f"pool{pool_index}")
        for index in range(SCALED_JOBS_PER_POOL):
            # A ScaledJob's name is also its demand, and one build with that demand waits.
            name = f"kind{index}-{pool.name}"
            pools_by_scaled_job[name] = pool
            triggers[name] = pool_trigger(pipelines, pool.name) | {"demands": name}
            pool.queue(name)

    await servers.a_few_at_once(
        _add_scaled_job_with_jobs(api, name, metadata, pools_by_scaled_job.get(name))
        for name, metadata in triggers.items()
    )
    return triggers


def _add_queues(bus: ServiceBus) -> Triggers:
    """Create the queues, each with a message in progress for every Job, and return the triggers."""
    bus.queues = {f"queue{index}": Entity(locked=JOBS_PER_SCALED_JOB) for index in range(QUEUES)}
    common_keys = {"connectionFromEnv": bus.connection_string(), "messageCount": "1"}
    triggers = {}
    for index in range(1, SINGLE_QUEUE_SCALED_JOBS + 1):
        triggers[f"queue{index}"] = common_keys | {"queueName": f"queue{index}"}
    regex_keys = {"queueName": "queue.*", "useRegex": "true", "operation": "max"}
    triggers["every-queue"] = common_keys | regex_keys
    return triggers


async def _add_scaled_job_with_jobs(
    api: Api, name: str, metadata: dict[str, str], pool: AgentPool | None
) -> None:
    """Create a ScaledJob and its Jobs. In a pool, the first agent is idle and the rest are busy."""
    await servers.add_scaled_job(api, name, metadata, INTERVAL_SECONDS)
    for index in range(JOBS_PER_SCALED_JOB):
        pod_name = await servers.add_running_job(api, name, f"{name}-{index}")
        if pool is None:
            continue
        agent = pool.register(pod_name, {name: ""})
        if index > 0:
            pool.start(pool.queue(name), agent)


def _cache_replies(stand_in: StandIn) -> None:
    """Make the stand-in render each reply only once.

    The work does not change, and rendering it for every request would take a core from the server.
    """
    original_reply = stand_in.reply
    replies_by_url: dict[str, web.Response] = {}

    async def reply(request: web.BaseRequest) -> web.Response:
        if request.path_qs not in replies_by_url:
            replies_by_url[request.path_qs] = await original_reply(request)
        cached = replies_by_url[request.path_qs]
        return web.Response(
            body=cached.body, status=cached.status, content_type=cached.content_type
        )

    stand_in.reply = reply


async def _measure_turn(api: Api, triggers: Triggers) -> dict[str, Figures]:
    """Measure every row of the table once, and return the figures by the name of the row."""
    await _recreate_scaled_jobs(api, triggers)
    async with servers.scaler(api) as server:
        without_budget = await _measure_server(server, triggers)

    budget_triggers = {name: metadata | {"share": "root"} for name, metadata in triggers.items()}
    await _recreate_scaled_jobs(api, budget_triggers)

    # The baseline runs between the two rows that have a goal, so it is close in time to both.
    async with servers.constant_server() as server:
        baseline = await _measure_server(server, budget_triggers)

    config_file = api.plane.folder / "config.yaml"
    config_file.write_text(json.dumps({"budgets": {"root": {"resources": {"cpu": 6000}}}}))
    async with servers.scaler(api, f"--config={config_file}") as server:
        # A scaler that has just become the leader keeps its budgets closed for this long.
        await asyncio.sleep(HANDOVER_SECONDS)
        with_budget = await _measure_server(server, budget_triggers)
        async with _adding_a_job_each_second(api, budget_triggers):
            with_new_jobs = await _measure_server(server, budget_triggers)

    return {
        servers.BASELINE: baseline,
        "this scaler": without_budget,
        "this scaler, all in one budget": with_budget,
        "the same, with a new Job each second": with_new_jobs,
    }


async def _recreate_scaled_jobs(api: Api, triggers: Triggers) -> None:
    """Give the ScaledJobs these triggers, without making their existing Jobs out of date."""
    await servers.a_few_at_once(
        servers.recreate_scaled_job(api, name, metadata, INTERVAL_SECONDS)
        for name, metadata in triggers.items()
    )


async def _measure_server(server: servers.Server, triggers: Triggers) -> Figures:
    # The first call of each trigger changes the plan, and the last of those plans is made in the
    # second round. The warm-up therefore takes two rounds.
    await run_polls(server.grpc_address, triggers, interval=INTERVAL_SECONDS, rounds=2)

    cpu_seconds_at_start = server.cpu_seconds()
    polling = asyncio.create_task(
        run_polls(server.grpc_address, triggers, interval=INTERVAL_SECONDS, rounds=ROUNDS)
    )
    memory_samples = []
    async with httpx.AsyncClient(timeout=30) as client:
        while True:
            await asyncio.wait([polling], timeout=1)
            if polling.done():
                break
            memory_samples.append(server.memory_mib())
            # Scrape the metrics once, as Prometheus would.
            if server.http_url and len(memory_samples) == SCRAPE_AFTER_SECONDS:
                response = await client.get(f"{server.http_url}/metrics")
                response.raise_for_status()
    polls = polling.result()
    assert all(poll.metric for poll in polls)

    call_seconds = []
    for poll in polls:
        call_seconds += [poll.spec_seconds, poll.metrics_seconds, poll.active_seconds]
    cpu_seconds = server.cpu_seconds() - cpu_seconds_at_start
    return Figures(
        peak_mib=max(memory_samples),
        cpu_cores=cpu_seconds / (INTERVAL_SECONDS * ROUNDS),
        median_call_seconds=percentile(call_seconds, 50),
        p99_call_seconds=percentile(call_seconds, 99),
    )


@asynccontextmanager
async def _adding_a_job_each_second(api: Api, triggers: Triggers) -> AsyncIterator[None]:
    """Add a Job every second, each time to another ScaledJob, and delete these Jobs at the end."""
    pod_names_by_job = {}
    stop: asyncio.Future[None] = asyncio.Future()

    async def add_jobs() -> None:
        for scaled_job_name in triggers:
            job_name = f"more-{next(_NEW_JOB_NUMBERS)}"
            pod_name = await servers.add_running_job(api, scaled_job_name, job_name)
            pod_names_by_job[job_name] = pod_name
            await asyncio.wait([stop], timeout=1)
            if stop.done():
                return

    adding = asyncio.create_task(add_jobs())
    try:
        yield
    finally:
        stop.set_result(None)
        await adding
        for job_name, pod_name in pod_names_by_job.items():
            await api.delete("Job", NAMESPACE, job_name)
            await api.delete("Pod", NAMESPACE, pod_name)


def _table(turns: list[dict[str, Figures]]) -> str:
    """Return a table with the highest memory of all turns, and the median of the other figures."""
    rows = []
    for name in turns[0]:
        peak_mib = max(turn[name].peak_mib for turn in turns)
        cpu_cores = median(turn[name].cpu_cores for turn in turns)
        median_call_seconds = median(turn[name].median_call_seconds for turn in turns)
        p99_call_seconds = median(turn[name].p99_call_seconds for turn in turns)
        row = [
            name,
            f"{peak_mib:.0f} MiB",
            f"{cpu_cores:.2f} cores",
            _cpu_ratio_cell(turns, name),
            f"{median_call_seconds * 1000:.1f} ms",
            f"{p99_call_seconds * 1000:.1f} ms",
        ]
        rows.append(row)
    heading = ["Server", "Peak memory", "CPU", "Ratio", "Median call", "99th percentile"]
    return markdown_table(heading, rows)


def _cpu_ratio_cell(turns: list[dict[str, Figures]], name: str) -> str:
    """Return the median and the range of a row's CPU, divided by the same turn's baseline."""
    if name == servers.BASELINE:
        return "1"
    ratios = [turn[name].cpu_cores / turn[servers.BASELINE].cpu_cores for turn in turns]
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
