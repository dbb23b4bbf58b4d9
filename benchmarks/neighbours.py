"""For how long the oddest ScaledJobs hold the event loop. They run in the simulator."""

import asyncio
import contextlib
import io
import time
from unittest import mock

from benchmarks.figures import markdown
from scaler.config.file import parse_config
from scaler.control.settings import Settings
from tests.simulation.simulation import Simulation
from tests.simulation.workload import ScaledJob

CONFIG = {"budgets": {"root": {"resources": {"cpu": "100", "memory": "100Gi"}}}}
SHARE = {"share": "root", "warmJobs": 1}
CASES = {
    "40,000 metadata keys": {"keys": SHARE | {f"warmJob{n}": "1" for n in range(40_000)}},
    "`parallelism: -1`, the largest maximum": {
        "keys": SHARE,
        "parallelism": -1,
        "maximum": 2**31 - 1,
    },
    "`memory: 512m`, a million warm Jobs": {
        "keys": SHARE | {"warmJobs": 10**6},
        "requests": {"memory": "512m"},
        "maximum": 10**6,
    },
    "200 triggers with large patterns": {
        "more_triggers": [{"agentNamePattern": rf"\pL{{40}}{n}"} for n in range(199)]
    },
    "20,000 kinds of resource": {
        "keys": SHARE,
        "requests": {"cpu": "1"} | {f"a/b{n}": "1" for n in range(20_000)},
    },
}


def _longest_step(scaled_jobs: list[ScaledJob], builds: int = 0) -> float:
    """The longest that one callback of the event loop, or gathering the status, takes."""
    longest, run = 0.0, asyncio.Handle._run

    def timed(step):
        nonlocal longest
        began = time.perf_counter()
        step()
        longest = max(longest, time.perf_counter() - began)

    settings = Settings(config=parse_config(CONFIG), cluster_view=True)
    with (
        Simulation(scaled_jobs, settings) as sim,
        mock.patch.object(asyncio.Handle, "_run", lambda handle: timed(lambda: run(handle))),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        for number in range(builds):
            sim.organization.queue("git", f"other{number}")
        known = sim.organization.builds(sim.organization.pool)
        sim.organization.builds = lambda _: known
        # A call takes a turn of the loop of its own, as it does over gRPC.
        answer = sim.scaler.metric

        async def metric(call):
            await asyncio.sleep(0)
            return await answer(call)

        sim.scaler.metric = metric
        timed(sim.run(1).status)
    return longest


def _measure() -> str:
    rows = {
        name: _longest_step([ScaledJob("odd", keda_fault="quota", **fields)])
        for name, fields in CASES.items()
    }
    kinds = [ScaledJob(f"k{n}", {"demands": f"git,tool{n}"}) for n in range(300)]
    rows["2,000 unmatched kinds of build, 300 triggers"] = _longest_step(kinds, builds=2000)
    return markdown(
        ["Case", "Longest step"], [[name, f"{s * 1000:.0f} ms"] for name, s in rows.items()]
    )


async def measure() -> str:
    return await asyncio.to_thread(_measure)
