"""Fills a budget one Job at a time, by weighted dominant share at each level of its tree.

Amounts are scaled so that each resource of the budget has the same whole-number total. Dominant
shares then compare exactly, without fractions.
"""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from operator import add, le, sub
from typing import NamedTuple, TypeAlias

from scaler.plan.policy import Resources, Share

Vector: TypeAlias = tuple[int, ...]
Rank: TypeAlias = Callable[[int, int], tuple[int, float]]
"""The priority and the wait of a taker's nth Job."""
_Entry: TypeAlias = tuple[int, int, float, int, int]
"""A place in a share's line, lowest first. It ends with the taker of the next Job."""


class Taker(NamedTuple):
    share: str
    size: Resources


class Shortage(NamedTuple):
    share: str
    resource: str
    amount: int


class _Node:
    """A share, with what it has been given so far."""

    __slots__ = ("dominant", "factor", "line", "number", "parent", "path", "used")

    def __init__(self, path: str, number: int, parent: "_Node | None", factor: int) -> None:
        self.path = path
        self.number = number
        self.parent = parent
        self.factor = factor
        """Multiplying by it orders siblings as dividing by their weights would."""
        self.used: Vector = ()
        self.dominant = 0
        self.line: list[_Entry] = []


class Filling:
    def __init__(self, budget: Share, takers: Sequence[Taker]) -> None:
        total = math.lcm(*(amount or 1 for amount in budget.limit.values()))
        self._scale = {name: total // (amount or 1) for name, amount in budget.limit.items()}
        self._nodes: list[_Node] = []
        self._every_limit: list[tuple[_Node, Vector]] = []
        paths: dict[str, list[_Node]] = {}
        limits: dict[str, list[tuple[_Node, Vector]]] = {}

        def grow(share: Share, parent: _Node | None, weights: int) -> None:
            node = _Node(share.path, len(self._nodes), parent, weights // share.weight)
            self._nodes.append(node)
            own = [(node, self._scaled({**budget.limit, **share.limit}))] if share.limit else []
            self._every_limit += own
            paths[share.path] = [node, *(paths[parent.path] if parent else ())]
            limits[share.path] = own + (limits[parent.path] if parent else [])
            common = math.lcm(*(child.weight for child in share.children))
            for child in share.children:
                grow(child, node, common)

        grow(budget, None, budget.weight)
        self._paths = [paths[taker.share] for taker in takers]
        self._limits = [limits[taker.share] for taker in takers]
        self._sizes = [self._scaled(taker.size) for taker in takers]
        self.given: list[int] = []

    def start(self, holdings: Sequence[tuple[int, Resources]]) -> None:
        """Begin anew, with each taker holding these Jobs and amounts, whether they fit or not."""
        for node in self._nodes:
            node.used, node.dominant = (0,) * len(self._scale), 0
        self.given = [jobs for jobs, _ in holdings]
        for taker, (jobs, amounts) in enumerate(holdings):
            if jobs:
                self._charge(taker, self._scaled(amounts))

    def fill(
        self, goals: Sequence[int], rank: Rank, enough: Mapping[int, int] | None = None
    ) -> None:
        """Give Jobs until every taker has its goal or nothing fits, or until some have `enough`."""
        if enough is None and self._give_at_once(goals):
            return
        short = {taker for taker, jobs in (enough or {}).items() if self.given[taker] < jobs}
        for taker, goal in enumerate(goals):
            if self.given[taker] < goal and not self.shortage(taker):
                heapq.heappush(self._paths[taker][0].line, self._taker_entry(taker, rank))
        for node in reversed(self._nodes):
            if node.line and node.parent:
                heapq.heappush(node.parent.line, self._share_entry(node))
        root, smallest = self._nodes[0], tuple(map(min, zip(*self._sizes, strict=True)))
        while root.line and (short or enough is None):
            taker, entry = root.line[0][-1], None
            # Room only shrinks, so a taker whose Job does not fit leaves the line for good.
            if not self.shortage(taker):
                self._charge(taker, self._sizes[taker])
                self.given[taker] += 1
                if self.given[taker] < goals[taker]:
                    entry = self._taker_entry(taker, rank)
            elif self._is_full(smallest):
                break
            if enough and (entry is None or self.given[taker] >= enough.get(taker, 0)):
                short.discard(taker)
            for node in self._paths[taker]:
                if entry is None:
                    heapq.heappop(node.line)
                else:
                    heapq.heapreplace(node.line, entry)
                entry = self._share_entry(node) if node.line and node.parent else None
        for node in self._nodes:
            node.line.clear()

    def shortage(self, taker: int) -> Shortage | None:
        """What keeps the taker's next Job out. An overdrawn resource stops only those that use it."""
        size = self._sizes[taker]
        for node, limit in self._limits[taker]:
            if all(map(le, map(add, node.used, size), limit)):
                continue
            for name, used, part, most in zip(self._scale, node.used, size, limit, strict=True):
                if part and used + part > most:
                    return Shortage(node.path, name, (used + part - most) // self._scale[name])
        return None

    def _give_at_once(self, goals: Sequence[int]) -> bool:
        """Where all the goals fit, the order is of no account. Returns whether they did."""
        before = [node.used for node in self._nodes]
        for taker, more in enumerate(map(sub, goals, self.given)):
            if more > 0:
                self._charge(taker, tuple([part * more for part in self._sizes[taker]]))
        if all(all(map(le, node.used, limit)) for node, limit in self._every_limit):
            self.given = list(map(max, goals, self.given))
            return True
        for node, used in zip(self._nodes, before, strict=True):
            node.used, node.dominant = used, max(used)
        return False

    def _is_full(self, smallest: Vector) -> bool:
        """Whether some resource that every Job uses has too little left for any."""
        root, limit = self._limits[0][-1]
        return any(
            part and used + part > most
            for used, part, most in zip(root.used, smallest, limit, strict=True)
        )

    def _scaled(self, amounts: Resources) -> Vector:
        return tuple([amounts.get(name, 0) * by for name, by in self._scale.items()])

    def _charge(self, taker: int, amounts: Vector) -> None:
        for node in self._paths[taker]:
            node.used = tuple(map(add, node.used, amounts))
            node.dominant = max(node.used)

    def _taker_entry(self, taker: int, rank: Rank) -> _Entry:
        priority, wait = rank(taker, self.given[taker] + 1)
        return (-priority, 0, -wait, self.given[taker], taker)

    def _share_entry(self, node: _Node) -> _Entry:
        _, _, wait, _, taker = node.line[0]
        raises = max(map(add, node.used, self._sizes[taker])) > node.dominant
        return (node.dominant * node.factor, raises, wait, node.number, taker)
