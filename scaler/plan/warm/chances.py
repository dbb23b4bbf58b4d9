"""Measures how often the first, the second and each further spare would have been needed.

A spare is a warm Job that the forecast asks for. When a build takes a spare, the replacement needs
some time to come online, which is called the lead. So the first spare is needed at any moment after
which a build is queued within one lead, the second spare if two builds are, and so on.

For example, with a lead of 90 s and builds at 10:05:00 and 10:05:30, the first spare is needed for
120 s (from 10:03:30 to 10:05:30) and the second for 60 s (from 10:04:00 to 10:05:00). The quarter of
an hour from 10:00 has 900 s, so its chances are [120/900, 60/900], or about [0.13, 0.07].
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TypeAlias

from scaler.plan.warm.schedule import QUARTER

MAX_SPARES = 1000

Chances: TypeAlias = Sequence[float]
"""For each spare in turn, the fraction of the time for which the spare is needed.

The spares beyond the end of the sequence are never needed. The sum is the mean number of builds that
are queued within one lead.
"""


def measure_chances(
    arrivals: Sequence[int], lead: int, start: float, end: float
) -> dict[int, Chances]:
    """Return the chances of each quarter of an hour from `start` to `end` that needed a spare.

    `arrivals` are the times at which builds were queued, oldest first. The keys of the result number
    the quarters of an hour since 1970.
    """
    seconds_by_quarter: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for period_start, period_end, spares_needed in _periods_of_need(arrivals, lead, start, end):
        # A period may span several quarters, and each quarter gets its own part.
        part_start = period_start
        while part_start < period_end:
            quarter = int(part_start // QUARTER)
            quarter_end = (quarter + 1) * QUARTER
            seconds_by_quarter[quarter][spares_needed] += min(period_end, quarter_end) - part_start
            part_start = quarter_end
    return {quarter: _as_chances(seconds) for quarter, seconds in seconds_by_quarter.items()}


def add_weighted(total: list[float], chances: Chances, weight: float) -> None:
    """Add `chances` times `weight` to `total`, which is lengthened if it has fewer spares."""
    total += [0.0] * (len(chances) - len(total))
    for index, chance in enumerate(chances):
        total[index] += chance * weight


def _periods_of_need(
    arrivals: Sequence[int], lead: int, start: float, end: float
) -> Iterator[tuple[float, float, int]]:
    """Yield the start and the end of each period that needed spares, and how many it needed."""
    first_index = bisect_left(arrivals, start)
    end_index = bisect_left(arrivals, end + lead)

    # Each build needs one spare, from one lead before the build is queued until it is queued.
    changes = []
    for queued_at in arrivals[first_index:end_index]:
        changes.append((queued_at - lead, 1))
        changes.append((queued_at, -1))
    changes.sort()

    spares_needed = 0
    for (changed_at, change), (next_change_at, _) in pairwise(changes):
        spares_needed += change
        if spares_needed > 0:
            yield max(start, changed_at), min(end, next_change_at), min(spares_needed, MAX_SPARES)


def _as_chances(seconds_by_spares_needed: Mapping[int, float]) -> Chances:
    """Turn the seconds for which exactly so many spares were needed into the chance of each spare.

    While three spares are needed, the second and the first are needed too. So the times are added up
    from the highest number down.
    """
    chances = []
    chance = 0.0
    for spares_needed in range(max(seconds_by_spares_needed), 0, -1):
        chance += seconds_by_spares_needed.get(spares_needed, 0) / QUARTER
        chances.append(chance)
    chances.reverse()
    return chances
