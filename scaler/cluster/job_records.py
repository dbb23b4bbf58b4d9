"""Combines a Kubernetes Job and its pods into the `Job` that a plan works with.

Jobs and pods arrive through separate watches, in any order. So each Job is first reduced to a
`JobRecord`, which also carries forward what earlier events showed. Whenever the record or one of
the pods changes, `job_with_pods` puts them together again.
"""

from collections.abc import Collection, Sequence

from msgspec import Struct

from scaler.cluster import wire
from scaler.cluster.pod_records import PodRecord
from scaler.cluster.resource_requests import job_size, pod_requests, pods_at_once
from scaler.cluster.wire import timestamp
from scaler.plan.job import Crash, Deadline, Job, PodEnd
from scaler.plan.policy import Resources

_FINISHED_CONDITIONS = ("Complete", "Failed")
_ABOUT_TO_FINISH_CONDITIONS = ("FailureTarget", "SuccessCriteriaMet")
_MAX_GENERATION_DIGITS = 18
"""Any number of this length fits into 64 bits."""


class JobRecord(Struct, frozen=True, gc=False):
    """What the scaler remembers of a Job, apart from its pods."""

    name: str
    uid: str
    generation: int
    """The generation of the ScaledJob when KEDA created the Job, or 0 if KEDA did not say."""
    created_at: float
    start_timer_from: float
    """The Job's time to start counts from here: when it was created or resumed, or lost a pod."""
    pod_requests: Resources
    """What one pod requests, according to the pod template."""
    pods_at_once: int
    suspended: bool
    ending: bool
    """Whether the Job is being deleted, or only waits for its pods to stop."""
    finished_at: float | None
    succeeded: bool
    deadline: Deadline | None
    lost_pod: PodEnd | None = None
    """How the pod ended that disappeared last."""


def job_record(
    job: wire.Job, previous: JobRecord | None, now: float, *, from_list: bool
) -> JobRecord:
    """Return the record of the Job. `previous` is its record from before this change, if any.

    Kubernetes gives times in whole seconds. A watch event arrives as the change happens, so `now`
    is the more precise time of the change. A Job from a list may have changed long ago, so there
    the times of Kubernetes are used.
    """
    event_time = None if from_list else now
    conditions = [condition for condition in job.status.conditions if condition.status == "True"]
    condition_types = {condition.type for condition in conditions}

    if previous is None:
        created_at = event_time or timestamp(job.metadata.creation_timestamp)
        start_timer_from = max(created_at, timestamp(job.status.start_time))
    else:
        created_at = previous.created_at
        was_resumed = previous.suspended and not job.spec.suspend
        start_timer_from = now if was_resumed else previous.start_timer_from

    finished_at = previous.finished_at if previous else None
    if finished_at is None:
        finished_at = _finish_time(job, conditions, event_time)

    is_deleting = job.metadata.deletion_timestamp is not None
    is_about_to_finish = not condition_types.isdisjoint(_ABOUT_TO_FINISH_CONDITIONS)
    return JobRecord(
        name=job.metadata.name,
        uid=job.metadata.uid,
        generation=_scaled_job_generation(job),
        created_at=created_at,
        start_timer_from=start_timer_from,
        pod_requests=pod_requests(job.spec.template.spec),
        pods_at_once=pods_at_once(job.spec),
        suspended=job.spec.suspend,
        ending=is_deleting or is_about_to_finish,
        finished_at=finished_at,
        succeeded="Complete" in condition_types,
        deadline=_deadline(job, created_at),
        lost_pod=previous.lost_pod if previous else None,
    )


def _finish_time(
    job: wire.Job, true_conditions: Sequence[wire.Condition], event_time: float | None
) -> float | None:
    """Return when the Job completed or failed, or None if it has done neither."""
    for condition in true_conditions:
        if condition.type in _FINISHED_CONDITIONS:
            reported_time = condition.last_transition_time or job.metadata.creation_timestamp
            return event_time or timestamp(reported_time)
    return None


def _scaled_job_generation(job: wire.Job) -> int:
    annotation = job.metadata.annotations.generation
    if annotation.isdecimal() and len(annotation) <= _MAX_GENERATION_DIGITS:
        return int(annotation)
    return 0


def _deadline(job: wire.Job, created_at: float) -> Deadline | None:
    """Return the shorter `activeDeadlineSeconds` of the Job and its pod template, if any."""
    limits = (job.spec.active_deadline_seconds, job.spec.template.spec.active_deadline_seconds)
    seconds = min((limit for limit in limits if limit), default=None)
    if seconds is None:
        return None
    # Kubernetes resets the start time when a Job is resumed, and the deadline then starts anew.
    return Deadline(timestamp(job.status.start_time) or created_at, seconds)


def job_with_pods(record: JobRecord, pods: Collection[PodRecord]) -> Job:
    """Return the Job as its record and its pods show it."""
    is_finished = record.finished_at is not None
    succeeded_pods = [pod for pod in pods if pod.phase == "Succeeded"]
    active_pods = []
    if not is_finished:
        active_pods = [pod for pod in pods if not pod.has_ended and not pod.deleting]
    # These pods show whether the Job's containers have exited. Pods that failed get replaced.
    current_pods = active_pods or succeeded_pods

    crash = _latest_crash(pods)
    pending_since = None
    if not is_finished and not succeeded_pods:
        pending_since = _pending_since(record, active_pods, crash)

    all_pods_gated = bool(active_pods) and all(pod.gated for pod in active_pods)
    work_is_done = bool(succeeded_pods) and not active_pods
    return Job(
        name=record.name,
        uid=record.uid,
        generation=record.generation,
        created_at=record.created_at,
        size=_size(record, active_pods or pods),
        pods=tuple(pod.name for pod in active_pods),
        ended_pods=tuple(pod.name for pod in pods if pod not in active_pods),
        hosts=tuple(host for pod in active_pods for host in pod.hosts),
        lacks_pods=len(active_pods) + len(succeeded_pods) < record.pods_at_once,
        suspended=record.suspended or all_pods_gated,
        pending_since=pending_since,
        started_at=_latest_start(pods if is_finished else active_pods),
        in_init=any(pod.in_init for pod in active_pods),
        any_started=any(pod.any_started and pod.phase != "Failed" for pod in pods),
        exited_at=_exit_time(current_pods),
        exits=_exit_times_by_container(current_pods),
        crash=crash,
        ending=not is_finished and (record.ending or work_is_done),
        finished_at=record.finished_at,
        succeeded=record.succeeded,
        deadline=record.deadline,
        obstacle=next((pod.obstacle for pod in active_pods if pod.obstacle), None),
        end=_latest_end(record, pods),
    )


def _size(record: JobRecord, pods: Collection[PodRecord]) -> Resources:
    """Return what the Job requests, going by its first pod, or by its template if it has none.

    A pod shows what admission added to the template, such as default requests and sidecars.
    """
    first_pod = next(iter(pods), None)
    requests = first_pod.requests if first_pod else record.pod_requests
    return job_size(requests, record.pods_at_once)


def _pending_since(
    record: JobRecord, active_pods: Sequence[PodRecord], crash: Crash | None
) -> float | None:
    """Return since when the Job has waited for a pod to run, or None if a pod is running."""
    waiting_times = []
    for pod in active_pods:
        if pod.pending_since is None:
            return None
        waiting_times.append(pod.pending_since)

    if waiting_times:
        return max(record.start_timer_from, min(waiting_times))
    # The Job has no pod. A pod that replaces a crashed pod gets the full time to start.
    return max(record.start_timer_from, crash.at if crash else 0)


def _latest_crash(pods: Collection[PodRecord]) -> Crash | None:
    """Return the latest crash, leaving out pods that went on to succeed."""
    crashes = [pod.crash for pod in pods if pod.crash and pod.phase != "Succeeded"]
    return max(crashes, key=lambda crash: crash.at, default=None)


def _latest_start(pods: Collection[PodRecord]) -> float | None:
    return max((pod.started_at for pod in pods if pod.started_at is not None), default=None)


def _latest_end(record: JobRecord, pods: Collection[PodRecord]) -> PodEnd | None:
    ends = [record.lost_pod] if record.lost_pod else []
    ends += [pod.end for pod in pods if pod.end]
    return max(ends, key=lambda end: end.at, default=None)


def _exit_time(pods: Sequence[PodRecord]) -> float | None:
    """Return the latest exit of a main container, once every pod has had such an exit."""
    exit_times = [pod.exited_at for pod in pods if pod.exited_at is not None]
    if len(exit_times) < len(pods):
        return None
    return max(exit_times, default=None)


def _exit_times_by_container(pods: Sequence[PodRecord]) -> dict[str, float]:
    """Return the latest exit of each container that has exited in every pod."""
    if not pods:
        return {}
    exit_times = {}
    for container in pods[0].exits:
        if all(container in pod.exits for pod in pods):
            exit_times[container] = max(pod.exits[container] for pod in pods)
    return exit_times
