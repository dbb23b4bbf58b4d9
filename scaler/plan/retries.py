"""Works out how many Jobs a ScaledJob may still start while its Jobs fail.

A backoff delays only second tries. Work that arrived after the ScaledJob's newest Job has not had a
try yet, so that work gets its first Job at once. Older work and warm Jobs share one retry per period.

Jobs that hang cannot be deleted, because they might be working unseen. So retries slow down to one
an hour before they fill the ScaledJob, and also when they would only join pods that wait for a node.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from scaler.plan import backoff
from scaler.plan.backoff import Strikes
from scaler.plan.evidence.message_count import MessageCount
from scaler.plan.reading import PoolId, Reading
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.settings import TriggerSettings, combined_load
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import Cause, ObservedJob

SLOW_RETRY_SECONDS = 3600
SLOW_RETRIES_TEXT = "retries are an hour apart"


class Retries(Struct, frozen=True, kw_only=True):
    """What a ScaledJob that has strikes may start now."""

    failing_since: float
    """When the last strike was counted."""
    reason: str
    """The state of the backoff, in words for users."""
    holds_back: bool
    """False if the ScaledJob may start any number of Jobs, and only gets work after the others."""
    first_tries: int
    """The Jobs for work that has not had a try yet."""
    retry_jobs: int
    """The Jobs of the retry if a retry is due, and otherwise 0."""
    retry_at: float | None
    """When the next retry is due. None once `limitCount` is reached."""
    slow_retry_at: float
    """When the next retry is due if retries are slowed. A budget can slow them too."""
    failed_jobs: int
    """The Jobs that never worked, and that still count towards `maxReplicaCount`."""


def find_retries(
    scaled_job: ScaledJob,
    jobs: Sequence[ObservedJob],
    strikes: Strikes,
    messages: MessageCount | None,
    snapshot: Snapshot,
    *,
    newest_job_at: float,
    expected_jobs: int,
) -> Retries:
    """Return what the ScaledJob may start now, given its strikes.

    `jobs` includes the recently finished Jobs. `expected_jobs` is the number of Jobs that KEDA was
    asked for and that are not visible yet.
    """
    settings = snapshot.policy.backoff_or_default
    current_jobs = [observed for observed in jobs if scaled_job.is_current(observed.job)]
    failed_jobs = sum(
        observed.start_result.has_failed for observed in jobs if observed.job.finished_at is None
    )

    retry_at = strikes.retry_at
    slow_retry_at = max(strikes.retry_at, newest_job_at + SLOW_RETRY_SECONDS)
    reason = backoff.describe(strikes, settings)
    if 2 * failed_jobs >= scaled_job.maximum:
        retry_at = slow_retry_at
        reason += f"; {SLOW_RETRIES_TEXT}, as Jobs that never worked hold half of maxReplicaCount"
    elif _is_retry_waiting_for_node(current_jobs, settings.pods_ready_timeout_seconds):
        retry_at = slow_retry_at
        reason += f"; {SLOW_RETRIES_TEXT}, as an earlier retry still waits for a node"

    # The next retry waits for the result of the last one. A suspended Job has no timeout and may
    # never have a result, so that wait ends after an hour.
    is_retry_under_way = any(
        observed.start_result.is_undecided and observed.job.created_at >= strikes.retry_at
        for observed in current_jobs
    )
    due_at = slow_retry_at if is_retry_under_way else retry_at

    has_reached_limit = backoff.has_reached_limit(strikes, settings)
    first_tries = 0
    retry_jobs = 0
    if not has_reached_limit:
        jobs_for_new_work = _jobs_for_new_work(scaled_job, messages, snapshot, newest_job_at)
        first_tries = max(0, jobs_for_new_work - expected_jobs)
        if snapshot.now >= due_at and expected_jobs == 0:
            # A single worker would take the same bad message again, so workers retry in pairs.
            retry_jobs = 2 if scaled_job.has_workers else 1

    return Retries(
        failing_since=strikes.struck_at,
        reason=reason,
        holds_back=backoff.holds_jobs_back(strikes, snapshot.policy),
        first_tries=first_tries,
        retry_jobs=retry_jobs,
        retry_at=None if has_reached_limit else retry_at,
        slow_retry_at=slow_retry_at,
        failed_jobs=failed_jobs,
    )


def _is_retry_waiting_for_node(jobs: Sequence[ObservedJob], timeout: int) -> bool:
    """Return whether a Job timed out without a node, and a Job created since has no node either."""
    unschedulable = [observed for observed in jobs if observed.job.is_unschedulable]
    timed_out_at = [
        observed.job.pending_since + timeout
        for observed in unschedulable
        if observed.cause is Cause.NOT_STARTED and observed.job.pending_since is not None
    ]
    if not timed_out_at:
        return False
    return unschedulable[-1].job.created_at >= min(timed_out_at)


def _jobs_for_new_work(
    scaled_job: ScaledJob, messages: MessageCount | None, snapshot: Snapshot, newest_job_at: float
) -> int:
    """Return the Jobs for the builds and messages that came after the newest Job was created."""
    jobs = 0
    for source_id, triggers in scaled_job.triggers.items():
        if isinstance(source_id, PoolId):
            new_items = _builds_queued_after(newest_job_at, snapshot.readings[source_id], triggers)
        else:
            new_items = messages.new_messages if messages else 0
        jobs += math.ceil(new_items / combined_load(triggers).items_per_job)
    return jobs


def _builds_queued_after(moment: float, pool: Reading, triggers: Sequence[TriggerSettings]) -> int:
    """Count the waiting builds that match one of the triggers and were queued after the moment."""
    count = 0
    for items in pool.waiting:
        if any(trigger.matcher.fit(items.needs) for trigger in triggers):
            count += sum(build.queued_at > moment for build in items.builds)
    return count
