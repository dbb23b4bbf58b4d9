"""Turns the text of a CSV or JSON file into records, so that one set of rules serves both formats.

A record maps the name of a column to the text of a cell. Names are written in lower case, without
spaces, hyphens or underscores, so `queueTime`, `QueueTime` and `Queue Time` are all `queuetime`.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import chain, islice
from typing import NamedTuple

from scaler.replay.exports.kinds import USE_HISTORY, is_usable, used_columns

Record = dict[str, str]

_MAX_LINES_BEFORE_HEADING = 20
_MAX_CHARACTERS_TO_SEARCH = 65_536
_NOT_WHITESPACE = re.compile(r"\S")
_START_OF_JSON = re.compile(r'\s*(\{|\[\s*[\[\]{"])')


class Table(NamedTuple):
    columns: frozenset[str]
    records: Callable[[], Iterator[tuple[str, Record]]]
    """Goes through the records. Each comes with its place in the file, such as `line 2`."""
    separator: str = ","


class _Heading(NamedTuple):
    separator: str
    columns: list[str]
    line_number: int


def read_table(text: str) -> Table:
    if _START_OF_JSON.match(text):
        return _json_table(text)
    heading = _find_heading(text)
    for column in sorted(used_columns(frozenset(heading.columns))):
        if heading.columns.count(column) > 1:
            raise ValueError(f"has the column {column} twice; remove one of the two")
    records = partial(_csv_records, text, heading)
    return Table(frozenset(heading.columns), records, heading.separator)


@lru_cache(maxsize=1024)
def _column_name(text: str) -> str:
    return re.sub(r'[\s_"-]', "", text).casefold()


def _find_heading(text: str) -> _Heading:
    """Return the first line that names usable columns, or else the line with the most cells.

    Other lines may come first: Excel's `sep=;`, PowerShell's `#TYPE`, or a title.
    """
    lines = io.StringIO(text[:_MAX_CHARACTERS_TO_SEARCH], newline="")
    candidates = []
    for line_number, line in enumerate(islice(lines, _MAX_LINES_BEFORE_HEADING + 1), 1):
        for separator in ",;\t":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            heading = _Heading(separator, [_column_name(cell) for cell in cells], line_number)
            if is_usable(frozenset(heading.columns)):
                return heading
            candidates.append(heading)
    return max(candidates, key=lambda heading: len(heading.columns))


def _csv_records(text: str, heading: _Heading) -> Iterator[tuple[str, Record]]:
    used = used_columns(frozenset(heading.columns))
    rows = _csv_rows(text, heading)
    _, heading_cells = next(rows)
    for place, cells in rows:
        if any(cells[len(heading.columns) :]):
            raise ValueError(
                f"{place}: has more cells than the heading; "
                "put quotes around a cell that contains the separator"
            )
        # Exports that were appended to each other repeat the heading, and may repeat builds.
        if cells == heading_cells and "requestid" not in used.intersection(heading.columns):
            raise ValueError(
                f"{place}: repeats the heading, so builds may be listed twice; "
                "remove this line and any repeated builds"
            )
        if any(cells) and cells != heading_cells:
            pairs = zip(heading.columns, cells, strict=False)
            yield place, {column: cell for column, cell in pairs if column in used}


def _csv_rows(text: str, heading: _Heading) -> Iterator[tuple[str, list[str]]]:
    """Yield the place and the cells of each row, from the heading on."""
    lines = islice(io.StringIO(text, newline=""), heading.line_number - 1, None)
    # The added line makes the last row an empty one, unless an open quote swallows that line.
    reader = csv.reader(chain(lines, ["\n"]), delimiter=heading.separator, skipinitialspace=True)
    place = next_place = f"line {heading.line_number}"
    row: list[str] = []
    try:
        for row in reader:
            place = next_place
            next_place = f"line {heading.line_number + reader.line_num}"
            yield place, [cell.strip() for cell in row]
    except csv.Error as error:
        raise ValueError(f"{next_place}: is not valid CSV ({error}); check its quotes") from None
    if row:
        raise ValueError(f"{place}: has a quote that is never closed; close it or remove it")


def _json_table(text: str) -> Table:
    columns: set[str] = set()
    records = []
    for number, item in enumerate(_json_items(text), 1):
        place = f"entry {number}"
        if not isinstance(item, dict):
            raise ValueError(f"{place}: is not a JSON object with named fields; {USE_HISTORY}")
        fields = {_column_name(name): value for name, value in item.items()}
        columns.update(fields)
        used = used_columns(frozenset(fields))
        record = {name: _as_cell(value) for name, value in fields.items() if name in used}
        records.append((place, record))
    if not records:
        raise ValueError(f"has no builds; {USE_HISTORY}")
    return Table(frozenset(columns), partial(iter, records))


def _json_items(text: str) -> Iterator[object]:
    """Yield the entries of Azure's reply, of a bare list, or of several values in a row from jq."""
    decoder = json.JSONDecoder()
    position = 0
    while start := _NOT_WHITESPACE.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise ValueError(
                f"line {error.lineno}: the JSON is damaged or cut off; export it again"
            ) from None
        except (RecursionError, ValueError):
            raise ValueError(f"is JSON that Azure did not write; {USE_HISTORY}") from None

        if isinstance(document, dict):
            document = document.get("value", document)
        yield from document if isinstance(document, list) else [document]


def _as_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value.strip()
    return json.dumps(value, ensure_ascii=False)
