"""The shapes into which the JSON of Kubernetes objects is decoded.

Each class lists only the fields that the scaler uses. The decoder skips all others, which saves
time and memory in a cluster with thousands of pods. The fields mean what they mean in the
Kubernetes and KEDA APIs, and are spelt in snake case: `resource_version` is `resourceVersion`.
"""

import re
from datetime import datetime
from typing import Generic, TypeVar

from msgspec import Struct, field

T = TypeVar("T")

NAME = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")
"""The characters that Kubernetes allows in the name of an object or a namespace."""
SCALED_JOB_LABEL = "scaledjob.keda.sh/name"
"""KEDA puts this label, with the name of the ScaledJob, on each Job and pod that it creates."""


class Wire(Struct, frozen=True, kw_only=True, rename="camel", gc=False):
    """The base of every shape. As a shape of its own, it accepts any object and keeps nothing."""


class OwnerReference(Wire, frozen=True):
    kind: str = ""
    name: str = ""


class Labels(Wire, frozen=True):
    scaled_job: str = field(name=SCALED_JOB_LABEL, default="")


class Annotations(Wire, frozen=True):
    generation: str = field(name="scaledjob.keda.sh/generation", default="")
    """On a Job, the generation that its ScaledJob had when KEDA created the Job."""
    paused: str | None = field(name="autoscaling.keda.sh/paused", default=None)


class ObjectMeta(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 1
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: Labels = Labels()
    annotations: Annotations = Annotations()
    owner_references: tuple[OwnerReference, ...] = ()


class Object(Wire, frozen=True):
    """Any Kubernetes object."""

    metadata: ObjectMeta = ObjectMeta()


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}


class ListMeta(Wire, frozen=True):
    resource_version: str = ""
    continue_token: str = field(name="continue", default="")
    """The token with which to ask for the next page. It is empty on the last page."""


class Page(Wire, Generic[T], frozen=True):
    """One page of the reply to a list request."""

    metadata: ListMeta
    items: list[T]


class ResourceRequirements(Wire, frozen=True):
    requests: dict[str, str | float] | None = None
    limits: dict[str, str | float] | None = None


class Container(Wire, frozen=True):
    name: str = ""
    resources: ResourceRequirements | None = None
    restart_policy: str | None = None

    @property
    def is_sidecar(self) -> bool:
        """Whether this init container is a native sidecar, which runs for as long as the pod."""
        return self.restart_policy == "Always"


class NodeSelector(Wire, frozen=True):
    os: str = field(name="kubernetes.io/os", default="")


class PodOs(Wire, frozen=True):
    name: str = ""


class PodSpec(Wire, frozen=True):
    os: PodOs | None = None
    node_selector: NodeSelector | None = None
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements | None = None
    overhead: dict[str, str | float] | None = None
    active_deadline_seconds: int | None = None
    hostname: str = ""
    host_network: bool = False
    node_name: str = ""
    scheduling_gates: tuple[Wire, ...] = ()


class ContainerRun(Wire, frozen=True):
    """The details of a container that is running or has terminated."""

    started_at: datetime | None = None
    finished_at: datetime | None = None
    exit_code: int = 0
    reason: str = ""


class ContainerWaiting(Wire, frozen=True):
    reason: str = ""
    message: str = ""


class ContainerState(Wire, frozen=True):
    running: ContainerRun | None = None
    terminated: ContainerRun | None = None
    waiting: ContainerWaiting | None = None


class ContainerStatus(Wire, frozen=True):
    name: str = ""
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()

    @property
    def last_termination(self) -> ContainerRun | None:
        """The container's latest run that has ended, even if the container was restarted since."""
        return self.state.terminated or self.last_state.terminated


class Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class PodStatus(Wire, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    start_time: datetime | None = None
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class PodTemplate(Wire, frozen=True):
    spec: PodSpec = PodSpec()


class JobSpec(Wire, frozen=True):
    template: PodTemplate = PodTemplate()
    parallelism: int | None = None
    completions: int | None = None
    active_deadline_seconds: int | None = None
    suspend: bool = False


class JobStatus(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    start_time: datetime | None = None


class Job(Object, frozen=True):
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()


class AuthenticationRef(Wire, frozen=True):
    name: str = ""
    kind: str = ""


class Trigger(Wire, frozen=True):
    type: str = ""
    metadata: dict[str, str] = {}
    authentication_ref: AuthenticationRef | None = None


class ScalingStrategy(Wire, frozen=True):
    strategy: str = ""


class ScaleTargetRef(Wire, frozen=True):
    name: str = ""


class ScaledSpec(Wire, frozen=True):
    """The spec of a ScaledJob, which has `jobTargetRef`, or a ScaledObject, with `scaleTargetRef`."""

    scale_target_ref: ScaleTargetRef = ScaleTargetRef()
    job_target_ref: JobSpec = JobSpec()
    env_source_container_name: str = ""
    polling_interval: int = 30
    min_replica_count: int = 0
    max_replica_count: int | None = None
    scaling_strategy: ScalingStrategy = ScalingStrategy()
    triggers: tuple[Trigger, ...] = ()


class ScaledResource(Object, frozen=True):
    """A ScaledJob or a ScaledObject."""

    spec: ScaledSpec = ScaledSpec()


def timestamp(time: datetime | None) -> float:
    """Return the time in seconds since 1970, or 0 if Kubernetes left the field out."""
    return time.timestamp() if time else 0
