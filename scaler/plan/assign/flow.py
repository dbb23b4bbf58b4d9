"""A maximum matching between classes of like items and the groups of spare Jobs that can take them."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

_UNPLACED = -1


class _Move(NamedTuple):
    who: int
    old: int
    new: int


def match(
    counts: Sequence[int], options: Sequence[Sequence[int]], places: list[int]
) -> list[dict[int, int]]:
    """For each class, how many of its items go to each group. Uses up the groups' `places`.

    An earlier class is never given up for a later one, only moved to another of its options.
    Earlier options are tried first.
    """
    matching = _Matching(options, places)
    for who, count in enumerate(counts):
        left = count
        while left and (moves := matching.make_room(who)):
            left -= matching.apply(moves, left)
    return matching.taken


class _Matching:
    def __init__(self, options: Sequence[Sequence[int]], places: list[int]) -> None:
        self._options = options
        self._places = places
        self._guests: list[dict[int, None]] = [{} for _ in places]
        # Places are only ever used up, so neither a full option nor a failed search is tried twice.
        self._full_options = [0] * len(options)
        self._hopeless: set[int] = set()
        self.taken: list[dict[int, int]] = [{} for _ in options]

    def make_room(self, newcomer: int) -> list[_Move]:
        """The shortest chain of moves that places the class, starting with the one to a free place."""
        entering: dict[int, _Move] = {}
        queue, queued = deque([(newcomer, _UNPLACED)]), {newcomer}
        while queue:
            who, old = queue.popleft()
            if (free := self._free_group(who)) is not None:
                moves = [_Move(who, old, free)]
                while moves[-1].old != _UNPLACED:
                    moves.append(entering[moves[-1].old])
                return moves
            for group in self._options[who]:
                if group not in entering and group not in self._hopeless:
                    entering[group] = _Move(who, old, group)
                    for guest in self._guests[group]:
                        if guest not in queued:
                            queued.add(guest)
                            queue.append((guest, group))
        self._hopeless.update(entering)
        return []

    def apply(self, moves: list[_Move], most: int) -> int:
        movable = (self.taken[who][old] for who, old, _ in moves if old != _UNPLACED)
        amount = min(most, self._places[moves[0].new], *movable)
        self._places[moves[0].new] -= amount
        for who, old, new in moves:
            taken = self.taken[who]
            taken[new] = taken.get(new, 0) + amount
            self._guests[new][who] = None
            if old != _UNPLACED:
                taken[old] -= amount
                if not taken[old]:
                    del taken[old], self._guests[old][who]
        return amount

    def _free_group(self, who: int) -> int | None:
        options, at = self._options[who], self._full_options[who]
        while at < len(options) and self._places[options[at]] <= 0:
            at += 1
        self._full_options[who] = at
        return options[at] if at < len(options) else None
