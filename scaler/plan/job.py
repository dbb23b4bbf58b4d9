"""One Kubernetes Job with its pods, reduced to the facts that decisions need."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.policy import Resources


class Crash(Struct, frozen=True, gc=False):
    at: float
    ran: float
    """How long the container had been running."""


class Obstacle(NamedTuple):
    """What keeps a pod from starting, in Kubernetes' words."""

    pod: str
    reason: str
    text: str


class PodEnd(NamedTuple):
    pod: str
    at: float
    text: str
    killed: bool = False
    """The whole pod was stopped from outside, so its work was cut short."""
    out_of_memory: bool = False


class Deadline(NamedTuple):
    """A Job's `activeDeadlineSeconds`, after which Kubernetes kills it."""

    counts_from: float
    seconds: int

    @property
    def half_used_at(self) -> float:
        return self.counts_from + self.seconds / 2


class Job(Struct, frozen=True, gc=False):
    name: str
    created_at: float
    uid: str = ""
    generation: int = 1
    """That of the ScaledJob when it was created, or 0 if KEDA is too old to say."""
    size: Resources = {}
    pods: tuple[str, ...] = ()
    """Those that have not ended."""
    ended_pods: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    """Other host names that its pods may have, and that they may share with other pods."""
    lacks_pods: bool = False
    """It runs several pods at once, and not all of them exist."""
    suspended: bool = False
    pending_since: float | None = None
    """Set while it waits for a pod, or for a container to start or restart."""
    started_at: float | None = None
    """When the last container of its newest pod started, once all have."""
    in_init: bool = False
    """An init container runs, which is no sidecar."""
    any_started: bool = False
    """A container runs, or one that is no init container has run."""
    exited_at: float | None = None
    """When a container of each pod exited, while a sidecar runs on or the Job has yet to finish."""
    exits: Mapping[str, float] = {}
    """The same for each container, by its name."""
    crash: Crash | None = None
    """Its latest failure."""
    ending: bool = False
    """Its pod has succeeded, or it is being deleted, but KEDA still counts it."""
    finished_at: float | None = None
    succeeded: bool = False
    deadline: Deadline | None = None
    obstacle: Obstacle | None = None
    end: PodEnd | None = None
    """The latest of its pods or their containers."""

    @property
    def running_since(self) -> float | None:
        return self.started_at if self.pending_since is None else None

    @property
    def is_unschedulable(self) -> bool:
        return self.obstacle is not None and self.obstacle.reason == "Unschedulable"

    @property
    def ended_at(self) -> float | None:
        return self.exited_at or self.finished_at

    @property
    def exited_with_zero(self) -> bool:
        return self.succeeded or (self.exited_at is not None and self.crash is None)

    def may_have_ended_after(self, moment: float) -> bool:
        """Return whether a reading from this moment may not show the Job's end yet."""
        if self.finished_at is not None:
            return self.finished_at > moment
        # Kubernetes rounds the time of an exit down to a whole second.
        return self.exited_at is not None and self.exited_at + 1 > moment
