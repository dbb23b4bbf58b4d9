"""Counts a ScaledJob's builds, waits and Job time, for the metrics.

A plan shows one moment, and the same build or Job appears in many plans. These counters are carried
from plan to plan, so that each is counted once. They start from 0 when a replica becomes the leader.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from scaler.plan.conditions.lost_builds import LostBuilds, RunningBuilds
from scaler.plan.job import Job
from scaler.plan.next_stage.state import NextStage
from scaler.plan.observe import Observation
from scaler.plan.reading import RunningBuild
from scaler.plan.states import ObservedJob, State

WAIT_BOUNDS = (5, 10, 20, 30, 45, 60, 90, 120, 180, 300, 600, 1200, 3600)
"""The upper bounds of the buckets in the histogram of waits, in seconds."""
WARM_SECONDS = 10
"""A build has found a warm agent if it was assigned this soon, to a Job that was there before it."""

_STATES = tuple(State)


class Totals(Struct, frozen=True, gc=False, rename="camel"):
    """`/status` shows this as `tally`, so the field names must not change."""

    waits: tuple[int, ...] = (0,) * (len(WAIT_BOUNDS) + 1)
    """The number of builds in each bucket of `WAIT_BOUNDS`, and then of those beyond the last."""
    wait_seconds: float = 0
    warm_builds: int = 0
    lost_builds: int = 0
    new_jobs: int = 0
    job_seconds: Mapping[State, float] = {}
    next_stage_spares_started: int = 0
    next_stage_spares_used: int = 0


class Counters(Struct, frozen=True, gc=False):
    counting_since: float
    """The previous leader has counted what happened before this time."""
    updated_at: float
    totals: Totals = Totals()
    counted_builds: frozenset[int] = frozenset()
    """The ids of the running builds that are in `totals` already."""
    counted_losses: frozenset[int] = frozenset()
    job_states: tuple[State, ...] = ()
    """The state of each unfinished Job at `updated_at`."""
    corrected_seconds: Mapping[State, float] = {}
    """The best estimate of the time in each state, up to `updated_at`. See `_corrected`."""

    def totals_at(self, now: float) -> Totals:
        return replace(self.totals, job_seconds=_seconds_to_show(self, _seconds_until(self, now)))


def count(
    previous: Counters,
    observation: Observation,
    pools: Sequence[RunningBuilds],
    lost_builds: LostBuilds,
    next_stage: NextStage,
    now: float,
) -> Counters:
    """Return the counters, updated with what one plan has observed."""
    jobs = observation.jobs + observation.finished
    new_builds = _new_builds(previous, jobs)
    counted_builds = previous.counted_builds.union(new_builds)
    if pools:
        # A build that has left its pool cannot be seen again, so its id is no longer needed.
        counted_builds = frozenset(
            build_id for build_id in counted_builds if any(build_id in pool.by_id for pool in pools)
        )

    new_jobs = sum(
        observed.job.name not in observation.previous.jobs
        and observed.job.created_at >= previous.counting_since
        for observed in jobs
    )
    new_losses = sum(
        build_id not in previous.counted_losses and condition.since >= previous.counting_since
        for build_id, condition in lost_builds.lost.items()
    )

    seconds = _seconds_until(previous, now)
    totals = replace(
        _with_builds(previous.totals, list(new_builds.values())),
        new_jobs=previous.totals.new_jobs + new_jobs,
        lost_builds=previous.totals.lost_builds + new_losses,
        job_seconds=_seconds_to_show(previous, seconds),
        next_stage_spares_started=previous.totals.next_stage_spares_started
        + next_stage.newly_started,
        next_stage_spares_used=previous.totals.next_stage_spares_used + next_stage.newly_used,
    )
    return Counters(
        counting_since=previous.counting_since,
        updated_at=now,
        totals=totals,
        counted_builds=counted_builds,
        counted_losses=frozenset(lost_builds.lost),
        job_states=tuple([observed.state for observed in observation.jobs]),
        corrected_seconds=_corrected(seconds, observation, now),
    )


def _new_builds(
    counters: Counters, jobs: Sequence[ObservedJob]
) -> dict[int, tuple[RunningBuild, Job]]:
    new_builds = {}
    for observed in jobs:
        for in_pool in observed.in_pools.values():
            for build in in_pool.builds + in_pool.past_builds:
                is_counted = build.id in counters.counted_builds
                if not is_counted and build.assigned_at >= counters.counting_since:
                    new_builds[build.id] = (build, observed.job)
    return new_builds


def _with_builds(totals: Totals, builds: Sequence[tuple[RunningBuild, Job]]) -> Totals:
    if not builds:
        return totals
    buckets = list(totals.waits)
    wait_seconds = totals.wait_seconds
    warm_builds = totals.warm_builds
    for build, job in builds:
        wait = max(0, build.assigned_at - build.queued_at)
        buckets[bisect_left(WAIT_BOUNDS, wait)] += 1
        wait_seconds += wait
        if wait <= WARM_SECONDS and job.created_at <= build.queued_at:
            warm_builds += 1
    return replace(totals, waits=tuple(buckets), wait_seconds=wait_seconds, warm_builds=warm_builds)


def _seconds_until(counters: Counters, now: float) -> dict[State, float]:
    """Return the time in each state, if every Job has stayed in its state since the last plan."""
    seconds = dict.fromkeys(_STATES, 0.0)
    seconds.update(counters.corrected_seconds)
    for state in counters.job_states:
        seconds[state] += now - counters.updated_at
    return seconds


def _corrected(
    seconds: Mapping[State, float], observation: Observation, now: float
) -> dict[State, float]:
    """Move the time since each change of state to the new state.

    A poll shows a change late. If an idle agent got a build 20 s before the poll, those 20 s have
    been counted as idle, and are moved to busy.
    """
    corrected = dict(seconds)
    for observed in observation.jobs:
        earlier = observation.previous.jobs.get(observed.job.name)
        if earlier is None or earlier.state is observed.state:
            continue
        if changed_at := _changed_at(observed, earlier):
            delay = min(max(0, now - changed_at), observation.scaled_job.polling_interval)
            corrected[earlier.state] -= delay
            corrected[observed.state] += delay
    return corrected


def _seconds_to_show(counters: Counters, seconds: Mapping[State, float]) -> dict[State, float]:
    """A Prometheus counter must never fall. After a correction it stands still for a while."""
    shown = counters.totals.job_seconds
    return {state: max(total, shown.get(state, 0)) for state, total in seconds.items()}


def _changed_at(observed: ObservedJob, earlier: ObservedJob) -> float | None:
    """Return when the Job really changed its state, or None if Azure does not say."""
    in_pools = observed.in_pools.values()
    if observed.state is State.IDLE and earlier.state is State.STARTING:
        online_times = (agent.status_since or 0 for pool in in_pools for agent in pool.agents)
        return max(online_times, default=None)
    return min((build.assigned_at for pool in in_pools for build in pool.builds), default=None)
