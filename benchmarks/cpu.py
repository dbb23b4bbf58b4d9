"""CPU per poll, with 100 triggers on a pool of 500 waiting jobs."""

from contextlib import AsyncExitStack
from statistics import median

from benchmarks import servers
from benchmarks.figures import markdown
from benchmarks.load import Triggers, drive
from scaler.clock import Clock
from scaler.demo.calls import pool_trigger
from tests.simulation.stand_ins.pipelines import Pipelines

TRIGGERS, JOBS, SECONDS, REPEATS = 100, 500, 8, 3


async def _cpu_per_poll(server: servers.Server, triggers: Triggers) -> float:
    before = server.cpu_seconds()
    polls = await drive(server.address, triggers, 1, SECONDS)
    assert all(poll.metric for poll in polls)
    return (server.cpu_seconds() - before) / len(polls)


async def measure() -> str:
    async with AsyncExitStack() as stack:
        pipelines = await stack.enter_async_context(Pipelines(Clock()))
        api = await stack.enter_async_context(servers.bare_cluster())
        pool = pipelines.add_pool("builds")
        triggers = {
            f"kind{n}": pool_trigger(pipelines, "builds") | {"demands": f"tool{n},git"}
            for n in range(TRIGGERS)
        }
        for number in range(JOBS):
            pool.queue(f"tool{number % TRIGGERS}", "git")
        for name, metadata in triggers.items():
            await servers.add_scaled_job(api, name, metadata, 1)
        await servers.a_few_at_once(
            servers.add_running_job(api, f"kind{n % TRIGGERS}", f"job{n}") for n in range(JOBS)
        )
        sides = {
            "grpc.aio, answering constants": await stack.enter_async_context(
                servers.constant_server()
            ),
            "this scaler, alone": await stack.enter_async_context(servers.scaler(None)),
            "this scaler, with a cluster view": await stack.enter_async_context(
                servers.scaler(api)
            ),
        }
        samples = {name: [] for name in sides}
        for server in sides.values():
            await drive(server.address, triggers, 1, 2)
        for _ in range(REPEATS):
            for name, server in sides.items():
                samples[name].append(await _cpu_per_poll(server, triggers) * 1000)
    baseline = median(next(iter(samples.values())))
    return markdown(
        ["Server", "CPU per poll, median (range)", "Against the baseline"],
        [
            [
                name,
                f"{median(ms):.2f} ms ({min(ms):.2f} to {max(ms):.2f})",
                f"{median(ms) / baseline:.2f}",
            ]
            for name, ms in samples.items()
        ],
    )
