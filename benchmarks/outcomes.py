"""Jobs, idle time, waits and requests on the real control plane. The sides of a case run at once."""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from benchmarks import chart
from benchmarks.cases import BUILT_IN, CASES, OURS, Case, Contestant, Side
from benchmarks.figures import markdown, percentile
from scaler.clock import Clock
from tests.rig.control_plane import OPERATOR, ControlPlane
from tests.rig.site import Site
from tests.simulation.stand_ins.pipelines import Pipelines
from tests.simulation.stand_ins.service_bus import ServiceBus
from tests.support.trust import AUTHORITY


class Result(NamedTuple):
    jobs: int
    idle_seconds: float
    waits: list[float]
    requests: int


async def _side(
    stack: AsyncExitStack, plane: ControlPlane, case: Case, contestant: Contestant, seed: int
) -> Side:
    clock = Clock()
    pipelines = await stack.enter_async_context(Pipelines(clock))
    bus = await stack.enter_async_context(
        ServiceBus(clock, AUTHORITY.issue("bus").server_context())
    )
    pool, sites = pipelines.add_pool("builds"), []
    for cluster in case.clusters:
        sites.append(await stack.enter_async_context(Site(plane, pipelines, pool, bus)))
        if contestant.ours:
            await sites[-1].install(
                clusterName=cluster, allowJobDeletion=True, config={"backoff": {}}
            )
    return Side(sites, contestant, seed)


async def _play(case: Case, side: Side) -> Result:
    await case.play(side)
    end, pool = time.time(), side.site.pool
    pods = [pod for site in side.sites for pod in site.pods.pods.values()]
    spans = [(pod.started_at, pod.busy_at or pod.ended_at or end) for pod in pods if pod.started_at]
    builds = [
        build for build in [*pool.history, *pool.requests.values()] if build.result != "canceled"
    ]
    taken = sorted(pod.busy_at for pod in pods if pod.busy_at)
    waits = [(build.assigned_at or end) - build.queued_at for build in builds]
    return Result(
        jobs=sum(site.created().total() for site in side.sites),
        idle_seconds=sum(max(0, stop - max(start, side.began)) for start, stop in spans),
        waits=waits + [at - sent for at, sent in zip(taken, side.sent, strict=False)],
        requests=side.requests - side.requests_before,
    )


async def run_case(plane: ControlPlane, case: Case) -> dict[str, list[Result]]:
    results = {contestant.name: [] for contestant in case.contestants}
    for seed in range(case.seeds):
        async with AsyncExitStack() as stack:
            sides = [await _side(stack, plane, case, each, seed) for each in case.contestants]
            played = await asyncio.gather(*(_play(case, side) for side in sides))
        for runs, result in zip(results.values(), played, strict=True):
            runs.append(result)
    return results


def row(title: str, side: str, runs: list[Result]) -> list[object]:
    waits = [wait for run in runs for wait in run.waits]
    fewest, most = min(run.jobs for run in runs), max(run.jobs for run in runs)
    return [
        title,
        side,
        fewest if fewest == most else f"{fewest} to {most}",
        f"{mean(run.idle_seconds for run in runs):.0f}",
        *((f"{mean(waits):.1f} s", f"{percentile(waits, 95):.1f} s") if waits else ("-", "-")),
        f"{mean(run.requests for run in runs):.0f}",
    ]


async def measure(chart_file: Path | None) -> str:
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as plane:
        results = {case.title: await run_case(plane, case) for case in CASES}
    if chart_file:
        chart.draw(chart_file, results, [BUILT_IN.name, OURS.name])
    rows = [
        row("" if number else title, side, runs)
        for title, sides in results.items()
        for number, (side, runs) in enumerate(sides.items())
    ]
    baseline = (
        "a real KEDA operator"
        if OPERATOR
        else "their rule, played by test code, as no operator was given"
    )
    heading = [
        "Case",
        "Trigger",
        "Jobs created",
        "Idle Job-seconds",
        "Mean wait",
        "95th percentile",
        "Requests to Azure",
    ]
    return f"The built-in triggers ran as {baseline}.\n\n{markdown(heading, rows)}"
