"""Strikes for a ScaledJob whose Jobs do not start, and when it may try again.

Each function is given the Jobs of the present spec, the recently finished ones included.
"""

from collections.abc import Sequence

from msgspec import Struct

from scaler.plan.fleet import Fleet
from scaler.plan.policy import Backoff
from scaler.plan.states import Cause, Observed, State
from scaler.text import counted


class Strikes(Struct, frozen=True, rename="camel"):
    count: int
    struck_at: float
    trial_at: float
    job_created_at: float
    """Of the Job that caused the last strike."""


class GoodStart(Struct, frozen=True, gc=False):
    at: float = 0
    """When a Job last started well."""
    job_created_at: float = 0
    """Of the newest Job that has."""


def last_good_start(before: GoodStart, jobs: Sequence[Observed]) -> GoodStart:
    at, created_at = before.at, before.job_created_at
    for each in jobs:
        if each.good_at is not None:
            at, created_at = max(at, each.good_at), max(created_at, each.job.created_at)
    return GoodStart(at, created_at)


def judge(
    fleet: Fleet,
    jobs: Sequence[Observed],
    strikes: Strikes | None,
    good_start: GoodStart,
    rules: Backoff,
    now: float,
) -> Strikes | None:
    """A failed start is a strike, unless some Job has started well since that one was created."""
    if strikes and good_start.at >= strikes.job_created_at:
        strikes = None
    if strikes and is_off(strikes, rules):
        return strikes
    # The Jobs that were created before the last trial was due are one round, and one strike.
    round_start = strikes.trial_at if strikes else 0
    for each in jobs:
        created_at = each.job.created_at
        if each.failed_at is None or created_at < round_start or created_at <= good_start.at:
            continue
        if (
            fleet.workers
            and each.cause is not Cause.NOT_STARTED
            and _undecided(jobs, each.failed_at)
        ):
            continue
        count = strikes.count + 1 if strikes else 1
        delay = min(rules.max_seconds, rules.base_seconds << min(count - 1, 32))
        return Strikes(count, now, now + delay, created_at)
    return strikes


def _undecided(jobs: Sequence[Observed], failed_at: float) -> bool:
    """A worker may fail on one bad message. Those that were on their way then will tell."""
    return any(
        each.job.created_at <= failed_at and each.failed_at is None and each.good_at is None
        for each in jobs
        if each.job.finished_at is None and not each.job.suspended
    )


def is_in_doubt(fleet: Fleet, job: Observed, good_start: GoodStart) -> bool:
    """Whether the Job is stuck, and nothing shows that a new one would fare better.

    A Job from a later poll that has started well shows that. One from the same poll does not: when
    4 of 10 pods find a node, 6 more would only join the 6 that wait.
    """
    if job.state is not State.STUCK or job.good_at is not None:
        return False
    return good_start.job_created_at < job.job.created_at + fleet.polling_interval / 2


def may_try(jobs: Sequence[Observed], strikes: Strikes | None, rules: Backoff, now: float) -> bool:
    """Whether the one trial Job is due, and not under way yet."""
    if strikes is None:
        return not any(each.state is State.STARTING for each in jobs)
    under_way = any(
        each.job.created_at >= strikes.trial_at and each.cause is not Cause.EXITED for each in jobs
    )
    return now >= strikes.trial_at and not under_way and not is_off(strikes, rules)


def is_off(strikes: Strikes, rules: Backoff) -> bool:
    return rules.limit_count is not None and strikes.count >= rules.limit_count


def announcement(strikes: Strikes, rules: Backoff) -> str:
    message = f"Jobs do not start: {describe(strikes, rules)}"
    if is_off(strikes, rules):
        return message
    return f"{message}; one trial Job follows in {strikes.trial_at - strikes.struck_at:.0f} s"


def describe(strikes: Strikes, rules: Backoff) -> str:
    failed = counted(strikes.count, "failed start")
    if is_off(strikes, rules):
        return f"off after {failed}, until its spec changes"
    return f"backing off after {failed}"
