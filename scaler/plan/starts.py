"""Whether a Job has started well or has failed to, which backoff counts."""

from collections.abc import Sequence
from typing import NamedTuple

from scaler.plan.evidence.departures import Exit
from scaler.plan.evidence.pools import PoolEvidence
from scaler.plan.fleet import Fleet, Job
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import Cause, Observed, State


class Start(NamedTuple):
    """Both are None until one is shown."""

    good_at: float | None = None
    failed_at: float | None = None


def start_of_agent(
    fleet: Fleet, seen: Observed, cause: Cause, pools: Sequence[PoolEvidence], snapshot: Snapshot
) -> Start:
    """An agent's Job has started well once its agent has come online."""
    job = seen.job
    exited_well = job.succeeded or (job.exited_at is not None and not job.crash)
    if seen.ties or (seen.exit is Exit.MAY_HAVE_WORKED and exited_well):
        return Start(good_at=max(job.created_at, job.started_at or 0))
    if seen.good_at is not None:
        return Start(good_at=seen.good_at)
    if cause is Cause.NOT_REGISTERED and any(_is_blameless(fleet, job, pool) for pool in pools):
        return Start()
    if cause.state is State.STUCK or (cause is Cause.ENDING and seen.exit is Exit.FAILED):
        return Start(failed_at=seen.failed_at or snapshot.now)
    return Start(failed_at=_quick_failure(fleet, job) if snapshot.policy.backoff else None)


def _is_blameless(fleet: Fleet, job: Job, pool: PoolEvidence) -> bool:
    """Whether a Job without an agent earns no strike.

    An agent that cannot be tied came online just when its own would have. Or it was stuck before
    this replica took over, and has had its strike.
    """
    started_at = job.started_at or 0
    due = started_at + fleet.rule.agent_timeout
    times = (agent.status_since for agent in pool.untied if not agent.of_a_pod)
    return due < pool.departures.watched_since or any(
        at and started_at <= at <= due for at in times
    )


def start_of_worker(fleet: Fleet, job: Job, cause: Cause, now: float) -> Start:
    """A worker has started well once it has run for `startupSeconds`, or has succeeded."""
    startup, since = fleet.rule.startup_seconds, job.running_since
    if job.succeeded and job.finished_at is not None:
        return Start(good_at=min(job.finished_at, (since or job.finished_at) + startup))
    if since is not None and since + startup <= (job.finished_at or now):
        return Start(good_at=since + startup)
    if job.crash and job.crash.ran >= startup:
        return Start(good_at=job.crash.at - job.crash.ran + startup)
    return Start(failed_at=now if cause is Cause.NOT_STARTED else _quick_failure(fleet, job))


def _quick_failure(fleet: Fleet, job: Job) -> float | None:
    """When the Job failed, if that was within `startupSeconds`."""
    if job.succeeded or job.ending or job.suspended:
        return None
    startup = fleet.rule.startup_seconds
    if job.crash:
        return job.crash.at if job.crash.ran < startup else None
    if job.finished_at is None:
        return None
    ran_long = job.started_at is not None and job.finished_at - job.started_at >= startup
    return None if ran_long else job.finished_at
