"""A ScaledJob and its Jobs, as Kubernetes shows them."""

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.job import Job
from scaler.plan.policy import Resources
from scaler.plan.reading import SourceId
from scaler.plan.settings import ScaledJobSettings, TriggerSettings

DEFAULT_POLLING_INTERVAL = 30
SILENT_POLLS = 3
REPORT_SECONDS = 5
"""Azure may show a build for this long after the agent that finished it has exited."""


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


BY_NAME = attrgetter("name", "namespace")
"""The order of keys in which ScaledJobs that are otherwise equal are served."""


class ScaledJob(Struct, frozen=True, gc=False):
    key: Key
    generation: int = 1
    minimum: int = 0
    maximum: int = 100
    """The most Jobs that KEDA will keep, `minimum` included."""
    polling_interval: int = DEFAULT_POLLING_INTERVAL
    settings: ScaledJobSettings = ScaledJobSettings()
    size: Resources = {}
    """What a Job requests, by the pod template."""
    triggers: Mapping[SourceId, tuple[TriggerSettings, ...]] = {}
    """Its triggers, by the backlog that they read, where the snapshot has that."""
    workers: bool = False
    """Some trigger reads a queue, so a Job needs no agent to be of use."""
    main_container: str = ""
    """The container of the agent or worker. It is the one from which KEDA reads `FromEnv` values."""
    shares_queue: bool = False
    jobs: tuple[Job, ...] = ()
    """Unfinished, oldest first."""
    finished: tuple[Job, ...] = ()
    """Finished in the last few minutes."""
    created: int = 0
    """How many of its Jobs have ever appeared."""
    paused: bool = False
    in_error: bool = False
    """None of its triggers gets an answer, or its namespace cannot be watched."""
    is_waiting_for_azure: bool = False
    """It is in error only because Azure is unavailable, so its warm Jobs are still kept up."""
    silent: bool = False
    has_called: bool = True
    """Since this replica began to answer."""
    may_remove: bool = False
    """The server may delete Jobs, and no other scaler starts any for this ScaledJob."""
    removing: frozenset[str] = frozenset()
    """The uids of the Jobs whose agents we may have disabled."""
    warnings: tuple[str, ...] = ()

    @property
    def removes_idle_jobs(self) -> bool:
        return self.may_remove and self.settings.idle_timeout_seconds is not None

    @property
    def keeps_only_warm_jobs(self) -> bool:
        return self.is_waiting_for_azure and not self.paused and not self.silent

    def is_current(self, job: Job) -> bool:
        """Whether the Job is of the present spec."""
        return job.generation in (self.generation, 0)


def silent_after(last_call: float, polling_interval: int) -> float:
    return last_call + SILENT_POLLS * polling_interval
