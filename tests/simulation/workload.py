"""Describes what a simulation runs: the ScaledJobs, and how their pods behave.

A `ScaledJob` holds what a user would write in the manifest, and how KEDA and the cluster treat it.
Its `Program` says what happens inside the pods, which the scaler can only observe. With the defaults,
a ScaledJob runs healthy agents in the pool `builds`, which are online one second after their creation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from scaler.plan.scaled_job import Key
from tests.simulation.api_server import Object
from tests.simulation.azure import CONNECTION, TOKEN, URL

Seconds: TypeAlias = tuple[float, float]
"""The shortest and the longest duration of a step. Each use draws a random time between the two."""


@dataclass(frozen=True)
class Program:
    """What runs in a pod: an agent, or a worker if the pod's ScaledJob has a queue."""

    capabilities: Sequence[str] = ()
    """The capabilities that the agent really has, whatever its trigger claims."""
    node_seconds: Seconds = (1, 1)
    """How long the pod needs to get a node and to start its containers."""
    register_seconds: Seconds = (0, 0)
    """How long the running container needs until the agent is online or the worker receives."""
    work_seconds: Seconds = (30, 30)
    """How long a message takes, or a build that was queued without a duration."""
    once: bool = True
    """Whether the agent exits after one build. A worker always exits after one message."""
    fault: Literal["node", "image", "hang", "exit", "update"] | None = None
    """What goes wrong in every pod, or None if the pods are healthy.

    - `node`: the pod stays unschedulable.
    - `image`: the pod stays in ImagePullBackOff.
    - `hang`: the container keeps running, but never registers an agent or receives a message.
    - `exit`: the container exits after `register_seconds`, without registering or receiving.
    - `update`: the agent comes online and exits without a build, as an agent that updates itself does.
    """
    exit_code: int = 1
    """The container's exit code with the faults `exit` and `update`."""
    sidecar: bool = False
    """Whether a second container runs forever, which keeps the Job from finishing."""
    native_sidecar: bool = False
    """Whether the pod has a native sidecar, which stops ten minutes after the program has exited."""
    helper: bool = False
    """Whether the pod has a second container that exits at once."""
    in_init: bool = False
    """Whether the program runs in an init container, so that the pod is Pending while it works."""
    has_random_agent_name: bool = False
    """Whether the agent registers under a random name instead of its pod's name."""
    host: Literal["pod", "windows", "other"] = "pod"
    """The host name that the agent reports to Azure.

    - `pod`: the pod's name.
    - `windows`: the first 15 characters of the pod's name, in upper case.
    - `other`: a name that has nothing to do with the pod.
    """
    requests: Mapping[str, str] | None = None
    """The pod's resource requests, if admission makes them differ from the ScaledJob's."""


@dataclass(eq=False)
class ScaledJob:
    """A ScaledJob that uses the scaler. The scaler sees a change only after `Simulation.apply`."""

    name: str
    """The ScaledJob's name, with which the names of its Jobs and pods begin."""
    keys: Mapping[str, object] = field(default_factory=dict)
    """The first trigger's metadata. It adds to or overrides the default source and credentials."""
    program: Program = Program()
    """What runs in the pods of the Jobs that are created from now on."""
    queue: str | None = None
    """The Service Bus queue that the pods work on. Without a queue, the pods run agents."""
    more_triggers: Sequence[Mapping[str, object]] = ()
    """The metadata of further triggers that call the scaler, each in the form of `keys`."""
    cron: int | None = None
    """How many Jobs an additional `cron` trigger asks for, or None if there is no such trigger."""
    namespace: str = "ci"
    """The namespace of the ScaledJob, its Jobs and its pods."""
    minimum: int = 0
    """The ScaledJob's `minReplicaCount`."""
    maximum: int = 100
    """The ScaledJob's `maxReplicaCount`."""
    interval: int = 30
    """The ScaledJob's `pollingInterval`, in seconds."""
    phase: float = 0
    """The seconds by which KEDA's first poll is delayed, to poll ScaledJobs at different moments."""
    requests: Mapping[str, str] = field(default_factory=lambda: {"cpu": "1"})
    """The resource requests in the pod template."""
    parallelism: int = 1
    """How many pods each Job runs at a time."""
    backoff_limit: int = 0
    """How many failed pods a Job replaces before the Job fails."""
    active_deadline: int | None = None
    """The Jobs' `activeDeadlineSeconds`. The scaler reads it, but the simulation does not enforce it."""
    suspend: bool = False
    """Whether Jobs are created suspended. Such a Job has no pods until `Job.resume` is called."""
    paused: bool = False
    """Whether the ScaledJob has KEDA's `paused` annotation, so that KEDA does not poll it."""
    generation: int = 1
    """The ScaledJob's `metadata.generation`, which KEDA copies to an annotation of each new Job."""
    url: str = URL
    """The URL of the organization that the triggers read and in which the agents register."""
    token: str = TOKEN
    """The triggers' personal access token. Azure refuses any token but the default."""
    keda_fault: Literal["quota", "silent"] | None = None
    """What goes wrong in KEDA, or None if KEDA works.

    - `quota`: KEDA polls, but cannot create Jobs, as when a ResourceQuota is used up.
    - `silent`: KEDA does not poll the ScaledJob.
    """
    create_seconds: float = 0
    """How long KEDA needs to create each Job, as with a slow admission webhook."""
    nodes: int | None = None
    """How many pods can have a node at a time, or None for no limit. The others are unschedulable."""
    pods_wanting_node: list[object] = field(default_factory=list, init=False, repr=False)
    """The pods that have a node or wait for one, oldest first. The simulation fills this list."""

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)

    def triggers(self, *, resolved: bool) -> list[dict[str, str]]:
        """Return the metadata of each trigger that calls the scaler.

        In the manifest, a key such as `connectionFromEnv` names an environment variable. KEDA sends
        the variable's value instead. With `resolved`, the metadata is as KEDA sends it.
        """
        defaults: dict[str, object]
        if self.queue:
            defaults = {"queueName": self.queue, "messageCount": 1}
            environment = {"connection": CONNECTION}
        else:
            defaults = {"poolName": "builds"}
            environment = {"organizationURL": self.url, "personalAccessToken": self.token}
        for variable, value in environment.items():
            defaults[f"{variable}FromEnv"] = value if resolved else variable

        triggers = []
        for keys in (self.keys, *self.more_triggers):
            metadata = {**defaults, **keys}
            triggers.append({key: str(value) for key, value in metadata.items()})
        return triggers

    def job_spec(self) -> Object:
        containers = [{"name": "agent", "resources": {"requests": dict(self.requests)}}]
        template = {"spec": {"containers": containers}}
        return {
            "template": template,
            "parallelism": self.parallelism,
            "suspend": self.suspend,
            "activeDeadlineSeconds": self.active_deadline,
        }

    def manifest(self) -> Object:
        triggers: list[Object] = [
            {"type": "external", "metadata": metadata} for metadata in self.triggers(resolved=False)
        ]
        if self.cron is not None:
            triggers.append({"type": "cron"})
        return {
            "metadata": {
                "name": self.name,
                "namespace": self.namespace,
                "uid": str(self.key),
                "generation": self.generation,
                "annotations": {"autoscaling.keda.sh/paused": str(self.paused)},
            },
            "spec": {
                "jobTargetRef": self.job_spec(),
                "pollingInterval": self.interval,
                "minReplicaCount": self.minimum,
                "maxReplicaCount": self.maximum,
                "triggers": triggers,
            },
        }
