"""Counts a ScaledJob's Jobs for the formula in `want.py`.

A spent or stuck Job can take no work, so it is normally replaced. But some replacements would be
stuck in the same way and would only fill the ScaledJob. This module counts those cases separately,
so that the formula can leave them out.
"""

from collections.abc import Sequence

from scaler.plan.assign.assignments import Assignment
from scaler.plan.observe import Observation
from scaler.plan.removal.out_of_date import find_out_of_date
from scaler.plan.states import Cause, ObservedJob, State
from scaler.plan.want import ExistingJobs


def count_jobs(
    observation: Observation, assignments: Sequence[Assignment], now: float
) -> ExistingJobs:
    """Return how many Jobs the ScaledJob has, and how many of them are of no use."""
    scaled_job = observation.scaled_job
    capacity = observation.capacity
    spent_or_stuck = _spent_or_stuck(observation)
    stuck = [
        observed
        for observed in spent_or_stuck
        if observed.state is State.STUCK and scaled_job.is_current(observed.job)
    ]

    # Once an agent has been matched to its pod, we know that a pod without one is really stuck.
    is_matching_proven = scaled_job.has_workers or observation.has_seen_agent
    stuck_maybe_healthy = 0
    if capacity.is_failing or not is_matching_proven:
        stuck_maybe_healthy = len(stuck)

    # When nodes are scarce, a pod starts whenever another pod ends, and each start ends the backoff.
    # So pods that have timed out without a node are replaced only once the newest pod has a node.
    newest = max(observation.jobs + observation.finished, key=_newness, default=None)
    is_newest_pending = newest is not None and newest.cause is Cause.PENDING
    is_newest_on_its_way = is_newest_pending or capacity.expected_jobs > 0
    has_newest_timed_out = not is_newest_on_its_way and newest in stuck
    waiting_for_node = 0
    if not capacity.is_backing_off and (is_newest_on_its_way or has_newest_timed_out):
        waiting_for_node = sum(observed.job.is_unschedulable for observed in stuck)

    return ExistingJobs(
        total=observation.job_count,
        spent_or_stuck=len(spent_or_stuck),
        unable=len(unable_jobs(assignments)),
        out_of_date=len(find_out_of_date(observation, now).to_replace),
        stuck_maybe_healthy=stuck_maybe_healthy,
        waiting_for_node=waiting_for_node,
        may_try_for_node=has_newest_timed_out,
        busy_with_deleted_message=observation.workers.with_deleted_message,
        retries=capacity.retries,
        has_work_to_retry=any(assignment.has_work_to_retry for assignment in assignments),
    )


def unable_jobs(assignments: Sequence[Assignment]) -> set[str]:
    """Return the names of the idle Jobs that cannot run the builds assigned to their ScaledJob."""
    return {name for assignment in assignments for name in assignment.unable_jobs}


def _spent_or_stuck(observation: Observation) -> list[ObservedJob]:
    """Return the Jobs that can take no work, and that Kubernetes is not left to repair."""
    jobs = [
        observed for observed in observation.jobs if observed.state in (State.SPENT, State.STUCK)
    ]
    if observation.scaled_job.has_workers and not observation.capacity.is_backing_off:
        # Kubernetes restarts a worker that has crashed. With no backoff to limit them, replacements
        # on top of those restarts would soon fill the ScaledJob.
        return [observed for observed in jobs if observed.cause is not Cause.RESTARTING]
    return jobs


def _newness(observed: ObservedJob) -> tuple[float, bool]:
    """A burst of Jobs is created within one second. If any of them has no node, that one counts."""
    return observed.job.created_at, observed.job.is_unschedulable
