"""Writes and reads the CSV file of builds, which `history` produces and `replay` takes.

People open this file in a spreadsheet, which may change the separator, the decimal sign and the
format of times when it saves the file. The reader accepts every such change that keeps the meaning
clear. Where a value is damaged or could mean two things, the reader refuses it and names the line.
"""

import csv
import io
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from scaler.plan.warm.schedule import DAY
from scaler.text import quoted

COLUMNS = ("queued", "seconds", "waited", "demands")
MAX_BYTES = 64 * 2**20
_MAX_DAYS = 400
_MAX_SECONDS = _MAX_DAYS * DAY

_PREFIXES_TO_ESCAPE = ("=", "+", "-", "@", "\t", "\r", "'", "#")
"""A spreadsheet takes a cell that starts with one of these for a formula, an escape or an error."""

# The years 2001 to 2096. A number outside them is probably milliseconds, or a spreadsheet's days.
_EARLIEST_TIME = 10**9
_LATEST_TIME = 4 * 10**9

_DECIMAL = re.compile(r"[0-9]+(\.[0-9]*)?|\.[0-9]+")
_DECIMAL_WITH_OPTIONAL_EXPONENT = re.compile(rf"({_DECIMAL.pattern})([eE][+-]?[0-9]{{1,2}})?")
_DECIMAL_WITH_THOUSANDS_COMMAS = re.compile(r"[0-9]{1,3}(,[0-9]{3})+\.[0-9]+")
_SCIENTIFIC_NOTATION = re.compile(r"[0-9][.,][0-9]*[eE]\+?[0-9]+")

_ONE_DEMAND = re.compile(r"(?:;;|[^;])+")
"""A semicolon separates two demands. A semicolon within a demand is doubled."""


class Build(NamedTuple):
    queued: float
    """When the build was queued, in Unix seconds."""
    seconds: float
    """How long the build ran."""
    waited: float | None = None
    """How many seconds the build really waited for an agent, if the file says."""
    demands: tuple[str, ...] = ()


class _Heading(NamedTuple):
    separator: str
    columns: list[str]
    line_number: int


def as_row(build: Build) -> tuple[str, ...]:
    """Return the cells of a build, in the order of `COLUMNS`."""
    queued = datetime.fromtimestamp(build.queued, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    waited = "" if build.waited is None else f"{build.waited:.0f}"
    demands = "; ".join(demand.replace(";", ";;") for demand in build.demands)
    if demands.startswith(_PREFIXES_TO_ESCAPE):
        # A spreadsheet takes a cell that starts with an apostrophe as text.
        demands = f"'{demands}"
    return queued, f"{build.seconds:.0f}", waited, demands


def read_builds(data: bytes) -> list[Build]:
    """Return the builds of a file, oldest first.

    Raise ValueError if the file cannot be used. The message is meant to follow the file's name.
    """
    if len(data) > MAX_BYTES:
        raise ValueError(f"is larger than {MAX_BYTES // 2**20} MiB; remove the oldest builds")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError('is not UTF-8; in a spreadsheet, save it as "CSV UTF-8"') from None

    builds = _parse_rows(text, _find_heading(text))
    if not builds:
        raise ValueError("has no builds")

    builds.sort(key=lambda build: build.queued)
    if days_spanned(builds) > _MAX_DAYS:
        raise ValueError(f"spans more than {_MAX_DAYS} days; remove the oldest builds")
    return builds


def days_spanned(builds: Sequence[Build]) -> float:
    """Return the days from the first build to the last. The builds must be sorted, oldest first."""
    return (builds[-1].queued - builds[0].queued) / DAY


def _find_heading(text: str) -> _Heading:
    """Look for the heading in the first five lines, because Excel may put `sep=;` before it."""
    first_lines = text[:65_536].splitlines()[:5]
    for line_number, line in enumerate(first_lines, 1):
        for separator in ",;\t":
            columns = [cell.strip().strip('"').strip().casefold() for cell in line.split(separator)]
            if "queued" not in columns or "seconds" not in columns:
                continue
            for column in COLUMNS:
                if columns.count(column) > 1:
                    raise ValueError(f"has the column {column} twice")
            return _Heading(separator, columns, line_number)
    raise ValueError("has no heading with the columns queued and seconds")


def _parse_rows(text: str, heading: _Heading) -> list[Build]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=heading.separator, skipinitialspace=True
    )
    builds = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if reader.line_num > heading.line_number and any(cells):
                builds.append(_parse_build(cells, heading))
    except (ValueError, csv.Error) as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None
    return builds


def _parse_build(cells: list[str], heading: _Heading) -> Build:
    if any(cells[len(heading.columns) :]):
        raise ValueError(
            "has more cells than the heading; put quotes around a cell that contains the separator"
        )
    by_column = dict(zip(heading.columns, cells, strict=False))

    # Spreadsheets separate cells with semicolons in countries that write a thousand as 1.000.
    thousands_separators = ",." if heading.separator == ";" else ","

    demands = _parse_demands(by_column.get("demands", ""))
    queued = _parse_queue_time(by_column.get("queued", ""))
    seconds = _parse_seconds("seconds", by_column.get("seconds", ""), thousands_separators)
    waited = None
    if by_column.get("waited"):
        waited = _parse_seconds("waited", by_column["waited"], thousands_separators)
    return Build(queued, seconds, waited, demands)


def _parse_demands(text: str) -> tuple[str, ...]:
    if text.startswith("#"):
        raise ValueError(
            f"demands: {quoted(text)} is a spreadsheet's error for a formula; "
            "enter the demands again, with an apostrophe before them"
        )
    demands = []
    for escaped in _ONE_DEMAND.findall(text.removeprefix("'")):
        demand = escaped.replace(";;", ";").strip()
        if demand:
            demands.append(demand)
    return tuple(demands)


def _parse_seconds(column: str, text: str, thousands_separators: str) -> float:
    """Read a duration such as `60.5`, `60,5`, `1,200.5` or `6.05E+01`."""
    # `1,200` means 1200 in some countries and 1.2 in others.
    if re.fullmatch(rf"[1-9][0-9]{{0,2}}([{thousands_separators}][0-9]{{3}})+", text):
        raise ValueError(
            f"{column}: {quoted(text)} may have decimals or a thousands separator; "
            "write whole seconds, with digits only"
        )

    if _DECIMAL_WITH_THOUSANDS_COMMAS.fullmatch(text):
        number = text.replace(",", "")
    else:
        number = text.replace(",", ".")
    if not _DECIMAL_WITH_OPTIONAL_EXPONENT.fullmatch(number) or float(number) > _MAX_SECONDS:
        raise ValueError(f"{column}: {quoted(text)} is not a number of seconds")
    return float(number)


def _parse_queue_time(text: str) -> float:
    """Read Unix seconds or an ISO time, and return Unix seconds."""
    if _SCIENTIFIC_NOTATION.fullmatch(text):
        raise ValueError(
            f"queued: {quoted(text)} was rounded by a spreadsheet; format the column as a number"
        )

    number = text.replace(",", ".")
    seconds = float(number) if _DECIMAL.fullmatch(number) else _parse_iso_time(text)
    if seconds is None or not _EARLIEST_TIME <= seconds <= _LATEST_TIME:
        raise ValueError(
            f"queued: {quoted(text)} is neither Unix seconds nor a time such as 2026-01-05T08:30:00Z"
        )
    return seconds


def _parse_iso_time(text: str) -> float | None:
    """Return Unix seconds, or None unless the text is an ISO date with a time of day."""
    if ":" not in text:
        return None

    # A spreadsheet may drop the zero before the hour, as in `2026-01-05 8:00`.
    padded = re.sub(r" (?=[0-9]:)", " 0", text.upper())
    try:
        moment = datetime.fromisoformat(padded)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
