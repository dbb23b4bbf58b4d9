"""Estimates how long an agent takes to start, from the waits that the recorded builds really had.

The waits fall into three groups. A build that found a warm agent waited a few seconds. A build that
queued behind others waited for any length of time. All other builds waited for the next poll and then
for one start, so their waits lie close together. That cluster gives the start time.
"""

from bisect import bisect_right
from collections.abc import Sequence
from statistics import median

from scaler.replay.builds import Build

DEFAULT_START_SECONDS = 60
LONGEST_START_SECONDS = 3600

_WARM_SECONDS = 15
_NARROWEST_CLUSTER_SECONDS = 20
_FEWEST_WAITS = 5


def estimate_start_seconds(builds: Sequence[Build], polling_interval: int) -> float | None:
    """Return the estimate, or None if too few builds have waited for an agent to start.

    If most such builds waited from 90 s to 120 s, with polls every 30 s, the estimate is 90 s: their
    median of 105 s, less the 15 s that a build waits for a poll on average.
    """
    waits = sorted(
        build.waited
        for build in builds
        if build.waited is not None and _WARM_SECONDS < build.waited <= LONGEST_START_SECONDS
    )
    if len(waits) < _FEWEST_WAITS:
        return None

    width = max(polling_interval, _NARROWEST_CLUSTER_SECONDS)

    def end_of_cluster(first: int) -> int:
        return bisect_right(waits, waits[first] + width)

    first = max(range(len(waits)), key=lambda index: end_of_cluster(index) - index)
    cluster = waits[first : end_of_cluster(first)]
    return max(1, round(median(cluster) - polling_interval / 2))
