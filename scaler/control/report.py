"""What the server has decided and why: the one source for `/status`, `/metrics` and `explain`."""

from msgspec import Struct

from scaler.plan.account.tally import Tally
from scaler.plan.budget.allot import ShareUse
from scaler.plan.decision import Decision
from scaler.plan.scaled_object_waits import BuildWaits


class BuildReport(Struct, frozen=True, rename="camel"):
    id: int
    name: str
    queued_at: float
    why: str
    assigned_at: float | None = None
    scaled_job: str | None = None
    pod: str | None = None
    alike: int = 0
    """How many more wait for the same reason."""


class PodReport(Struct, frozen=True, rename="camel"):
    name: str
    state: str
    """Of its Job. Empty for a pod that has ended."""
    since: float
    reason: str | None
    why: str
    alike: int = 0


class Report(Struct, frozen=True, kw_only=True, rename="camel"):
    namespace: str
    name: str
    alone: bool = False
    decision: Decision | None = None
    errors: tuple[str, ...] = ()
    pools: tuple[str, ...] = ()
    reading_age: float | None = None
    stale_because: str | None = None
    silent: bool = False
    share: str | None = None
    priority: int | None = None
    wait: float | None = None
    strikes: int = 0
    next_trial_at: float | None = None
    unwatched: bool = False
    """It is answered alone as its namespace is not watched, so it may be a ScaledJob."""
    builds: tuple[BuildReport, ...] = ()
    pods: tuple[PodReport, ...] = ()
    unregistered: int = 0
    """Its pods that have run, or ended, without an agent coming online."""
    tally: Tally | None = None
    build_waits: BuildWaits | None = None
    """Of a ScaledObject. Those of a ScaledJob are in its `tally`."""
    backlog_messages: int | None = None
    """In its Service Bus entities that are above their activation threshold. None if it reads none."""


class Unmatched(Struct, frozen=True, rename="camel"):
    pool: str
    jobs: tuple[int, ...]
    why: str
    label: str = ""
    """Of the oldest."""


class Status(Struct, frozen=True, kw_only=True, rename="camel"):
    now: float
    cluster_view: bool
    not_answering: str | None
    state_problem: str | None = None
    namespace_problems: dict[str, str] = {}
    scaled_jobs: tuple[Report, ...] = ()
    unmatched: tuple[Unmatched, ...] = ()
    shares: tuple[ShareUse, ...] = ()
    builds: tuple[BuildReport, ...] = ()
    """The first of those that were searched for."""
    builds_found: int = 0
