"""Reads the demands of a build, which a CSV file has to fit into one cell.

`history` joins demands with semicolons, but people also join them with commas or spaces. Taken for
one demand, such a list would match no trigger, and its build would drop out of the replay. Azure
writes a demand as `NAME` or `NAME -operator VALUE`, so most lists can be told from a single demand.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

import msgspec

from matchers.demands import without_agent_version
from scaler.text import quoted

_BETWEEN_SEMICOLONS = re.compile(r"(?:;;|[^;])+")
"""A semicolon separates two demands. A semicolon within a demand is doubled."""

_DEMAND = re.compile(r"[^\s,|\[\]]+(\s+-\w+(\s[^\r\n]*)?)?")
_OPERATOR = re.compile(r"\s-(?:equals|gtVersion)\s", re.IGNORECASE)

_NAME_OF_A_TYPE = re.compile(r"System\.(\w+\[\]|Collections\..*)")
"""What PowerShell's Export-Csv writes in place of a list, such as `System.Object[]`."""


@lru_cache(maxsize=1024)
def split_demands(cell: str) -> tuple[str, ...]:
    """Read a cell as `history` writes it. Any text is a demand, as a pipeline may demand anything."""
    if cell.startswith("#"):
        raise ValueError(
            f"demands: {quoted(cell)} is a spreadsheet's error for a formula; "
            "enter the demands again, with an apostrophe before them"
        )
    parts = _BETWEEN_SEMICOLONS.findall(cell.removeprefix("'"))
    demands = (part.replace(";;", ";").strip() for part in parts)
    return tuple(demand for demand in demands if demand)


@lru_cache(maxsize=1024)
def read_exported_demands(cell: str) -> tuple[str, ...]:
    """Read a JSON list, or demands that are joined by semicolons. Refuse any other kind of list."""
    if _NAME_OF_A_TYPE.fullmatch(cell):
        return ()

    if cell.startswith("["):
        demands = _parse_json_list(cell)
    else:
        demands = split_demands(cell)
        for demand in demands:
            if not _is_one_demand(demand):
                raise ValueError(
                    f"demands: {quoted(demand)} looks like several demands; join them with "
                    "semicolons, not commas or spaces, or export JSON with ConvertTo-Json -Depth 10"
                )
    # Azure adds a demand for an agent version to every build. `history` leaves it out too.
    return without_agent_version(demands)


def notes_on_demands(cells: Iterable[str]) -> list[str]:
    """Return a sentence on demands that were lost, and one on a demand that may be a list.

    The cells must have been read without an error.
    """
    distinct = set(cells)
    notes = []
    if lost := set(filter(_NAME_OF_A_TYPE.fullmatch, distinct)):
        notes.append(
            f"The export has {quoted(min(lost))} in place of demands, so it does not say which agents "
            "those builds need. If the pool has several kinds, get the builds with `history`."
        )

    # `os -equals a,b` may be one demand or two.
    doubtful = [
        demand
        for cell in distinct - lost
        for demand in split_demands(cell)
        if "," in demand or not _is_one_demand(demand)
    ]
    if doubtful:
        notes.append(
            f"{quoted(min(doubtful))} was read as one demand. "
            "If it is a list, join the demands with semicolons."
        )
    return notes


def _is_one_demand(text: str) -> bool:
    return bool(_DEMAND.fullmatch(text)) and len(_OPERATOR.findall(text)) <= 1


def _parse_json_list(cell: str) -> tuple[str, ...]:
    try:
        return msgspec.json.decode(cell, type=tuple[str, ...])
    except ValueError:
        raise ValueError(
            f'demands: {quoted(cell)} is not a JSON list such as ["go"]; '
            "join demands with semicolons"
        ) from None
