"""What a simulation is asked to run: ScaledJobs, and how their pods behave."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from scaler.plan.scaled_job import Key
from tests.simulation.api_server import Object
from tests.simulation.azure import CONNECTION, TOKEN, URL

Seconds: TypeAlias = tuple[float, float]
"""Each use draws a time from this range."""


@dataclass(frozen=True)
class Program:
    """What runs in a pod: an agent, or a worker if its ScaledJob has a queue."""

    has: Sequence[str] = ()
    """The agent's capabilities."""
    node_seconds: Seconds = (1, 1)
    register_seconds: Seconds = (0, 0)
    work_seconds: Seconds = (30, 30)
    once: bool = True
    fault: Literal["node", "image", "hang", "exit", "update"] | None = None
    """It finds no node, or no image; or runs and takes no work; or exits in place of registering.

    With `update` its agent comes online and exits without a build, as one that updates itself does.
    """
    exit_code: int = 1
    sidecar: bool = False
    """A second container runs for ever."""
    native_sidecar: bool = False
    """A native sidecar needs ten minutes to stop after the program has exited."""
    helper: bool = False
    """A second container exits at once."""
    in_init: bool = False
    """It runs in an init container."""
    own_name: bool = False
    """The agent is not named after its pod."""
    host: Literal["pod", "windows", "other"] = "pod"
    requests: Mapping[str, str] | None = None
    """What the pod requests, where admission changes that."""


@dataclass(eq=False)
class ScaledJob:
    name: str
    keys: Mapping[str, object] = field(default_factory=dict)
    """Of its trigger, beside those for the source."""
    program: Program = Program()
    queue: str | None = None
    more_triggers: Sequence[Mapping[str, object]] = ()
    cron: int | None = None
    """The Jobs that a trigger of KEDA's own asks for."""
    namespace: str = "ci"
    minimum: int = 0
    maximum: int = 100
    interval: int = 30
    phase: float = 0
    requests: Mapping[str, str] = field(default_factory=lambda: {"cpu": "1"})
    parallelism: int = 1
    backoff_limit: int = 0
    active_deadline: int | None = None
    """It is only stated. The simulation kills no Job."""
    suspend: bool = False
    paused: bool = False
    generation: int = 1
    url: str = URL
    token: str = TOKEN
    keda_fault: Literal["quota", "silent"] | None = None
    """KEDA cannot create its Jobs, or does not call."""
    create_seconds: float = 0
    """How long KEDA needs for each Job, as behind a slow webhook."""
    nodes: int | None = None
    """How many of its pods can have a node at a time. The others are unschedulable meanwhile."""
    pods_wanting_node: list[object] = field(default_factory=list, repr=False)
    """The pods that have a node or wait for one, oldest first."""

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)

    def triggers(self, *, resolved: bool) -> list[dict[str, str]]:
        """Their metadata, as KEDA sends it or as the manifest has it."""
        if self.queue:
            source, secrets = (
                {"queueName": self.queue, "messageCount": 1},
                {"connection": CONNECTION},
            )
        else:
            source = {"poolName": "builds"}
            secrets = {"organizationURL": self.url, "personalAccessToken": self.token}
        from_env = {f"{key}FromEnv": value if resolved else key for key, value in secrets.items()}
        return [
            {key: str(value) for key, value in {**source, **from_env, **keys}.items()}
            for keys in (self.keys, *self.more_triggers)
        ]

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
        triggers = [
            {"type": "external", "metadata": each} for each in self.triggers(resolved=False)
        ]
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
                "triggers": triggers + ([] if self.cron is None else [{"type": "cron"}]),
            },
        }
