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

    # The name of a capability has several letters and is no path, unlike "b", "8.0", "h100" or "/opt".
    has_letters = len(re.findall(r"[^\W\d]", part)) >= 2
    if not has_letters or "/" in part or "\\" in part:
        return True
    # "net6.0,net8.0"
    return _without_digits(part) == _without_digits(value)


def _without_digits(text: str) -> str:
    return re.sub(r"\d", "", text.casefold())
