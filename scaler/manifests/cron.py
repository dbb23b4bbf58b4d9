"""This module translates KEDA's `cron` triggers into a `warmSchedule`.

People use KEDA's `cron` trigger to keep agents ready during working hours. Beside a trigger of this
scaler, a `cron` trigger obeys no budget, so `check` suggests a `warmSchedule` with the same hours,
and `convert` writes one.

All times in this module are minutes, and a week starts on Monday at 00:00.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from scaler.config.schedule import DAYS, MAX_SCHEDULE_ENTRIES
from scaler.text import quoted

_MINUTES_PER_DAY = 24 * 60
_MINUTES_PER_WEEK = 7 * _MINUTES_PER_DAY
# DAYS starts with Monday, but cron counts from Sunday as 0.
_CRON_DAY_NUMBERS = {name[:3]: (index + 1) % 7 for index, name in enumerate(DAYS)}


class _Hours(NamedTuple):
    """The start and the end of a window, in minutes since midnight. The end may be on the next day."""

    start: int
    end: int

    def __str__(self) -> str:
        return f"{_clock_time(self.start)}-{_clock_time(self.end)}"


class WarmSchedule(NamedTuple):
    """The values of the trigger keys `warmSchedule` and `timeZone`."""

    windows: str
    time_zone: str


def warm_schedule(crons: Sequence[Mapping[str, str]], least_jobs: int = 0) -> WarmSchedule | None:
    """Return the schedule for some `cron` triggers' metadata, or None if none can express them.

    No window asks for fewer than `least_jobs` Jobs.
    """
    time_zones = {cron.get("timezone", "UTC").strip() for cron in crons}
    windows: list[str] = []
    try:
        for cron in crons:
            windows += _windows(cron, least_jobs)
    except ValueError:
        return None

    if not windows or len(windows) > MAX_SCHEDULE_ENTRIES or len(time_zones) > 1:
        return None
    return WarmSchedule("; ".join(windows), time_zones.pop())


def advice(crons: Sequence[Mapping[str, str]]) -> str:
    """Return what to use in place of some `cron` triggers, given the metadata of each.

    The advice holds the exact `warmSchedule` if one can express the triggers.
    """
    schedule = warm_schedule(crons)
    if schedule is None:
        return "use warmSchedule in its place, which goes by days of the week and one timeZone"
    return (
        f'in its place, give this scaler\'s trigger warmSchedule: "{schedule.windows}", '
        f"timeZone: {quoted(schedule.time_zone)} and warmStrategy: absorb"
    )


def _windows(cron: Mapping[str, str], least_jobs: int) -> Iterator[str]:
    """Yield the windows of one trigger, such as "Mon-Fri 08:00-18:00 = 4"."""
    starts = _firing_times(cron.get("start", ""))
    ends = _firing_times(cron.get("end", ""))
    # A period that starts late in the week may end in the next week.
    ends += [end + _MINUTES_PER_WEEK for end in ends]

    days_by_hours: dict[_Hours, set[int]] = defaultdict(set)
    for start in starts:
        next_end = ends[bisect_right(ends, start)]
        for day, hours in _split_into_days(start, next_end):
            days_by_hours[hours].add(day)

    def first_day_then_hours(hours: _Hours) -> tuple[int, _Hours]:
        return min(days_by_hours[hours]), hours

    for hours in sorted(days_by_hours, key=first_day_then_hours):
        replicas = max(int(cron.get("desiredReplicas", "")), least_jobs)
        yield f"{_day_ranges(days_by_hours[hours])} {hours} = {replicas}"


def _split_into_days(start: int, end: int) -> Iterator[tuple[int, _Hours]]:
    """Yield the day of the week and the hours of each window that a period needs.

    A window is at most a day long, so a longer period is cut at each midnight. Monday 08:00 to
    Wednesday 18:00 gives Monday 08:00-24:00, Tuesday 00:00-24:00 and Wednesday 00:00-18:00.
    """
    while start < end:
        day, start_in_day = divmod(start, _MINUTES_PER_DAY)
        next_midnight = (day + 1) * _MINUTES_PER_DAY
        window_end = end if end - start < _MINUTES_PER_DAY else next_midnight
        # An end at midnight is written as 24:00, and not as 00:00.
        end_in_day = window_end % _MINUTES_PER_DAY or _MINUTES_PER_DAY
        yield day % 7, _Hours(start_in_day, end_in_day)
        start = window_end


def _firing_times(expression: str) -> list[int]:
    """Return the minutes since Monday 00:00 at which a cron expression fires, in order.

    Raise ValueError if the expression is malformed or does not repeat every week.
    """
    minute_field, hour_field, date_field, month_field, weekday_field = expression.lower().split()
    if not {date_field, month_field} <= {"*", "?"}:
        raise ValueError("the expression depends on the date")

    days = {(cron_day - 1) % 7 for cron_day in _field_values(weekday_field, highest=7)}
    times_of_day = []
    for hour in _field_values(hour_field, highest=23):
        times_of_day += [hour * 60 + minute for minute in _field_values(minute_field, highest=59)]
    return sorted(day * _MINUTES_PER_DAY + time for day in days for time in times_of_day)


def _field_values(field: str, highest: int) -> set[int]:
    """Return the numbers that a cron field selects. For example, "1-3,20/2" gives 1, 2, 3, 20, 22."""
    values: set[int] = set()
    for part in field.split(","):
        span, _, step = part.partition("/")
        bounds = ["0", str(highest)] if span in ("*", "?") else span.split("-")
        first = _number(bounds[0])
        last = _number(bounds[-1])
        if not first <= last <= highest:
            raise ValueError("the field is out of range")
        step_size = int(step or 1)
        if step_size < 1:
            raise ValueError("the step is not positive")
        # A single number with a step means "from this number on".
        if step and len(bounds) == 1:
            last = highest
        values.update(range(first, last + 1, step_size))
    return values


def _number(text: str) -> int:
    if text in _CRON_DAY_NUMBERS:
        return _CRON_DAY_NUMBERS[text]
    return int(text)


def _day_ranges(days: set[int]) -> str:
    """Return days of the week as ranges. For example, {0, 1, 2, 5} gives "Mon-Wed,Sat"."""
    ranges = []
    for first in sorted(days):
        if first - 1 in days:
            continue
        last = first
        while last + 1 in days:
            last += 1
        if first == last:
            ranges.append(_day_name(first))
        else:
            ranges.append(f"{_day_name(first)}-{_day_name(last)}")
    return ",".join(ranges)


def _day_name(day: int) -> str:
    return DAYS[day][:3].title()


def _clock_time(minutes: int) -> str:
    return f"{minutes // 60:02}:{minutes % 60:02}"
