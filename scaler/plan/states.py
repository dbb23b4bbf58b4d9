"""The states of a Job, and the causes that put it there."""

from collections.abc import Mapping
from enum import Enum, StrEnum

from msgspec import Struct

from scaler.plan.evidence.departures import Exit
from scaler.plan.evidence.job_agents import JobInPool
from scaler.plan.job import Job
from scaler.plan.reading import SourceId


class State(StrEnum):
    STARTING = "starting"
    IDLE = "idle"
    BUSY = "busy"
    SPENT = "spent"
    STUCK = "stuck"


class Cause(Enum):
    BUILD = State.BUSY, "its agent has a build"
    MESSAGE = State.BUSY, "it seems to have a message"
    ONLINE = State.IDLE, "its agent is online"
    TIMER = State.IDLE, "it has run for startupSeconds"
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
    """These values are stored in `state.json`, so they must not change."""

    NO_START = "noStart"
    CRASH = "crash"
    """A worker exited with an error, which may be the fault of one message."""
    NO_MESSAGE = "noMessage"
    """A worker exited with 0, and the count of messages did not change."""
    NO_PROGRESS = "noProgress"
    """A worker on a shared queue crashed or exited early, and the count of messages did not fall."""


class Verdict(Struct, frozen=True, gc=False):
    """Whether a Job has started or has failed. It is open until one of the two times is set."""

    started_at: float | None = None
    failed_at: float | None = None
    failure: FailureKind = FailureKind.NO_START

    @property
    def has_started(self) -> bool:
        return self.started_at is not None

    @property
    def has_failed(self) -> bool:
        return self.failed_at is not None

    @property
    def is_open(self) -> bool:
        return self.started_at is None and self.failed_at is None


class ObservedJob(Struct, frozen=True, gc=False):
    """One Job with its evidence. A cycle also gets those of the cycle before."""

    job: Job
    cause: Cause = Cause.PENDING
    since: float = 0
    """When it was first seen with this cause."""
    unchanged_since: float = 0
    """When its pod was first seen pending, or running. No other clock has a part in this time."""
    in_pools: Mapping[SourceId, JobInPool] = {}
    online: tuple[SourceId, float] | None = None
    """The pool in which its own agent was last seen online, and when that pod had started."""
    online_since: float | None = None
    """When the agent of its present pod came online, if one was seen."""
    worked: bool = False
    """It has been seen with a build."""
    exit: Exit | None = None
    verdict: Verdict = Verdict()

    @property
    def state(self) -> State:
        return self.cause.state

    def was_seen_in(self, pool: SourceId) -> bool:
        """Return whether the agent of its present pod has been seen online in this pool."""
        return self.online == (pool, self.job.started_at or 0)


def trouble_of_pod(job: Job, timeout: float, now: float, *, ran_well: bool) -> Cause | None:
    """What Kubernetes alone shows. None for a Job that runs.

    `ran_well` forgives its last crash: a pod that is evicted at work says nothing against the next.
    """
    if job.suspended:
        return Cause.SUSPENDED
    if job.pending_since is not None and now - job.pending_since >= timeout:
        return Cause.NOT_STARTED
    if job.crash and not ran_well:
        return Cause.RESTARTING
    return Cause.PENDING if job.running_since is None else None
