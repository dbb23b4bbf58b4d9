"""Reads keys as people type them, and collects every mistake instead of stopping at the first."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, TypeVar

from scaler.text import quoted

T = TypeVar("T")

LARGEST_NUMBER = 2**31 - 1
_WHOLE = re.compile(r"([+-]?[0-9]{1,18})(\.0*)?")
_FLAGS = dict.fromkeys(("true", "t", "1"), True) | dict.fromkeys(("false", "f", "0"), False)


class Problem(NamedTuple):
    """A mistake in the user's input. Code goes by the key, and never by the words of the text."""

    key: str
    text: str

    def __str__(self) -> str:
        return f"{self.key}: {self.text}"


class Fields:
    """Text values by their proper key. A value that is wrong reads as its default."""

    def __init__(self, values: dict[str, str], problems: list[Problem], prefix: str = "") -> None:
        self.values = values
        self.problems = problems
        self._prefix = prefix

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def reject(self, key: str, why: str) -> None:
        self.problems.append(Problem(self._prefix + key, why))

    def text(self, key: str) -> str | None:
        return self.values.get(key)

    def parsed(self, key: str, parse: Callable[[str], T]) -> T | None:
        """Apply a parser, which says in a ValueError what is wrong."""
        if key not in self.values:
            return None
        try:
            return parse(self.values[key])
        except ValueError as error:
            self.reject(key, str(error))
            return None

    def optional_whole(self, key: str, least: int = 0) -> int | None:
        return self.parsed(key, lambda text: whole(text, least))

    def whole(self, key: str, default: int, least: int = 0) -> int:
        number = self.optional_whole(key, least)
        return default if number is None else number

    def flag(self, key: str) -> bool:
        return bool(self.parsed(key, flag))

    def choice(self, key: str, options: Collection[str]) -> str | None:
        def choose(text: str) -> str:
            for option in options:
                if option.casefold() == text.casefold():
                    return option
            raise ValueError(f"{quoted(text)} is not one of {', '.join(options)}")

        return self.parsed(key, choose)


def whole(text: str, least: int) -> int:
    match = _WHOLE.fullmatch(text)
    if match and abs(int(match[1])) > LARGEST_NUMBER:
        raise ValueError(f"{quoted(text)} is past the limit of {LARGEST_NUMBER}")
    if not match or int(match[1]) < least:
        bound = f" of {least} or more" if least > -LARGEST_NUMBER else ""
        raise ValueError(f"{quoted(text)} is not a whole number{bound}")
    return int(match[1])


def flag(text: str) -> bool:
    if text.casefold() not in _FLAGS:
        raise ValueError(f"{quoted(text)} is not true or false")
    return _FLAGS[text.casefold()]


def entries(text: str) -> list[str]:
    """The entries of a list, which commas or line ends separate."""
    return [entry.strip() for entry in re.split(r"[,\r\n]", text) if entry.strip()]


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known word that is within two edits of this one, if any."""
    folded = word.casefold()
    alike = sorted(other for other in known if abs(len(other) - len(word)) <= 2)
    for edits in range(3):
        for other in alike:
            if _is_within(folded, other.casefold(), edits):
                return other
    return None


def _is_within(left: str, right: str, edits: int) -> bool:
    same, shorter = 0, min(len(left), len(right))
    while same < shorter and left[same] == right[same]:
        same += 1
    left, right = left[same:], right[same:]
    if not left or not right or not edits:
        return max(len(left), len(right)) <= edits
    rests = ((left[1:], right[1:]), (left[1:], right), (left, right[1:]))
    return any(_is_within(*rest, edits - 1) for rest in rests)
