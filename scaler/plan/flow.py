"""A maximum matching between classes of like jobs and the places that can take them."""

from collections import deque
from collections.abc import Sequence


def match(
    counts: Sequence[int], options: Sequence[Sequence[int]], places: list[int]
) -> list[dict[int, int]]:
    """For each class, how many of its jobs go to each seat. Uses up `places`.

    An earlier class is never given up for a later one, only moved to another of its options.
    Earlier options are tried first.
    """
    taken: list[dict[int, int]] = [{} for _ in counts]
    guests: list[dict[int, None]] = [{} for _ in places]
    # From a seat that one search could not free, no later search can reach a free place.
    exhausted: set[int] = set()
    for newcomer, count in enumerate(counts):
        left = count
        while left and (path := _path(newcomer, options, places, guests, exhausted)):
            last = path[0][2]
            amount = min(left, places[last], *(taken[who][old] for who, old, _ in path if old >= 0))
            places[last] -= amount
            left -= amount
            for who, old, new in path:
                taken[who][new] = taken[who].get(new, 0) + amount
                guests[new][who] = None
                if old >= 0:
                    taken[who][old] -= amount
                    if not taken[who][old]:
                        del taken[who][old], guests[old][who]
    return taken


def _path(
    newcomer: int,
    options: Sequence[Sequence[int]],
    places: Sequence[int],
    guests: Sequence[dict[int, None]],
    exhausted: set[int],
) -> list[tuple[int, int, int]]:
    """The moves (class, from seat or -1, to seat) that make room, starting at the free seat."""
    reached: dict[int, tuple[int, int]] = {}
    queue, queued = deque([(newcomer, -1)]), {newcomer}
    while queue:
        who, old = queue.popleft()
        for seat in options[who]:
            if seat in reached or seat in exhausted:
                continue
            reached[seat] = (who, old)
            if places[seat] > 0:
                path, end = [], seat
                while end >= 0:
                    path.append((*reached[end], end))
                    end = reached[end][1]
                return path
            movers = [guest for guest in guests[seat] if guest not in queued]
            queued.update(movers)
            queue.extend((guest, seat) for guest in movers)
    exhausted.update(reached)
    return []
