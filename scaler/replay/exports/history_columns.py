"""Reads the columns that `history` writes, of which only `queued` and `seconds` are required.

People open this file in a spreadsheet, which may change the decimal sign and add thousands
separators when it saves the file. Every such change is accepted if it keeps the meaning clear.
"""

import re

from scaler.plan.reading import Origin
from scaler.plan.warm.schedule import DAY
from scaler.replay.builds import MAX_DAYS, ORIGIN_COLUMNS, Build, BuildFile
from scaler.replay.exports.demands import notes_on_demands, split_demands
from scaler.replay.exports.records import Record, Table
from scaler.replay.exports.times import TimeReader
from scaler.text import quoted

_MAX_SECONDS = MAX_DAYS * DAY

_DECIMAL = re.compile(r"[0-9]+(\.[0-9]*)?|\.[0-9]+")
_DECIMAL_WITH_OPTIONAL_EXPONENT = re.compile(rf"({_DECIMAL.pattern})([eE][+-]?[0-9]{{1,2}})?")
_DECIMAL_WITH_THOUSANDS_COMMAS = re.compile(r"[0-9]{1,3}(,[0-9]{3})+\.[0-9]+")


def read_history(table: Table) -> BuildFile:
    times = TimeReader(record.get("queued", "") for _, record in table.records())
    # Spreadsheets separate cells with semicolons in countries that write a thousand as 1.000.
    thousands_separators = ",." if table.separator == ";" else ","

    builds = []
    demands_cells = set()
    for place, record in table.records():
        demands_cells.add(record.get("demands", ""))
        try:
            builds.append(_parse_build(record, times, thousands_separators))
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
    return BuildFile(builds, [*times.notes(), *notes_on_demands(demands_cells)])


def _parse_build(record: Record, times: TimeReader, thousands_separators: str) -> Build:
    queued = times.read("queued", record.get("queued", ""))
    seconds = _parse_seconds("seconds", record.get("seconds", ""), thousands_separators)
    waited = None
    if record.get("waited"):
        waited = _parse_seconds("waited", record["waited"], thousands_separators)
    demands = split_demands(record.get("demands", ""))
    return Build(queued, seconds, waited, demands, _parse_origin(record))


def _parse_origin(record: Record) -> Origin | None:
    """Return None unless the record has a pipeline, a run and a job."""
    # `history` puts an apostrophe before a cell that a spreadsheet would take for a formula.
    cells = [record.get(column, "").removeprefix("'") for column in ORIGIN_COLUMNS]
    return Origin(*cells) if all(cells) else None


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
