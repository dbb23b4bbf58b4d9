"""Avoids starting Jobs for builds that would only wait for one of Azure's parallel jobs.

An organization runs no more builds at once than it has parallel jobs, so further agents would idle.
Where the config file states `parallelJobs`, only the oldest waiting builds get a Job: as many as
there are free parallel jobs, plus as many as are likely to become free while a Job starts. The
younger builds are *deferred*, which means that they get no Job yet. Builds of public projects use
no parallel job, and are never deferred.
"""

import math
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scaler.plan.assign.assignments import Assignment
from scaler.plan.evidence.durations import Durations, follow_durations
from scaler.plan.memory import Memory
from scaler.plan.observe import Observation
from scaler.plan.policy import ParallelJobs
from scaler.plan.reading import PoolId, Reading, SourceId, WaitingBuild
from scaler.plan.scaled_job import DEFAULT_POLLING_INTERVAL, Key
from scaler.plan.settings import Load
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import State
from scaler.plan.warm.learn import mean_start_seconds


class ScaledJobWork(NamedTuple):
    """A ScaledJob with the work that was assigned to it, before any build is deferred."""

    observation: Observation
    assignments: tuple[Assignment, ...]
    held_back_jobs: int
    """How many of the Jobs for its items the ScaledJob cannot get, as when its budget is full."""

    @property
    def lead_seconds(self) -> float:
        """Return the usual time from a parallel job becoming free until a new agent is online."""
        start_seconds = mean_start_seconds(self.observation.previous.starts)
        return start_seconds + self.observation.scaled_job.polling_interval

    def is_late(self, now: float) -> bool:
        """Return whether a Job has been starting for over twice the usual time.

        This happens when nodes have run out, for example. Other ScaledJobs should then not wait.
        """
        return any(
            now - observed.job.created_at > 2 * self.lead_seconds
            for observed in self.observation.jobs
            if observed.state is State.STARTING
        )

    def has_waiting_builds(self, pools: Container[SourceId]) -> bool:
        return any(
            assignment.waiting and assignment.source in pools for assignment in self.assignments
        )


def parallel_jobs_are_used_up(snapshot: Snapshot, pool: Reading) -> bool:
    """Return whether the pool's organization is known to have no free parallel job."""
    if not isinstance(pool.id, PoolId):
        return False
    limit = snapshot.policy.organizations.get(pool.id.organization)
    if limit is None:
        return False
    return _parallel_jobs_in_use(snapshot, pool.id.organization) >= limit.count


def _parallel_jobs_in_use(snapshot: Snapshot, organization: str) -> int:
    """Count the running builds of private projects in the organization's pools that are read."""
    in_use = 0
    for reading in snapshot.readings.values():
        if _is_pool_of(organization, reading.id):
            in_use += sum(not build.public for build in reading.running)
    return in_use


def _is_pool_of(organization: str, source: SourceId) -> bool:
    return isinstance(source, PoolId) and source.organization == organization


def measure_durations(snapshot: Snapshot, memory: Memory) -> dict[SourceId, Durations]:
    """Return how long recent builds took, for each pool whose organization states `parallelJobs`."""
    durations: dict[SourceId, Durations] = {}
    for pool in snapshot.readings.values():
        if not isinstance(pool.id, PoolId):
            continue
        limit = snapshot.policy.organizations.get(pool.id.organization)
        if limit is None:
            continue

        polling_intervals = [
            scaled_job.polling_interval
            for scaled_job in snapshot.scaled_jobs
            if pool.id in scaled_job.triggers
        ]
        shortest_interval = min(polling_intervals, default=DEFAULT_POLLING_INTERVAL)
        previous = memory.of_pool(pool.id).durations
        durations[pool.id] = follow_durations(previous, pool, limit.count, shortest_interval)
    return durations


def defer(
    snapshot: Snapshot, claimants: Sequence[ScaledJobWork], durations: Mapping[SourceId, Durations]
) -> dict[Key, tuple[Assignment, ...]]:
    """Return new assignments for the ScaledJobs whose organizations have builds to defer."""
    new_assignments: dict[Key, tuple[Assignment, ...]] = {}
    for organization, limit in snapshot.policy.organizations.items():
        pools = [source for source in durations if _is_pool_of(organization, source)]
        waiting = [claimant for claimant in claimants if claimant.has_waiting_builds(pools)]
        if not waiting:
            continue

        free_parallel_jobs = max(0, limit.count - _parallel_jobs_in_use(snapshot, organization))
        build_seconds = [seconds for pool in pools for seconds in durations[pool].seconds]
        longest_lead = max(claimant.lead_seconds for claimant in waiting)
        allowed_builds = free_parallel_jobs + _jobs_ahead(limit, build_seconds, longest_lead)

        for claimant, competing_builds in _competing_builds(waiting, pools, snapshot.now):
            if len(competing_builds) <= allowed_builds:
                continue
            first_deferred = competing_builds[allowed_builds]
            key = claimant.observation.scaled_job.key
            # A ScaledJob may also have builds that were deferred for another organization.
            assignments = new_assignments.get(key, claimant.assignments)
            new_assignments[key] = tuple(
                _defer_from(assignment, first_deferred)
                if assignment.source in pools
                else assignment
                for assignment in assignments
            )
    return new_assignments


def _jobs_ahead(limit: ParallelJobs, build_seconds: Sequence[float], lead_seconds: float) -> int:
    """Return how many Jobs to start for builds that cannot have a parallel job yet.

    With 5 parallel jobs, builds of 30 s and a lead of 120 s, about 5 * 120 / 30 = 20 builds end
    while one Job starts. Builds end as if at random, so two standard deviations are added:
    20 + 2 * sqrt(20), which rounds up to 29.
    """
    if limit.start_ahead is not None:
        return limit.start_ahead
    if not build_seconds:
        return limit.count
    mean_build_seconds = sum(build_seconds) / len(build_seconds)
    builds_ending = limit.count * lead_seconds / mean_build_seconds
    return math.ceil(builds_ending + 2 * math.sqrt(builds_ending))


def _competing_builds(
    claimants: Sequence[ScaledJobWork], pools: Container[SourceId], now: float
) -> list[tuple[ScaledJobWork, list[WaitingBuild]]]:
    """Pair each ScaledJob with all builds that compete with its own for parallel jobs, oldest first.

    A late ScaledJob must hold up no other, so its builds appear only in its own list. With 4 builds
    allowed, a late ScaledJob gets Jobs for those of its builds that would be among the oldest 4.
    The other ScaledJobs get their 4 Jobs as if the late ScaledJob were not there.
    """
    on_time_builds = []
    late_builds = {}
    for index, claimant in enumerate(claimants):
        builds = _builds_that_can_get_a_job(claimant, pools)
        if claimant.is_late(now):
            late_builds[index] = builds
        else:
            on_time_builds += builds
    on_time_builds.sort()

    pairs = []
    for index, claimant in enumerate(claimants):
        if index in late_builds:
            pairs.append((claimant, sorted(on_time_builds + late_builds[index])))
        else:
            pairs.append((claimant, on_time_builds))
    return pairs


def _builds_that_can_get_a_job(
    claimant: ScaledJobWork, pools: Container[SourceId]
) -> list[WaitingBuild]:
    """Return the waiting builds that need a parallel job and for which the ScaledJob can have a Job.

    A build that cannot get a Job anyway must not keep a younger build from getting one.
    """
    builds = []
    for assignment in claimant.assignments:
        if assignment.source not in pools:
            continue

        # The activation threshold applies to all items, and not only to those that have capacity.
        needed_jobs = assignment.load.jobs_for(assignment.items)
        load_without_threshold = Load(assignment.load.items_per_job)
        items_with_capacity = assignment.items - assignment.without_capacity
        possible_jobs = load_without_threshold.jobs_for(items_with_capacity)
        jobs = min(needed_jobs, possible_jobs) - claimant.held_back_jobs

        # However many builds a Job is started for, its agent runs only one build at a time.
        jobs_for_waiting_builds = max(0, jobs - assignment.in_progress)
        oldest_builds = assignment.builds()[:jobs_for_waiting_builds]
        builds += [build for build, _ in oldest_builds if not build.public]
    return builds


def _defer_from(assignment: Assignment, first_deferred: WaitingBuild) -> Assignment:
    """Return the assignment with this build and all younger builds deferred."""
    assignment = replace(assignment, first_deferred=first_deferred)
    deferred_count = sum(assignment.is_deferred(build) for build, _ in assignment.builds())
    return replace(assignment, deferred=min(deferred_count, assignment.waiting))
