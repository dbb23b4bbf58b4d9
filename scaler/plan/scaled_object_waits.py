"""Measures how long builds wait for a ScaledObject's agents, for the histogram of waits.

A ScaledJob's waits are counted from its Jobs. A ScaledObject has none, so its builds are found by
comparing each reading of a pool with the one before.
"""

from bisect import bisect_left

from msgspec import Struct

from scaler.plan.counters import WAIT_BOUNDS
from scaler.plan.reading import Reading, RunningBuild
from scaler.plan.scale_target import ScaleTarget
from scaler.plan.settings import TriggerSettings


class BuildWaits(Struct, frozen=True, rename="camel"):
    waits: tuple[int, ...] = (0,) * (len(WAIT_BOUNDS) + 1)
    """The builds in each bucket of `WAIT_BOUNDS`, and those beyond the last."""
    wait_seconds: float = 0


def count_new_builds(
    totals: BuildWaits,
    previous: Reading,
    current: Reading,
    target: ScaleTarget,
    settings: TriggerSettings,
) -> BuildWaits:
    """Add the builds that the ScaledObject's agents have taken between two readings."""

    def is_ours(build: RunningBuild) -> bool:
        # Sizing also counts builds that only may be ours. A statistic must not.
        if settings.is_our_agent and settings.is_our_agent(build.agent):
            return True
        return target.name is not None and target.runs(build)

    already_running = {build.id for build in previous.running}
    buckets = list(totals.waits)
    seconds = totals.wait_seconds
    for build in current.running:
        if build.id not in already_running and is_ours(build):
            wait = max(0, build.assigned_at - build.queued_at)
            buckets[bisect_left(WAIT_BOUNDS, wait)] += 1
            seconds += wait
    return BuildWaits(tuple(buckets), seconds)
