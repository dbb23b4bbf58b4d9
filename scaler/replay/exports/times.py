"""Reads the times of a file, which PowerShell and spreadsheets write in the user's local format.

`01/05/2026` is in January in one country and in May in another. The order of day and month is
therefore decided for the whole file: one `01/19/2026` anywhere settles it. If the file leaves a
doubt, it is refused.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache

from dateutil import parser

from scaler.text import quoted

# The years 2001 to 2096. A number outside them is probably milliseconds, or a spreadsheet's days.
_EARLIEST_TIME = 10**9
_LATEST_TIME = 4 * 10**9

_UNIX_SECONDS = re.compile(r"[0-9]+([.,][0-9]*)?")
_SCIENTIFIC_NOTATION = re.compile(r"[0-9][.,][0-9]*[eE]\+?[0-9]+")
_DATE_AND_CLOCK = re.compile(
    r"(?P<date>[^:]{6,40}?),?\s{1,3}"
    r"(?P<clock>[0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.,][0-9]{1,9})?)?"
    r"(\s?[AP]\.?M\.?)?(\s?(Z|UTC|GMT|[+-][0-9]{2}:?[0-9]{2}))?)",
    re.IGNORECASE,
)
_NUMERIC_DATE = re.compile(r"([0-9]{1,4})[./-] ?([0-9]{1,2})[./-] ?([0-9]{1,4})\.?")
_NAME_OF_MONTH = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)

# A date that starts with a year of four digits is read the same in every order.
_FORMATS_BY_ORDER = {
    "day, month, year": ("%d %m %Y", "%d %m %y", "%Y %m %d"),
    "month, day, year": ("%m %d %Y", "%m %d %y", "%Y %m %d"),
    "year, month, day": ("%y %m %d", "%Y %m %d"),
}
_ISO_EXAMPLE = "2026-01-05T08:30:00Z"


class TimeReader:
    """Reads the times of one file. The constructor needs them all, to decide how dates are written."""

    def __init__(self, cells: Iterable[str]) -> None:
        self._orders = list(_FORMATS_BY_ORDER)
        for cell in cells:
            if match := _DATE_AND_CLOCK.fullmatch(cell):
                fitting = [order for order in self._orders if _parse_date(match["date"], order)]
                # A date that fits no order is refused by `read`, whose caller knows the line.
                self._orders = fitting or self._orders

    def notes(self) -> list[str]:
        if len(self._orders) > 1:
            return []
        return [f"Dates were read as {self._orders[0]}, the only order that fits them all."]

    def read(self, column: str, text: str) -> float:
        """Return a cell's time in Unix seconds."""
        try:
            return self._unix_seconds(text)
        except ValueError as error:
            raise ValueError(f"{column}: {quoted(text)} {error}") from None

    def _unix_seconds(self, text: str) -> float:
        if _SCIENTIFIC_NOTATION.fullmatch(text):
            raise ValueError("was rounded by a spreadsheet; format the column as a number")

        seconds = None
        if _UNIX_SECONDS.fullmatch(text):
            seconds = float(text.replace(",", "."))
        elif moment := _parse_iso_time(text) or self._parse_local_time(text):
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if seconds is None or not _EARLIEST_TIME <= seconds <= _LATEST_TIME:
            raise ValueError(f"is neither Unix seconds nor a time such as {_ISO_EXAMPLE}")
        return seconds

    def _parse_local_time(self, text: str) -> datetime | None:
        match = _DATE_AND_CLOCK.fullmatch(text)
        if match is None:
            return None
        clock = _parse_clock(match["clock"])
        if clock is None:
            return None

        days = {day for order in self._orders if (day := _parse_date(match["date"], order))}
        if len(days) > 1:
            raise ValueError(
                f"may be on {' or '.join(map(str, sorted(days)))}, and no other date shows which "
                f"is meant; write times such as {_ISO_EXAMPLE}"
            )
        if days:
            return datetime.combine(days.pop(), clock)
        if any(_parse_date(match["date"], order) for order in _FORMATS_BY_ORDER):
            raise ValueError(
                "has day and month in another order than the dates before it; "
                f"write times such as {_ISO_EXAMPLE}"
            )
        return None


def _parse_iso_time(text: str) -> datetime | None:
    """Return None unless the text is an ISO date with a time of day."""
    if ":" not in text:
        return None
    # A spreadsheet may drop the zero before the hour, as in `2026-01-05 8:00`.
    padded = re.sub(r" (?=[0-9]:)", " 0", text.upper())
    try:
        return datetime.fromisoformat(padded)
    except ValueError:
        return None


@lru_cache(maxsize=4096)
def _parse_date(text: str, order: str) -> date | None:
    """Read a date such as `19.01.2026` in the given order, or one such as `January 19, 2026`."""
    if numbers := _NUMERIC_DATE.fullmatch(text):
        # dateutil is of no use here, because it swaps day and month when the order does not fit.
        for date_format in _FORMATS_BY_ORDER[order]:
            with suppress(ValueError):
                moment = datetime.strptime(" ".join(numbers.groups()), date_format)  # noqa: DTZ007
                return moment.date()
    elif _NAME_OF_MONTH.search(text):
        with suppress(ValueError, OverflowError):
            # dateutil fills a missing part from the default, so two defaults show that one is missing.
            first, second = (
                parser.parse(text, default=datetime(n, n, n, tzinfo=UTC), ignoretz=True).date()
                for n in (1, 2)
            )
            return first if first == second else None
    return None


@lru_cache(maxsize=2**17)
def _parse_clock(text: str) -> time | None:
    """Read a time of day. dateutil is slow, and the cache has room for every second of a day."""
    with suppress(ValueError, OverflowError):
        moment: datetime = parser.parse(text.upper().replace(".M.", "M"))
        # dateutil accepts an offset such as +99:00, which fails only when it is used.
        moment.utcoffset()
        return moment.timetz()
    return None
