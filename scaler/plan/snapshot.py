"""What one cycle is given."""

from collections.abc import Mapping

from msgspec import Struct

from scaler.plan.backlog import Backlog, BacklogId
from scaler.plan.budget.claims import Admission
from scaler.plan.fleet import Fleet, Key
from scaler.plan.policy import Policy


class Snapshot(Struct, frozen=True):
    """ScaledJobs that affect each other, through a backlog or a budget, and their backlogs."""

    now: float
    fleets: tuple[Fleet, ...]
    backlogs: Mapping[BacklogId, Backlog] = {}
    policy: Policy = Policy()
    closed_budgets: Mapping[str, str] = {}
    """By name, why a budget admits no new Job: it may hold Jobs that the snapshot does not show."""
    standing: Mapping[Key, Admission] = {}
    """The last admissions of the other ScaledJobs in its budgets, whose claims have not changed."""
