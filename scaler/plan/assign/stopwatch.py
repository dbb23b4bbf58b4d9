"""A stopwatch for the time that a build has waited for an agent.

The stopwatch is stopped while another Job would not help the build, so that this time does not make
the build overdue. `wait_times.py` decides when to stop it. Stopwatches are kept from plan to plan.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias


class Stopwatch(NamedTuple):
    counts_from: float
    """When the build was queued, moved later by the time for which the stopwatch was stopped.

    For a build that was queued at 100 and was stopped from 130 to 190, this is 160.
    """
    stopped_at: float | None = None

    def stopped(self, now: float) -> "Stopwatch":
        """Return the stopwatch stopped at `now`, unless it is stopped already."""
        if self.stopped_at is not None:
            return self
        return Stopwatch(self.counts_from, stopped_at=now)

    def running(self, now: float) -> "Stopwatch":
        """Return the stopwatch started again at `now`, unless it is running already."""
        if self.stopped_at is None:
            return self
        return Stopwatch(self.counts_from + now - self.stopped_at)


WaitTimes: TypeAlias = Mapping[int, Stopwatch]
"""Stopwatches by the id of their build. A stopwatch that has never been stopped is left out."""
