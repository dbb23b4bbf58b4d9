"""A ScaledJob and its Jobs, as one snapshot shows them."""

from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.policy import Resources
from scaler.plan.rules import AgentRule, FleetRule, WorkerRule
from scaler.plan.work import Messages, PoolId


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Crash(Struct, frozen=True, gc=False):
    at: float
    ran: float
    """How long the container had been running."""


class Job(Struct, frozen=True, gc=False):
    name: str
    created_at: float
    uid: str = ""
    generation: int = 1
    """That of the ScaledJob when it was created, or 0 if KEDA is too old to say."""
    size: Resources = {}
    pods: tuple[str, ...] = ()
    pending_since: float | None = None
    """Set while a container of its present pod has yet to start, or it has no pod."""
    running_since: float | None = None
    crash: Crash | None = None
    """Its latest failure."""
    finished_at: float | None = None
    succeeded: bool = False
    ending: bool = False
    """Its pod has succeeded, or it is being deleted, but KEDA still counts it."""
    partly_exited: bool = False
    """A container has exited while another, such as a sidecar, keeps the pod running."""


class State(IntEnum):
    STARTING = 0
    IDLE = 1
    BUSY = 2
    STUCK = 3
    """It did not start in time, or is restarting. It covers no item."""


def never_started(job: Job, now: float, stuck_after: float) -> bool:
    return job.pending_since is not None and now - job.pending_since >= stuck_after


def state_without_item(job: Job, now: float, startup: float, stuck_after: float) -> State:
    if job.ending or (job.running_since is not None and now - job.running_since >= startup):
        return State.IDLE
    return State.STUCK if job.crash or never_started(job, now, stuck_after) else State.STARTING


class PoolTrigger(Struct, frozen=True, gc=False):
    rule: AgentRule
    pool: PoolId


class QueueTrigger(Struct, frozen=True):
    rule: WorkerRule
    messages: Messages
    read_at: float


class Fleet(Struct, frozen=True, gc=False):
    key: Key
    generation: int = 1
    minimum: int = 0
    maximum: int = 100
    """The most Jobs that KEDA will keep, `minimum` included."""
    polling_interval: int = 30
    rule: FleetRule = FleetRule()
    size: Resources = {}
    """What a new Job will request."""
    pools: tuple[PoolTrigger, ...] = ()
    queues: tuple[QueueTrigger, ...] = ()
    jobs: tuple[Job, ...] = ()
    """Unfinished, oldest first."""
    finished: tuple[Job, ...] = ()
    """Finished in the last few minutes."""
    promised: int = 0
    """New Jobs that an answer implies and the watch has not shown yet."""
    refill_to: int = 0
    """The level of an answer so recent that KEDA may still replace a Job that has just ended."""
    unheard: bool = False
    """It has not called since this server began to answer."""
    blocked: str | None = None
    """Why KEDA will start no Job for it."""

    def is_current(self, job: Job) -> bool:
        return job.generation in (self.generation, 0)

    @property
    def count(self) -> int:
        return len(self.jobs) + self.promised
