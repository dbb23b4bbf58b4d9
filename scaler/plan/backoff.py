"""Counts the strikes of a ScaledJob whose Jobs fail, and says when its next retry is due.

A strike is one round of failed Jobs. Each strike doubles the period before the next retry, and a
Job that starts clears them all. `retries.py` works out which Jobs are allowed in the meantime.
"""

from collections.abc import Sequence

from msgspec import Struct

from scaler.plan.evidence.message_count import MessageCount
from scaler.plan.policy import BackoffSettings, Policy
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.states import Cause, FailureKind, ObservedJob
from scaler.text import counted

_MOST_DOUBLINGS = 32


class Strikes(Struct, frozen=True, rename="camel", omit_defaults=True):
    """This is stored in `state.json`, so its field names must not change."""

    count: int
    struck_at: float
    trial_at: float
    """When the next retry is due."""
    job_created_at: float
    """When the Job that caused the last strike was created."""
    failure: FailureKind = FailureKind.NO_START


def next_strikes(
    scaled_job: ScaledJob,
    jobs: Sequence[ObservedJob],
    strikes: Strikes | None,
    last_start_at: float,
    messages: MessageCount | None,
    policy: Policy,
    now: float,
) -> Strikes | None:
    """`jobs` are those of the present spec, including the recently finished ones."""
    if strikes and _has_recovered(strikes.failure, strikes.job_created_at, last_start_at, messages):
        strikes = None
    if strikes and has_reached_limit(strikes, policy.backoff_or_default):
        return strikes

    # All Jobs that were created before the retry was due belong to the round that has had its strike.
    round_started_at = strikes.trial_at if strikes else 0
    for observed in jobs:
        verdict = observed.verdict
        created_at = observed.job.created_at
        if verdict.failed_at is None or created_at < round_started_at:
            continue
        if _has_recovered(verdict.failure, created_at, last_start_at, messages):
            continue
        if verdict.failure is FailureKind.CRASH:
            # Without the backoff section, a crash only decides the order in a shared queue.
            is_counted = policy.backoff is not None or scaled_job.shares_queue
            if not is_counted or _others_may_start(jobs, verdict.failed_at):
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


def _others_may_start(jobs: Sequence[ObservedJob], crashed_at: float) -> bool:
    """One bad message can crash one worker. The workers that were on their way then will tell."""
    return any(
        other.verdict.is_open and other.job.created_at <= crashed_at
        for other in jobs
        if other.job.finished_at is None and not other.job.suspended
    )


def _add_strike(
    strikes: Strikes | None, failed: ObservedJob, rules: BackoffSettings, now: float
) -> Strikes:
    count = strikes.count + 1 if strikes else 1
    period = min(rules.max_seconds, rules.base_seconds << min(count - 1, _MOST_DOUBLINGS))

    # A Job that has timed out has already kept its build waiting, so that time counts.
    has_timed_out = failed.cause in (Cause.NOT_STARTED, Cause.NOT_REGISTERED)
    period_started_at = failed.job.created_at if has_timed_out else now
    retry_at = max(now, period_started_at + period)
    return Strikes(count, now, retry_at, failed.job.created_at, failed.verdict.failure)


def holds_jobs_back(strikes: Strikes, policy: Policy) -> bool:
    """A crash may be the fault of one message, so it holds nothing back unless the user asks."""
    if strikes.failure is FailureKind.CRASH:
        return policy.backoff is not None
    return strikes.failure is not FailureKind.NO_PROGRESS


def has_reached_limit(strikes: Strikes, rules: BackoffSettings) -> bool:
    if strikes.failure is FailureKind.NO_PROGRESS:
        return False
    return rules.limit_count is not None and strikes.count >= rules.limit_count


def announcement(strikes: Strikes, policy: Policy) -> str:
    """The text of the `BackOff` event."""
    if not holds_jobs_back(strikes, policy):
        return "Workers fail, so other ScaledJobs come first for its queue"
    message = f"Jobs do not start: {describe(strikes, policy.backoff_or_default)}"
    if has_reached_limit(strikes, policy.backoff_or_default):
        return message
    period = strikes.trial_at - strikes.struck_at
    return f"{message}; the next retry comes in {period:.0f} s at the earliest"


def describe(strikes: Strikes, rules: BackoffSettings) -> str:
    failures = counted(strikes.count, "failed start")
    if has_reached_limit(strikes, rules):
        return f"off after {failures}, until its spec changes"
    if strikes.failure is FailureKind.NO_MESSAGE:
        return "backing off, because its workers exit and the count of messages does not change"
    return f"backing off after {failures}"
