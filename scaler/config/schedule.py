"""Parses the trigger keys `warmSchedule` and `timeZone`.

A schedule such as "Mon-Fri 08:00-18:00 = 4; Sat,Sun 22:00-02:00 = 1" says how many warm Jobs to keep
at which times of the week. This example has two entries. An entry is parsed into one window for each
of its days, so the example gives seven windows. A window that ends after midnight belongs to the day
on which it starts.

Windows may overlap. While several are open, the one with the most Jobs applies, and their numbers are
not added. `scaler/plan/warm/schedule.py` makes that choice.
"""

import re
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from scaler.config.fields import nearest, parse_whole_number
from scaler.plan.warm.schedule import DAY, UTC, Window, Zone
from scaler.text import quoted

MAX_SCHEDULE_ENTRIES = 100
"""The most entries that a schedule may have. An entry for several days counts once."""
DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_SYNTAX_HINT = (
    'write DAYS HH:MM-HH:MM = JOBS, as in "Mon-Fri 08:00-18:00 = 4; Sat,Sun 22:00-02:00 = 1"'
)
_TIME = "[0-9]{1,2}:[0-5][0-9]"
_ENTRY = re.compile(rf"(?P<days>[a-z,-]+) ?(?P<start>{_TIME})-(?P<end>{_TIME})=(?P<jobs>[0-9]+)")
_DAY_NUMBERS = {
    spelling: number for number, name in enumerate(DAYS) for spelling in (name, name[:3])
}


def parse_warm_schedule(text: str) -> tuple[Window, ...]:
    """Parse a schedule whose entries are separated by semicolons or line breaks."""
    entries = [entry.strip() for entry in re.split(r"[;\r\n]", text) if entry.strip()]
    if len(entries) > MAX_SCHEDULE_ENTRIES:
        raise ValueError(f"has {len(entries)} entries; the limit is {MAX_SCHEDULE_ENTRIES}")
    windows = []
    for entry in entries:
        try:
            windows += _parse_entry(entry)
        except ValueError as error:
            raise ValueError(f"{quoted(entry)} {error}; {_SYNTAX_HINT}") from None
    return tuple(windows)


def _parse_entry(entry: str) -> list[Window]:
    """Return one window for each day of an entry such as "Mon-Fri 08:00-18:00 = 4"."""
    single_spaced = " ".join(entry.casefold().split())
    no_spaces_at_punctuation = re.sub(r" ?([,=:-]) ?", r"\1", single_spaced)
    match = _ENTRY.fullmatch(no_spaces_at_punctuation)
    if match is None:
        raise ValueError("is not a window")

    start = _seconds_since_midnight(match["start"])
    end = _seconds_since_midnight(match["end"])
    if max(start, end) > DAY:
        raise ValueError("has a time after 24:00")

    # An end before the start is on the next day: 22:00-02:00 lasts four hours.
    length = end - start
    if length < 0:
        length += DAY
    if length == 0:
        raise ValueError("ends when it starts (a whole day is 00:00-24:00)")

    days = _parse_days(match["days"])
    jobs = parse_whole_number(match["jobs"], least=0)
    return [Window(day * DAY + start, length, jobs) for day in sorted(days)]


def _seconds_since_midnight(time_of_day: str) -> int:
    hours, minutes = time_of_day.split(":")
    return int(hours) * 3600 + int(minutes) * 60


def _parse_days(text: str) -> set[int]:
    """Return the days of a list such as "mon,wed-fri" as numbers, where Monday is 0."""
    days = set()
    for part in text.split(","):
        names = part.split("-")
        if len(names) > 2 or not all(name in _DAY_NUMBERS for name in names):
            raise ValueError(f"has {quoted(part)}, which is not a day or a range of days")
        first_day = _DAY_NUMBERS[names[0]]
        last_day = _DAY_NUMBERS[names[-1]]

        # A range may run past the end of the week: Fri-Mon is four days.
        day_count = (last_day - first_day) % 7 + 1
        for offset in range(day_count):
            days.add((first_day + offset) % 7)
    return days


def parse_time_zone(text: str) -> Zone:
    """Return the zone for an IANA name such as Europe/Berlin. The case does not matter."""
    zone_names = _zone_names_by_folded_name()
    name = zone_names.get(text.casefold())
    if name is not None:
        return _load_zone(name)

    suggestion = nearest(text, zone_names.values())
    if suggestion:
        raise ValueError(f"{quoted(text)} is not a time zone; did you mean {suggestion}?")
    raise ValueError(f"{quoted(text)} is not a time zone; give an IANA name, such as Europe/Berlin")


@cache
def _zone_names_by_folded_name() -> dict[str, str]:
    return {name.casefold(): name for name in available_timezones()}


@cache
def _load_zone(name: str) -> Zone:
    """Return the same Zone object for every call with the same name.

    A Zone holds a function, and functions are equal only to themselves. Without the cache, two
    triggers that name the same zone would seem to disagree.
    """
    zone_info = ZoneInfo(name)
    if name == UTC.name:
        return UTC

    def seconds_ahead_of_utc(timestamp: float) -> float:
        offset = datetime.fromtimestamp(timestamp, zone_info).utcoffset()
        return offset.total_seconds() if offset else 0

    return Zone(name, seconds_ahead_of_utc)
