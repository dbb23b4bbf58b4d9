"""Turns text values into numbers, flags, choices and lists.

Trigger metadata and the config file both hold their values as text that people typed. `Fields`
converts such values and collects every mistake instead of stopping at the first, so that a user can
fix all of them in one go. `nearest` finds the suggestion for a "did you mean" message.
"""

import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, TypeVar

from scaler.text import quoted

Parsed = TypeVar("Parsed")

LARGEST_NUMBER = 2**31 - 1
NO_MINIMUM = -LARGEST_NUMBER
"""Pass this as `least` to allow negative numbers."""

_WHOLE_NUMBER = re.compile(r"(?P<integer>[+-]?[0-9]{1,18})(\.0*)?")
_MAX_TYPO_EDITS = 2


class Problem(NamedTuple):
    """A mistake in the user's input. Code may test the key, but never the wording of the text."""

    key: str
    text: str

    def __str__(self) -> str:
        return f"{self.key}: {self.text}"


class Fields:
    """Text values by key, with methods that convert them.

    No method raises for a wrong value. The method adds a Problem to `problems` and acts as if the
    key were not set, so the caller must check `problems` at the end.
    """

    def __init__(self, values: dict[str, str], problems: list[Problem], prefix: str = "") -> None:
        """`prefix` goes in front of the key of every problem, as in `backoff.maxSeconds`."""
        self.values = values
        self.problems = problems
        self._prefix = prefix

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def reject(self, key: str, reason: str) -> None:
        """Record a mistake in the key."""
        self.problems.append(Problem(self._prefix + key, reason))

    def text(self, key: str) -> str | None:
        return self.values.get(key)

    def parsed(self, key: str, parse: Callable[[str], Parsed]) -> Parsed | None:
        """Return the parsed value, or None if the key is not set or its value is wrong.

        `parse` reports a wrong value by raising a ValueError, whose text the user gets to see.
        """
        if key not in self.values:
            return None
        try:
            return parse(self.values[key])
        except ValueError as error:
            self.reject(key, str(error))
            return None

    def optional_whole_number(self, key: str, least: int = 0) -> int | None:
        """Return a whole number that is `least` or more, or None if the key is not set."""
        return self.parsed(key, lambda text: parse_whole_number(text, least))

    def whole_number(self, key: str, default: int, least: int = 0) -> int:
        """Return a whole number that is `least` or more, or `default` if the key is not set."""
        number = self.optional_whole_number(key, least)
        return default if number is None else number

    def flag(self, key: str) -> bool:
        """Return whether the key is set to true."""
        return bool(self.parsed(key, flag))

    def choice(self, key: str, options: Collection[str]) -> str | None:
        """Return the option that equals the value apart from case, or None if the key is not set."""

        def parse_choice(text: str) -> str:
            for option in options:
                if option.casefold() == text.casefold():
                    return option
            raise ValueError(f"{quoted(text)} is not one of {', '.join(options)}")

        return self.parsed(key, parse_choice)


def parse_whole_number(text: str, least: int) -> int:
    """Parse a whole number such as "2" or "2.0". Raise ValueError if it is malformed or too small."""
    match = _WHOLE_NUMBER.fullmatch(text)
    if match:
        number = int(match["integer"])
        if abs(number) > LARGEST_NUMBER:
            raise ValueError(f"{quoted(text)} is past the limit of {LARGEST_NUMBER}")
        if number >= least:
            return number
    if least > NO_MINIMUM:
        raise ValueError(f"{quoted(text)} is not a whole number of {least} or more")
    raise ValueError(f"{quoted(text)} is not a whole number")


def flag(text: str) -> bool:
    """Parse true or false, and raise ValueError for any other text."""
    if text.casefold() in ("true", "t", "1"):
        return True
    if text.casefold() in ("false", "f", "0"):
        return False
    raise ValueError(f"{quoted(text)} is not true or false")


def entries(text: str) -> list[str]:
    """Split a list at commas and line breaks, and return its non-empty entries."""
    return [entry.strip() for entry in re.split(r"[,\r\n]", text) if entry.strip()]


def nearest(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that is closest to `word`, or None if none is within two edits.

    An edit adds, removes or replaces one character, and case is ignored. Of several words that are
    equally close, the first in sorted order is returned.
    """
    folded_word = word.casefold()
    candidates = sorted(other for other in known if abs(len(other) - len(word)) <= _MAX_TYPO_EDITS)
    for edits in range(_MAX_TYPO_EDITS + 1):
        for candidate in candidates:
            if _is_within_edits(folded_word, candidate.casefold(), edits):
                return candidate
    return None


def _is_within_edits(left: str, right: str, edits: int) -> bool:
    """Return whether `left` can be turned into `right` with at most this many edits."""
    shorter_length = min(len(left), len(right))
    prefix_length = 0
    while prefix_length < shorter_length and left[prefix_length] == right[prefix_length]:
        prefix_length += 1
    left = left[prefix_length:]
    right = right[prefix_length:]
    if not left or not right or edits == 0:
        return max(len(left), len(right)) <= edits

    # The first characters differ, so an edit must replace, remove or add a character there.
    return (
        _is_within_edits(left[1:], right[1:], edits - 1)
        or _is_within_edits(left[1:], right, edits - 1)
        or _is_within_edits(left, right[1:], edits - 1)
    )
