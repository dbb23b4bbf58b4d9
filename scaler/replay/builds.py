"""Builds as a CSV file: what `history` writes and `replay` reads, also after a spreadsheet has saved it."""

import csv
import io
import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from scaler.text import quoted

COLUMNS = ("queued", "seconds", "waited", "demands")
MAX_BYTES = 64 * 2**20
MAX_DAYS = 400

_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'", "#")
_EARLIEST, _LATEST = 10**9, 4 * 10**9
_NUMBER = re.compile(r"[0-9]+(\.[0-9]*)?|\.[0-9]+")


class Build(NamedTuple):
    queued: float
    seconds: float
    waited: float | None = None
    demands: tuple[str, ...] = ()


def as_row(build: Build) -> tuple[str, ...]:
    queued = datetime.fromtimestamp(build.queued, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    demands = "; ".join(demand.replace(";", ";;") for demand in build.demands)
    # A spreadsheet takes a cell that starts with an apostrophe as text.
    text = f"'{demands}" if demands.startswith(_FORMULA) else demands
    return (
        queued,
        f"{build.seconds:.0f}",
        "" if build.waited is None else f"{build.waited:.0f}",
        text,
    )


def read_builds(data: bytes) -> list[Build]:
    """Oldest first. A ValueError names the line and the cause."""
    if len(data) > MAX_BYTES:
        raise ValueError(f"is larger than {MAX_BYTES // 2**20} MiB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError('is not UTF-8; in a spreadsheet, save it as "CSV UTF-8"') from None
    separator, names, skipped = _heading(text)
    rows, builds = (
        csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True),
        [],
    )
    try:
        for row in rows:
            if rows.line_num > skipped and any(cell.strip() for cell in row):
                if any(cell.strip() for cell in row[len(names) :]):
                    raise ValueError(
                        "has more cells than the heading; do demands or a decimal comma lack quotes?"
                    )
                cells = dict(zip(names, map(str.strip, row), strict=False))
                builds.append(_build(cells, grouping="[,.]" if separator == ";" else ","))
    except (ValueError, csv.Error) as error:
        raise ValueError(f"line {rows.line_num}: {error}") from None
    if not builds:
        raise ValueError("has no builds")
    builds.sort(key=lambda build: build.queued)
    if builds[-1].queued - builds[0].queued > MAX_DAYS * 86_400:
        raise ValueError(f"spans more than {MAX_DAYS} days")
    return builds


def _heading(text: str) -> tuple[str, list[str], int]:
    """The separator, the columns' names, and the heading's line. Excel may put `sep=;` before it."""
    for number, line in enumerate(text[:65_536].splitlines()[:5], 1):
        for separator in ",;\t":
            names = [name.strip().strip('"').strip().casefold() for name in line.split(separator)]
            if {"queued", "seconds"} <= set(names):
                if twice := [name for name in COLUMNS if names.count(name) > 1]:
                    raise ValueError(f"has the column {twice[0]} twice")
                return separator, names, number
    raise ValueError("has no heading with the columns queued and seconds")


def _build(cells: dict[str, str], grouping: str) -> Build:
    """Where cells are parted by semicolons, a point may group thousands too."""
    demands = cells.get("demands", "")
    if demands.startswith("#"):
        raise ValueError(f"demands: {quoted(demands)} is what a spreadsheet made of a formula")
    listed = (
        part.replace(";;", ";").strip()
        for part in re.findall(r"(?:;;|[^;])+", demands.removeprefix("'"))
    )
    return Build(
        _time(cells.get("queued", "")),
        _seconds("seconds", cells.get("seconds", ""), grouping),
        _seconds("waited", cells["waited"], grouping) if cells.get("waited") else None,
        tuple(filter(None, listed)),
    )


def _seconds(column: str, text: str, grouping: str) -> float:
    if re.fullmatch(rf"[1-9][0-9]{{0,2}}({grouping}[0-9]{{3}})+", text):
        raise ValueError(f"{column}: {quoted(text)} may have decimals or a thousands separator")
    is_grouped = re.fullmatch(r"[0-9]{1,3}(,[0-9]{3})+\.[0-9]+", text)
    number = text.replace(",", "" if is_grouped else ".")
    if (
        not re.fullmatch(rf"({_NUMBER.pattern})([eE][+-]?[0-9]{{1,2}})?", number)
        or float(number) > MAX_DAYS * 86_400
    ):
        raise ValueError(f"{column}: {quoted(text)} is not a number of seconds")
    return float(number)


def _time(text: str) -> float:
    if re.fullmatch(r"[0-9][.,][0-9]*[eE]\+?[0-9]+", text):
        raise ValueError(
            f"queued: {quoted(text)} was rounded by a spreadsheet; format the column as a number"
        )
    seconds = math.nan
    if _NUMBER.fullmatch(number := text.replace(",", ".")):
        seconds = float(number)
    else:
        with suppress(ValueError):
            # A spreadsheet may drop the zero before the hour.
            moment = datetime.fromisoformat(re.sub(r" (?=[0-9]:)", " 0", text.upper()))
            seconds = (
                moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if ":" in text else math.nan
            )
    if not _EARLIEST <= seconds <= _LATEST:
        raise ValueError(
            f"queued: {quoted(text)} is neither Unix seconds nor a time such as 2026-01-05T08:30:00Z"
        )
    return seconds
