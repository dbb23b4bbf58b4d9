"""Decides for every Job whether it has started or has failed.

The backoff counts these results, and nothing else. A result depends only on time and progress, so
every Job gets one: by taking work, by ending, or by passing its timeout. Where the scaler cannot
see what a Job did, it assumes that the Job was healthy, because one Job too many is cheaper than a
build that waits.
"""

from scaler.plan.evidence.departures import ExitEvidence
from scaler.plan.evidence.message_count import MessageCount
from scaler.plan.job import Job
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.states import Cause, FailureKind, ObservedJob, StartResult

ONLINE_SECONDS = 60
"""An agent that stays online for this long has started, even if it gets no build."""
POLLS_WITHOUT_PROGRESS = 10
"""A steady feed of messages can show the same count at several polls, although workers take them."""

_STARTED_LONG_AGO = StartResult(started_at=0)
"""The result of a Job that was already running when the scaler began to watch. The Job is assumed
to have started at an unknown time. The time 0 is before every failure, so it never ends a backoff."""


def start_result_of_agent(
    scaled_job: ScaledJob,
    observed: ObservedJob,
    cause: Cause,
    agents_listed_at: float | None,
    now: float,
) -> StartResult:
    """Return the result of an agent's Job. `observed` still has the result of the previous plan."""
    job = observed.job
    previous = observed.start_result
    started = StartResult(started_at=max(job.created_at, job.started_at or 0))
    failed = StartResult(failed_at=previous.failed_at or now)

    if observed.had_build or _has_stayed_online(observed, cause, agents_listed_at):
        return started

    # While Azure cannot be read, running for startupSeconds is enough. Before KEDA's first call we
    # have not tried to read Azure, so a restart does not turn every hanging Job into a healthy one.
    if cause is Cause.PAST_STARTUP and scaled_job.has_called:
        return started

    if cause in (Cause.ENDING, Cause.EXITED, Cause.EXITED_UNSEEN):
        if previous.has_started:
            return previous
        if scaled_job.is_waiting_for_azure and previous.is_undecided and observed.exit is None:
            return _result_without_azure(job, scaled_job.settings.startup_seconds, now)
        return _result_after_exit(observed, now)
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
    """Return whether the agent was online for `ONLINE_SECONDS`, or until the scaler removed it."""
    if observed.online_since is None:
        return False
    if cause is Cause.REMOVING:
        # The scaler may remove an agent within its first minute, and that is no failure.
        return True
    is_online = cause in (Cause.ONLINE, Cause.DISABLED)
    online_until = agents_listed_at if is_online else observed.job.ended_at
    return online_until is not None and online_until - observed.online_since >= ONLINE_SECONDS


def _result_after_exit(observed: ObservedJob, now: float) -> StartResult:
    """Return the result of a Job whose agent has exited and was never seen with a build."""
    job = observed.job
    if observed.exit is None:
        # The pool has not been read since the exit. The next reading decides.
        return observed.start_result
    if observed.exit is ExitEvidence.UNWATCHED:
        return _STARTED_LONG_AGO
    if job.exited_with_zero and observed.exit is ExitEvidence.DEPARTURE:
        # A build left the pool while the Job ran, so the agent may have run it between two polls.
        return StartResult(started_at=job.ended_at)
    return StartResult(failed_at=observed.start_result.failed_at or now)


def _result_without_azure(job: Job, startup_seconds: int, now: float) -> StartResult:
    """Return the result of a Job that ends while Azure is unavailable.

    No reading will say what the Job did, so only an early crash is a failure.
    """
    if job.ended_at is None:
        return StartResult()
    if job.crash is not None and job.crash.ran_seconds < startup_seconds:
        return StartResult(failed_at=now)
    return StartResult(started_at=job.ended_at)


def start_result_of_worker(
    scaled_job: ScaledJob, job: Job, cause: Cause, messages: MessageCount | None, now: float
) -> StartResult:
    """Return the result of a worker's Job. `messages` is None while no queue can be read."""
    if cause is Cause.NOT_STARTED:
        return StartResult(failed_at=now)
    if cause is Cause.PAST_STARTUP and job.in_init:
        # Some workers do their work in an init container.
        return StartResult(started_at=job.created_at)

    exited_at = job.exits.get(scaled_job.main_container) or job.ended_at
    ended_at = exited_at if cause in (Cause.ENDING, Cause.WORKER_EXITED) else None
    if ended_at is not None and job.exited_with_zero:
        return _result_after_clean_exit(scaled_job, job, ended_at, messages)

    startup_seconds = scaled_job.settings.startup_seconds
    if job.crash is not None and job.crash.ran_seconds >= startup_seconds:
        if _has_left_shared_queue_unserved(scaled_job, job, messages):
            return StartResult(failed_at=job.crash.at, failure=FailureKind.NO_PROGRESS)
        container_started_at = job.crash.at - job.crash.ran_seconds
        return StartResult(started_at=container_started_at + startup_seconds)

    running_since = job.running_since
    if running_since is not None and running_since + startup_seconds <= (ended_at or now):
        return StartResult(started_at=running_since + startup_seconds)

    # The worker has not run for startupSeconds, so it has failed if it has crashed or finished.
    failed_at = job.crash.at if job.crash else job.finished_at
    if failed_at is None or job.suspended:
        return StartResult()
    if cause is Cause.WORKER_EXITED:
        # Beside a sidecar the Job stays after the crash. Such Jobs pile up, so they always back off.
        return StartResult(failed_at=failed_at, failure=FailureKind.NO_START)
    return StartResult(failed_at=failed_at, failure=FailureKind.CRASH)


def _result_after_clean_exit(
    scaled_job: ScaledJob, job: Job, exited_at: float, messages: MessageCount | None
) -> StartResult:
    """Return the result of a worker that has exited with 0.

    Such a worker has failed only if the count of messages shows no progress.
    """
    startup_ends_at = (job.started_at or exited_at) + scaled_job.settings.startup_seconds
    has_run_past_startup = exited_at >= startup_ends_at
    started = StartResult(started_at=min(exited_at, startup_ends_at))
    if messages is None:
        return started
    if job.may_have_ended_after(messages.read_at):
        # The queue has not been read since the exit. The next reading decides.
        return StartResult()

    # A worker that waits for a while on an empty queue and then gives up is doing the right thing.
    is_idle_exit = has_run_past_startup and messages.count == 0
    stall_seconds = POLLS_WITHOUT_PROGRESS * scaled_job.polling_interval
    is_stalled = messages.changed_at <= min(job.created_at, exited_at - stall_seconds)
    if is_stalled and not is_idle_exit:
        return StartResult(failed_at=exited_at, failure=FailureKind.NO_MESSAGE)
    if not has_run_past_startup and _has_left_shared_queue_unserved(scaled_job, job, messages):
        return StartResult(failed_at=exited_at, failure=FailureKind.NO_PROGRESS)
    return started


def _has_left_shared_queue_unserved(
    scaled_job: ScaledJob, job: Job, messages: MessageCount | None
) -> bool:
    """Return whether a shared queue has messages, and their count has not fallen since the Job began.

    This is weak evidence of a failure, so it only lets the queue's other ScaledJobs come first.
    """
    if not scaled_job.shares_queue or messages is None or messages.count == 0:
        return False
    return messages.fell_at <= job.created_at
