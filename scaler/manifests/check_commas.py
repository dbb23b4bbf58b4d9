"""This module finds a demand whose value was cut at a comma.

As in KEDA, every comma ends an entry of `demands`, and there is no escape. `x -equals a,b` is thus
read as `x -equals a` and `b`, and the build that demands `a,b` gets no agent.
`os -equals linux,docker` has the same form and is correct, so `check` warns only where the second
part is not a plausible entry.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise

from scaler.config.keys import canonical_key
from scaler.config.pipelines_trigger import COMMA_ADVICE
from scaler.text import quoted

_ENTRY_WITH_VALUE = re.compile(r"[^\s=]+(?:\s+-equals\s+|\s*=\s*)(?P<value>.+)", re.IGNORECASE)
_LETTER = re.compile(r"[^\W\d]")
_START_OF_VERSION_OPTION_OR_PATH = re.compile(r"\d+\.|[-/]")


def comma_warnings(metadata: Mapping[str, str]) -> Iterator[str]:
    """Yield a warning for each entry that seems to have lost the rest of its value."""
    for typed_key, text in metadata.items():
        key = canonical_key(typed_key)
        if key not in ("demands", "capabilities"):
            continue
        # A line end separates entries too, but nobody means a line end as a part of a value.
        for line in text.splitlines():
            parts = [part.strip() for part in line.split(",") if part.strip()]
            for first, second in pairwise(parts):
                entry = _ENTRY_WITH_VALUE.fullmatch(first)
                if entry and _continues_value(entry["value"], second):
                    yield (
                        f"{key}: {quoted(first)} and {quoted(second)} are read as two entries, but "
                        f"look like one. {COMMA_ADVICE}"
                    )


def _continues_value(value: str, next_part: str) -> bool:
    """Return whether `next_part` looks like more of the value, and not like a separate entry."""
    if len(next_part.split()) > 1:
        # Several words are most likely a whole entry, as in "os -equals linux,java -equals 21".
        return False
    if "=" in next_part:
        # "subject -equals CN=build,O=acme" is one entry, but "java=21,node=22" is two.
        return "=" in value

    # No capability is called "b", "8.0", "2.0-beta", "-Xms1g", "/opt" or "C:\tools".
    if len(next_part) == 1 or not _LETTER.search(next_part):
        return True
    if _START_OF_VERSION_OPTION_OR_PATH.match(next_part) or "\\" in next_part:
        return True

    # Two names of the same pattern are probably one value, as in "a100,h100" and "net6.0,net8.0".
    has_digit = re.search(r"\d", next_part) is not None
    return has_digit and _shape(next_part) == _shape(value)


def _shape(text: str) -> str:
    """Replace each letter by "a" and each number by "0", so that "net6.0" gives "aaa0.0"."""
    return re.sub(r"\d+", "0", _LETTER.sub("a", text))
