"""Strikes for a ScaledJob whose Jobs do not start, and when it may try again."""

from collections.abc import Container

from msgspec import Struct

from scaler.plan.fleet import Fleet, Job, never_started
from scaler.plan.policy import Backoff
from scaler.text import counted


class Strikes(Struct, frozen=True, rename="camel"):
    count: int
    struck_at: float
    trial_at: float
    job_created_at: float
    """Of the Job that caused the last strike."""


def last_good_start(fleet: Fleet, busy: Container[str], now: float) -> float:
    """When a Job of the present spec last proved that it can start, or 0."""
    startup = fleet.rule.startup_seconds
    proofs = [0.0]
    for job in _current(fleet):
        if job.crash and job.crash.ran >= startup:
            proofs.append(job.crash.at - job.crash.ran + startup)
        if job.succeeded and job.finished_at is not None:
            proofs.append(min(job.finished_at, (job.running_since or job.finished_at) + startup))
        elif job.running_since is not None:
            if job.running_since + startup <= (job.finished_at or now):
                proofs.append(job.running_since + startup)
            elif job.name in busy:
                proofs.append(now)
    return max(proofs)


def judge(
    fleet: Fleet, strikes: Strikes | None, good_at: float, rules: Backoff, now: float
) -> Strikes | None:
    """The strikes after a look at the fleet. `good_at` is its last good start."""
    if strikes and is_off(strikes, rules):
        return strikes
    if strikes and good_at > strikes.struck_at:
        strikes = None
    round_start = strikes.trial_at if strikes else 0
    jobs = _current(fleet)
    failures = {job.name: _failed_at(job, fleet, rules, now) for job in jobs}
    undecided_since = min(
        (
            job.created_at
            for job in jobs
            if failures[job.name] is None and _on_probation(job, fleet, now)
        ),
        default=float("inf"),
    )
    for job in jobs:
        failed_at = failures[job.name]
        # A Job that was already on its way when this one failed may yet show that the spec is
        # fine. A stuck one has waited long enough, and may be deleted before that is known.
        stuck = never_started(job, now, rules.pods_ready_timeout_seconds)
        if failed_at is None or (undecided_since <= failed_at and not stuck):
            continue
        if job.created_at >= round_start and job.created_at > good_at:
            count = strikes.count + 1 if strikes else 1
            delay = min(rules.max_seconds, rules.base_seconds << min(count - 1, 32))
            return Strikes(count, now, now + delay, job.created_at)
    return strikes


def is_off(strikes: Strikes, rules: Backoff) -> bool:
    return rules.limit_count is not None and strikes.count >= rules.limit_count


def describe(strikes: Strikes, rules: Backoff) -> str:
    failed = counted(strikes.count, "failed start")
    if is_off(strikes, rules):
        return f"off after {failed}, until its spec changes"
    return f"backing off after {failed}"


def may_try(fleet: Fleet, strikes: Strikes, rules: Backoff, now: float) -> bool:
    """Whether the one trial Job is due, and not under way yet."""
    under_way = fleet.promised or any(job.created_at >= strikes.trial_at for job in _current(fleet))
    return now >= strikes.trial_at and not under_way and not is_off(strikes, rules)


def _current(fleet: Fleet) -> list[Job]:
    return [job for job in fleet.jobs + fleet.finished if fleet.is_current(job)]


def _failed_at(job: Job, fleet: Fleet, rules: Backoff, now: float) -> float | None:
    if job.succeeded or job.ending:
        return None
    startup = fleet.rule.startup_seconds
    if job.crash and job.crash.ran < startup:
        return job.crash.at
    if job.pending_since is not None and never_started(job, now, rules.pods_ready_timeout_seconds):
        return job.pending_since + rules.pods_ready_timeout_seconds
    if job.finished_at is not None and not job.crash:
        ran = 0 if job.running_since is None else job.finished_at - job.running_since
        return job.finished_at if ran < startup or job.running_since is None else None
    return None


def _on_probation(job: Job, fleet: Fleet, now: float) -> bool:
    young = job.running_since is None or now - job.running_since < fleet.rule.startup_seconds
    return job.finished_at is None and young
