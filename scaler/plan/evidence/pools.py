"""Adds what the latest readings of its pools show to what was known about a Job.

A reading shows only one moment, but the state of a Job also depends on its past. For example, a Job
whose agent is gone is spent if the agent has run a build, and stuck if it has not. So each plan
carries forward whether the Job's agent was ever online, and whether the agent ever had a build.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from matchers import Needs
from scaler.plan.evidence.departures import (
    Departures,
    ExitEvidence,
    classify_exit,
    follow_departures,
)
from scaler.plan.evidence.job_agents import JobId, JobInPool, find_job_agents
from scaler.plan.job import Job
from scaler.plan.reading import Reading
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.states import ObservedJob


class PoolEvidence(Struct, frozen=True):
    """A reading of a pool, with its agents matched to Jobs and the builds that have left it."""

    reading: Reading
    jobs_in_pool: Mapping[JobId, JobInPool]
    departures: Departures


def gather(
    pool: Reading, scaled_jobs: Sequence[ScaledJob], previous_departures: Departures | None
) -> PoolEvidence:
    """Return what a reading of a pool shows about the Jobs of the ScaledJobs that read the pool."""
    jobs_in_pool = find_job_agents(pool, scaled_jobs)
    builds_on_known_agents = {
        build.id
        for in_pool in jobs_in_pool.values()
        if in_pool.is_certain
        for build in in_pool.builds + in_pool.past_builds
    }
    departures = follow_departures(previous_departures, pool, builds_on_known_agents)
    return PoolEvidence(pool, jobs_in_pool, departures)


def with_agents(
    previous: ObservedJob | None,
    job: Job,
    scaled_job: ScaledJob,
    pools: Sequence[PoolEvidence],
    now: float,
) -> ObservedJob:
    """Return the previous observation of a Job, updated with the agents and builds that it has."""
    if previous is None:
        previous = ObservedJob(job, unchanged_since=now)

    online = previous.last_online
    had_build = previous.had_build
    # A pod that has started anew has a new agent, which has yet to come online.
    has_restarted = job.started_at is not None and job.started_at != previous.job.started_at
    online_since = None if has_restarted else previous.online_since

    in_pools = {}
    for pool in pools:
        in_pool = pool.jobs_in_pool.get((scaled_job.key, job.name))
        if in_pool is None:
            continue
        in_pools[pool.reading.id] = in_pool
        if in_pool.builds or in_pool.past_builds:
            had_build = True
        if in_pool.agents or in_pool.builds:
            if online_since is None:
                online_since = _came_online_at(in_pool, job, pool.reading.at)
            if in_pool.is_certain:
                online = (pool.reading.id, job.started_at or 0)

    is_pod_unchanged = (
        job.pending_since == previous.job.pending_since
        and job.started_at == previous.job.started_at
    )
    return replace(
        previous,
        job=job,
        unchanged_since=previous.unchanged_since if is_pod_unchanged else now,
        in_pools=in_pools,
        last_online=online,
        online_since=online_since,
        had_build=had_build,
        exit=previous.exit if job.ended_at == previous.job.ended_at else None,
    )


def _came_online_at(in_pool: JobInPool, job: Job, read_at: float) -> float:
    """Return the earliest time at which the Job's agent is known to have been online."""
    azure_times = [agent.status_since for agent in in_pool.agents]
    azure_times += [build.assigned_at for build in in_pool.builds]
    # Azure's times are more exact than the time of a poll. But an agent with a fixed name may still
    # have a time from an earlier Job.
    plausible_times = [time for time in azure_times if time and time >= job.created_at]
    return min([read_at, *plausible_times])


def with_exit(
    observed: ObservedJob, scaled_job: ScaledJob, pools: Sequence[PoolEvidence]
) -> ObservedJob:
    """Record whether a Job that ended without being seen with a build may still have run a build.

    This is decided once, as soon as all of the Job's pools have been read after its end.
    """
    job = observed.job
    if job.ended_at is None or observed.had_build or observed.exit is not None:
        return observed
    if not pools or any(job.may_have_ended_after(pool.reading.at) for pool in pools):
        return observed

    # The Job gets the benefit of the doubt if any of its pools leaves a doubt.
    exits = {_exit_in_pool(job, scaled_job, pool) for pool in pools}
    if ExitEvidence.DEPARTURE in exits:
        return replace(observed, exit=ExitEvidence.DEPARTURE)
    if ExitEvidence.UNWATCHED in exits:
        return replace(observed, exit=ExitEvidence.UNWATCHED)
    return replace(observed, exit=ExitEvidence.NO_DEPARTURE)


def _exit_in_pool(job: Job, scaled_job: ScaledJob, pool: PoolEvidence) -> ExitEvidence:
    def can_run(needs: Needs) -> bool:
        triggers = scaled_job.triggers[pool.reading.id]
        return any(trigger.matcher.could_match_running(needs) for trigger in triggers)

    return classify_exit(pool.departures, job.started_at or job.created_at, can_run)
