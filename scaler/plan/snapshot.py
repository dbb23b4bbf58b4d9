"""Holds everything that one plan knows about the present.

A plan does no I/O and reads no clock, so the caller collects the inputs first. ScaledJobs that share
a pool, a queue, a budget or parallel jobs affect each other, and are therefore in one snapshot.
"""

from collections.abc import Mapping

from msgspec import Struct

from scaler.plan.policy import Policy
from scaler.plan.reading import Reading, SourceId
from scaler.plan.scaled_job import ScaledJob


class Snapshot(Struct, frozen=True):
    """A group of ScaledJobs and the readings of their pools and queues, at the time `now`."""

    now: float
    scaled_jobs: tuple[ScaledJob, ...]
    readings: Mapping[SourceId, Reading] = {}
    policy: Policy = Policy()
    closed_budgets: Mapping[str, str] = {}
    """The budgets that admit no new Job, by name, each with the reason for users. A budget is closed
    while it may hold Jobs that the snapshot does not show."""
