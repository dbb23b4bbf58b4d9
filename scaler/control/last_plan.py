"""When a group is planned again."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from scaler.failure import Failure
from scaler.plan.reading import Reading, SourceId

MAX_AGE_SECONDS = 5


@dataclass(slots=True, eq=False)
class LastPlan:
    made_at: float
    readings: Mapping[SourceId, Reading]
    failure: Failure | None = None
    inputs_changed: bool = False

    def is_current(self, polling_interval: int, now: float) -> bool:
        max_age = min(MAX_AGE_SECONDS, polling_interval)
        return not self.inputs_changed and now - self.made_at < max_age

    def covers(self, reading: Reading, polling_interval: int) -> bool:
        planned = self.readings.get(reading.id)
        if planned is None:
            return False
        if reading.at <= planned.at:
            return True
        if reading.at - planned.at >= min(MAX_AGE_SECONDS, polling_interval):
            return False
        agents_at = None if reading.agents_at is None else planned.agents_at or 0
        return replace(reading, at=planned.at, agents_at=agents_at) == planned
