"""What one plan leaves for the next about a ScaledJob that learns its spares."""

from collections.abc import Mapping

from msgspec import Struct

from scaler.plan.reading import SourceId
from scaler.plan.warm.forecast import Model, Spares
from scaler.plan.warm.history import History


class CountedBuilds(Struct, frozen=True, gc=False):
    """The builds of a pool that were dealt with already. Many readings show the same build."""

    since: float
    """A build that was queued at this time or earlier is no longer counted."""
    queue_times: Mapping[int, float] = {}
    """By id, the later builds that were counted, for whichever ScaledJob."""


class ForecastState(Struct, frozen=True, gc=False):
    history: History | None = None
    model: Model | None = None
    spares: Spares | None = None
    until: float = 0
    """When the spares are worked out again."""
    counted: Mapping[SourceId, CountedBuilds] = {}
    """For each pool that it reads. The learning ScaledJobs of a pool share one record."""
