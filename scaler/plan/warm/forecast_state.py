"""Holds what one plan passes to the next about a ScaledJob that learns from its builds.

A plan is made every few seconds, but a model is expensive to fit and a forecast holds for a quarter
of an hour, so both are kept between plans. Only the history is stored in the cluster. After a restart,
the rest is worked out again from the history.
"""

from collections.abc import Mapping

from msgspec import Struct

from scaler.plan.reading import SourceId
from scaler.plan.warm.forecast import Model, Spares
from scaler.plan.warm.history import History


class CountedBuilds(Struct, frozen=True, gc=False):
    """The builds of a pool that were already counted. Many readings show the same build."""

    since: float
    """A build that was queued at this time or earlier is too old to be counted."""
    queue_times: Mapping[int, float] = {}
    """The queue time of each later build that was counted for any ScaledJob, by the build's id."""


class ForecastState(Struct, frozen=True, gc=False):
    history: History | None = None
    model: Model | None = None
    spares: Spares | None = None
    spares_valid_until: float = 0
    """The time at which `spares` must be forecast again."""
    leaves_out_foreseen: bool = False
    """Whether `model` and `spares` rely on `prewarmNextStage` for the builds that it foresees."""
    counted: Mapping[SourceId, CountedBuilds] = {}
    """One record for each pool of the ScaledJob, shared with the pool's other learning ScaledJobs."""
