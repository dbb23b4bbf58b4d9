"""The fields of Kubernetes objects that are used. Decoding skips all others."""

import re
from datetime import datetime
from typing import Generic, TypeVar

from msgspec import Struct, field

T = TypeVar("T")

NAME = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")
SCALED_JOB_LABEL = "scaledjob.keda.sh/name"


class Wire(Struct, frozen=True, kw_only=True, rename="camel", gc=False):
    pass


class Owner(Wire, frozen=True):
    kind: str = ""
    name: str = ""


class Labels(Wire, frozen=True):
    scaled_job: str = field(name=SCALED_JOB_LABEL, default="")


class Annotations(Wire, frozen=True):
    generation: str = field(name="scaledjob.keda.sh/generation", default="")
    paused: str | None = field(name="autoscaling.keda.sh/paused", default=None)


class Meta(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 1
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: Labels = Labels()
    annotations: Annotations = Annotations()
    owner_references: tuple[Owner, ...] = ()


class Object(Wire, frozen=True):
    metadata: Meta = Meta()


class ListMeta(Wire, frozen=True):
    resource_version: str = ""
    more: str = field(name="continue", default="")


class Page(Wire, Generic[T], frozen=True):
    metadata: ListMeta
    items: list[T]


class Requirements(Wire, frozen=True):
    requests: dict[str, str | float] | None = None
    limits: dict[str, str | float] | None = None


class Container(Wire, frozen=True):
    name: str = ""
    resources: Requirements | None = None
    restart_policy: str | None = None


class NodeSelector(Wire, frozen=True):
    os: str = field(name="kubernetes.io/os", default="")


class Os(Wire, frozen=True):
    name: str = ""


class PodSpec(Wire, frozen=True):
    os: Os | None = None
    node_selector: NodeSelector | None = None
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Requirements | None = None
    overhead: dict[str, str | float] | None = None
    active_deadline_seconds: int | None = None
    hostname: str = ""
    host_network: bool = False
    node_name: str = ""
    scheduling_gates: tuple[Wire, ...] = ()


class Run(Wire, frozen=True):
    started_at: datetime | None = None
    finished_at: datetime | None = None
    exit_code: int = 0
    reason: str = ""


class Wait(Wire, frozen=True):
    reason: str = ""
    message: str = ""


class ContainerState(Wire, frozen=True):
    running: Run | None = None
    terminated: Run | None = None
    waiting: Wait | None = None


class ContainerStatus(Wire, frozen=True):
    name: str = ""
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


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


class Template(Wire, frozen=True):
    spec: PodSpec = PodSpec()


class JobSpec(Wire, frozen=True):
    template: Template = Template()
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


class Strategy(Wire, frozen=True):
    strategy: str = ""


class ScaleTargetRef(Wire, frozen=True):
    name: str = ""


class ScaledSpec(Wire, frozen=True):
    scale_target_ref: ScaleTargetRef = ScaleTargetRef()
    job_target_ref: JobSpec = JobSpec()
    env_source_container_name: str = ""
    polling_interval: int = 30
    min_replica_count: int = 0
    max_replica_count: int | None = None
    scaling_strategy: Strategy = Strategy()
    triggers: tuple[Trigger, ...] = ()


class Scaled(Object, frozen=True):
    """A ScaledJob or a ScaledObject."""

    spec: ScaledSpec = ScaledSpec()
