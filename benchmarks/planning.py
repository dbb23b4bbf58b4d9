"""This benchmark measures how long one plan takes, and how that time grows with the load.

It plans for 20 ScaledJobs and for 200, which share one pool and one budget. Each ScaledJob adds 50
waiting builds, 5 running Jobs and 10 Jobs of budget. Only the planning code runs, without any server.
"""

import random
import time
from statistics import median
from typing import NamedTuple

from benchmarks.figures import markdown_table
from matchers import Needs, parse_demands
from scaler.config.file import parse_config
from scaler.config.trigger import parse_trigger
from scaler.plan.cycle import plan
from scaler.plan.job import Job
from scaler.plan.memory import Memory
from scaler.plan.policy import JOBS, ONE, Policy
from scaler.plan.reading import PoolId, Reading, RunningBuild, WaitingBuild, group_by_needs
from scaler.plan.scaled_job import Key, ScaledJob
from scaler.plan.snapshot import Snapshot

SCALED_JOB_COUNTS = (20, 200)
SAMPLES = 31
SCALED_JOBS_PER_TEAM = 10

# These four numbers are for each ScaledJob.
WAITING_BUILDS = 50
BUDGET_JOBS = 10
RUNNING_JOBS = 5
BUSY_JOBS = 4

POOL = PoolId("acme", 1)
NOW = 10_000
JOB_SIZE = {"cpu": ONE, "memory": 2**30 * ONE, JOBS: ONE}


class Scenario(NamedTuple):
    """The inputs of a plan. They are prepared before the timing starts."""

    policy: Policy
    scaled_jobs: list[ScaledJob]
    running_builds: list[RunningBuild]
    waiting_builds: list[tuple[Needs, WaitingBuild]]


async def measure() -> str:
    scenarios = {count: _scenario(count) for count in SCALED_JOB_COUNTS}
    samples_by_count: dict[int, list[float]] = {count: [] for count in scenarios}
    for _ in range(SAMPLES):
        for count, scenario in scenarios.items():
            started_at = time.perf_counter()
            admitted_jobs = _plan_and_count_jobs(scenario)
            samples_by_count[count].append((time.perf_counter() - started_at) * 1000)
            # More builds wait than the budget allows, so a correct plan uses the whole budget.
            assert admitted_jobs == count * BUDGET_JOBS
    return _table(samples_by_count)


def _plan_and_count_jobs(scenario: Scenario) -> int:
    """Make one plan, and return how many Jobs would exist once KEDA has followed it."""
    waiting = group_by_needs(scenario.waiting_builds)
    reading = Reading(POOL, NOW, waiting, tuple(scenario.running_builds))
    snapshot = Snapshot(NOW, tuple(scenario.scaled_jobs), {POOL: reading}, scenario.policy)
    outcomes, _ = plan(snapshot, Memory())
    return sum(
        max(RUNNING_JOBS, outcome.decision.level) for outcome in outcomes.scaled_jobs.values()
    )


def _scenario(scaled_job_count: int) -> Scenario:
    scaled_jobs = [_scaled_job(index) for index in range(scaled_job_count)]
    running_builds = []
    for scaled_job in scaled_jobs:
        busy_jobs = scaled_job.jobs[:BUSY_JOBS]
        running_builds += [RunningBuild(id=0, needs=Needs(), agent=job.name) for job in busy_jobs]
    waiting_builds = _waiting_builds(scaled_job_count)
    return Scenario(_policy(scaled_job_count), scaled_jobs, running_builds, waiting_builds)


def _policy(scaled_job_count: int) -> Policy:
    """Return a budget with a share for each team, and within it a share for each ScaledJob."""
    team_shares = {}
    for team in range(scaled_job_count // SCALED_JOBS_PER_TEAM):
        member_shares = {
            f"s{member}": {"weight": str(member % 4 + 1)} for member in range(SCALED_JOBS_PER_TEAM)
        }
        team_shares[f"team{team}"] = {"weight": str(team % 3 + 1), "shares": member_shares}

    # There is CPU and memory for twice as many Jobs, so `jobs` is the limit that is reached.
    job_limit = scaled_job_count * BUDGET_JOBS
    resources = {"jobs": str(job_limit), "cpu": str(job_limit * 2), "memory": f"{job_limit * 2}Gi"}
    budgets = {"root": {"resources": resources, "shares": team_shares}}
    return parse_config({"budgets": budgets, "backoff": None}).policy


def _scaled_job(index: int) -> ScaledJob:
    name = f"k{index}"
    team, member = divmod(index, SCALED_JOBS_PER_TEAM)
    metadata = {
        "poolID": "1",
        "demands": f"tool{index},team{team},git",
        "share": f"root/team{team}/s{member}",
    }
    trigger = parse_trigger(metadata)

    jobs = []
    for job_index in range(RUNNING_JOBS):
        job_name = f"{name}-{job_index}"
        jobs.append(Job(job_name, 0, size=JOB_SIZE, pods=(job_name,), started_at=NOW - 60))
    return ScaledJob(
        Key("ci", name),
        settings=trigger.scaled_job_settings,
        size=JOB_SIZE,
        triggers={POOL: (trigger.source.settings,)},
        jobs=tuple(jobs),
    )


def _waiting_builds(scaled_job_count: int) -> list[tuple[Needs, WaitingBuild]]:
    """Return random builds, each of which one ScaledJob, one team or every ScaledJob can run."""
    generator = random.Random(1)
    builds = []
    for build_id in range(scaled_job_count * WAITING_BUILDS):
        index = generator.randrange(scaled_job_count)
        tool = f"tool{index}"
        team = f"team{index // SCALED_JOBS_PER_TEAM}"
        demands = generator.choice([[tool], [tool, "git"], [team], ["git"], []])
        queued_at = generator.uniform(0, NOW)
        builds.append((Needs(parse_demands(demands)), WaitingBuild(queued_at, build_id)))
    return builds


def _table(samples_by_count: dict[int, list[float]]) -> str:
    first_median_ms = median(samples_by_count[SCALED_JOB_COUNTS[0]])
    rows = []
    for count, samples in samples_by_count.items():
        row = [
            count,
            f"{count * WAITING_BUILDS:,}",
            f"{count * BUDGET_JOBS:,} Jobs",
            f"{median(samples):.1f} ms",
            f"{max(samples):.1f} ms",
            f"{median(samples) / first_median_ms:.1f}",
        ]
        rows.append(row)
    heading = ["ScaledJobs", "Waiting builds", "Budget", "Median", "Slowest", "Against the first"]
    return markdown_table(heading, rows)
