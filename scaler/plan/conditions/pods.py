"""Says what is wrong with the pods of a ScaledJob.

The plan has given each Job a state and a cause. This module turns the causes that a user should know
about into conditions, and adds what Kubernetes has said about the pod.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from scaler.plan.conditions.condition import Condition, Reason
from scaler.plan.cycle import ScaledJobPlan
from scaler.plan.job_counts import unable_jobs
from scaler.plan.observe import Observation
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.states import Cause, FailureKind, ObservedJob, State

_HOW_TO_MATCH_AGENT = "; if one runs there, name it after its pod or set agentNamePattern"
_AGENT_NEVER_SEEN = (
    "; its agent was never seen in this pool and may be working in another, so the Job stays "
    "unless Azure has a record of that agent"
)

# A cause that is missing here is part of a Job's normal life, and gives no condition.
_REASON_OF_CAUSE = {
    Cause.SUSPENDED: None,
    Cause.NOT_STARTED: Reason.POD_NOT_STARTED,
    Cause.RESTARTING: Reason.FAILED_START,
    Cause.NOT_REGISTERED: Reason.AGENT_NOT_REGISTERED,
    Cause.EXITED_UNSEEN: Reason.FAILED_START,
    Cause.EXITED: Reason.SIDECAR_RUNS_ON,
    Cause.WORKER_EXITED: Reason.SIDECAR_RUNS_ON,
    Cause.DONE: Reason.AGENT_OFFLINE,
    Cause.OFFLINE: Reason.AGENT_OFFLINE,
    Cause.DISABLED: Reason.AGENT_DISABLED,
}


def pod_name(observed: ObservedJob) -> str:
    """Return the pod to show for a Job, or the Job's own name if it has no pod."""
    job = observed.job
    if job.obstacle:
        return job.obstacle.pod
    pods = job.pods + job.ended_pods
    return pods[0] if pods else job.name


def conditions_of_jobs(plan: ScaledJobPlan) -> Iterator[Condition]:
    """Yield one condition for each unfinished Job that has a problem."""
    unable = unable_jobs(plan.assignments)
    for observed in plan.observation.jobs:
        if observed.job.name in unable:
            message = "Azure does not list its agent as able to run the builds that wait"
            yield _about_job(observed, Reason.AGENT_UNABLE, message)
            continue

        condition = condition_of_job(observed)
        if condition is None:
            continue
        if _is_kept_for_lack_of_evidence(observed, plan.observation.scaled_job):
            condition = replace(condition, message=condition.message + _AGENT_NEVER_SEEN)
        yield condition


def condition_of_job(observed: ObservedJob) -> Condition | None:
    """Return what is wrong with an unfinished Job, or None if it is healthy."""
    job = observed.job
    if job.obstacle and observed.state in (State.STARTING, State.STUCK):
        # Kubernetes says why the pod does not start, which is more use than our own cause.
        return Condition(
            reason=job.obstacle.reason,
            message=job.obstacle.text,
            since=job.pending_since or observed.since,
            pod=job.obstacle.pod,
            job_state=observed.state,
        )
    if observed.cause not in _REASON_OF_CAUSE:
        return None

    reason = _REASON_OF_CAUSE[observed.cause]
    message = observed.cause.text
    if reason is Reason.AGENT_NOT_REGISTERED:
        message += _HOW_TO_MATCH_AGENT
    if job.end and reason in (Reason.FAILED_START, Reason.SIDECAR_RUNS_ON):
        message += f": {job.end.text}"
    return _about_job(observed, reason, message)


def _about_job(observed: ObservedJob, reason: Reason | None, message: str) -> Condition:
    return Condition(reason, message, observed.since, pod_name(observed), observed.state)


def _is_kept_for_lack_of_evidence(observed: ObservedJob, scaled_job: ScaledJob) -> bool:
    has_exited = observed.cause in (Cause.EXITED, Cause.EXITED_UNSEEN)
    was_seen = any(observed.was_seen_in(pool) for pool in scaled_job.triggers)
    return scaled_job.removes_idle_jobs and has_exited and not was_seen


def last_failed_start(observation: Observation, previous: Condition | None) -> Condition | None:
    """Return the condition of the last pod that ended without having been of use.

    KEDA may delete the failed Job at once, so the caller keeps the result and passes it in as
    `previous`. The condition ends when a later Job starts.
    """
    scaled_job = observation.scaled_job
    latest = previous
    for observed in observation.finished:
        end = observed.job.end
        has_failed = observed.start_result.has_failed and scaled_job.is_current(observed.job)
        if end is None or not has_failed:
            continue
        if latest is None or end.at > latest.since:
            message = end.text + _what_was_missing(observed, is_worker=scaled_job.has_workers)
            latest = Condition(Reason.FAILED_START, message, end.at, end.pod)

    if latest is None or latest.since <= observation.capacity.last_start_at:
        return None
    return latest


def _what_was_missing(observed: ObservedJob, *, is_worker: bool) -> str:
    """Return the end of a sentence such as "its container exited with code 1"."""
    if observed.start_result.failure is FailureKind.NO_MESSAGE:
        return ", and the count of messages did not change while it ran"
    if is_worker:
        return ""
    if observed.online_since is not None:
        return " soon after its agent came online, without having taken a build"
    return " before any agent of it was seen online"
