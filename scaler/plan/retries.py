"""Works out how many Jobs a failing ScaledJob may still start.

Backoff delays only second tries. Work that came after the ScaledJob's newest Job has not had a try
yet, so it gets its first Job at once. Older work and warm Jobs share one retry per period.

Jobs that hang cannot be deleted, because they might be working unseen. So retries slow down before
they fill the ScaledJob, and also when they would only join other pods that wait for a node.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from scaler.plan import backoff
from scaler.plan.backoff import Strikes
from scaler.plan.evidence.message_count import MessageCount
from scaler.plan.reading import PoolId
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.settings import joint_load
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import Cause, ObservedJob

SLOW_RETRY_SECONDS = 3600
SLOWED = "retries are an hour apart"


class Retries(Struct, frozen=True, kw_only=True):
    """What a ScaledJob that has strikes may start now."""

    failing_since: float
    reason: str
    holds_back: bool
    """False if it may start any number of Jobs, and only comes after the other ScaledJobs."""
    first_tries: int
    """The Jobs for work that has not had a try yet."""
    retry_jobs: int
    """The Jobs of the retry if that is due, and otherwise 0."""
    retry_at: float | None
    """When the next retry is due. None once `limitCount` is reached."""
    slow_retry_at: float
    """When the next retry is due if retries are slowed. A budget can slow them too."""
    failed_jobs: int
    """The Jobs that never worked and still hold a place."""


def find_retries(
    scaled_job: ScaledJob,
    jobs: Sequence[ObservedJob],
    strikes: Strikes,
    messages: MessageCount | None,
    snapshot: Snapshot,
    *,
    newest_job_at: float,
    requested: int,
) -> Retries:
    """`requested` counts the Jobs that KEDA was asked for and that are not visible yet."""
    policy = snapshot.policy
    current = [observed for observed in jobs if scaled_job.is_current(observed.job)]
    without_node = [observed for observed in current if observed.job.is_unschedulable]
    timed_out_at = _first_timeout(
        without_node, policy.backoff_or_default.pods_ready_timeout_seconds
    )

    retry_at = strikes.trial_at
    reason = backoff.describe(strikes, policy.backoff_or_default)
    is_retry_under_way = any(
        observed.verdict.is_open and observed.job.created_at >= retry_at for observed in current
    )

    failed_jobs = sum(
        observed.verdict.has_failed for observed in jobs if observed.job.finished_at is None
    )
    slow_retry_at = max(retry_at, newest_job_at + SLOW_RETRY_SECONDS)
    if 2 * failed_jobs >= scaled_job.maximum:
        retry_at = slow_retry_at
        reason += f"; {SLOWED}, as Jobs that never worked hold half of maxReplicaCount"
    elif timed_out_at is not None and without_node[-1].job.created_at >= timed_out_at:
        retry_at = slow_retry_at
        reason += f"; {SLOWED}, as an earlier retry still waits for a node"

    is_off = backoff.has_reached_limit(strikes, policy.backoff_or_default)
    # A retry that is suspended has no timeout, so the next one waits for it an hour at most.
    due_at = slow_retry_at if is_retry_under_way else retry_at
    is_due = snapshot.now >= due_at and requested == 0 and not is_off
    first_tries = _jobs_for_new_work(scaled_job, messages, snapshot, newest_job_at) - requested

    # A single worker would take the same bad message again, so workers are retried in pairs.
    retry_size = 2 if scaled_job.workers else 1
    return Retries(
        failing_since=strikes.struck_at,
        reason=reason,
        holds_back=backoff.holds_jobs_back(strikes, policy),
        first_tries=0 if is_off else max(0, first_tries),
        retry_jobs=retry_size if is_due else 0,
        retry_at=None if is_off else retry_at,
        slow_retry_at=slow_retry_at,
        failed_jobs=failed_jobs,
    )


def _first_timeout(pending: Sequence[ObservedJob], timeout: int) -> float | None:
    """Return when the first of these Jobs passed its timeout, or None if none has."""
    times = (
        observed.job.pending_since + timeout
        for observed in pending
        if observed.cause is Cause.NOT_STARTED and observed.job.pending_since is not None
    )
    return min(times, default=None)


def _jobs_for_new_work(
    scaled_job: ScaledJob, messages: MessageCount | None, snapshot: Snapshot, newest_job_at: float
) -> int:
    """Return the Jobs for the builds and messages that came after the newest Job was created."""
    jobs = 0
    for source_id, rules in scaled_job.triggers.items():
        if isinstance(source_id, PoolId):
            new_items = sum(
                build.queued_at > newest_job_at
                for items in snapshot.readings[source_id].waiting
                if any(rule.matcher.fit(items.needs) for rule in rules)
                for build in items.builds
            )
        else:
            new_items = messages.new_messages if messages else 0
        jobs += math.ceil(new_items / joint_load(rules).items_per_job)
    return jobs
