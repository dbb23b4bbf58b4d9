"""Decides when each recorded build is queued in a replay.

Most builds are queued at their recorded time. A build that follows other builds of its run is queued
when those have ended in the replay, which may be earlier or later than they really did.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from matchers import Needs
from scaler.plan.reading import Origin
from scaler.replay.builds import Build
from scaler.replay.stages import find_followers


class Arrival(NamedTuple):
    """A recorded build, as the simulated pool needs it."""

    position: int
    """The build's index among the recorded builds."""
    seconds: float
    """How long the build runs."""
    needs: Needs
    origin: Origin | None


@dataclass(slots=True)
class _NextStage:
    """The followers that wait for the same builds."""

    unfinished_count: int
    gaps: dict[int, float]
    """The gap of each follower, by the follower's position."""


class Arrivals:
    """The builds that have not been queued yet."""

    def __init__(self, builds: Sequence[Build], needs: Sequence[Needs]) -> None:
        self._builds = builds
        self._needs = needs

        followers = find_followers(builds)
        self._due = [
            (build.queued, position)
            for position, build in enumerate(builds)
            if position not in followers
        ]
        """A heap of the builds whose queue time is known, with the earliest first."""
        heapq.heapify(self._due)

        gaps_by_stage: dict[tuple[int, ...], dict[int, float]] = defaultdict(dict)
        for position, follower in followers.items():
            gaps_by_stage[follower.after][position] = follower.gap

        self._waiting_for: dict[int, list[_NextStage]] = defaultdict(list)
        for after, gaps in gaps_by_stage.items():
            next_stage = _NextStage(len(after), gaps)
            for position in after:
                self._waiting_for[position].append(next_stage)

        self.remaining_count = len(builds)

    def next_time(self) -> float:
        """Return when the next build is queued, or infinity if that is not known yet."""
        return self._due[0][0] if self._due else math.inf

    def take_next(self) -> Arrival:
        _, position = heapq.heappop(self._due)
        self.remaining_count -= 1
        build = self._builds[position]
        return Arrival(position, build.seconds, self._needs[position], build.origin)

    def record_end(self, position: int, now: float) -> None:
        """Schedule the followers that waited only for this build."""
        for next_stage in self._waiting_for.pop(position, ()):
            next_stage.unfinished_count -= 1
            if next_stage.unfinished_count == 0:
                for follower, gap in next_stage.gaps.items():
                    heapq.heappush(self._due, (now + gap, follower))
