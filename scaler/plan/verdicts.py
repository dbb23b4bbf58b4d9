"""Gives every Job a verdict: it has started, or it has failed.

Backoff counts these verdicts, and nothing else. A verdict depends on time and progress alone, so
every Job gets one: by taking work, by ending, or by passing its timeout. Where we cannot see what a
Job did, we assume that it was healthy, because a spare Job is cheaper than a build that waits.
"""

from scaler.plan.evidence.departures import Exit
from scaler.plan.evidence.message_count import MessageCount
from scaler.plan.job import Job
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.states import Cause, FailureKind, ObservedJob, Verdict

ONLINE_SECONDS = 60
"""An agent that stays online for this long has started, even if it gets no build."""
POLLS_WITHOUT_PROGRESS = 10
"""A steady feed of messages can show the same count at several polls, although workers take them."""

_STARTED_LONG_AGO = Verdict(started_at=0)
"""For a Job that was already running when we began to watch. We assume that it started, but at
an unknown time. The time 0 is before every failure, so this verdict never ends a backoff."""


def verdict_of_agent(
    scaled_job: ScaledJob,
    observed: ObservedJob,
    cause: Cause,
    agents_listed_at: float | None,
    now: float,
) -> Verdict:
    """Return the verdict on an agent's Job. `observed.verdict` is that of the previous cycle."""
    job = observed.job
    previous = observed.verdict
    started = Verdict(started_at=max(job.created_at, job.started_at or 0))
    failed = Verdict(failed_at=previous.failed_at or now)

    if observed.worked or _has_stayed_online(observed, cause, agents_listed_at):
        return started

    # While Azure cannot be read, running for startupSeconds is enough. Before KEDA's first call we
    # have not tried to read Azure, so a restart does not turn every hanging Job into a healthy one.
    if cause is Cause.TIMER and scaled_job.has_called:
        return started

    if cause in (Cause.ENDING, Cause.EXITED, Cause.EXITED_UNSEEN):
        if previous.has_started:
            return previous
        if scaled_job.is_waiting_for_azure and previous.is_open and observed.exit is None:
            return _verdict_without_azure(job, scaled_job.settings.startup_seconds, now)
        return _verdict_after_exit(observed, now)
    if cause is Cause.NOT_REGISTERED:
        return failed
    if previous.has_started:
        return previous
    if cause in (Cause.NOT_STARTED, Cause.RESTARTING):
        return failed

    # An agent can go offline for a moment, so it has as long to come back as it had to register.
    if cause is Cause.OFFLINE and now >= (job.started_at or 0) + scaled_job.settings.agent_timeout:
        return failed
    return previous


def _has_stayed_online(observed: ObservedJob, cause: Cause, agents_listed_at: float | None) -> bool:
    if observed.online_since is None:
        return False
    if cause is Cause.REMOVING:
        # We ended it ourselves, perhaps within its first minute. That is no failure.
        return True
    is_online = cause in (Cause.ONLINE, Cause.DISABLED)
    online_until = agents_listed_at if is_online else observed.job.ended_at
    return online_until is not None and online_until - observed.online_since >= ONLINE_SECONDS


def _verdict_after_exit(observed: ObservedJob, now: float) -> Verdict:
    """The Job's agent has exited, and was never seen with a build."""
    job = observed.job
    if observed.exit is None:
        # The pool has not been read since the exit. The next reading decides.
        return observed.verdict
    if observed.exit is Exit.UNWATCHED:
        return _STARTED_LONG_AGO
    if job.exited_with_zero and observed.exit is Exit.DEPARTURE:
        return Verdict(started_at=job.ended_at)
    return Verdict(failed_at=observed.verdict.failed_at or now)


def _verdict_without_azure(job: Job, startup_seconds: int, now: float) -> Verdict:
    """The Job has ended, and no reading will say what it did. Only an early crash is a failure."""
    if job.ended_at is None:
        return Verdict()
    if job.crash is not None and job.crash.ran < startup_seconds:
        return Verdict(failed_at=now)
    return Verdict(started_at=job.ended_at)


def verdict_of_worker(
    scaled_job: ScaledJob, job: Job, cause: Cause, messages: MessageCount | None, now: float
) -> Verdict:
    """Return the verdict on a worker's Job. `messages` is None while no queue can be read."""
    if cause is Cause.NOT_STARTED:
        return Verdict(failed_at=now)
    if cause is Cause.TIMER and job.in_init:
        # Some workers do their work in an init container.
        return Verdict(started_at=job.created_at)

    exited_at = job.exits.get(scaled_job.main_container) or job.ended_at
    ended_at = exited_at if cause in (Cause.ENDING, Cause.WORKER_EXITED) else None
    if ended_at is not None and job.exited_with_zero:
        return _verdict_after_clean_exit(scaled_job, job, ended_at, messages)

    startup_seconds = scaled_job.settings.startup_seconds
    if job.crash is not None and job.crash.ran >= startup_seconds:
        if _has_left_shared_queue_unserved(scaled_job, job, messages):
            return Verdict(failed_at=job.crash.at, failure=FailureKind.NO_PROGRESS)
        return Verdict(started_at=job.crash.at - job.crash.ran + startup_seconds)
    running_since = job.running_since
    if running_since is not None and running_since + startup_seconds <= (ended_at or now):
        return Verdict(started_at=running_since + startup_seconds)

    failed_at = job.crash.at if job.crash else job.finished_at
    if failed_at is None or job.suspended:
        return Verdict()
    if cause is Cause.WORKER_EXITED:
        # Beside a sidecar the Job stays after the crash. Such Jobs pile up, so they always back off.
        return Verdict(failed_at=failed_at, failure=FailureKind.NO_START)
    return Verdict(failed_at=failed_at, failure=FailureKind.CRASH)


def _verdict_after_clean_exit(
    scaled_job: ScaledJob, job: Job, exited_at: float, messages: MessageCount | None
) -> Verdict:
    """A worker that exits with 0 has failed only if the count of messages shows no progress."""
    startup_ends_at = (job.started_at or exited_at) + scaled_job.settings.startup_seconds
    has_run_long = exited_at >= startup_ends_at
    started = Verdict(started_at=min(exited_at, startup_ends_at))
    if messages is None:
        return started
    if job.may_have_ended_after(messages.read_at):
        # The queue has not been read since the exit. The next reading decides.
        return Verdict()

    # A worker that waits for a while on an empty queue and then gives up is doing the right thing.
    is_idle_exit = has_run_long and messages.count == 0
    patience = POLLS_WITHOUT_PROGRESS * scaled_job.polling_interval
    is_stalled = messages.changed_at <= min(job.created_at, exited_at - patience)
    if is_stalled and not is_idle_exit:
        return Verdict(failed_at=exited_at, failure=FailureKind.NO_MESSAGE)
    if not has_run_long and _has_left_shared_queue_unserved(scaled_job, job, messages):
        return Verdict(failed_at=exited_at, failure=FailureKind.NO_PROGRESS)
    return started


def _has_left_shared_queue_unserved(
    scaled_job: ScaledJob, job: Job, messages: MessageCount | None
) -> bool:
    """This is weak evidence, so it only lets the queue's other ScaledJobs come first."""
    if not scaled_job.shares_queue or messages is None or messages.count == 0:
        return False
    return messages.fell_at <= job.created_at
