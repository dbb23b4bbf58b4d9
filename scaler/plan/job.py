"""Describes one Kubernetes Job and its pods, reduced to the facts that a plan needs.

The watch of the cluster builds these records, so a plan never reads a Kubernetes object. They hold
only what Kubernetes shows. What Azure shows about a Job is added in `states.ObservedJob`. All times
are in seconds since the Unix epoch.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.policy import Resources


class Crash(Struct, frozen=True, gc=False):
    """A failure of a container or a pod."""

    at: float
    ran_seconds: float
    """For how many seconds the container had been running."""


class Obstacle(NamedTuple):
    """What keeps a pod from starting, in Kubernetes' words."""

    pod: str
    reason: str
    text: str


class PodEnd(NamedTuple):
    """How a pod or one of its containers ended."""

    pod: str
    at: float
    text: str
    killed: bool = False
    """Whether the whole pod was stopped from outside, so that its work was cut short."""
    out_of_memory: bool = False


class Deadline(NamedTuple):
    """A Job's `activeDeadlineSeconds`, after which Kubernetes kills the Job."""

    counts_from: float
    seconds: int

    @property
    def half_used_at(self) -> float:
        return self.counts_from + self.seconds / 2


class Job(Struct, frozen=True, gc=False):
    """One Kubernetes Job and its pods."""

    name: str
    created_at: float
    uid: str = ""
    generation: int = 1
    """The ScaledJob's generation when the Job was created, or 0 if KEDA is too old to record it."""
    size: Resources = {}
    """The resources that the Job requests."""
    pods: tuple[str, ...] = ()
    """The names of the pods that have not ended."""
    ended_pods: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    """Other host names that the pods may have. Pods of other Jobs may have the same names."""
    lacks_pods: bool = False
    """Whether the Job runs several pods at once, and not all of them exist."""
    suspended: bool = False
    pending_since: float | None = None
    """When the Job became pending, or None if it is not pending.

    A Job is pending while it waits for a pod, or for a container to start or restart.
    """
    started_at: float | None = None
    """When the last container of the newest pod started. None until all containers have started."""
    in_init: bool = False
    """Whether an init container other than a sidecar is running."""
    any_started: bool = False
    """Whether any container is running, or a container other than an init container has run."""
    exited_at: float | None = None
    """When a container had exited in every pod. A sidecar can keep the Job unfinished after that."""
    exits: Mapping[str, float] = {}
    """When each container exited, by the container's name."""
    crash: Crash | None = None
    """The latest failure of a container or a pod."""
    ending: bool = False
    """Whether the pod has succeeded or the Job is being deleted. KEDA still counts such a Job."""
    finished_at: float | None = None
    succeeded: bool = False
    deadline: Deadline | None = None
    obstacle: Obstacle | None = None
    end: PodEnd | None = None
    """The latest end of one of the Job's pods or containers."""

    @property
    def running_since(self) -> float | None:
        """Return when the pod started, or None while the Job is pending."""
        return self.started_at if self.pending_since is None else None

    @property
    def is_unschedulable(self) -> bool:
        return self.obstacle is not None and self.obstacle.reason == "Unschedulable"

    @property
    def ended_at(self) -> float | None:
        """Return when a container exited or the Job finished, or None if neither has happened."""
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
