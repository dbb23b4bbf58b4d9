"""Fills an empty budget one Job at a time, by weighted dominant share at each level of its tree.

Amounts are scaled so that each resource of the budget has the same whole-number total. Dominant
shares then compare exactly, without fractions.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from operator import add, le
from typing import NamedTuple, TypeAlias

from scaler.plan.policy import Resources, Share

Vector: TypeAlias = tuple[int, ...]
Rank: TypeAlias = Callable[[int, int], tuple[int, float]]
"""The priority and the wait of a ScaledJob's nth Job."""


class Taker(NamedTuple):
    share: str
    size: Resources


class _Node:
    """A share, with what it has been given so far."""

    __slots__ = ("divisor", "dominant", "heap", "limit", "number", "parent", "used")

    def __init__(
        self, number: int, parent: "_Node | None", divisor: int, limit: Vector | None
    ) -> None:
        self.number = number
        self.parent = parent
        self.divisor = divisor
        self.limit = limit
        self.used: Vector = ()
        self.dominant = 0
        self.heap: list[tuple[int, float, float, int, int]] = []
        """Its shares or ScaledJobs, best first. Each entry ends with the next Job's ScaledJob."""


class Filling:
    def __init__(self, budget: Share, takers: Sequence[Taker]) -> None:
        names = list(budget.limit)
        total = math.lcm(*(amount or 1 for amount in budget.limit.values()))
        scale = [total // (budget.limit[name] or 1) for name in names]
        self._nodes: list[_Node] = []
        paths: dict[str, list[_Node]] = {}

        def scaled(amounts: Resources) -> Vector:
            return tuple(amounts.get(name, 0) * by for name, by in zip(names, scale, strict=True))

        def grow(share: Share, above: list[_Node], weights: int) -> None:
            limit = scaled({**budget.limit, **share.limit}) if share.limit else None
            node = _Node(
                len(self._nodes), above[0] if above else None, weights // share.weight, limit
            )
            node.used = (0,) * len(names)
            self._nodes.append(node)
            paths[share.path] = [node, *above]
            common = math.lcm(*(child.weight for child in share.children))
            for child in share.children:
                grow(child, paths[share.path], common)

        grow(budget, [], budget.weight)
        self._paths = [paths[taker.share] for taker in takers]
        self._limited = [[(n, n.limit) for n in path if n.limit] for path in self._paths]
        self._sizes = [scaled(taker.size) for taker in takers]
        self.given = [0] * len(takers)

    def charge(self, taker: int, jobs: int) -> None:
        """Give Jobs whether they fit or not."""
        self.given[taker] += jobs
        size = self._sizes[taker] if jobs == 1 else [part * jobs for part in self._sizes[taker]]
        for node in self._paths[taker]:
            node.used = tuple(map(add, node.used, size))
            node.dominant = max(node.used)

    def fill(self, goals: Sequence[int], rank: Rank) -> Iterator[int]:
        """Give Jobs until every ScaledJob has its goal or nothing fits. Yields each Job's taker."""
        for node in self._nodes:
            node.heap = []
        for taker, goal in enumerate(goals):
            if self.given[taker] < goal and self._fits(taker):
                heapq.heappush(self._paths[taker][0].heap, self._taker_entry(taker, rank))
        for node in reversed(self._nodes):
            if node.heap and node.parent:
                heapq.heappush(node.parent.heap, self._share_entry(node))
        root = self._nodes[0]
        while root.heap:
            taker = root.heap[0][-1]
            fits = self._fits(taker)
            if fits:
                self.charge(taker, 1)
                yield taker
            # Room only shrinks, so a Job that does not fit now never will.
            again = fits and self.given[taker] < goals[taker]
            entry = self._taker_entry(taker, rank) if again else None
            for node in self._paths[taker]:
                if entry is None:
                    heapq.heappop(node.heap)
                else:
                    heapq.heapreplace(node.heap, entry)
                entry = self._share_entry(node) if node.heap and node.parent else None

    def _fits(self, taker: int) -> bool:
        size = self._sizes[taker]
        for node, limit in self._limited[taker]:
            # Jobs of minReplicaCount can overdraw one resource, which stops only Jobs that use it.
            if not all(map(le, map(add, node.used, size), limit)) and any(
                part and used + part > most
                for used, part, most in zip(node.used, size, limit, strict=True)
            ):
                return False
        return True

    def _taker_entry(self, taker: int, rank: Rank) -> tuple[int, float, float, int, int]:
        priority, wait = rank(taker, self.given[taker] + 1)
        return (-priority, 0, -wait, self.given[taker], taker)

    def _share_entry(self, node: _Node) -> tuple[int, float, float, int, int]:
        _, _, wait, _, taker = node.heap[0]
        raises = max(map(add, node.used, self._sizes[taker])) > node.dominant
        return (node.dominant * node.divisor, raises, wait, node.number, taker)
