"""What the server has decided and why: the one source for `/status`, `/metrics` and `explain`."""

from msgspec import Struct

from scaler.plan.budget.allot import ShareUse
from scaler.plan.decision import Decision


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


class Unmatched(Struct, frozen=True, rename="camel"):
    pool: str
    jobs: tuple[int, ...]
    why: str


class Status(Struct, frozen=True, kw_only=True, rename="camel"):
    now: float
    cluster_view: bool
    not_answering: str | None
    state_problem: str | None = None
    namespace_problems: dict[str, str] = {}
    scaled_jobs: tuple[Report, ...] = ()
    unmatched: tuple[Unmatched, ...] = ()
    shares: tuple[ShareUse, ...] = ()
