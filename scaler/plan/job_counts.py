"""Counts a ScaledJob's Jobs for the formula in `want.py`: which are of use, and which to replace."""

from collections.abc import Sequence

from scaler.plan.assign.assignments import Assignment
from scaler.plan.observe import Observation
from scaler.plan.removal.out_of_date import find_out_of_date
from scaler.plan.states import Cause, ObservedJob, State
from scaler.plan.want import Have


def count_jobs(observation: Observation, assigned: Sequence[Assignment], now: float) -> Have:
    scaled_job = observation.scaled_job
    room = observation.capacity
    dead = [job for job in observation.jobs if job.state in (State.SPENT, State.STUCK)]
    if scaled_job.workers and not room.backoff:
        # Kubernetes retries a worker that has crashed. With no backoff to limit them, our own
        # retries on top of that would soon fill the ScaledJob.
        dead = [job for job in dead if job.cause is not Cause.RESTARTING]
    stuck = [job for job in dead if job.state is State.STUCK and scaled_job.is_current(job.job)]

    # Once an agent has been matched to its pod, we know that a pod without one is really stuck.
    is_matching_proven = scaled_job.workers or observation.has_seen_agent
    stuck_maybe_healthy = len(stuck) if room.failing or not is_matching_proven else 0

    # When nodes are scarce, a pod starts whenever another one ends, which ends any backoff. So pods
    # that have timed out without a node are replaced only once the newest pod has got one.
    newest = max(observation.jobs + observation.finished, key=_created_at, default=None)
    is_newest_on_its_way = room.expected_jobs > 0 or (
        newest is not None and newest.cause is Cause.PENDING
    )
    has_newest_timed_out = not is_newest_on_its_way and newest in stuck
    waiting_for_node = 0
    if not room.backoff and (is_newest_on_its_way or has_newest_timed_out):
        waiting_for_node = sum(job.job.is_unschedulable for job in stuck)

    return Have(
        jobs=observation.count,
        dead=len(dead),
        unable=len(unable_jobs(assigned)),
        out_of_date=len(find_out_of_date(observation, now).to_replace),
        stuck_maybe_healthy=stuck_maybe_healthy,
        waiting_for_node=waiting_for_node,
        may_try_for_node=has_newest_timed_out,
        receivers=observation.workers.receivers,
        retries=room.retries,
        has_work_to_retry=any(part.has_work_to_retry for part in assigned),
    )


def unable_jobs(assigned: Sequence[Assignment]) -> set[str]:
    return {name for part in assigned for name in part.unable_jobs}


def _created_at(observed: ObservedJob) -> float:
    return observed.job.created_at
