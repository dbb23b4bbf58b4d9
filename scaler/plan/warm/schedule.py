"""Says how many warm Jobs a `warmSchedule` asks for at a given time.

A schedule is a list of weekly windows, such as Monday from 08:00 to 18:00. The windows follow the
local wall clock, even when daylight saving time skips or repeats an hour.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

QUARTER = 900
"""A quarter of an hour. Like `DAY` and `WEEK`, it is in seconds."""
DAY = 86_400
WEEK = 7 * DAY
_FIRST_MONDAY = 4 * DAY
"""The Unix time of the first Monday, as 1 January 1970 was a Thursday."""


class Zone(NamedTuple):
    """A time zone."""

    name: str
    offset: Callable[[float], float]
    """Returns the seconds by which the zone's clocks are ahead of UTC at a given Unix time."""

    def in_week(self, moment: float) -> float:
        """Return the local time of the week at this moment, in seconds since Monday 00:00."""
        return (moment + self.offset(moment) - _FIRST_MONDAY) % WEEK


UTC = Zone("UTC", lambda _: 0)


class Window(NamedTuple):
    """A period of each week during which a ScaledJob keeps a number of warm Jobs."""

    start: int
    """When the window opens, in seconds since Monday 00:00."""
    seconds: int
    """How long the window stays open."""
    jobs: int

    def is_open(self, time_of_week: float) -> bool:
        """Return whether the window is open. A window can last from Sunday into Monday."""
        seconds_since_opening = (time_of_week - self.start) % WEEK
        return seconds_since_opening < self.seconds


def scheduled_jobs(windows: Sequence[Window], zone: Zone, now: float) -> int | None:
    """Return the highest number of warm Jobs among the open windows, or None if none is open."""
    if not windows:
        return None
    time_of_week = zone.in_week(now)
    return max((window.jobs for window in windows if window.is_open(time_of_week)), default=None)
