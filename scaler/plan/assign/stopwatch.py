"""The time that a build has waited, without the periods in which another Job would not have helped."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias


class Stopwatch(NamedTuple):
    counts_from: float
    """When the build was queued, moved later by the time for which the stopwatch was stopped."""
    stopped_at: float | None = None

    def stopped(self, now: float) -> "Stopwatch":
        return self if self.stopped_at is not None else Stopwatch(self.counts_from, now)

    def running(self, now: float) -> "Stopwatch":
        if self.stopped_at is None:
            return self
        return Stopwatch(self.counts_from + now - self.stopped_at)


WaitTimes: TypeAlias = Mapping[int, Stopwatch]
"""By the id of the build. A build whose stopwatch has never been stopped is left out."""
