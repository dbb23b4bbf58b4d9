"""What one planning cycle takes, remembers and gives."""

from collections.abc import Mapping

from msgspec import Struct

from scaler.plan.assign import Tried
from scaler.plan.backoff import Strikes
from scaler.plan.budget import ShareUse
from scaler.plan.decision import Decision
from scaler.plan.fleet import Fleet, Job, Key
from scaler.plan.policy import Policy
from scaler.plan.work import Pool, PoolId
from scaler.plan.workers import Rounds


class PoolReading(Struct, frozen=True):
    pool: Pool
    at: float


class Memory(Struct, frozen=True, gc=False):
    """What earlier cycles learnt about one ScaledJob."""

    generation: int = 0
    waiting_since: float | None = None
    strikes: Strikes | None = None
    good_at: float = 0
    idle_since: Mapping[str, float] = {}
    worked: frozenset[str] = frozenset()
    """The Jobs that have been seen with a pipeline job."""
    tried: Mapping[PoolId, Tried] = {}
    rounds: Rounds | None = None


class Snapshot(Struct, frozen=True):
    """ScaledJobs that affect each other, through a pool or a budget."""

    now: float
    fleets: tuple[Fleet, ...]
    pools: tuple[PoolReading, ...] = ()
    policy: Policy = Policy()
    memories: Mapping[Key, Memory] = {}
    admitting: bool = True
    """False while the answers of an earlier Lease holder may still turn into Jobs."""


class Outcome(Struct, frozen=True, gc=False):
    decision: Decision
    memory: Memory
    misfit: str | None = None
    """Why its budget can never admit a Job."""
    idle_to_remove: tuple[Job, ...] = ()
    stuck_to_remove: tuple[Job, ...] = ()


class Plan(Struct, frozen=True):
    outcomes: Mapping[Key, Outcome]
    shares: tuple[ShareUse, ...] = ()
