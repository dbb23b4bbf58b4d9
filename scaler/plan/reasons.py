"""Writes the notes that explain a ScaledJob's level to users.

The summary of a decision shows only the counts of items and warm Jobs. Whenever something else
affects the level, such as `maxReplicaCount`, a backoff or a deferred build, a note says so. The
notes appear in `explain`, in `/status` and in the log, where "it" and "its" mean the ScaledJob.
"""

from collections.abc import Iterator, Sequence

from scaler.plan.assign.assignments import Assignment
from scaler.plan.capacity import JOBS_NOT_CREATED
from scaler.plan.observe import Observation
from scaler.plan.removal.out_of_date import OutOfDate
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.settings import Load
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import State
from scaler.plan.want import Want
from scaler.plan.warm.forecast import Spares
from scaler.plan.warm.schedule import scheduled_jobs
from scaler.text import counted

PARALLEL_JOBS = "older builds will take all of the organization's parallel jobs that are free soon"
"""Why a deferred build has no Job."""


def within_threshold(load: Load) -> str:
    """Return why work at or below the activation threshold has no Job."""
    return f"the work is within the activation threshold of {load.threshold}"


def notes(
    observation: Observation,
    assignments: Sequence[Assignment],
    want: Want,
    spares: Spares | None,
    out_of_date: OutOfDate,
    snapshot: Snapshot,
) -> Iterator[str]:
    """Yield the notes for one ScaledJob, in the order in which users see them."""
    scaled_job = observation.scaled_job
    yield from scaled_job.warnings
    if observation.capacity.unavailable_reason:
        yield f"takes no new work: {observation.capacity.unavailable_reason}"
    elif observation.capacity.has_creation_failed:
        yield JOBS_NOT_CREATED
    yield from _notes_on_warm_jobs(scaled_job, want, spares, snapshot.now)
    yield from _notes_on_job_count(observation, want, out_of_date)
    yield from _notes_on_failures(observation, want)
    for assignment in assignments:
        yield from _notes_on_items(scaled_job, assignment, snapshot)


def _notes_on_warm_jobs(
    scaled_job: ScaledJob, want: Want, spares: Spares | None, now: float
) -> Iterator[str]:
    settings = scaled_job.settings
    if scaled_job.keeps_only_warm_jobs and want.goal > want.need:
        yield "Azure is unavailable, so only its warm Jobs are kept up"

    scheduled = scheduled_jobs(settings.schedule, settings.zone, now)
    if scheduled is not None:
        yield f"a window of warmSchedule is open, for {counted(scheduled, 'warm Job')}"

    if spares is None:
        return
    yield _describe_spares(spares)
    if spares.least_wait is not None:
        target = settings.target_wait_seconds or 0
        yield (
            f"targetWaitSeconds: {target} s cannot be met; with as many spares as maxWarmJobs and "
            f"maxReplicaCount allow, the mean wait is about {spares.least_wait:.0f} s"
        )


def _describe_spares(spares: Spares) -> str:
    """Return a note such as `4 spares: about 3 builds in 105 s at this hour; expected wait 11 s`."""
    if spares.lead_seconds < 120:
        lead = f"{spares.lead_seconds:.0f} s"
    else:
        lead = f"{spares.lead_seconds / 60:.0f} min"

    if not spares.builds:
        builds = "hardly any builds"
    elif spares.builds < 2:
        builds = f"about {spares.builds:.1f} builds in {lead}"
    else:
        builds = f"about {spares.builds:.0f} builds in {lead}"

    wait = f"expected wait {spares.expected_wait:.0f} s"
    return f"{counted(spares.count, 'spare')}: {builds} at this hour; {wait}"


def _notes_on_job_count(
    observation: Observation, want: Want, out_of_date: OutOfDate
) -> Iterator[str]:
    """Yield why the ScaledJob wants more or fewer Jobs than its goal."""
    maximum = observation.scaled_job.maximum
    if want.goal > maximum:
        yield f"capped by maxReplicaCount at {maximum}; raise it to allow more Jobs"
    if out_of_date.jobs:
        yield _describe_out_of_date(out_of_date)

    replacements = want.wanted - want.goal - len(out_of_date.to_replace)
    if replacements > 0:
        yield (
            f"wanted includes {counted(replacements, 'Job')} to replace Jobs that are spent, stuck "
            "or unable to run the waiting builds"
        )

    is_nearly_full = observation.job_count >= maximum - 1
    if is_nearly_full and any(observed.state is State.STUCK for observed in observation.jobs):
        yield "stuck Jobs count towards maxReplicaCount, which is nearly reached; delete them"


def _describe_out_of_date(out_of_date: OutOfDate) -> str:
    jobs = (
        f"{counted(out_of_date.jobs, 'idle Job')} out of date "
        "(of an older spec, or past half of activeDeadlineSeconds)"
    )
    if out_of_date.deadline_is_too_short:
        return (
            f"{jobs}; they are not replaced, because a start takes over a quarter of "
            "activeDeadlineSeconds, so raise that"
        )
    if out_of_date.to_replace:
        return f"{jobs}; each is to be removed once its replacement is online"
    return f"{jobs}; only agents that the server may remove (idleTimeoutSeconds) are replaced"


def _notes_on_failures(observation: Observation, want: Want) -> Iterator[str]:
    scaled_job = observation.scaled_job
    capacity = observation.capacity
    # If the backoff holds Jobs back, the decision's summary already gives this reason.
    if capacity.limiting_retries and want.level >= want.wanted:
        yield capacity.limiting_retries.reason

    if capacity.is_failing and not scaled_job.has_workers:
        yield "other ScaledJobs come first for its builds, until one of its Jobs starts"
    elif capacity.is_failing and scaled_job.shares_queue:
        yield "other ScaledJobs come first for its queue, until one of its Jobs starts"


def _notes_on_items(
    scaled_job: ScaledJob, assignment: Assignment, snapshot: Snapshot
) -> Iterator[str]:
    """Yield the notes on the ScaledJob's items from one pool or queue."""
    yield from snapshot.readings[assignment.source].notes

    is_queue = scaled_job.triggers[assignment.source][0].workers
    without_capacity = assignment.without_capacity - assignment.deferred
    if assignment.waiting and not assignment.load.jobs_for(assignment.items):
        yield within_threshold(assignment.load)
    elif without_capacity > 0 and not is_queue:
        yield f"{counted(without_capacity, 'build')} for which no ScaledJob can start another Job"

    if assignment.deferred:
        yield f"{counted(assignment.deferred, 'build')} deferred until parallel jobs are free"
    if assignment.overdue_jobs:
        yield (
            f"{counted(assignment.overdue_jobs, 'Job')} for work that has waited more than "
            f"{snapshot.policy.start_deadline} s for another ScaledJob"
        )
    if assignment.guessed:
        yield (
            f"{counted(assignment.guessed, 'build')} assigned on a guess: "
            "the trigger does not show that its agents meet every demand"
        )
    if assignment.unmet_requirements:
        kinds = counted(len(assignment.unmet_requirements), "kind")
        yield (
            f"Azure does not list its agents as able to run {kinds} of build; "
            "check that the image has everything that those builds demand"
        )
    if assignment.unrunnable:
        yield f"{counted(assignment.unrunnable, 'build')} that no ScaledJob's agent was able to run"
    if assignment.in_other_clusters:
        yield f"{counted(assignment.in_other_clusters, 'build')} left to another cluster for now"
