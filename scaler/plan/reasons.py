"""The words for what a cycle did with one ScaledJob."""

from collections.abc import Iterator, Sequence

from scaler.plan.assign.assignments import Assignment
from scaler.plan.observe import Observation
from scaler.plan.removal.out_of_date import OutOfDate
from scaler.plan.settings import Load
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import State
from scaler.plan.want import Want
from scaler.plan.warm.forecast import Spares
from scaler.plan.warm.schedule import scheduled_jobs
from scaler.text import counted

PARALLEL_JOBS = "older builds will take all of the organization's parallel jobs that are free soon"


def within_threshold(load: Load) -> str:
    return f"the work is within the activation threshold of {load.threshold}"


def notes(
    seen: Observation,
    assigned: Sequence[Assignment],
    want: Want,
    spares: Spares | None,
    out_of_date: OutOfDate,
    snapshot: Snapshot,
) -> Iterator[str]:
    scaled_job, room = seen.scaled_job, seen.capacity
    yield from scaled_job.warnings
    if room.unavailable_reason:
        yield f"takes no new work: {room.unavailable_reason}"
    if scaled_job.keeps_only_warm_jobs and want.goal > want.need:
        yield "Azure is unavailable, so only its warm Jobs are kept up"
    if (
        jobs := scheduled_jobs(scaled_job.settings.schedule, scaled_job.settings.zone, snapshot.now)
    ) is not None:
        yield f"a window of warmSchedule is open, for {counted(jobs, 'warm Job')}"
    if spares:
        yield from _why_warm(spares, scaled_job.settings.target_wait_seconds or 0)
    if want.goal > scaled_job.maximum:
        yield f"capped by maxReplicaCount at {scaled_job.maximum}"
    if out_of_date.jobs:
        yield _about_out_of_date(out_of_date)
    if (replacements := want.wanted - want.goal - len(out_of_date.to_replace)) > 0:
        yield f"{counted(replacements, 'Job')} more, as some that exist can take no work"
    if any(job.state is State.STUCK for job in seen.jobs) and seen.count >= scaled_job.maximum - 1:
        yield "stuck Jobs count towards maxReplicaCount, which is nearly reached; delete them"
    if room.backoff and want.level >= want.wanted:
        # Otherwise Jobs are held back, and the summary gives this reason.
        yield room.backoff.reason
    if room.failing and not scaled_job.workers:
        yield "other ScaledJobs come first for its builds, until one of its Jobs starts"
    elif room.failing and scaled_job.shares_queue:
        yield "other ScaledJobs come first for its queue, until one of its Jobs starts"
    for part in assigned:
        yield from snapshot.readings[part.source].notes
        if part.waiting and not part.load.jobs_for(part.items):
            yield within_threshold(part.load)
        elif (
            part.without_capacity > part.deferred
            and not scaled_job.triggers[part.source][0].workers
        ):
            yield f"{counted(part.without_capacity - part.deferred, 'build')} for which no ScaledJob has room"
        if part.deferred:
            yield f"{counted(part.deferred, 'build')} deferred until parallel jobs are free"
        if part.overdue_jobs:
            yield (
                f"{counted(part.overdue_jobs, 'Job')} for work that has waited more than "
                f"{snapshot.policy.start_deadline} s for another ScaledJob"
            )
        if part.guessed:
            yield f"{counted(part.guessed, 'build')} on a guess: nothing shows that its agent is able"
        if part.unable:
            yield f"Azure does not list its agents for {counted(len(part.unable), 'kind')} of build"
        if part.unrunnable:
            yield f"{counted(part.unrunnable, 'build')} that no ScaledJob's agent was able to run"
        if part.in_other_clusters:
            yield f"{counted(part.in_other_clusters, 'build')} left to another cluster for now"


def _about_out_of_date(out_of_date: OutOfDate) -> str:
    what = (
        f"{counted(out_of_date.jobs, 'idle Job')} out of date "
        "(of an older spec, or past half of activeDeadlineSeconds)"
    )
    if out_of_date.deadline_is_too_short:
        return (
            f"{what}; they are not replaced, because a start takes over a quarter of "
            "activeDeadlineSeconds, so raise that"
        )
    if out_of_date.to_replace:
        return f"{what}; each is to be removed once its replacement has started"
    return f"{what}; only agents that the server may remove (idleTimeoutSeconds) are replaced"


def _why_warm(spares: Spares, target: int) -> Iterator[str]:
    seconds, builds = spares.lead_seconds, spares.builds
    lead = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
    expected = (
        f"about {builds:.{int(builds < 2)}f} builds in {lead}" if builds else "hardly any builds"
    )
    wait = f"expected wait {spares.expected_wait:.0f} s"
    yield f"{counted(spares.count, 'spare')}: {expected} at this hour; {wait}"
    if spares.least_wait is not None:
        yield (
            f"targetWaitSeconds: {target} s cannot be met; with as many spares as maxWarmJobs and "
            f"maxReplicaCount allow, the mean wait is about {spares.least_wait:.0f} s"
        )
