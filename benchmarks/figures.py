"""Every benchmark reports its figures as a Markdown table, and several report percentiles.

This module does both in one way, so that the tables can be compared with each other.
"""

import math
from collections.abc import Iterable, Sequence


def percentile(values: Iterable[float], percent: float) -> float:
    """Return the percentile by nearest rank: the 95th of 40 values is the 38th smallest."""
    ordered = sorted(values)
    rank = math.ceil(len(ordered) * percent / 100)
    return ordered[rank - 1]


def markdown_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    separator = ["---"] * len(heading)
    lines = []
    for row in [heading, separator, *rows]:
        cells = " | ".join(str(cell) for cell in row)
        lines.append(f"| {cells} |")
    return "\n".join(lines)
