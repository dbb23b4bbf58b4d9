"""Says whether a group's last plan may be used again.

A plan is current until one of its inputs changes, and for at most five seconds, or for the polling
interval if that is shorter. A rule in `scaler.plan` that depends on the time therefore needs nothing
here: it takes effect at most five seconds late.

A call normally needs a current plan. But calls that have waited together share the first plan that
is made after they began to wait, even if an input has changed again since. `Planner.current_plan`
allows that, because in a busy group each of those calls would otherwise cause a plan of its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from scaler.failure import Failure
from scaler.plan.reading import Reading, SourceId

MAX_AGE_SECONDS = 5


@dataclass(slots=True, eq=False)
class LastPlan:
    """All ScaledJobs of a group share this object, so a change to one of them outdates it for all."""

    made_at: float
    readings: Mapping[SourceId, Reading]
    failure: Failure | None = None
    """Set if a bug made the plan fail."""
    inputs_changed: bool = False

    def is_current(self, polling_interval: int, now: float) -> bool:
        return not self.inputs_changed and now - self.made_at < _max_age(polling_interval)

    def agrees_with(self, reading: Reading, polling_interval: int) -> bool:
        """Return False if this reading is a change to the plan's inputs."""
        planned = self.readings.get(reading.id)
        if planned is None:
            return False
        if reading.at <= planned.at:
            return True

        # Some timeouts go by the time of a reading, so a plan is only as fresh as its readings.
        if reading.at - planned.at >= _max_age(polling_interval):
            return False

        # Compare the two readings apart from their times.
        if (reading.agents_at is None) != (planned.agents_at is None):
            return False
        return replace(reading, at=planned.at, agents_at=planned.agents_at) == planned


def _max_age(polling_interval: int) -> float:
    return min(MAX_AGE_SECONDS, polling_interval)
