"""For how long a group's plan is reused, and which of its parts the next plan can keep."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from scaler.control.registry import KnownScaledJob
from scaler.failure import Failure
from scaler.plan.reading import Reading, SourceId
from scaler.plan.scaled_job import Key, silent_after

PLAN_SECONDS = 1
"""Time alone causes no more than one plan in this long."""
_REST = 3
"""A group rests this many times as long as its plans took, so that planning never starves calls."""


def rest_until(last_rest_ended: float, began: float, took: float) -> float:
    """After a plan. A group that has been quiet has up to `PLAN_SECONDS` of rest to its credit."""
    rested = max(last_rest_ended, began - PLAN_SECONDS) + took * (1 + _REST)
    return min(rested, began + PLAN_SECONDS)


@dataclass(slots=True, eq=False)
class Part:
    """ScaledJobs that can only be planned together, as they were last planned."""

    keys: list[Key]
    made_at: float
    readings: dict[SourceId, Reading]
    holds_until: float = 0
    """0 once anything in it has changed."""

    def holds(self, known: Mapping[Key, KnownScaledJob], now: float) -> bool:
        return now < self.holds_until and all(now <= at for at in self.silences(known))

    def silences(self, known: Mapping[Key, KnownScaledJob]) -> Iterator[float]:
        """When each ScaledJob that was not silent will be, unless it calls again."""
        times = (silent_after(known[k].heard_at, known[k].spec.polling_interval) for k in self.keys)
        return (at for at in times if at >= self.made_at)


class LastPlan:
    """Shared by the ScaledJobs of one group, so that a change to any of them ends it for all."""

    def __init__(
        self, parts: list[Part], made_at: float, rests_until: float, failure: Failure | None
    ) -> None:
        self.part_of = {key: part for part in parts for key in part.keys}
        self.made_at = made_at
        self.rests_until = rests_until
        self.failure = failure
        self._parts = parts
        self._valid = True
        self._due = min(part.holds_until for part in parts)
        self._next_silence = 0.0
        """Until then none of them can be silent."""

    def holds(self, known: Mapping[Key, KnownScaledJob], now: float) -> bool:
        if not self._valid or now - self.made_at < PLAN_SECONDS:
            return self._valid
        if now > self._next_silence:
            # As a rule, that ScaledJob has called since.
            silences = (at for part in self._parts for at in part.silences(known))
            self._next_silence = min(silences, default=math.inf)
        return now < self._due and now <= self._next_silence

    def rest(self, now: float) -> float:
        """How long a caller should wait, so that changes which come in a flood share one plan."""
        return 0 if self._valid else max(0, self.rests_until - now)

    def expire(self, key: Key) -> None:
        """Have the ScaledJob planned again soon, but not for each caller of a flood."""
        self._due = self.part_of[key].holds_until = 0

    def invalidate(self, key: Key) -> None:
        """Have the ScaledJob planned again before any of the group is answered."""
        self.expire(key)
        self._valid = False

    def take_in(self, key: Key, read: Reading) -> None:
        """A newer reading ends the plan if it differs in more than its time, or passes a deadline."""
        part = self.part_of[key]
        planned = part.readings.get(read.id)
        if planned is None:
            self.invalidate(key)
        elif planned.at < read.at:
            agents_at = None if read.agents_at is None else planned.agents_at or 0
            is_same = replace(read, at=planned.at, agents_at=agents_at) == planned
            if is_same and read.at < part.holds_until:
                # The next callers then need not compare the two again.
                part.readings[read.id] = read
            else:
                self.invalidate(key)
