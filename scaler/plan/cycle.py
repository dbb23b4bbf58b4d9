"""Makes one plan: decides how many Jobs each ScaledJob of a group should have.

`plan` runs the steps that this package's docstring lists, and no step changes its arguments. For
example, a ScaledJob has one busy Job and one stuck Job (observe), and is given one waiting build
(assign). Its two builds need two Jobs and only one of its Jobs is usable, so one Job is missing.
KEDA counts the stuck Job too, so the ScaledJob asks for 2 + 1 = 3 Jobs (want). If its budget has
capacity for a third Job (admit), KEDA is told to have 3 Jobs and creates one (decide).
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from msgspec import Struct

from scaler.plan.assign.assignments import Assignment, assign
from scaler.plan.assign.overdue import add_overdue
from scaler.plan.budget.admit import admit
from scaler.plan.budget.claims import Admission
from scaler.plan.budget.shares import ShareUsage
from scaler.plan.decide import decide
from scaler.plan.decision import Decision
from scaler.plan.job_counts import count_jobs
from scaler.plan.memory import Memory, PoolMemory, ScaledJobMemory
from scaler.plan.next_stage.prewarm import Prewarmed, prewarm
from scaler.plan.next_stage.runs import Runs
from scaler.plan.next_stage.state import NextStage
from scaler.plan.observe import Observation, observe
from scaler.plan.parallel_jobs import ScaledJobWork, defer, measure_durations
from scaler.plan.removal.removable import Removable
from scaler.plan.scaled_job import Key
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import Cause
from scaler.plan.want import Want, want
from scaler.plan.warm.forecast_state import ForecastState
from scaler.plan.warm.history import MAX_START_TIMES
from scaler.plan.warm.learn import learn, start_times

_AssignmentsByKey: TypeAlias = Mapping[Key, tuple[Assignment, ...]]
"""For each ScaledJob, the items that it was given from each of its pools and queues."""

_NO_NEXT_STAGE = NextStage()


class ScaledJobPlan(Struct, frozen=True, gc=False):
    """The decision for one ScaledJob, and the results of the steps that led to the decision."""

    decision: Decision
    observation: Observation
    assignments: tuple[Assignment, ...]
    admission: Admission | None
    """What the ScaledJob's budget allows, or None if the ScaledJob has no budget."""
    error: str | None = None
    """If set, KEDA's calls for this ScaledJob fail with this message."""
    removable: tuple[Removable, ...] = ()
    """The Jobs that may be removed."""
    pending_unneeded_since: float | None = None
    """Since when the ScaledJob has had a pending Job that it does not need."""
    next_stage: NextStage = NextStage()

    @property
    def next_retry_at(self) -> float | None:
        """Return when the next retry is due, or None if the ScaledJob will not retry."""
        retries = self.observation.capacity.retries
        if retries is None or retries.retry_at is None:
            return None
        if self.admission is not None and self.admission.allowance.slows_retries:
            return retries.slow_retry_at
        return retries.retry_at


class GroupPlan(Struct, frozen=True):
    """The plan for each ScaledJob of a group, and the use of each share of the group's budgets."""

    scaled_jobs: Mapping[Key, ScaledJobPlan]
    shares: tuple[ShareUsage, ...]


def plan(snapshot: Snapshot, memory: Memory) -> tuple[GroupPlan, Memory]:
    """Return the plan for the snapshot's ScaledJobs, and the memory to pass to the next plan.

    The returned memory holds only the ScaledJobs and the pools of this snapshot.
    """
    observations, departures = observe(snapshot, memory)
    assignments = assign(snapshot, observations)
    forecasts = learn(snapshot, observations)

    # Where parallel jobs are limited, some builds are deferred and get no Job yet. A build that its
    # budget holds back needs no parallel job, so the budgets are asked once before deferring.
    build_durations = measure_durations(snapshot, memory)
    admissions_before_deferring: Mapping[Key, Admission] = {}
    with_deferred_builds: _AssignmentsByKey = {}
    if snapshot.policy.organizations:
        wants = _wants(observations, assignments, forecasts, {}, snapshot.now)
        admissions_before_deferring, _ = admit(snapshot, observations, wants)
        work = _work_of_scaled_jobs(observations, assignments, wants, admissions_before_deferring)
        with_deferred_builds = defer(snapshot, work, build_durations)
        assignments = {**assignments, **with_deferred_builds}

    assignments, wait_times = add_overdue(snapshot, observations, assignments, memory)
    next_stages, forecasts, runs = _prewarm(snapshot, memory, observations, assignments, forecasts)
    wants = _wants(observations, assignments, forecasts, next_stages, snapshot.now)
    admissions, shares = admit(snapshot, observations, wants)
    if with_deferred_builds:
        admissions = _revise(admissions_before_deferring, admissions, with_deferred_builds)

    plans = {}
    scaled_job_memories = {}
    for observation in observations:
        key = observation.scaled_job.key
        admission = admissions.get(key)
        next_stage = next_stages.get(key, _NO_NEXT_STAGE)
        decision, removable, pending_unneeded_since = decide(
            snapshot,
            observation,
            assignments[key],
            wants[key],
            admission,
            forecasts[key].spares,
            next_stage,
        )
        plans[key] = ScaledJobPlan(
            decision=decision,
            observation=observation,
            assignments=assignments[key],
            admission=admission,
            error=observation.capacity.never_fits_reason,
            removable=removable,
            pending_unneeded_since=pending_unneeded_since,
            next_stage=next_stage,
        )
        scaled_job_memories[key] = _remember(snapshot, plans[key], forecasts[key])

    pool_memories = {
        pool: PoolMemory(
            departures[pool],
            build_durations.get(pool),
            wait_times.get(pool, {}),
            runs.get(pool, Runs()),
        )
        for pool in departures
    }
    return GroupPlan(plans, shares), Memory(scaled_job_memories, pool_memories)


def _prewarm(
    snapshot: Snapshot,
    memory: Memory,
    observations: Sequence[Observation],
    assignments: _AssignmentsByKey,
    forecasts: Mapping[Key, ForecastState],
) -> Prewarmed:
    """Run the rule of `prewarmNextStage`, which must know how many Jobs would start without it."""
    if not any(scaled_job.settings.prewarm_next_stage for scaled_job in snapshot.scaled_jobs):
        return Prewarmed(next_stages={}, forecasts=forecasts, runs={})

    wants = _wants(observations, assignments, forecasts, {}, snapshot.now)
    levels = {key: wanted.level for key, wanted in wants.items()}
    for key, admission in admit(snapshot, observations, wants).admissions.items():
        levels[key] = min(levels[key], admission.allowance.level)
    return prewarm(snapshot, memory, observations, assignments, levels, forecasts)


def _wants(
    observations: Sequence[Observation],
    assignments: _AssignmentsByKey,
    forecasts: Mapping[Key, ForecastState],
    next_stages: Mapping[Key, NextStage],
    now: float,
) -> dict[Key, Want]:
    """Return how many Jobs each ScaledJob asks for, before its budget is considered."""
    wants = {}
    for observation in observations:
        scaled_job = observation.scaled_job
        key = scaled_job.key
        next_stage = next_stages.get(key, _NO_NEXT_STAGE)
        wants[key] = want(
            jobs_for_items=_jobs_for_items(observation, assignments[key]),
            existing=count_jobs(observation, assignments[key], now),
            settings=scaled_job.settings,
            minimum=scaled_job.minimum,
            maximum=scaled_job.maximum,
            spares=_jobs_for_spares(forecasts[key], next_stage, assignments[key]),
            now=now,
        )
    return wants


def _jobs_for_items(observation: Observation, assignments: Sequence[Assignment]) -> int:
    """Return the Jobs needed for the ScaledJob's items, both in progress and waiting."""
    if observation.scaled_job.keeps_only_warm_jobs:
        # Azure is unavailable, so no reading shows the builds in progress. A Job that was last seen
        # with a build must still count as needed, or the Job would be taken for a warm one.
        return sum(observed.cause is Cause.BUILD for observed in observation.jobs)
    return sum(assignment.jobs_needed for assignment in assignments)


def _jobs_for_spares(
    forecast: ForecastState, next_stage: NextStage, assignments: Sequence[Assignment]
) -> int:
    """Return the Jobs for both kinds of spares: 5 spares at 2 items per Job need 3 Jobs."""
    spares = next_stage.spares + (forecast.spares.count if forecast.spares else 0)
    items_per_job = min((assignment.load.items_per_job for assignment in assignments), default=1)
    return math.ceil(spares / items_per_job)


def _work_of_scaled_jobs(
    observations: Sequence[Observation],
    assignments: _AssignmentsByKey,
    wants: Mapping[Key, Want],
    admissions: Mapping[Key, Admission],
) -> list[ScaledJobWork]:
    """Return each ScaledJob with its items, and with the Jobs for items that its budget refuses."""
    work = []
    for observation in observations:
        key = observation.scaled_job.key
        admission = admissions.get(key)
        if admission is None:
            allowed_jobs = observation.scaled_job.maximum
        else:
            allowed_jobs = max(admission.allowance.level, observation.job_count)
        refused_jobs = max(0, wants[key].for_items - allowed_jobs)
        work.append(ScaledJobWork(observation, assignments[key], refused_jobs))
    return work


def _revise(
    before_deferring: Mapping[Key, Admission],
    after_deferring: Mapping[Key, Admission],
    with_deferred_builds: _AssignmentsByKey,
) -> dict[Key, Admission]:
    """Combine the two admissions of each ScaledJob.

    Deferring frees capacity in a budget, and only ScaledJobs without deferred builds may gain it.
    """
    return {
        key: before_deferring[key].revised(admission, may_rise=key not in with_deferred_builds)
        for key, admission in after_deferring.items()
    }


def _remember(
    snapshot: Snapshot, scaled_job_plan: ScaledJobPlan, forecast: ForecastState
) -> ScaledJobMemory:
    """Return what the next plan needs to know about one ScaledJob."""
    observation = scaled_job_plan.observation
    admission = scaled_job_plan.admission
    previous = observation.previous
    capacity = observation.capacity

    # A source that has no reading in this plan keeps its earlier entry in `unable`.
    unable = dict(previous.unable)
    without_job_since = {}
    for assignment in scaled_job_plan.assignments:
        unable[assignment.source] = assignment.unmet_requirements
        if assignment.without_job_since:
            without_job_since[assignment.source] = assignment.without_job_since

    # Only the limit on parallel jobs uses these start times.
    starts = previous.starts
    if snapshot.policy.organizations:
        starts = (*starts, *start_times(observation, snapshot))

    return ScaledJobMemory(
        generation=observation.scaled_job.generation,
        waiting_since=admission.waiting_since if admission else None,
        strikes=capacity.strikes,
        last_start_at=capacity.last_start_at,
        has_seen_agent=observation.has_seen_agent,
        newest_job_at=capacity.newest_job_at,
        messages=observation.messages,
        unable=unable,
        size=capacity.size,
        jobs={observed.job.name: observed for observed in observation.jobs + observation.finished},
        rounds=observation.workers.rounds,
        without_job_since=without_job_since,
        pending_unneeded_since=scaled_job_plan.pending_unneeded_since,
        expectations=capacity.expectations,
        forecast_state=forecast,
        next_stage=scaled_job_plan.next_stage,
        starts=starts[-MAX_START_TIMES:],
        first_seen_at=previous.first_seen_at or snapshot.now,
    )
