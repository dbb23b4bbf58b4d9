"""What one cycle is given."""

from collections.abc import Mapping

from msgspec import Struct

from scaler.plan.policy import Policy
from scaler.plan.reading import Reading, SourceId
from scaler.plan.scaled_job import ScaledJob


class Snapshot(Struct, frozen=True):
    """ScaledJobs that affect each other, through a backlog or a budget, and their backlogs."""

    now: float
    scaled_jobs: tuple[ScaledJob, ...]
    readings: Mapping[SourceId, Reading] = {}
    policy: Policy = Policy()
    closed_budgets: Mapping[str, str] = {}
    """By name, why a budget admits no new Job: it may hold Jobs that the snapshot does not show."""
