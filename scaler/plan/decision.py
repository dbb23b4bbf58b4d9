"""What the plan says about one ScaledJob, with its reasons."""

from msgspec import Struct

from scaler.plan.settings import WarmStrategy
from scaler.plan.warm.forecast import Spares
from scaler.text import counted


class JobCounts(Struct, frozen=True, gc=False):
    starting: int = 0
    idle: int = 0
    busy: int = 0
    stuck: int = 0
    spent: int = 0


class Decision(Struct, frozen=True, kw_only=True, rename="camel"):
    """No field follows the clock, so two decisions differ only when something happened."""

    wanted: int
    level: int
    """The Jobs that KEDA is told to have: `wanted`, less any that are held back."""
    minimum: int
    has_work: bool
    in_progress: int
    waiting: int
    warm: int
    warm_strategy: WarmStrategy
    oldest_queued_at: float | None = None
    jobs: JobCounts | None = None
    held_back: int = 0
    held_back_by: str | None = None
    notes: tuple[str, ...] = ()
    spares: Spares | None = None
    out_of_date: int = 0
    """Its idle Jobs that are of an older spec, or past half of their deadline."""
    dormant: bool = False
    """It is answered alone, and its work is within the activation threshold."""
    estimated: bool = False
    """Nothing says which workers have a message, so the busy and idle ones are an estimate."""

    @property
    def metric(self) -> int:
        """KEDA adds `minReplicaCount` back, and subtracts the Jobs that exist."""
        return self.level - self.minimum

    @property
    def active(self) -> bool:
        return self.has_work or (self.metric > 0 and not self.dormant)

    def summary(self) -> str:
        warm = f"; {self.warm_strategy}, {self.warm} warm" if self.warm else ""
        held = f"  held back: {self.held_back_by}" if self.held_back_by else ""
        warm += f"; {counted(self.spares.count, 'spare')}" if self.spares else ""
        work = f"{'about ' * self.estimated}{self.in_progress} busy + {self.waiting} waiting"
        return f"wanted {self.wanted}  ({work}{warm}){held}"
