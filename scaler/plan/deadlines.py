"""For how long a plan holds while the readings and the Jobs stay as they are.

A rule that depends on the time must have its deadline here. If one is missed, its effect is at
most `LONGEST_SECONDS` late, as no plan is kept for longer.
"""

import math
from collections.abc import Iterator, Sequence

from scaler.plan.assign.ability import UNLISTED_SECONDS
from scaler.plan.assign.assignments import Assignment
from scaler.plan.observe import Observation
from scaler.plan.scaled_job import REPORT_SECONDS, ScaledJob
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import Cause, ObservedJob
from scaler.plan.verdicts import ONLINE_SECONDS
from scaler.plan.warm.forecast_state import ForecastState
from scaler.plan.warm.schedule import next_change

LONGEST_SECONDS = 300
_SLOW_RULES_SECONDS = 60
"""For rules that go by many minutes: retries of the unable, aging priorities and deferred builds."""


def holds_until(
    snapshot: Snapshot,
    seen: Observation,
    assigned: Sequence[Assignment],
    forecast_state: ForecastState,
    pending_unneeded_since: float | None,
) -> float:
    # Rules that go by a reading's time have not seen a deadline pass until a reading has.
    readings = [snapshot.readings[backlog] for backlog in seen.scaled_job.triggers]
    lacks_agent = any(job.cause is Cause.WARMING_UP for job in seen.jobs)
    times = ((lacks_agent and each.agents_at) or each.at for each in readings)
    seen_up_to = min([snapshot.now, *times])
    deadlines = list(_deadlines(seen, assigned, snapshot))
    if pending_unneeded_since is not None:
        timeout = seen.scaled_job.settings.idle_timeout_seconds or 0
        pending = (job for job in seen.jobs if job.job.pending_since is not None)
        deadlines += [max(pending_unneeded_since, job.unchanged_since) + timeout for job in pending]
    ahead = (at for at in deadlines if at >= seen_up_to)
    return min([forecast_state.until or math.inf, *ahead])


def _deadlines(
    seen: Observation, assigned: Sequence[Assignment], snapshot: Snapshot
) -> Iterator[float]:
    scaled_job, now = seen.scaled_job, snapshot.now
    for job in seen.jobs + seen.finished:
        if job.job.end and job.in_pools:
            yield max(job.job.end.at, job.job.finished_at or 0) + REPORT_SECONDS
        if job.cause is not Cause.BUILD:
            yield from _of_job(job, seen, snapshot)
    if scaled_job.settings.schedule:
        yield next_change(scaled_job.settings.schedule, scaled_job.settings.zone, now)
    if scaled_job.settings.priority_class or any(seen.previous.unable.values()):
        yield now + _SLOW_RULES_SECONDS
    if retries := seen.capacity.retries:
        yield from filter(None, (retries.retry_at, retries.slow_retry_at))
    may_replace = any(job.deadline or not scaled_job.is_current(job) for job in scaled_job.jobs)
    if seen.capacity.failing or may_replace:
        # An agent that stays online for a minute ends a backoff, and lets an out-of-date one go.
        online_times = (job.online_since for job in seen.jobs if not job.verdict.has_started)
        yield from (since + ONLINE_SECONDS for since in online_times if since is not None)
    if seen.workers.rounds or seen.capacity.expectations.are_open(
        seen.count, scaled_job.created, now
    ):
        yield now
    for part in assigned:
        waiting = snapshot.readings[part.source].waiting
        if waiting and scaled_job.triggers[part.source][0].clusters:
            yield now
        if part.next_overdue_at is not None:
            yield part.next_overdue_at
        if part.deferred:
            yield now + _SLOW_RULES_SECONDS
        if part.awaits_listing:
            yield from (each.builds[0].queued_at + UNLISTED_SECONDS for each in waiting)
            yield from (
                job.since + UNLISTED_SECONDS for job in seen.jobs if job.cause is Cause.ONLINE
            )


def _of_job(seen: ObservedJob, owner: Observation, snapshot: Snapshot) -> Iterator[float]:
    job, rule = seen.job, owner.scaled_job.settings
    if seen.cause is Cause.ENDING:
        yield max(seen.since, job.finished_at or 0, (job.exited_at or 0) + 1)
        return
    if job.deadline is not None:
        yield job.deadline.half_used_at
    if job.pending_since is not None:
        timeout = snapshot.policy.backoff_or_default.pods_ready_timeout_seconds
        yield from (job.pending_since + timeout, seen.unchanged_since + timeout)
    if job.started_at is not None and seen.cause is not Cause.ONLINE:
        yield job.started_at + rule.agent_timeout
        if not _has_agents_listed(owner.scaled_job, snapshot):
            yield job.started_at + rule.startup_seconds
    if job.exited_at is not None:
        yield from (job.exited_at + 1, seen.unchanged_since + rule.agent_timeout)
    if rule.idle_timeout_seconds and (seen.cause is Cause.ONLINE or job.exited_at):
        yield seen.since + rule.idle_timeout_seconds


def _has_agents_listed(scaled_job: ScaledJob, snapshot: Snapshot) -> bool:
    """Then the lists say when a Job is ready, and `startupSeconds` does not."""
    listed = [snapshot.readings[backlog].agents_at is not None for backlog in scaled_job.triggers]
    return bool(listed) and all(listed) and not scaled_job.workers
