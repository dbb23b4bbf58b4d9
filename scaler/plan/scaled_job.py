"""Describes a ScaledJob and its Jobs, as the input of a plan.

The record combines the ScaledJob's spec, the settings of its triggers and its Jobs with what the
server knows about KEDA's calls for it. A plan therefore needs no access to the cluster.
"""

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.job import Job
from scaler.plan.policy import Resources
from scaler.plan.reading import SourceId
from scaler.plan.settings import ScaledJobSettings, TriggerSettings

DEFAULT_POLLING_INTERVAL = 30
MISSED_POLLS = 3
"""After this many polling intervals without a call, KEDA counts as having stopped polling."""
MIN_MISSED_SECONDS = 15
"""KEDA must also have made no call for this long. KEDA does not poll while it waits for an answer,
so this time has to be longer than the scaler's slowest answer."""
AZURE_LAG_SECONDS = 5
"""Azure may show a build for this long after the agent that finished it has exited."""


class Key(NamedTuple):
    """Identifies a ScaledJob or a ScaledObject."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


BY_NAME = attrgetter("name", "namespace")
"""Sorts keys. ScaledJobs that are otherwise equal are served in this order."""


class ScaledJob(Struct, frozen=True, gc=False):
    """One ScaledJob at the moment of a plan."""

    key: Key
    generation: int = 1
    """The `metadata.generation`, which rises with each change of the spec."""
    minimum: int = 0
    """The `minReplicaCount`."""
    maximum: int = 100
    """The most Jobs that KEDA will keep, `minimum` included."""
    polling_interval: int = DEFAULT_POLLING_INTERVAL
    settings: ScaledJobSettings = ScaledJobSettings()
    size: Resources = {}
    """The resources that a Job requests, according to the pod template."""
    triggers: Mapping[SourceId, tuple[TriggerSettings, ...]] = {}
    """The triggers, by the pool or queue that they read. A source without a reading is left out."""
    has_workers: bool = False
    """Whether some trigger reads a queue, so that a Job needs no agent to be usable."""
    main_container: str = ""
    """The container of the agent or worker, which is where KEDA reads `FromEnv` values."""
    shares_queue: bool = False
    """Whether some trigger shares the messages of its queue with other ScaledJobs."""
    jobs: tuple[Job, ...] = ()
    """The unfinished Jobs, oldest first."""
    finished: tuple[Job, ...] = ()
    """The Jobs that finished in the last few minutes."""
    jobs_created: int = 0
    """How many Jobs of this ScaledJob have ever appeared in the watch."""
    paused: bool = False
    in_error: bool = False
    """Whether all triggers fail, or the namespace cannot be watched."""
    is_waiting_for_azure: bool = False
    """Whether the only error is that Azure is unavailable. Warm Jobs are then still started."""
    silent: bool = False
    """Whether KEDA has stopped polling this ScaledJob."""
    has_called: bool = True
    """Whether KEDA has called for this ScaledJob since this replica began to answer."""
    may_remove: bool = False
    """Whether the scaler may delete Jobs, and no other scaler starts Jobs for this ScaledJob."""
    removing: frozenset[str] = frozenset()
    """The uids of the Jobs whose agents the scaler may have disabled in order to remove them."""
    warnings: tuple[str, ...] = ()
    """Warnings for users about the ScaledJob's configuration."""

    @property
    def removes_idle_jobs(self) -> bool:
        return self.may_remove and self.settings.idle_timeout_seconds is not None

    @property
    def keeps_only_warm_jobs(self) -> bool:
        """Return whether warm Jobs are still started while Azure cannot show the work."""
        return self.is_waiting_for_azure and not self.paused and not self.silent

    def is_current(self, job: Job) -> bool:
        """Return whether the Job is of the present spec. A Job of unknown generation is."""
        return job.generation in (self.generation, 0)


def polling_stopped_at(last_call: float, polling_interval: int) -> float:
    """Return the time from which KEDA counts as having stopped polling, unless it calls again."""
    return last_call + max(MISSED_POLLS * polling_interval, MIN_MISSED_SECONDS)
