"""Defines the states of a Job, and the record of what is known about one Job.

Kubernetes only says whether a pod runs, but sizing must know whether a Job can take work. So every
Job is starting, idle, busy, spent or stuck, and has a cause that tells users why. `job_causes.py`
chooses the cause, and `start_results.py` decides whether the Job has started or failed.
"""

from collections.abc import Mapping
from enum import Enum, StrEnum

from msgspec import Struct

from scaler.plan.evidence.departures import ExitEvidence
from scaler.plan.evidence.job_agents import JobInPool
from scaler.plan.job import Job
from scaler.plan.reading import SourceId


class State(StrEnum):
    """Only starting, idle and busy Jobs are usable. Being spent is normal, and being stuck is a fault."""

    STARTING = "starting"
    IDLE = "idle"
    BUSY = "busy"
    SPENT = "spent"
    STUCK = "stuck"


class Cause(Enum):
    """Why a Job is in its state. Each value is the state and the explanation for users."""

    BUILD = State.BUSY, "its agent has a build"
    MESSAGE = State.BUSY, "it seems to have a message"
    ONLINE = State.IDLE, "its agent is online"
    PAST_STARTUP = State.IDLE, "it has run for startupSeconds"
    SUSPENDED = State.STARTING, "it is suspended"
    PENDING = State.STARTING, "its pod is pending"
    WARMING_UP = State.STARTING, "its pod runs, and cannot take work yet"
    ENDING = State.SPENT, "it is ending"
    EXITED = State.SPENT, "its agent has exited, and another container runs on"
    WORKER_EXITED = State.SPENT, "its worker has exited, and another container runs on"
    DONE = State.SPENT, "its agent has run a build and gone offline"
    REMOVING = State.SPENT, "it is being removed"
    NOT_STARTED = State.STUCK, "its pod has not started in time"
    RESTARTING = State.STUCK, "its pod has failed, and is tried again"
    NOT_REGISTERED = State.STUCK, "no agent of its pod has come online"
    EXITED_UNSEEN = State.STUCK, "a container has exited, and no agent was seen online"
    OFFLINE = State.STUCK, "its agent has gone offline"
    DISABLED = State.STUCK, "its agent was disabled by hand"

    def __init__(self, state: State, text: str) -> None:
        self.state = state
        self.text = text


class FailureKind(StrEnum):
    """How a Job has failed. These values are stored in `state.json`, so they must not change."""

    NO_START = "noStart"
    """The Job ended or timed out before its agent or worker had started."""
    CRASH = "crash"
    """A worker exited with an error, which may be the fault of one message."""
    NO_MESSAGE = "noMessage"
    """A worker exited with 0, and the count of messages did not change."""
    NO_PROGRESS = "noProgress"
    """A worker on a shared queue crashed or exited early, and the count of messages did not fall."""


class StartResult(Struct, frozen=True, gc=False):
    """Whether a Job has started or has failed. The result is undecided while neither time is set."""

    started_at: float | None = None
    failed_at: float | None = None
    failure: FailureKind = FailureKind.NO_START
    """How the Job has failed. This means nothing unless `failed_at` is set."""

    @property
    def has_started(self) -> bool:
        return self.started_at is not None

    @property
    def has_failed(self) -> bool:
        return self.failed_at is not None

    @property
    def is_undecided(self) -> bool:
        return self.started_at is None and self.failed_at is None


class ObservedJob(Struct, frozen=True, gc=False):
    """One Job, with what this plan and earlier plans have found out about it."""

    job: Job
    cause: Cause = Cause.PENDING
    since: float = 0
    """When the Job was first seen with this cause."""
    unchanged_since: float = 0
    """When the pod was first seen pending, or first seen running, by the scaler's own clock."""
    in_pools: Mapping[SourceId, JobInPool] = {}
    """The Job's agents and builds in each pool."""
    last_online: tuple[SourceId, float] | None = None
    """The pool in which the Job's agent was last seen online, and when that agent's pod started."""
    online_since: float | None = None
    """When the agent of the present pod came online, if an agent was seen."""
    had_build: bool = False
    """Whether the Job has been seen with a build."""
    exit: ExitEvidence | None = None
    """For a Job that exited and was never seen with a build, what happened in the pool meanwhile."""
    start_result: StartResult = StartResult()
    """Whether the Job has started or has failed."""

    @property
    def state(self) -> State:
        return self.cause.state

    def was_seen_in(self, pool: SourceId) -> bool:
        """Return whether the agent of the present pod has been seen online in this pool."""
        return self.last_online == (pool, self.job.started_at or 0)


def why_pod_is_not_running(job: Job, timeout: float, now: float, *, ran_well: bool) -> Cause | None:
    """Return why Kubernetes shows the Job as not running, or None if the Job runs.

    With `ran_well`, the Job's last crash is ignored. A pod that was evicted while it worked is no
    sign that the next pod will fail.
    """
    if job.suspended:
        return Cause.SUSPENDED
    if job.pending_since is not None and now - job.pending_since >= timeout:
        return Cause.NOT_STARTED
    if job.crash and not ran_well:
        return Cause.RESTARTING
    return Cause.PENDING if job.running_since is None else None
