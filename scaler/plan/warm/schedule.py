"""Windows of the week. They go by the wall clock, even as that skips or repeats an hour."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

QUARTER = 900
DAY = 86_400
WEEK = 7 * DAY
_FIRST_MONDAY = 4 * DAY
"""1 January 1970 was a Thursday."""


class Zone(NamedTuple):
    name: str
    offset: Callable[[float], float]
    """The seconds by which its clocks are ahead of UTC at a moment."""

    def in_week(self, moment: float) -> float:
        """The seconds since Monday 00:00 that its clocks show."""
        return (moment + self.offset(moment) - _FIRST_MONDAY) % WEEK


UTC = Zone("UTC", lambda _: 0)


class Window(NamedTuple):
    start: int
    """In seconds since Monday 00:00."""
    seconds: int
    jobs: int


def scheduled_jobs(windows: Sequence[Window], zone: Zone, now: float) -> int | None:
    """Those of the largest window that is open, if any is."""
    at = zone.in_week(now) if windows else 0
    return max((w.jobs for w in windows if (at - w.start) % WEEK < w.seconds), default=None)
