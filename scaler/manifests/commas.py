"""Finds a demand's value that was cut at a comma.

As in KEDA, every comma ends an entry of `demands`, and there is no escape. `x -equals a,b` is thus read
as `x -equals a` and `b`, and the build that demands `a,b` gets no agent. `os -equals linux,docker` has
the same form and is correct, so we warn only where the second part is no plausible entry.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise

from scaler.config.keys import proper_key
from scaler.config.pipelines_trigger import COMMA_ADVICE
from scaler.text import quoted

_ENTRY_WITH_VALUE = re.compile(r"[^\s=]+(?:\s+-equals\s+|\s*=\s*)(?P<value>.+)", re.IGNORECASE)


def cut_values(metadata: Mapping[str, str]) -> Iterator[str]:
    """Yield a warning for each entry that seems to have lost the rest of its value."""
    for typed_key, text in metadata.items():
        key = proper_key(typed_key)
        if key not in ("demands", "capabilities"):
            continue
        # A line end separates entries too, but nobody means it as a part of a value.
        for line in text.splitlines():
            parts = [part.strip() for part in line.split(",") if part.strip()]
            for first, second in pairwise(parts):
                entry = _ENTRY_WITH_VALUE.fullmatch(first)
                if entry and _continues(entry["value"], second):
                    yield (
                        f"{key}: {quoted(first)} and {quoted(second)} are read as two entries, but "
                        f"look like one. {COMMA_ADVICE}"
                    )


def _continues(value: str, part: str) -> bool:
    """Return whether `part` looks like more of the value, and not like an entry of its own."""
    if len(part.split()) > 1:
        # It has an operator, as in "os -equals linux,java -equals 21".
        return False
    if "=" in part:
        # "subject -equals CN=build,O=acme", but not "java=21,node=22".
        return "=" in value

    # No capability is called "b", "8.0", "2.0-beta", "-Xms1g" or "/opt".
    has_letter = re.search(r"[^\W\d]", part) is not None
    if len(part) == 1 or not has_letter or re.match(r"\d+\.|[-/]", part) or "\\" in part:
        return True
    # "a100,h100" and "net6.0,net8.0"
    return re.search(r"\d", part) is not None and _shape(part) == _shape(value)


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]", "a", text))
