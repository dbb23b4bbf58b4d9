"""Holds the keys of a trigger that decide how many Jobs its work needs.

Some keys apply to a single trigger (`TriggerSettings`), and others to the whole ScaledJob
(`ScaledJobSettings`). The keys that say where to read the work, and with which credentials, are
not here because a plan does not need them. `scaler/config/` parses and validates all keys.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from matchers import Matcher
from scaler.plan.reading import Reading
from scaler.plan.warm.schedule import UTC, Window, Zone, scheduled_jobs

AGENT_TIMEOUT_SECONDS = 300


class WarmStrategy(StrEnum):
    """How warm Jobs combine with the Jobs that the items need."""

    BUFFER = "buffer"
    """Warm Jobs come on top: 3 builds and 2 warm Jobs make 5 Jobs."""
    ABSORB = "absorb"
    """Busy Jobs count as warm Jobs: 3 builds and 2 warm Jobs make 3 Jobs."""


class Load(Struct, frozen=True):
    """How a number of items is converted to a number of Jobs."""

    items_per_job: int = 1
    threshold: int = 0
    """The activation threshold. This many items or fewer need no Job."""

    def jobs_for(self, items: int) -> int:
        """Return the Jobs for this many items: 5 items at 2 items per Job need 3 Jobs."""
        if items <= self.threshold:
            return 0
        return (items + self.items_per_job - 1) // self.items_per_job


class TriggerSettings(Struct, frozen=True):
    """The settings that say which items and agents belong to one trigger."""

    load: Load = Load()
    matcher: Matcher = Matcher()
    """Which builds the trigger matches. The default matches every item."""
    cost: int = 0
    """Among the ScaledJobs that can take an item, the one with the lowest cost is preferred."""
    is_our_agent: Callable[[str], bool] | None = None
    """Tests an agent's name against `agentNamePattern`, if the trigger has that key."""
    clusters: tuple[str, ...] = ()
    """The names of the clusters in which the same ScaledJob runs."""
    takeover_seconds: int = 120
    """How long a build waits for one cluster before the next cluster starts a Job too."""
    manage_agents: bool = False
    workers: bool = False
    """Whether the Jobs are workers on a queue rather than agents."""
    receive_and_delete: bool = False
    """Whether a message leaves the queue's count as soon as a worker receives it."""
    shares_queue: bool = False
    """Whether the trigger has a `cost` on a queue. Each message goes to only one such trigger."""

    def for_reading(self, reading: Reading) -> "TriggerSettings":
        """Return these settings, adjusted for a queue that is shared or whose items are sessions."""
        if not self.shares_queue and not reading.messages:
            return self
        item_count = sum(items.count for items in reading.waiting)

        # The threshold applies to all messages of the queue. Once they exceed it, the threshold is
        # dropped, however few items are assigned to this trigger.
        load = self.load
        if max(item_count, reading.messages) > load.threshold:
            load = Load(load.items_per_job)

        # A session that has further messages is still listed while a worker holds it, just as a
        # locked message is still counted.
        receive_and_delete = self.receive_and_delete and reading.messages <= item_count
        return replace(self, load=load, receive_and_delete=receive_and_delete)


class ScaledJobSettings(Struct, frozen=True):
    """The settings that hold for a whole ScaledJob, whichever of its triggers states them."""

    warm_strategy: WarmStrategy = WarmStrategy.BUFFER
    warm_jobs: int = 0
    schedule: tuple[Window, ...] = ()
    """The windows of `warmSchedule`, which are in the time zone `zone`."""
    zone: Zone = UTC
    target_wait_seconds: int | None = None
    """The mean wait of builds that the forecast aims for. None turns the forecast off."""
    prewarm_next_stage: bool = False
    """Whether spares are started for the builds that usually follow a running build."""
    max_warm_jobs: int | None = None
    """The most Jobs for the spares of the forecast and of the next stage together."""
    startup_seconds: int = 20
    """After running for this long, a Job counts as ready unless Azure shows otherwise."""
    agent_timeout_seconds: int | None = None
    idle_timeout_seconds: int | None = None
    share: str | None = None
    priority_class: str | None = None

    def warm_jobs_at(self, now: float) -> int:
        """Return the warm Jobs of the open window of `warmSchedule`, or else `warmJobs`."""
        scheduled = scheduled_jobs(self.schedule, self.zone, now)
        return self.warm_jobs if scheduled is None else scheduled

    @property
    def learns(self) -> bool:
        """Return whether spares are worked out from the history of the ScaledJob's builds."""
        return self.target_wait_seconds is not None or self.prewarm_next_stage

    @property
    def agent_timeout(self) -> int:
        """Return the seconds that a running pod has to bring its agent online.

        The default is at least `startupSeconds`, since that key says how long agents need.
        """
        return self.agent_timeout_seconds or max(AGENT_TIMEOUT_SECONDS, self.startup_seconds)


def combined_load(triggers: Sequence[TriggerSettings]) -> Load:
    """Combine one ScaledJob's triggers on one source. The lowest numbers leave no item waiting."""
    if len(triggers) == 1:
        return triggers[0].load
    return Load(
        items_per_job=min(trigger.load.items_per_job for trigger in triggers),
        threshold=min(trigger.load.threshold for trigger in triggers),
    )
