"""Holds what `prewarmNextStage` has decided for one ScaledJob, which the next plan gets back.

None of this is stored. What must survive a restart is in the ScaledJob's `History`.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct


class StepId(NamedTuple):
    """Identifies one step in one run. A build's own step and its stage differ only in the key."""

    key: str
    first_build: int


class StepSpares(Struct, frozen=True, gc=False):
    """The spares for the followers of one step, from the time at which they were first due."""

    due_since: float
    expected: int
    """How many followers the step usually has."""
    wanted: int = 0
    """How many spares the step needs at present."""
    started: int = 0
    """The most spares that have had a Job at one time."""
    gone: int = 0
    """How many of those were removed or took other builds, because the step ran for too long."""
    arrived: int = 0
    """How many of the expected followers have been queued."""

    @property
    def used(self) -> int:
        return min(self.started - self.gone, self.arrived)


class NextStage(Struct, frozen=True, gc=False):
    spares: int = 0
    """How many builds the ScaledJob should have agents ready for."""
    notes: tuple[str, ...] = ()
    """The reasons for the spares, for users."""
    by_step: Mapping[StepId, StepSpares] = {}
    next_due_at: float | None = None
    """When more spares will be due if nothing else happens. A replay skips ahead to this time."""
    newly_started: int = 0
    """The spares that were first seen with a Job in this plan."""
    newly_used: int = 0
    failed_at: float | None = None
    """Set while the rule is switched off because it has raised an exception."""
