"""Memory and latency with 1,000 ScaledJobs that poll every 5 s, and 5,000 Jobs in the view."""

import asyncio
import itertools
import json
import random
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from statistics import median
from typing import NamedTuple

import httpx
from aiohttp import web

from benchmarks import servers
from benchmarks.figures import markdown, percentile
from benchmarks.load import NAMESPACE, Triggers, drive
from scaler.clock import Clock
from scaler.control.planner import HANDOVER_SECONDS
from scaler.demo.calls import pool_trigger
from tests.rig.api import Api
from tests.simulation.stand_ins.pipelines import Pipelines
from tests.simulation.stand_ins.service_bus import Entity, ServiceBus
from tests.simulation.stand_ins.stand_in import StandIn
from tests.support.trust import AUTHORITY

POOLS, KINDS, QUEUES, JOBS_EACH, INTERVAL, ROUNDS = 10, 90, 100, 5, 5, 6
TURNS = 5
"""A shared machine's speed drifts within minutes, so each turn has a baseline of its own."""

BASELINE = "grpc.aio, answering constants"
_NUMBERS = itertools.count()


class Figures(NamedTuple):
    mebibytes: float
    cores: float
    median: float
    tail: float


def _render_once(stand_in: StandIn) -> None:
    """The work does not change, and rendering it for each request would take a core from the server."""
    render, replies = stand_in.reply, {}

    async def reply(request: web.BaseRequest) -> web.Response:
        if request.path_qs not in replies:
            replies[request.path_qs] = await render(request)
        known = replies[request.path_qs]
        return web.Response(body=known.body, status=known.status, content_type=known.content_type)

    stand_in.reply = reply


@asynccontextmanager
async def _adding_jobs(api: Api, triggers: Triggers) -> AsyncIterator[None]:
    """One a second, each for another ScaledJob. They are deleted at the end."""
    added = {}

    async def add() -> None:
        for owner in triggers:
            job = f"more-{next(_NUMBERS)}"
            added[job] = await servers.add_running_job(api, owner, job)
            await asyncio.wait([stop], timeout=1)
            if stop.done():
                return

    stop, adding = asyncio.Future(), asyncio.create_task(add())
    try:
        yield
    finally:
        stop.set_result(None)
        await adding
        for job, pod in added.items():
            await api.delete("Job", NAMESPACE, job)
            await api.delete("Pod", NAMESPACE, pod)


async def _figures(server: servers.Server, triggers: Triggers) -> Figures:
    # Each trigger's first call changes the plan, and the last such plan falls in the second round.
    await drive(server.address, triggers, INTERVAL, 2)
    before, memory = server.cpu_seconds(), []
    driving = asyncio.create_task(drive(server.address, triggers, INTERVAL, ROUNDS))
    async with httpx.AsyncClient(timeout=30) as http:
        while not (await asyncio.wait([driving], timeout=1))[0]:
            memory.append(server.mebibytes())
            if server.url and len(memory) == 10:
                (await http.get(f"{server.url}/metrics")).raise_for_status()
    polls = driving.result()
    assert all(poll.metric for poll in polls)
    # A queue's metric always needs a new reading. A pool's sometimes does, and is counted anyway.
    metrics = [poll.metrics_seconds for poll in polls if "poolName" in triggers[poll.name]]
    calls = metrics + [
        seconds for poll in polls for seconds in (poll.spec_seconds, poll.active_seconds)
    ]
    cores = (server.cpu_seconds() - before) / (INTERVAL * ROUNDS)
    return Figures(max(memory), cores, percentile(calls, 50), percentile(calls, 99))


async def _turn(api: Api, triggers: Triggers) -> dict[str, Figures]:
    async def declare(triggers: Triggers) -> None:
        # The Jobs stay those of the present spec, as they would if it had always been this one.
        await servers.a_few_at_once(
            servers.renew(api, name, keys, INTERVAL) for name, keys in triggers.items()
        )

    rows = {}
    await declare(triggers)
    async with servers.constant_server("--uvloop") as server:
        rows["the baseline, on uvloop"] = await _figures(server, triggers)
    async with servers.scaler(api) as server:
        rows["this scaler"] = await _figures(server, triggers)
    triggers = {name: keys | {"share": "root"} for name, keys in triggers.items()}
    await declare(triggers)
    # Between the two rows that have a goal.
    async with servers.constant_server() as server:
        baseline = await _figures(server, triggers)
    config = api.plane.folder / "config.yaml"
    config.write_text(json.dumps({"budgets": {"root": {"resources": {"cpu": 6000}}}}))
    async with servers.scaler(api, f"--config={config}") as server:
        await asyncio.sleep(HANDOVER_SECONDS)
        rows["this scaler, all in one budget"] = await _figures(server, triggers)
        async with _adding_jobs(api, triggers):
            rows["the same, with a new Job each second"] = await _figures(server, triggers)
    return {BASELINE: baseline} | rows


def _table(turns: list[dict[str, Figures]]) -> str:
    def spread(ratios: Iterable[float], digits: int) -> str:
        ratios = list(ratios)
        return f"{median(ratios):.{digits}f} ({min(ratios):.{digits}f} to {max(ratios):.{digits}f})"

    def row(name: str) -> list[str]:
        pairs = [(turn[name], turn[BASELINE]) for turn in turns]
        usual = Figures(*map(median, zip(*(own for own, _ in pairs), strict=True)))
        is_baseline = name == BASELINE
        return [
            name,
            f"{max(own.mebibytes for own, _ in pairs):.0f} MiB",
            f"{usual.cores:.2f} cores",
            "1" if is_baseline else spread((own.cores / base.cores for own, base in pairs), 2),
            f"{usual.median * 1000:.1f} ms",
            f"{usual.tail * 1000:.1f} ms",
            "1" if is_baseline else spread((own.tail / base.tail for own, base in pairs), 1),
        ]

    return markdown(
        ["Server", "Peak memory", "CPU", "Ratio", "Median call", "99th percentile", "Ratio"],
        map(row, turns[0]),
    )


async def measure() -> str:
    clock = Clock()
    async with (
        Pipelines(clock) as pipelines,
        ServiceBus(clock, AUTHORITY.issue("bus").server_context()) as bus,
        servers.bare_cluster() as api,
    ):
        bus.queues = {f"queue{n}": Entity(locked=JOBS_EACH) for n in range(1000)}
        own = {"connectionFromEnv": bus.connection_string(), "messageCount": "1"}
        triggers = {f"queue{n}": own | {"queueName": f"queue{n}"} for n in range(1, QUEUES)}
        triggers["every-queue"] = own | {
            "queueName": "queue.*",
            "useRegex": "true",
            "operation": "max",
        }
        pools = {}
        for pool in (pipelines.add_pool(f"pool{n}") for n in range(POOLS)):
            for kind in range(KINDS):
                pools[name := f"kind{kind}-{pool.name}"] = pool
                triggers[name] = pool_trigger(pipelines, pool.name) | {"demands": name}
                pool.queue(name)

        async def populate(name: str) -> None:
            await servers.add_scaled_job(api, name, triggers[name], INTERVAL)
            for number in range(JOBS_EACH):
                pod = await servers.add_running_job(api, name, f"{name}-{number}")
                if pool := pools.get(name):
                    agent = pool.register(pod, {name: ""})
                    if number:
                        pool.start(pool.queue(name), agent)

        await servers.a_few_at_once(map(populate, triggers))
        _render_once(pipelines)
        _render_once(bus)
        triggers = dict(random.Random(1).sample(list(triggers.items()), len(triggers)))
        turns = [await _turn(api, triggers) for _ in range(TURNS)]
    return _table(turns)
