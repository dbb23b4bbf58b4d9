"""Reads keys as people type them, and collects every mistake instead of stopping at the first."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from scaler.text import quoted

T = TypeVar("T")

LARGEST_NUMBER = 2**31 - 1
_WHOLE = re.compile(r"([+-]?[0-9]{1,18})(\.0*)?")
_FLAGS = dict.fromkeys(("true", "t", "1"), True) | dict.fromkeys(("false", "f", "0"), False)


class Fields:
    """Text values by their proper key. A value that is wrong reads as its default."""

    def __init__(self, values: dict[str, str], problems: list[str], prefix: str = "") -> None:
        self.values = values
        self.problems = problems
        self._prefix = prefix

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def reject(self, key: str, why: str) -> None:
        self.problems.append(f"{self._prefix}{key}: {why}")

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
    near = [
        (_distance(word.casefold(), other.casefold()), other)
        for other in known
        if abs(len(other) - len(word)) <= 2
    ]
    return min(near)[1] if near and min(near)[0] <= 2 else None


def _distance(left: str, right: str) -> int:
    row = list(range(len(right) + 1))
    for i, a in enumerate(left, 1):
        above, row = row, [i]
        for j, b in enumerate(right, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (a != b)))
    return row[-1]
