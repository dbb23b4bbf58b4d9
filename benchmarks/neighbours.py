"""This benchmark measures for how long a ScaledJob with extreme settings can delay all others.

The scaler answers every trigger on one event loop, so no call is answered while a step of that loop
runs. Each case runs in the simulator, and reports its longest step.
"""

import asyncio
import contextlib
import io
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

from benchmarks.figures import markdown_table
from scaler.config.file import parse_config
from scaler.control.settings import Settings
from tests.simulation.simulation import Simulation
from tests.simulation.workload import ScaledJob

CONFIG = {"budgets": {"root": {"resources": {"cpu": "100", "memory": "100Gi"}}}}
KEYS_WITH_SHARE = {"share": "root", "warmJobs": 1}
EXTREME_SCALED_JOBS: dict[str, dict[str, Any]] = {
    "40,000 metadata keys": {
        "keys": KEYS_WITH_SHARE | {f"warmJob{index}": "1" for index in range(40_000)}
    },
    "`parallelism: -1`, the largest maximum": {
        "keys": KEYS_WITH_SHARE,
        "parallelism": -1,
        "maximum": 2**31 - 1,
    },
    "`memory: 512m`, a million warm Jobs": {
        "keys": KEYS_WITH_SHARE | {"warmJobs": 10**6},
        "requests": {"memory": "512m"},
        "maximum": 10**6,
    },
    "200 triggers with large patterns": {
        "more_triggers": [{"agentNamePattern": rf"\pL{{40}}{index}"} for index in range(199)]
    },
    "20,000 kinds of resource": {
        "keys": KEYS_WITH_SHARE,
        "requests": {"cpu": "1"} | {f"a/b{index}": "1" for index in range(20_000)},
    },
}
"""The fields of the simulated ScaledJob, by the title of the case."""


async def measure() -> str:
    # The simulator runs its own event loop, which cannot start in a thread that already has one.
    return await asyncio.to_thread(_measure_all_cases)


def _measure_all_cases() -> str:
    seconds_by_case = {}
    for title, fields in EXTREME_SCALED_JOBS.items():
        # With this fault the simulated KEDA creates no Jobs, however many the scaler asks for.
        scaled_job = ScaledJob("odd", keda_fault="quota", **fields)
        seconds_by_case[title] = _longest_step_seconds([scaled_job])

    scaled_jobs = [ScaledJob(f"k{index}", {"demands": f"git,tool{index}"}) for index in range(300)]
    seconds_by_case["2,000 unmatched kinds of build, 300 triggers"] = _longest_step_seconds(
        scaled_jobs, unmatched_builds=2000
    )

    rows = [[title, f"{seconds * 1000:.0f} ms"] for title, seconds in seconds_by_case.items()]
    return markdown_table(["Case", "Longest step"], rows)


def _longest_step_seconds(scaled_jobs: list[ScaledJob], unmatched_builds: int = 0) -> float:
    """Return the longest time that a callback of the event loop, or gathering the status, takes."""
    longest_seconds = 0.0
    run_callback = asyncio.Handle._run

    def time_step(step: Callable[..., object], *arguments: object) -> None:
        nonlocal longest_seconds
        started_at = time.perf_counter()
        step(*arguments)
        longest_seconds = max(longest_seconds, time.perf_counter() - started_at)

    settings = Settings(config=parse_config(CONFIG), cluster_view=True)
    with (
        Simulation(scaled_jobs, settings) as simulation,
        mock.patch.object(asyncio.Handle, "_run", lambda handle: time_step(run_callback, handle)),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        _queue_unmatched_builds(simulation, unmatched_builds)
        _give_each_call_its_own_step(simulation)
        simulation.run(1)
        time_step(simulation.status)
    return longest_seconds


def _queue_unmatched_builds(simulation: Simulation, count: int) -> None:
    """Queue builds that no ScaledJob can run, each with different demands."""
    organization = simulation.organization
    for index in range(count):
        organization.queue("git", f"other{index}")

    # Listing the builds is the simulated Azure's work, so it is done here, outside the timed steps.
    builds = organization.builds(organization.pool)
    organization.builds = lambda _pool: builds


def _give_each_call_its_own_step(simulation: Simulation) -> None:
    """Make every call start in a new step of the event loop, as a call over gRPC does."""
    original_metric = simulation.scaler.metric

    async def metric(call):
        await asyncio.sleep(0)
        return await original_metric(call)

    simulation.scaler.metric = metric
