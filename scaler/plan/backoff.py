"""Counts the strikes of a ScaledJob whose Jobs fail, and says when its next retry is due.

Without a backoff, KEDA would replace each failed Job at once, however often Jobs fail. A strike is
one round of failed Jobs, and each strike doubles the period before the next retry: by default 10 s,
20 s, 40 s and so on, up to 600 s. A Job that starts clears all strikes. `retries.py` works out
which Jobs are allowed in the meantime.
"""

from collections.abc import Sequence

from msgspec import Struct, field

from scaler.plan.evidence.message_count import MessageCount
from scaler.plan.policy import BackoffSettings, Policy
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.states import Cause, FailureKind, ObservedJob
from scaler.text import counted

_MAX_DOUBLINGS = 32


class Strikes(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The strikes of one ScaledJob. They are stored in `state.json`, whose names must not change."""

    count: int
    struck_at: float
    """When the last strike was counted."""
    retry_at: float = field(name="trialAt")
    """When the next retry is due."""
    job_created_at: float
    """When the Job that caused the last strike was created."""
    failure: FailureKind = FailureKind.NO_START
    """How the Job that caused the last strike failed."""


def next_strikes(
    scaled_job: ScaledJob,
    jobs: Sequence[ObservedJob],
    strikes: Strikes | None,
    last_start_at: float,
    messages: MessageCount | None,
    policy: Policy,
    now: float,
) -> Strikes | None:
    """Return the strikes after this plan: cleared, unchanged, or with one more.

    `jobs` are the Jobs of the present spec, including the recently finished ones.
    """
    if strikes and _has_recovered(strikes.failure, strikes.job_created_at, last_start_at, messages):
        strikes = None
    if strikes and has_reached_limit(strikes, policy.backoff_or_default):
        return strikes

    # Jobs that were created before the retry was due belong to the round that already has a strike.
    round_started_at = strikes.retry_at if strikes else 0
    for observed in jobs:
        result = observed.start_result
        created_at = observed.job.created_at
        if result.failed_at is None or created_at < round_started_at:
            continue
        if _has_recovered(result.failure, created_at, last_start_at, messages):
            continue
        if result.failure is FailureKind.CRASH:
            # Without a `backoff` section, a crash only decides the order in a shared queue.
            crashes_count = policy.backoff is not None or scaled_job.shares_queue
            if not crashes_count or _other_workers_may_start(jobs, result.failed_at):
                continue
        return _add_strike(strikes, observed, policy.backoff_or_default, now)
    return strikes


def _has_recovered(
    failure: FailureKind, job_created_at: float, last_start_at: float, messages: MessageCount | None
) -> bool:
    """Return whether anything since the creation of a failed Job shows that Jobs work again."""
    if failure is FailureKind.NO_PROGRESS and messages is not None:
        return messages.fell_at > job_created_at
    if failure is FailureKind.NO_MESSAGE and messages is not None:
        if messages.changed_at > job_created_at:
            return True
        if messages.count > 0:
            # A worker can run for startupSeconds and still take nothing, so a start proves nothing.
            return False
    return last_start_at >= job_created_at


def _other_workers_may_start(jobs: Sequence[ObservedJob], crashed_at: float) -> bool:
    """Return whether a worker that existed at the time of a crash has yet to start or fail.

    One bad message can crash one worker, so the strike waits for the results of the other workers.
    """
    for observed in jobs:
        job = observed.job
        is_active = job.finished_at is None and not job.suspended
        if is_active and observed.start_result.is_undecided and job.created_at <= crashed_at:
            return True
    return False


def _add_strike(
    strikes: Strikes | None, failed: ObservedJob, settings: BackoffSettings, now: float
) -> Strikes:
    count = strikes.count + 1 if strikes else 1
    doublings = min(count - 1, _MAX_DOUBLINGS)
    period = min(settings.max_seconds, settings.base_seconds * 2**doublings)

    # A Job that has timed out has already kept its build waiting, so that time is part of the period.
    has_timed_out = failed.cause in (Cause.NOT_STARTED, Cause.NOT_REGISTERED)
    period_started_at = failed.job.created_at if has_timed_out else now
    return Strikes(
        count=count,
        struck_at=now,
        retry_at=max(now, period_started_at + period),
        job_created_at=failed.job.created_at,
        failure=failed.start_result.failure,
    )


def holds_jobs_back(strikes: Strikes, policy: Policy) -> bool:
    """Return whether the strikes limit new Jobs, rather than only letting other ScaledJobs go first."""
    if strikes.failure is FailureKind.CRASH:
        # A crash may be the fault of one message, so it holds nothing back unless the user asks.
        return policy.backoff is not None
    return strikes.failure is not FailureKind.NO_PROGRESS


def has_reached_limit(strikes: Strikes, settings: BackoffSettings) -> bool:
    """Return whether the strikes have reached `limitCount`, after which there are no retries."""
    if strikes.failure is FailureKind.NO_PROGRESS:
        return False
    return settings.limit_count is not None and strikes.count >= settings.limit_count


def event_message(strikes: Strikes, policy: Policy) -> str:
    """Return the message of the Kubernetes event with the reason `BackOff`."""
    if not holds_jobs_back(strikes, policy):
        return "Workers fail, so other ScaledJobs come first for this ScaledJob's queue"
    message = f"Jobs do not start: {describe(strikes, policy.backoff_or_default)}"
    if has_reached_limit(strikes, policy.backoff_or_default):
        return message
    period = strikes.retry_at - strikes.struck_at
    return f"{message}; the next retry comes in {period:.0f} s at the earliest"


def describe(strikes: Strikes, settings: BackoffSettings) -> str:
    """Return the state of the backoff for users, such as `backing off after 2 failed starts`."""
    failures = counted(strikes.count, "failed start")
    if has_reached_limit(strikes, settings):
        return f"off after {failures}, until its spec changes"
    if strikes.failure is FailureKind.NO_MESSAGE:
        return "backing off, because its workers exit and the count of messages does not change"
    return f"backing off after {failures}"
