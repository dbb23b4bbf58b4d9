"""Places as many waiting items as possible on the Jobs that already exist.

Taking the first Job that fits is not enough. If a plain build takes the only agent with `docker`, a
build that demands `docker` needs a new Job, although a plain agent stands idle. This is the maximum
bipartite matching problem, which is solved here by a breadth-first search for augmenting paths.

A kind is a number of interchangeable items, and a bin is a number of interchangeable slots that take
one item each. Both are identified by their index.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

_NO_BIN = -1


class _Move(NamedTuple):
    """Items of one kind move between two bins. `from_bin` is `_NO_BIN` for items not yet placed."""

    kind: int
    from_bin: int
    to_bin: int


def match(
    item_counts: Sequence[int], bins_by_kind: Sequence[Sequence[int]], free_slots: list[int]
) -> list[dict[int, int]]:
    """Return how many items of each kind go to each bin, and subtract them from `free_slots`.

    `bins_by_kind` lists the bins that each kind may use, in order of preference. An earlier kind
    never loses a slot to a later kind, but may be moved to another of its bins.

    For example, take two kinds and two bins, with one item or slot each. If kind 0 may use both bins
    and kind 1 only bin 0, the result is `[{1: 1}, {0: 1}]`.
    """
    matching = _Matching(bins_by_kind, free_slots)
    for kind, item_count in enumerate(item_counts):
        unplaced = item_count
        while unplaced:
            moves = matching.find_moves(kind)
            if not moves:
                break
            unplaced -= matching.apply(moves, unplaced)
    return matching.placements


class _Matching:
    """The items that have been placed so far, and the search for a way to place more."""

    def __init__(self, bins_by_kind: Sequence[Sequence[int]], free_slots: list[int]) -> None:
        self._bins_by_kind = bins_by_kind
        self._free_slots = free_slots
        self.placements: list[dict[int, int]] = [{} for _ in bins_by_kind]
        # The dictionaries serve as sets that keep their order.
        self._kinds_by_bin: list[dict[int, None]] = [{} for _ in free_slots]

        # A full bin never gets a free slot again. To save time, remember how many bins at the start
        # of each kind's list are full, and from which bins a search has found no free slot.
        self._full_bin_counts = [0] * len(bins_by_kind)
        self._dead_end_bins: set[int] = set()

    def find_moves(self, new_kind: int) -> list[_Move]:
        """Return the shortest chain of moves that places an item of `new_kind`, or an empty list.

        The first move goes to a free slot, and each further move goes to the bin that the move
        before it has left.
        """
        move_into_bin: dict[int, _Move] = {}
        queue = deque([(new_kind, _NO_BIN)])
        queued_kinds = {new_kind}
        while queue:
            kind, from_bin = queue.popleft()
            free_bin = self._first_free_bin(kind)
            if free_bin is not None:
                moves = [_Move(kind, from_bin, free_bin)]
                while moves[-1].from_bin != _NO_BIN:
                    moves.append(move_into_bin[moves[-1].from_bin])
                return moves

            # All bins of this kind are full, so see whether the kinds in them can move elsewhere.
            for full_bin in self._bins_by_kind[kind]:
                if full_bin in move_into_bin or full_bin in self._dead_end_bins:
                    continue
                move_into_bin[full_bin] = _Move(kind, from_bin, full_bin)
                for other_kind in self._kinds_by_bin[full_bin]:
                    if other_kind not in queued_kinds:
                        queued_kinds.add(other_kind)
                        queue.append((other_kind, full_bin))

        self._dead_end_bins.update(move_into_bin)
        return []

    def apply(self, moves: list[_Move], limit: int) -> int:
        """Move as many items along the chain as it allows, up to `limit`, and return how many."""
        free_bin = moves[0].to_bin
        count = min(limit, self._free_slots[free_bin])
        for kind, from_bin, _ in moves:
            if from_bin != _NO_BIN:
                count = min(count, self.placements[kind][from_bin])

        self._free_slots[free_bin] -= count
        for kind, from_bin, to_bin in moves:
            items_by_bin = self.placements[kind]
            items_by_bin[to_bin] = items_by_bin.get(to_bin, 0) + count
            self._kinds_by_bin[to_bin][kind] = None
            if from_bin == _NO_BIN:
                continue
            items_by_bin[from_bin] -= count
            if not items_by_bin[from_bin]:
                del items_by_bin[from_bin]
                del self._kinds_by_bin[from_bin][kind]
        return count

    def _first_free_bin(self, kind: int) -> int | None:
        """Return the first of the kind's bins that has a free slot, or None if all are full."""
        bins = self._bins_by_kind[kind]
        index = self._full_bin_counts[kind]
        while index < len(bins) and self._free_slots[bins[index]] <= 0:
            index += 1
        self._full_bin_counts[kind] = index
        return bins[index] if index < len(bins) else None
