"""What is wrong with a ScaledJob's pods."""

from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from scaler.plan.cycle import ScaledJobPlan
from scaler.plan.job_counts import unable_jobs
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.states import Cause, FailureKind, ObservedJob, State

_HOW_TO_TIE = "; if one runs there, name it after its pod or set agentNamePattern"
_NEVER_SEEN = (
    "; its agent was never seen in this pool and may be working in another, so the Job stays "
    "unless Azure has a record of that agent"
)


class Reason(StrEnum):
    """Of an event. An `Obstacle` has three more."""

    NOT_STARTED = "PodNotStarted"
    NOT_REGISTERED = "AgentNotRegistered"
    FAILED_START = "FailedStart"
    SIDECAR = "SidecarRunsOn"
    OFFLINE = "AgentOffline"
    DISABLED = "AgentDisabled"
    UNABLE = "AgentUnable"
    IN_DOUBT = "BuildInDoubt"
    LOST = "BuildLost"
    UNMATCHED = "BuildUnmatched"
    PARALLEL_JOBS = "ParallelJobsUsedUp"
    NO_ROOM = "NoRoom"


WITHOUT_AGENT = (Reason.NOT_REGISTERED, Reason.FAILED_START)


class Incident(Struct, frozen=True, gc=False):
    reason: str | None
    """None for what is no fault."""
    since: float
    pod: str
    text: str
    state: str = ""
    """Of the pod's Job, while that is unfinished."""
    build: str = ""
    """The one that the text is about, if any."""

    @property
    def sentence(self) -> str:
        return f"{self.build} {self.text}".lstrip()


_REASONS = {
    Cause.SUSPENDED: None,
    Cause.NOT_STARTED: Reason.NOT_STARTED,
    Cause.RESTARTING: Reason.FAILED_START,
    Cause.NOT_REGISTERED: Reason.NOT_REGISTERED,
    Cause.EXITED_UNSEEN: Reason.FAILED_START,
    Cause.EXITED: Reason.SIDECAR,
    Cause.WORKER_EXITED: Reason.SIDECAR,
    Cause.DONE: Reason.OFFLINE,
    Cause.OFFLINE: Reason.OFFLINE,
    Cause.DISABLED: Reason.DISABLED,
}


def pod_of(seen: ObservedJob) -> str:
    """Its Job's name if it has none."""
    job = seen.job
    return job.obstacle.pod if job.obstacle else (*job.pods, *job.ended_pods, job.name)[0]


def of_job(seen: ObservedJob) -> Incident | None:
    job, cause = seen.job, seen.cause
    if job.obstacle and seen.state in (State.STARTING, State.STUCK):
        pod, reason, text = job.obstacle
        return Incident(reason, job.pending_since or seen.since, pod, text, seen.state)
    if cause not in _REASONS:
        return None
    text = cause.text + _HOW_TO_TIE * (cause is Cause.NOT_REGISTERED)
    if job.end and _REASONS[cause] in (Reason.FAILED_START, Reason.SIDECAR):
        text = f"{text}: {job.end.text}"
    return Incident(_REASONS[cause], seen.since, pod_of(seen), text, seen.state)


def of_jobs(outcome: ScaledJobPlan) -> Iterator[Incident]:
    unable = unable_jobs(outcome.assignments)
    for each in outcome.observation.jobs:
        if each.job.name in unable:
            text = "Azure does not list its agent as able to run the builds that wait"
            yield Incident(Reason.UNABLE, each.since, pod_of(each), text, each.state)
        elif incident := of_job(each):
            if _is_kept_for_lack_of_evidence(each, outcome.observation.scaled_job):
                incident = replace(incident, text=incident.text + _NEVER_SEEN)
            yield incident


def _is_kept_for_lack_of_evidence(observed: ObservedJob, scaled_job: ScaledJob) -> bool:
    has_exited = observed.cause in (Cause.EXITED, Cause.EXITED_UNSEEN)
    was_seen = any(observed.was_seen_in(pool) for pool in scaled_job.triggers)
    return scaled_job.removes_idle_jobs and has_exited and not was_seen


def failed_start(outcome: ScaledJobPlan, previous: Incident | None) -> Incident | None:
    """Return the last pod that ended before it was of use. It stands until a later one starts."""
    observation = outcome.observation
    scaled_job = observation.scaled_job
    latest = previous
    for observed in observation.finished:
        end = observed.job.end
        if (
            end is None
            or not observed.verdict.has_failed
            or not scaled_job.is_current(observed.job)
        ):
            continue
        if latest is None or end.at > latest.since:
            text = end.text + _what_was_missing(observed, is_worker=scaled_job.workers)
            latest = Incident(Reason.FAILED_START, end.at, end.pod, text)
    return latest if latest and latest.since > observation.capacity.last_start_at else None


def _what_was_missing(observed: ObservedJob, *, is_worker: bool) -> str:
    if observed.verdict.failure is FailureKind.NO_MESSAGE:
        return ", and the count of messages did not change while it ran"
    if is_worker:
        return ""
    if observed.online_since is not None:
        return " soon after its agent came online, without having taken a build"
    return " before any agent of it was seen online"
