"""What a trigger asks of the plan, apart from where its work is read."""

from collections.abc import Callable, Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from matchers import Matcher
from scaler.plan.reading import Reading
from scaler.plan.warm.schedule import UTC, Window, Zone, scheduled_jobs

AGENT_TIMEOUT_SECONDS = 300


class WarmStrategy(StrEnum):
    BUFFER = "buffer"
    ABSORB = "absorb"


class Load(Struct, frozen=True):
    """How items become Jobs."""

    items_per_job: int = 1
    threshold: int = 0

    def jobs_for(self, items: int) -> int:
        return -(-items // self.items_per_job) if items > self.threshold else 0


class TriggerSettings(Struct, frozen=True):
    """Which items and agents are a trigger's. The default matcher matches every item."""

    load: Load = Load()
    matcher: Matcher = Matcher()
    cost: int = 0
    is_our_agent: Callable[[str], bool] | None = None
    clusters: tuple[str, ...] = ()
    takeover_seconds: int = 120
    manage_agents: bool = False
    workers: bool = False
    """Its Jobs are workers on a queue, and not agents."""
    receive_and_delete: bool = False
    shares_queue: bool = False
    """It states a `cost`, so each item goes to it or to another such trigger, and not to both."""

    def for_reading(self, backlog: Reading) -> "TriggerSettings":
        """The rule for the items of this reading, which may be sessions, or be shared with others."""
        if not self.shares_queue and not backlog.messages:
            return self
        items = sum(each.count for each in backlog.waiting)
        # The threshold is one of the whole queue's messages, whatever part of them is given here.
        is_past = max(items, backlog.messages) > self.load.threshold
        return replace(
            self,
            load=Load(self.load.items_per_job) if is_past else self.load,
            # A session with more messages is still listed while a worker holds it, as if locked.
            receive_and_delete=self.receive_and_delete and backlog.messages <= items,
        )


class ScaledJobSettings(Struct, frozen=True):
    """The settings that hold for a whole ScaledJob, whichever of its triggers states them."""

    warm_strategy: WarmStrategy = WarmStrategy.BUFFER
    warm_jobs: int = 0
    schedule: tuple[Window, ...] = ()
    zone: Zone = UTC
    target_wait_seconds: int | None = None
    max_warm_jobs: int | None = None
    startup_seconds: int = 20
    agent_timeout_seconds: int | None = None
    idle_timeout_seconds: int | None = None
    share: str | None = None
    priority_class: str | None = None

    def warm_jobs_at(self, now: float) -> int:
        scheduled = scheduled_jobs(self.schedule, self.zone, now)
        return self.warm_jobs if scheduled is None else scheduled

    @property
    def agent_timeout(self) -> int:
        """Whoever has stated a longer `startupSeconds` has said that agents need that long."""
        return self.agent_timeout_seconds or max(AGENT_TIMEOUT_SECONDS, self.startup_seconds)


def joint_load(rules: Sequence[TriggerSettings]) -> Load:
    """Of one ScaledJob's triggers on one backlog. The lowest numbers leave no item waiting."""
    if len(rules) == 1:
        return rules[0].load
    return Load(min(r.load.items_per_job for r in rules), min(r.load.threshold for r in rules))
