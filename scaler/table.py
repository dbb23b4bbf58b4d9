"""Formats rows as a plain table for a terminal.

Cells can hold names that users chose, so control characters in them are escaped.
"""

from collections.abc import Sequence

from scaler.text import printable


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    """Return one line for each row, with left-aligned columns that are two spaces apart."""
    text_rows = [[printable(str(cell)) for cell in row] for row in rows]
    columns = zip(*text_rows, strict=True)
    widths = [max(len(cell) for cell in column) for column in columns]

    lines = []
    for row in text_rows:
        padded_cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded_cells).rstrip())
    return lines
