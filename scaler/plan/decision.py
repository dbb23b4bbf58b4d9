"""The result for one ScaledJob or ScaledObject: how many Jobs it should have, and why.

KEDA gets only `metric` and `active`. The other fields tell users how the number came about, in
`explain`, in the log and in the metrics. `/status` shows every field, so the names must not change.
"""

from msgspec import Struct

from scaler.plan.settings import WarmStrategy
from scaler.plan.warm.forecast import Spares
from scaler.text import counted


class JobCounts(Struct, frozen=True, gc=False):
    """The number of Jobs in each state."""

    starting: int = 0
    idle: int = 0
    busy: int = 0
    stuck: int = 0
    spent: int = 0


class Decision(Struct, frozen=True, kw_only=True, rename="camel"):
    """No field changes with the clock, so two decisions differ only when something happened."""

    wanted: int
    """The Jobs that the ScaledJob asks for, before a budget or a backoff holds any back.

    KEDA counts existing Jobs even if they can take no work, so this includes the Jobs that are being
    replaced: 2 builds and 1 stuck Job make 3. It is at most `maxReplicaCount`.
    """
    level: int
    """The Jobs that KEDA is told to have: `wanted`, less any that are held back."""
    minimum: int
    """The `minReplicaCount` that KEDA adds to the metric."""
    has_work: bool
    in_progress: int
    waiting: int
    warm: int
    warm_strategy: WarmStrategy
    oldest_queued_at: float | None = None
    """When the oldest waiting build was queued."""
    jobs: JobCounts | None = None
    """None if the scaler cannot see the Jobs."""
    held_back: int = 0
    """The wanted Jobs that a budget or a backoff keeps from starting."""
    held_back_by: str | None = None
    notes: tuple[str, ...] = ()
    """Further explanations for users."""
    spares: Spares | None = None
    """The forecast for `targetWaitSeconds`."""
    next_stage_spares: int = 0
    """The spares for `prewarmNextStage`, which come on top of the forecast's."""
    out_of_date: int = 0
    """The idle Jobs that are of an older spec, or past half of their `activeDeadlineSeconds`."""
    dormant: bool = False
    """Without cluster state: the work is within the activation threshold, and no Job is warm."""
    estimated: bool = False
    """Whether busy and idle are estimates, because a queue does not say who has a message."""

    @property
    def metric(self) -> int:
        """Return the value for KEDA, which adds `minReplicaCount` and subtracts existing Jobs."""
        return self.level - self.minimum

    @property
    def active(self) -> bool:
        """Return the answer to KEDA's `IsActive` call."""
        return self.has_work or (self.metric > 0 and not self.dormant)

    def summary(self) -> str:
        """Return one line for users, such as `wanted 3  (2 busy + 1 waiting; absorb, 2 warm)`."""
        details = f"{self.in_progress} busy + {self.waiting} waiting"
        if self.estimated:
            details = f"about {details}"
        if self.warm:
            details += f"; {self.warm_strategy}, {self.warm} warm"
        if self.spares or self.next_stage_spares:
            spare_count = self.next_stage_spares + (self.spares.count if self.spares else 0)
            details += f"; {counted(spare_count, 'spare')}"

        line = f"wanted {self.wanted}  ({details})"
        if self.held_back_by:
            line += f"  held back: {self.held_back_by}"
        return line
