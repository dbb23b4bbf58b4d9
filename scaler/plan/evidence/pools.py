"""Adds what the readings of its pools show to what was known of a Job."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from matchers import Needs
from scaler.plan.evidence.departures import Departures, Exit, follow_departures, judge_exit
from scaler.plan.evidence.job_agents import JobId, JobInPool, find_job_agents
from scaler.plan.job import Job
from scaler.plan.reading import Reading
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.states import ObservedJob


class PoolEvidence(Struct, frozen=True):
    reading: Reading
    in_pools: Mapping[JobId, JobInPool]
    departures: Departures


def gather(
    pool: Reading, scaled_jobs: Sequence[ScaledJob], before: Departures | None
) -> PoolEvidence:
    in_pools = find_job_agents(pool, scaled_jobs)
    builds = {
        b.id for tie in in_pools.values() if tie.certain for b in tie.builds + tie.past_builds
    }
    return PoolEvidence(pool, in_pools, follow_departures(before, pool, builds))


def with_ties(
    last: ObservedJob | None,
    job: Job,
    scaled_job: ScaledJob,
    pools: Sequence[PoolEvidence],
    now: float,
) -> ObservedJob:
    last = last or ObservedJob(job, unchanged_since=now)
    in_pools, online, worked = {}, last.online, last.worked
    online_since = last.online_since if job.started_at in (last.job.started_at, None) else None
    for pool in pools:
        if tie := pool.in_pools.get((scaled_job.key, job.name)):
            in_pools[pool.reading.id] = tie
            worked |= bool(tie.builds or tie.past_builds)
            if online_since is None and (tie.agents or tie.builds):
                online_since = _came_online_at(tie, job, pool.reading.at)
            if tie.certain and (tie.agents or tie.builds):
                online = (pool.reading.id, job.started_at or 0)
    is_same = job.pending_since == last.job.pending_since and job.started_at == last.job.started_at
    return replace(
        last,
        job=job,
        unchanged_since=last.unchanged_since if is_same else now,
        in_pools=in_pools,
        online=online,
        online_since=online_since,
        worked=worked,
        exit=last.exit if job.ended_at == last.job.ended_at else None,
    )


def _came_online_at(tie: JobInPool, job: Job, read_at: float) -> float:
    """Azure's own times are finer than a poll, but an agent with a fixed name may have an old one."""
    times = [agent.status_since for agent in tie.agents]
    times += [build.assigned_at for build in tie.builds]
    return min([read_at, *(at for at in times if at and at >= job.created_at)])


def with_exit(
    observed: ObservedJob, scaled_job: ScaledJob, pools: Sequence[PoolEvidence]
) -> ObservedJob:
    """Note what happened in the pools while the Job ran, once all were read after its exit."""
    job = observed.job
    if job.ended_at is None or observed.worked or observed.exit is not None:
        return observed
    if not pools or any(job.may_have_ended_after(pool.reading.at) for pool in pools):
        return observed

    exits = {_exit_in_pool(job, scaled_job, pool) for pool in pools}
    most_hopeful = next(
        e for e in (Exit.DEPARTURE, Exit.UNWATCHED, Exit.NO_DEPARTURE) if e in exits
    )
    return replace(observed, exit=most_hopeful)


def _exit_in_pool(job: Job, scaled_job: ScaledJob, pool: PoolEvidence) -> Exit:
    def can_run(needs: Needs) -> bool:
        return any(
            rule.matcher.could_match_running(needs) for rule in scaled_job.triggers[pool.reading.id]
        )

    return judge_exit(pool.departures, job.started_at or job.created_at, can_run)
