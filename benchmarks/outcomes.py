"""This benchmark compares what this scaler and KEDA's built-in triggers do with the same work.

It runs the cases of outcome_cases.py on a real Kubernetes control plane. For each case it reports
the Jobs created, their idle time, the waits and the requests to Azure. All variants of a case run at
the same time, so that a slow moment of the machine affects them alike.
"""

import asyncio
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import mean

from benchmarks.figures import markdown_table, percentile
from benchmarks.outcome_cases import CASES, Case, CaseResults, Result, Run, Variant
from benchmarks.outcome_chart import write_chart
from scaler.clock import Clock
from tests.rig.control_plane import OPERATOR, ControlPlane
from tests.rig.pods import Pod
from tests.rig.site import Site
from tests.simulation.stand_ins.pipelines import Pipelines
from tests.simulation.stand_ins.service_bus import ServiceBus
from tests.support.trust import AUTHORITY

HEADING = [
    "Case",
    "Trigger",
    "Jobs created",
    "Idle Job-seconds",
    "Mean wait",
    "95th percentile",
    "Requests to Azure",
]


async def measure(chart_file: Path | None) -> str:
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as control_plane:
        results_by_case = {case.title: await _run_case(control_plane, case) for case in CASES}
    if chart_file:
        write_chart(chart_file, results_by_case)

    if OPERATOR:
        introduction = "The built-in triggers ran as a real KEDA operator."
    else:
        introduction = "Test code simulated the built-in triggers, as KEDA_OPERATOR was not set."
    return f"{introduction}\n\n{_table(results_by_case)}"


async def _run_case(control_plane: ControlPlane, case: Case) -> CaseResults:
    case_results: CaseResults = {variant.name: [] for variant in case.variants}
    for seed in range(case.seed_count):
        print(f"Running: {case.title} ({seed + 1} of {case.seed_count})", file=sys.stderr)
        async with AsyncExitStack() as stack:
            runs = [
                await _set_up_run(stack, control_plane, case, variant, seed)
                for variant in case.variants
            ]
            results = await asyncio.gather(*(_run_script(case, run) for run in runs))
        for variant, result in zip(case.variants, results, strict=True):
            case_results[variant.name].append(result)
    return case_results


async def _set_up_run(
    stack: AsyncExitStack, control_plane: ControlPlane, case: Case, variant: Variant, seed: int
) -> Run:
    """Start the stand-ins for Azure and the clusters of one run. Closing `stack` stops them."""
    clock = Clock()
    pipelines = await stack.enter_async_context(Pipelines(clock))
    bus_tls = AUTHORITY.issue("bus").server_context()
    bus = await stack.enter_async_context(ServiceBus(clock, bus_tls))
    pool = pipelines.add_pool("builds")

    clusters = []
    for name in case.cluster_names:
        cluster = await stack.enter_async_context(Site(control_plane, pipelines, pool, bus))
        if variant.uses_this_scaler:
            await cluster.install(clusterName=name, allowJobDeletion=True, config={"backoff": {}})
        clusters.append(cluster)
    return Run(clusters, variant, seed)


async def _run_script(case: Case, run: Run) -> Result:
    await case.script(run)
    end = time.time()
    pods = [pod for cluster in run.clusters for pod in cluster.pods.pods.values()]
    return Result(
        jobs_created=sum(cluster.created().total() for cluster in run.clusters),
        idle_seconds=sum(_idle_seconds(pod, run.measuring_since, end) for pod in pods),
        waits=_build_waits(run, end) + _message_waits(run, pods),
        azure_requests=run.measured_requests(),
    )


def _idle_seconds(pod: Pod, start: float, end: float) -> float:
    """Return for how long the pod ran without work between `start` and `end`."""
    if not pod.started_at:
        return 0
    idle_from = max(pod.started_at, start)
    idle_until = pod.busy_at or pod.ended_at or end
    return max(0, idle_until - idle_from)


def _build_waits(run: Run, end: float) -> list[float]:
    """Return the waits of the builds that were not cancelled. A waiting build counts until `end`."""
    waits = []
    for build in [*run.pool.history, *run.pool.requests.values()]:
        if build.result != "canceled":
            waited_until = build.assigned_at or end
            waits.append(waited_until - build.queued_at)
    return waits


def _message_waits(run: Run, pods: list[Pod]) -> list[float]:
    """Return the waits of the messages that workers took, assuming the oldest is taken first."""
    take_times = sorted(pod.busy_at for pod in pods if pod.busy_at)
    pairs = zip(run.message_send_times, take_times, strict=False)
    return [taken_at - sent_at for sent_at, taken_at in pairs]


def _table(results_by_case: dict[str, CaseResults]) -> str:
    rows = []
    for title, case_results in results_by_case.items():
        for index, (variant_name, results) in enumerate(case_results.items()):
            case_cell = title if index == 0 else ""
            rows.append([case_cell, variant_name, *_figure_cells(results)])
    return markdown_table(HEADING, rows)


def _figure_cells(results: list[Result]) -> list[str]:
    fewest_jobs = min(result.jobs_created for result in results)
    most_jobs = max(result.jobs_created for result in results)
    jobs_cell = str(most_jobs) if fewest_jobs == most_jobs else f"{fewest_jobs} to {most_jobs}"

    waits = [wait for result in results for wait in result.waits]
    wait_cells = ["-", "-"]
    if waits:
        wait_cells = [f"{mean(waits):.1f} s", f"{percentile(waits, 95):.1f} s"]

    idle_seconds = mean(result.idle_seconds for result in results)
    azure_requests = mean(result.azure_requests for result in results)
    return [jobs_cell, f"{idle_seconds:.0f}", *wait_cells, f"{azure_requests:.0f}"]
