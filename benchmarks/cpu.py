"""This benchmark measures how much CPU time the scaler needs for one poll.

100 triggers poll once a second, on a pool with 500 waiting builds and a Job for each build. The
scaler runs with and without a cluster view, and is compared with a gRPC server that answers constants.
"""

from statistics import median

from benchmarks import servers
from benchmarks.figures import markdown_table
from benchmarks.load import Triggers, run_polls
from scaler.clock import Clock
from scaler.demo.calls import pool_trigger
from tests.rig.api import Api
from tests.simulation.stand_ins.pipelines import Pipelines

TRIGGERS = 100
BUILDS = 500
INTERVAL_SECONDS = 1
ROUNDS_PER_SAMPLE = 8
SAMPLES = 8


async def measure() -> str:
    async with Pipelines(Clock()) as pipelines, servers.cluster_without_controllers() as api:
        triggers = await _populate(pipelines, api)
        async with (
            servers.constant_server() as baseline,
            servers.scaler(None) as without_cluster_view,
            servers.scaler(api) as with_cluster_view,
        ):
            servers_by_name = {
                servers.BASELINE: baseline,
                "this scaler, without a cluster view": without_cluster_view,
                "this scaler, with a cluster view": with_cluster_view,
            }
            samples_by_server = await _take_samples(servers_by_name, triggers)
    return _table(samples_by_server)


async def _populate(pipelines: Pipelines, api: Api) -> Triggers:
    """Create the builds, the ScaledJobs and the Jobs, and return the triggers to poll."""
    pool = pipelines.add_pool("builds")
    for index in range(BUILDS):
        pool.queue(f"tool{index % TRIGGERS}", "git")

    triggers = {}
    for index in range(TRIGGERS):
        name = f"kind{index}"
        triggers[name] = pool_trigger(pipelines, "builds") | {"demands": f"tool{index},git"}
        await servers.add_scaled_job(api, name, triggers[name], INTERVAL_SECONDS)

    await servers.a_few_at_once(
        servers.add_running_job(api, f"kind{index % TRIGGERS}", f"job{index}")
        for index in range(BUILDS)
    )
    return triggers


async def _take_samples(
    servers_by_name: dict[str, servers.Server], triggers: Triggers
) -> dict[str, list[float]]:
    """Warm up every server, and then return samples of its CPU milliseconds per poll."""
    for server in servers_by_name.values():
        await run_polls(server.grpc_address, triggers, interval=INTERVAL_SECONDS, rounds=2)

    # The servers take turns, so that a change in the machine's speed affects them alike.
    samples_by_server: dict[str, list[float]] = {name: [] for name in servers_by_name}
    for _ in range(SAMPLES):
        for name, server in servers_by_name.items():
            samples_by_server[name].append(await _cpu_ms_per_poll(server, triggers))
    return samples_by_server


async def _cpu_ms_per_poll(server: servers.Server, triggers: Triggers) -> float:
    cpu_seconds_at_start = server.cpu_seconds()
    polls = await run_polls(
        server.grpc_address, triggers, interval=INTERVAL_SECONDS, rounds=ROUNDS_PER_SAMPLE
    )
    assert all(poll.metric for poll in polls)
    cpu_seconds = server.cpu_seconds() - cpu_seconds_at_start
    return cpu_seconds / len(polls) * 1000


def _table(samples_by_server: dict[str, list[float]]) -> str:
    baseline_ms = median(samples_by_server[servers.BASELINE])
    rows = []
    for name, samples in samples_by_server.items():
        median_ms = median(samples)
        cpu_cell = f"{median_ms:.2f} ms ({min(samples):.2f} to {max(samples):.2f})"
        rows.append([name, cpu_cell, f"{median_ms / baseline_ms:.2f}"])
    return markdown_table(["Server", "CPU per poll, median (range)", "Against the baseline"], rows)
