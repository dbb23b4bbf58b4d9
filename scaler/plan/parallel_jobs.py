"""Keeps Jobs from being started for builds that would only wait for one of Azure's parallel jobs.

Of an organization's waiting builds, the oldest that can get a Job are allowed one: as many as
there are free parallel jobs, and as many more as are likely to become free while a Job starts. The
builds after them are **deferred**.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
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
from scaler.plan.warm.learn import mean_start


class Claimant(NamedTuple):
    """A ScaledJob, as the cycle has it before any build is deferred."""

    observation: Observation
    assignments: tuple[Assignment, ...]
    refused: int
    """The Jobs for its items that its budget holds back."""

    @property
    def lead(self) -> float:
        """From a parallel job becoming free to an agent being online for it."""
        return (
            mean_start(self.observation.previous.starts)
            + self.observation.scaled_job.polling_interval
        )

    def is_late(self, now: float) -> bool:
        """Whether its Jobs take so long, as when nodes have run out, that nobody should wait for them."""
        starting = (each.job for each in self.observation.jobs if each.state is State.STARTING)
        return any(now - job.created_at > 2 * self.lead for job in starting)


def are_used_up(snapshot: Snapshot, pool: Reading) -> bool:
    """Return whether the pool's organization is known to have no free parallel job."""
    if not isinstance(pool.id, PoolId):
        return False
    limit = snapshot.policy.organizations.get(pool.id.organization)
    return limit is not None and _in_use(snapshot, pool.id.organization) >= limit.count


def _in_use(snapshot: Snapshot, organization: str) -> int:
    return sum(
        not build.public
        for pool in snapshot.readings.values()
        if isinstance(pool.id, PoolId) and pool.id.organization == organization
        for build in pool.running
    )


def measure_durations(snapshot: Snapshot, memory: Memory) -> dict[SourceId, Durations]:
    """Follow the builds of every pool whose organization has a limit."""
    durations: dict[SourceId, Durations] = {}
    for pool in snapshot.readings.values():
        if isinstance(pool.id, PoolId) and pool.id.organization in snapshot.policy.organizations:
            limit = snapshot.policy.organizations[pool.id.organization]
            intervals = (f.polling_interval for f in snapshot.scaled_jobs if pool.id in f.triggers)
            interval = min(intervals, default=DEFAULT_POLLING_INTERVAL)
            previous = memory.of_pool(pool.id).durations
            durations[pool.id] = follow_durations(previous, pool, limit.count, interval)
    return durations


def defer(
    snapshot: Snapshot, claimants: Sequence[Claimant], pools: Mapping[SourceId, Durations]
) -> dict[Key, tuple[Assignment, ...]]:
    """The assignments of the ScaledJobs that have builds to defer."""
    changed: dict[Key, tuple[Assignment, ...]] = {}
    for name, limit in snapshot.policy.organizations.items():
        own = {
            pool: durations
            for pool, durations in pools.items()
            if isinstance(pool, PoolId) and pool.organization == name
        }
        waiting = [
            c for c in claimants if any(p.waiting and p.source in own for p in c.assignments)
        ]
        if not waiting:
            continue
        free = max(0, limit.count - _in_use(snapshot, name))
        seconds = [duration for pool in own.values() for duration in pool.seconds]
        allowed = free + _jobs_ahead(limit, seconds, max(c.lead for c in waiting))
        lines = [(c, c.is_late(snapshot.now), list(_can_get_a_job(c, own))) for c in waiting]
        on_time = sorted(build for _, is_late, builds in lines if not is_late for build in builds)
        for claimant, is_late, builds in lines:
            # With 4 allowed, a late ScaledJob gets Jobs for those of its builds that would be among
            # the oldest 4. The others get their 4 as if it were not there.
            line, key = (
                sorted(on_time + builds) if is_late else on_time,
                claimant.observation.scaled_job.key,
            )
            if len(line) > allowed:
                changed[key] = tuple(
                    _deferring(part, line[allowed]) if part.source in own else part
                    for part in changed.get(key, claimant.assignments)
                )
    return changed


def _jobs_ahead(limit: ParallelJobs, durations: Sequence[float], lead: float) -> int:
    """Return how many Jobs to start for builds that cannot have a parallel job yet.

    With 5 parallel jobs, builds of 30 s and a lead of 120 s, about 20 builds end while one Job
    starts. They end as if at random, so two standard deviations are added, which makes 29.
    """
    if limit.start_ahead is not None:
        return limit.start_ahead
    if not durations:
        return limit.count
    mean_duration = sum(durations) / len(durations)
    builds_ending = limit.count * lead / mean_duration
    return math.ceil(builds_ending + 2 * math.sqrt(builds_ending))


def _can_get_a_job(claimant: Claimant, pools: Mapping[PoolId, object]) -> Iterator[WaitingBuild]:
    for part in claimant.assignments:
        if part.source in pools:
            # However many builds a Job is started for, its agent runs one at a time.
            jobs = Load(part.load.items_per_job).jobs_for(part.items - part.without_capacity)
            jobs = min(jobs, part.load.jobs_for(part.items)) - claimant.refused
            builds = part.builds()[: max(0, jobs - part.in_progress)]
            yield from (build for build, _ in builds if not build.public)


def _deferring(part: Assignment, first_deferred: WaitingBuild) -> Assignment:
    part = replace(part, first_deferred=first_deferred)
    deferred = sum(part.is_deferred(build) for build, _ in part.builds())
    return replace(part, deferred=min(deferred, part.waiting))
