"""Defines the JSON that `/status` serves. The metrics and `explain` are made from the same values.

Users' scripts read these fields, so a field may be added but never renamed or removed. Times are
seconds since 1970, and durations are seconds.
"""

from msgspec import Struct, field

from scaler.plan.budget.shares import ShareUsage
from scaler.plan.counters import Totals
from scaler.plan.decision import Decision
from scaler.plan.scaled_object_waits import BuildWaits


class BuildReport(Struct, frozen=True, rename="camel"):
    id: int
    name: str
    queued_at: float
    why: str
    """Why the build waits, or where it runs."""
    assigned_at: float | None = None
    scaled_job: str | None = None
    pod: str | None = None
    alike: int = 0
    """How many more builds wait for the same reason."""


class PodReport(Struct, frozen=True, rename="camel"):
    name: str
    state: str
    """The state of the pod's Job. It is empty for a pod that has ended."""
    since: float
    reason: str | None
    why: str
    alike: int = 0
    """How many more pods have the same condition."""


class Report(Struct, frozen=True, kw_only=True, rename="camel"):
    """One ScaledJob or ScaledObject."""

    namespace: str
    name: str
    without_cluster_state: bool = field(default=False, name="alone")
    """It is sized from its pool or queue only, as a ScaledObject is."""
    decision: Decision | None = None
    errors: tuple[str, ...] = ()
    pools: tuple[str, ...] = ()
    reading_age: float | None = None
    stale_because: str | None = None
    silent: bool = False
    """KEDA has missed three polls, and has not called for at least 15 s."""
    pool_not_read_because: str | None = None
    """Why KEDA does not poll it, if no other trigger reads its pool either."""
    share: str | None = None
    priority: int | None = None
    wait: float | None = None
    """How long it has waited for free capacity in its budget."""
    strikes: int = 0
    next_retry_at: float | None = field(default=None, name="nextTrialAt")
    unwatched: bool = False
    """Its namespace is not watched, so it may be a ScaledJob although we cannot see its Jobs."""
    builds: tuple[BuildReport, ...] = ()
    pods: tuple[PodReport, ...] = ()
    unregistered: int = 0
    """How many of its pods have run, or ended, without an agent coming online."""
    totals: Totals | None = field(default=None, name="tally")
    build_waits: BuildWaits | None = None
    """Set for a ScaledObject. The waits of a ScaledJob's builds are in `totals`."""
    backlog_messages: int | None = None
    """The messages in its queues that are above their activation threshold. None without a queue."""

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"


class Unmatched(Struct, frozen=True, rename="camel"):
    """Waiting builds with the same demands, which no trigger of their pool matches."""

    pool: str
    build_ids: tuple[int, ...] = field(name="jobs")
    why: str
    label: str = ""
    """The id and name of the oldest of these builds."""


class Status(Struct, frozen=True, kw_only=True, rename="camel"):
    now: float
    cluster_view: bool
    not_answering: str | None
    """Why this replica does not answer KEDA, or None if it does."""
    state_problem: str | None = None
    namespace_problems: dict[str, str] = {}
    scaled_jobs: tuple[Report, ...] = ()
    unmatched: tuple[Unmatched, ...] = ()
    shares: tuple[ShareUsage, ...] = ()
    builds: tuple[BuildReport, ...] = ()
    """The first results of a search with `?build=`."""
    builds_found: int = 0
