"""Fills a budget one Job at a time, so that every share gets its fair part.

This is Dominant Resource Fairness, applied at each level of the budget's tree. The *dominant share*
of a share is the largest fraction that it uses of any one resource: with 2 of 8 CPU and 8 of 16 GB,
it is 1/2. Among sibling shares, the next Job goes to the share whose dominant share divided by its
weight is lowest. Within one share, it goes to the ScaledJob with the highest priority.

Fractions are avoided by scaling all resources to the same total. In the example above, CPU amounts
are doubled, so that both totals are 16 and dominant shares compare exactly as whole numbers.

This code runs for a thousand ScaledJobs at a time. For speed, it refers to each ScaledJob by the
index of its claim, and keeps amounts and queue entries in plain tuples.
"""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from operator import add, le
from typing import NamedTuple, TypeAlias

from scaler.plan.budget.claims import Claim
from scaler.plan.policy import Resources, Share

Charge: TypeAlias = tuple[int, Resources]
"""A number of Jobs, and what they request in total."""
Rank: TypeAlias = tuple[int, float]
"""A priority and a wait in seconds. For both, the higher value is served first."""
RankOfJob: TypeAlias = Callable[[int, int], Rank]
"""Takes the index of a claim and the number of one of its Jobs, counted from 1."""

_Amounts: TypeAlias = tuple[int, ...]
"""One scaled amount for each resource of the budget, in the order of the budget's `limit`."""
_QueueEntry: TypeAlias = tuple[int, int, float, int, int]
"""Four sort keys, and then the index of a claim. See `_claim_entry` and `_share_entry`."""


class Shortage(NamedTuple):
    """How much of a resource a share lacks for one more Job."""

    share: str
    resource: str
    amount: int


class _Node:
    """One share of the tree, with what has been charged to it so far."""

    __slots__ = ("dominant_share", "parent", "path", "position", "queue", "used", "weight_factor")

    def __init__(
        self, path: str, position: int, parent: "_Node | None", weight_factor: int
    ) -> None:
        self.path = path
        self.position = position
        """The share's place in the tree. Of two siblings that are equal, the earlier is served."""
        self.parent = parent
        self.weight_factor = weight_factor
        """Multiplying by this orders siblings as dividing by their weights would.

        Siblings with the weights 2 and 3 get the factors 3 and 2.
        """
        self.used: _Amounts = ()
        self.dominant_share = 0
        self.queue: list[_QueueEntry] = []
        """A heap of the child shares, or of the share's claims, that want another Job."""


_Limit: TypeAlias = tuple[_Node, _Amounts]
"""A share, and the most that it may use."""


class Filling:
    """A budget that is being filled. Call `reset`, then `fill`, and then read `job_counts`."""

    def __init__(self, budget: Share, claims: Sequence[Claim]) -> None:
        self._budget = budget
        common_total = math.lcm(*(total or 1 for total in budget.limit.values()))
        self._scale = {
            resource: common_total // (total or 1) for resource, total in budget.limit.items()
        }

        self._nodes: list[_Node] = []
        """All shares. A parent comes before its children."""
        self._all_limits: list[_Limit] = []
        self._nodes_by_path: dict[str, list[_Node]] = {}
        """For each share, its node and then the nodes above it up to the root."""
        self._limits_by_path: dict[str, list[_Limit]] = {}
        """For each share, the limits of those same nodes."""
        self._add_share(budget, parent=None, weight_factor=1)

        self._nodes_of_claim = [self._nodes_by_path[claim.share] for claim in claims]
        self._limits_of_claim = [self._limits_by_path[claim.share] for claim in claims]
        self._job_sizes = [self._scaled(claim.size) for claim in claims]
        self.job_counts: list[int] = []
        """The Jobs that each claim has so far. `reset` makes a new list, and leaves the old as it is."""

    def reset(self, charges: Sequence[Charge]) -> None:
        """Empty the budget, and then charge these Jobs to the claims, whether they fit or not."""
        for node in self._nodes:
            node.used = (0,) * len(self._scale)
            node.dominant_share = 0
        self.job_counts = [jobs for jobs, _ in charges]
        for index, (jobs, resources) in enumerate(charges):
            if jobs:
                self._charge(index, self._scaled(resources))

    def fill(
        self, goals: Sequence[int], rank_of_job: RankOfJob, enough: Mapping[int, int] | None = None
    ) -> None:
        """Add Jobs in the fair order, until each claim has reached its goal or no Job of it fits.

        `enough` holds a number of Jobs for some of the claims, by index. If it is given, the
        filling stops early, once each of those claims has that many Jobs or can get no more.
        """
        if enough is None and self._add_all_at_once(goals):
            return

        without_enough = set()
        if enough is not None:
            without_enough = {index for index in enough if self.job_counts[index] < enough[index]}

        # For each resource, this is the least that any Job requests.
        smallest_size = tuple(map(min, zip(*self._job_sizes, strict=True)))

        self._build_queues(goals, rank_of_job)
        root = self._nodes[0]
        while root.queue and (enough is None or without_enough):
            index = root.queue[0][-1]

            # A claim leaves the queue when it has reached its goal or its Job does not fit. The
            # free resources only shrink, so a Job that does not fit now will not fit later.
            next_entry = None
            if not self.shortage(index):
                self._charge(index, self._job_sizes[index])
                self.job_counts[index] += 1
                if self.job_counts[index] < goals[index]:
                    next_entry = self._claim_entry(index, rank_of_job)
            elif self._is_full(smallest_size):
                break

            if enough and (next_entry is None or self.job_counts[index] >= enough.get(index, 0)):
                without_enough.discard(index)
            self._replace_first_entries(index, next_entry)

        for node in self._nodes:
            node.queue.clear()

    def shortage(self, index: int) -> Shortage | None:
        """Return what is lacking for the claim's next Job, or None if that Job fits."""
        job_size = self._job_sizes[index]
        for node, limits in self._limits_of_claim[index]:
            # Usually the Job fits, and this check is much faster than the loop below.
            if all(map(le, map(add, node.used, job_size), limits)):
                continue
            by_resource = zip(self._scale, node.used, job_size, limits, strict=True)
            for resource, used, requested, limit in by_resource:
                # A resource that is overdrawn stops only the Jobs that request it.
                if requested and used + requested > limit:
                    lacking = (used + requested - limit) // self._scale[resource]
                    return Shortage(node.path, resource, lacking)
        return None

    def _add_share(self, share: Share, parent: _Node | None, weight_factor: int) -> None:
        """Create the nodes for a share and for all shares below it."""
        node = _Node(share.path, len(self._nodes), parent, weight_factor)
        self._nodes.append(node)

        nodes = [node]
        limits = []
        if share.limit:
            # A share may cap only some resources. For the others, the budget's total applies.
            limit = (node, self._scaled({**self._budget.limit, **share.limit}))
            limits.append(limit)
            self._all_limits.append(limit)
        if parent:
            nodes += self._nodes_by_path[parent.path]
            limits += self._limits_by_path[parent.path]
        self._nodes_by_path[share.path] = nodes
        self._limits_by_path[share.path] = limits

        common_multiple = math.lcm(*(child.weight for child in share.children))
        for child in share.children:
            self._add_share(child, node, common_multiple // child.weight)

    def _add_all_at_once(self, goals: Sequence[int]) -> bool:
        """Give every claim its goal if all goals fit together, and return whether they do.

        When everything fits, the order of the Jobs makes no difference, so no queues are needed.
        """
        previously_used = [node.used for node in self._nodes]
        for index, goal in enumerate(goals):
            new_jobs = goal - self.job_counts[index]
            if new_jobs > 0:
                self._charge(index, tuple([amount * new_jobs for amount in self._job_sizes[index]]))

        if all(all(map(le, node.used, limits)) for node, limits in self._all_limits):
            self.job_counts = list(map(max, goals, self.job_counts))
            return True

        for node, used in zip(self._nodes, previously_used, strict=True):
            node.used = used
            node.dominant_share = max(used)
        return False

    def _build_queues(self, goals: Sequence[int], rank_of_job: RankOfJob) -> None:
        """Queue each claim that can take a Job in its share, and each such share in its parent."""
        for index, goal in enumerate(goals):
            if self.job_counts[index] < goal and not self.shortage(index):
                share_node = self._nodes_of_claim[index][0]
                heapq.heappush(share_node.queue, self._claim_entry(index, rank_of_job))

        # The entry of a share depends on its queue, so children must come before their parents.
        for node in reversed(self._nodes):
            if node.queue and node.parent:
                heapq.heappush(node.parent.queue, self._share_entry(node))

    def _replace_first_entries(self, index: int, entry: _QueueEntry | None) -> None:
        """Update the queues above the claim that was just served, which is first in all of them.

        `entry` is the claim's new entry in its share, or None if the claim leaves the queue.
        """
        for node in self._nodes_of_claim[index]:
            if entry is None:
                heapq.heappop(node.queue)
            else:
                heapq.heapreplace(node.queue, entry)
            # A share whose queue has become empty leaves the queue of its parent.
            entry = self._share_entry(node) if node.queue and node.parent else None

    def _claim_entry(self, index: int, rank_of_job: RankOfJob) -> _QueueEntry:
        """Return a claim's entry in the queue of its share.

        The highest priority sorts first, then the longest wait, then the fewest Jobs. The 0 only
        gives the entry the same shape as that of a share.
        """
        job_count = self.job_counts[index]
        priority, wait_seconds = rank_of_job(index, job_count + 1)
        return (-priority, 0, -wait_seconds, job_count, index)

    def _share_entry(self, node: _Node) -> _QueueEntry:
        """Return a share's entry in the queue of its parent.

        The lowest weighted dominant share sorts first, then a share whose next Job leaves its
        dominant share unchanged, then the longest wait.
        """
        _, _, negated_wait, _, index = node.queue[0]
        dominant_share_with_job = max(map(add, node.used, self._job_sizes[index]))
        job_raises_share = dominant_share_with_job > node.dominant_share
        weighted_share = node.dominant_share * node.weight_factor
        return (weighted_share, job_raises_share, negated_wait, node.position, index)

    def _is_full(self, smallest_size: _Amounts) -> bool:
        """Return whether the budget has too little left of a resource that every Job requests."""
        # The limits of every claim end with that of the root.
        root, limits = self._limits_of_claim[0][-1]
        return any(
            requested and used + requested > limit
            for used, requested, limit in zip(root.used, smallest_size, limits, strict=True)
        )

    def _scaled(self, resources: Resources) -> _Amounts:
        return tuple([resources.get(name, 0) * factor for name, factor in self._scale.items()])

    def _charge(self, index: int, amounts: _Amounts) -> None:
        """Add the amounts to the claim's share and to every share above it."""
        for node in self._nodes_of_claim[index]:
            node.used = tuple(map(add, node.used, amounts))
            node.dominant_share = max(node.used)
