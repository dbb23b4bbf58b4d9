"""Formats names, counts and durations for messages.

Messages go to logs, events and terminals, and often include text that a user wrote. Pass such text
through `quoted` or `printable`, so that it cannot move a terminal's cursor or forge a log line.
"""

from collections.abc import Sequence

_MAX_QUOTED_CHARACTERS = 120


def printable(text: str) -> str:
    r"""Return the text with control characters escaped. A line feed becomes `\n`, for example."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(text: str) -> str:
    """Return the text in double quotes, with control characters escaped. Long text is cut off."""
    shown = printable(text[:_MAX_QUOTED_CHARACTERS])
    if len(text) > _MAX_QUOTED_CHARACTERS:
        shown += "..."
    return f'"{shown}"'


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 build" or "2 builds"."""
    if number == 1:
        return f"{number} {noun}"
    return f"{number} {noun}s"


def listed(texts: Sequence[str], most: int = 3) -> str:
    """Return the first few texts and a count of the rest, such as `"a", "b", "c" and 2 more`."""
    shown = ", ".join(quoted(text) for text in texts[:most])
    if len(texts) > most:
        return f"{shown} and {len(texts) - most} more"
    return shown


def duration(seconds: float) -> str:
    """Return a duration such as "45 s", "6 min" or "2 h 5 min". A negative duration is "0 s"."""
    seconds = max(0, seconds)
    hours, minutes = divmod(int(seconds // 60), 60)
    if hours:
        return f"{hours} h {minutes} min"
    if minutes:
        return f"{minutes} min"
    return f"{seconds:.0f} s"
