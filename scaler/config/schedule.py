"""The text of `warmSchedule` and `timeZone`."""

import re
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from scaler.config.fields import nearest, whole
from scaler.plan.warm.schedule import DAY, UTC, Window, Zone
from scaler.text import quoted

MAX_WINDOWS = 100
DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_GRAMMAR = 'write DAYS HH:MM-HH:MM = JOBS, as in "Mon-Fri 08:00-18:00 = 4; Sat,Sun 22:00-02:00 = 1"'
_TIME = "([0-9]{1,2}):([0-5][0-9])"
_WINDOW = re.compile(rf"([a-z,-]+) ?{_TIME}-{_TIME}=([0-9]+)")
_DAY_NUMBERS = {name[:length]: number for number, name in enumerate(DAYS) for length in (3, 9)}


def warm_schedule(text: str) -> tuple[Window, ...]:
    entries = [entry.strip() for entry in re.split(r"[;\r\n]", text) if entry.strip()]
    if len(entries) > MAX_WINDOWS:
        raise ValueError(f"has {len(entries)} windows; the limit is {MAX_WINDOWS}")
    windows = []
    for entry in entries:
        try:
            windows += _windows(entry)
        except ValueError as error:
            raise ValueError(f"{quoted(entry)} {error}; {_GRAMMAR}") from None
    return tuple(windows)


def _windows(entry: str) -> list[Window]:
    found = _WINDOW.fullmatch(re.sub(r" ?([,=:-]) ?", r"\1", " ".join(entry.casefold().split())))
    if found is None:
        raise ValueError("is not a window")
    start, end = (int(found[n]) * 3600 + int(found[n + 1]) * 60 for n in (2, 4))
    if max(start, end) > DAY:
        raise ValueError("has a time after 24:00")
    seconds = end - start if end > start else end + DAY - start
    if start == end or not seconds:
        raise ValueError("ends when it starts, while a whole day is 00:00-24:00")
    return [
        Window(day * DAY + start, seconds, whole(found[6], 0)) for day in sorted(_days(found[1]))
    ]


def _days(text: str) -> set[int]:
    days = set()
    for part in text.split(","):
        names = part.split("-")
        if len(names) > 2 or not all(name in _DAY_NUMBERS for name in names):
            raise ValueError(f"has {quoted(part)}, which is no day or range of days")
        first, last = _DAY_NUMBERS[names[0]], _DAY_NUMBERS[names[-1]]
        days |= {(first + step) % 7 for step in range((last - first) % 7 + 1)}
    return days


def time_zone(text: str) -> Zone:
    name = _zone_names().get(text.casefold())
    if name is None:
        meant = nearest(text, _zone_names().values())
        hint = f"did you mean {meant}?" if meant else "give an IANA name, such as Europe/Berlin"
        raise ValueError(f"{quoted(text)} is not a time zone; {hint}")
    return _zone(name)


@cache
def _zone_names() -> dict[str, str]:
    return {name.casefold(): name for name in available_timezones()}


@cache
def _zone(name: str) -> Zone:
    """One object for each name, so that triggers which state the same zone agree."""
    rules = ZoneInfo(name)

    def offset(moment: float) -> float:
        ahead = datetime.fromtimestamp(moment, rules).utcoffset()
        return ahead.total_seconds() if ahead else 0

    return UTC if name == UTC.name else Zone(name, offset)
