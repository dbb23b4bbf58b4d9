"""One plan for a large pool and budget, and one for a tenth of each."""

import random
import time
from collections.abc import Callable
from statistics import median

from benchmarks.figures import markdown
from matchers import Needs, parse_demands
from scaler.config.file import parse_config
from scaler.config.trigger import parse_trigger
from scaler.plan.cycle import plan
from scaler.plan.job import Job
from scaler.plan.memory import Memory
from scaler.plan.policy import JOBS, ONE
from scaler.plan.reading import PoolId, Reading, RunningBuild, WaitingBuild, group_by_needs
from scaler.plan.scaled_job import Key, ScaledJob
from scaler.plan.snapshot import Snapshot

POOL, NOW, REPEATS = PoolId("acme", 1), 10_000, 31
SIZE = {"cpu": ONE, "memory": 2**30 * ONE, JOBS: ONE}


def scenario(count: int) -> Callable[[], int]:
    """For each ScaledJob 50 waiting jobs and room for 10 Jobs, of which 5 run. Gives the Jobs admitted."""
    draw, teams = random.Random(1), count // 10
    shares = {
        f"team{team}": {
            "weight": str(team % 3 + 1),
            "shares": {f"s{n}": {"weight": str(n % 4 + 1)} for n in range(10)},
        }
        for team in range(teams)
    }
    resources = {
        "jobs": str(count * 10),
        "cpu": str(count * 20),
        "memory": f"{count * 20}Gi",
    }
    policy = parse_config(
        {"budgets": {"root": {"resources": resources, "shares": shares}}, "backoff": None}
    ).policy
    scaled_jobs, running = [], []
    for n in range(count):
        keys = {"demands": f"tool{n},team{n // 10},git", "share": f"root/team{n // 10}/s{n % 10}"}
        trigger = parse_trigger({"poolID": "1", **keys})
        jobs = tuple(
            Job(f"k{n}-{j}", 0, size=SIZE, pods=(f"k{n}-{j}",), started_at=NOW - 60)
            for j in range(5)
        )
        running += [RunningBuild(0, Needs(), job.name) for job in jobs[:4]]
        scaled_jobs.append(
            ScaledJob(
                Key("ci", f"k{n}"),
                settings=trigger.scaled_job_settings,
                size=SIZE,
                triggers={POOL: (trigger.source.settings,)},
                jobs=jobs,
            )
        )
    waiting = []
    for number in range(count * 50):
        n = draw.randrange(count)
        demands = draw.choice([[f"tool{n}"], [f"tool{n}", "git"], [f"team{n // 10}"], ["git"], []])
        waiting.append((Needs(parse_demands(demands)), WaitingBuild(draw.uniform(0, NOW), number)))

    def run() -> int:
        pool = Reading(POOL, NOW, group_by_needs(waiting), tuple(running))
        outcomes, _ = plan(Snapshot(NOW, tuple(scaled_jobs), {POOL: pool}, policy), Memory())
        return sum(max(5, outcome.decision.level) for outcome in outcomes.scaled_jobs.values())

    return run


async def measure() -> str:
    runs = {size: scenario(size) for size in (20, 200)}
    samples = {size: [] for size in runs}
    for _ in range(REPEATS):
        for size, run in runs.items():
            began = time.perf_counter()
            admitted = run()
            samples[size].append((time.perf_counter() - began) * 1000)
            assert admitted == size * 10
    return markdown(
        ["ScaledJobs", "Waiting builds", "Budget", "Median", "Slowest", "Against the first"],
        [
            [
                size,
                f"{size * 50:,}",
                f"{size * 10:,} Jobs",
                f"{median(ms):.1f} ms",
                f"{max(ms):.1f} ms",
                f"{median(ms) / median(samples[20]):.1f}",
            ]
            for size, ms in samples.items()
        ],
    )
