"""Finds out which builds of a pipeline run had to wait for which others.

A pipeline queues its tests only when its build has ended. If the build gets its agent 80 s later in a
replay than it really did, the tests must be queued 80 s later too. A file of builds does not say
what depends on what, so this module infers it from the recorded times.

A build follows the build of the same run that ended last in the 15 s before it was queued. Any other
build, such as a run's first one or the one after an approval, keeps its recorded queue time.
Builds are identified by their index in the list, which is sorted with the oldest build first.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scaler.plan.next_stage.steps import FOLLOWER_SECONDS
from scaler.replay.builds import Build

_ROUNDING_SECONDS = 2
"""A recorded end is the sum of three rounded figures, so it can lie after its follower's queue time."""


class Follower(NamedTuple):
    """The builds that one build has to wait for, and its delay after them."""

    after: tuple[int, ...]
    """The builds that must all have ended. They come before the follower in the list."""
    gap: float
    """The seconds from the end of the last of those builds until the follower is queued."""


def builds_by_run(builds: Sequence[Build]) -> list[list[int]]:
    """Return the builds of each run, oldest first. A build without a run is left out."""
    runs: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, build in enumerate(builds):
        if build.origin is not None:
            runs[build.origin.pipeline, build.origin.run].append(index)
    return list(runs.values())


def find_followers(builds: Sequence[Build]) -> dict[int, Follower]:
    """Return the builds that follow other builds."""
    followers: dict[int, Follower] = {}
    for run in builds_by_run(builds):
        followers |= _followers_in_run(builds, run)
    return followers


def recorded_end(build: Build) -> float:
    """Return when a build really ended. If the file has no wait for it, it is taken to have had none."""
    return build.queued + (build.waited or 0) + build.seconds


def run_delays(builds: Sequence[Build], ends: Sequence[float], counted_from: float) -> list[float]:
    """Return how much later each run ended than it would have if no build had waited for an agent.

    `ends` has the time at which each build ended. A run of three stages, each of which waits 80 s for
    its agents, ends 240 s later. Runs that began before `counted_from` are left out.
    """
    ends_without_waits = _ends_without_waits(builds)
    delays = []
    for run in builds_by_run(builds):
        if builds[run[0]].queued >= counted_from:
            end = max(ends[index] for index in run)
            earliest_end = max(ends_without_waits[index] for index in run)
            delays.append(max(0, end - earliest_end))
    return delays


def _ends_without_waits(builds: Sequence[Build]) -> list[float]:
    followers = find_followers(builds)
    ends: list[float] = []
    for index, build in enumerate(builds):
        queued = build.queued
        if follower := followers.get(index):
            queued = max(ends[earlier] for earlier in follower.after) + follower.gap
        ends.append(queued + build.seconds)
    return ends


def _followers_in_run(builds: Sequence[Build], run: Sequence[int]) -> dict[int, Follower]:
    ends = {index: recorded_end(builds[index]) for index in run}
    build_before = _builds_before(builds, run, ends)
    stage_of = _stages(builds, run, build_before)

    followers = {}
    for index, before in build_before.items():
        queued = builds[index].queued
        stage = stage_of[before]
        # If the build before was the last of its stage to end, the follower probably waited for the
        # whole stage. In a replay, another build of that stage may be the last.
        is_last_of_stage = all(
            ends[other] <= ends[before] and builds[other].queued < queued for other in stage
        )
        after = stage if is_last_of_stage else (before,)
        followers[index] = Follower(after, gap=max(0, queued - ends[before]))
    return followers


def _builds_before(
    builds: Sequence[Build], run: Sequence[int], ends: Mapping[int, float]
) -> dict[int, int]:
    """Return, for each follower, the build that ended last before it was queued."""
    by_end = sorted(run, key=lambda index: ends[index])
    sorted_ends = [ends[index] for index in by_end]

    build_before = {}
    for index in run:
        queued = builds[index].queued
        ended_count = bisect_right(sorted_ends, queued + _ROUNDING_SECONDS)
        for position in reversed(range(ended_count)):
            candidate = by_end[position]
            if ends[candidate] < queued - FOLLOWER_SECONDS:
                break
            # Builds of a second or two could otherwise follow themselves, or each other in a cycle.
            if builds[candidate].queued < queued:
                build_before[index] = candidate
                break
    return build_before


def _stages(
    builds: Sequence[Build], run: Sequence[int], build_before: Mapping[int, int]
) -> dict[int, tuple[int, ...]]:
    """Return, for each build, the builds that were queued in parallel with it, and the build itself.

    Builds are parallel if they follow the same build, or if they follow none and were queued together.
    """
    following: dict[int, list[int]] = defaultdict(list)
    following_none: list[list[int]] = []
    for index in run:
        if index in build_before:
            following[build_before[index]].append(index)
        elif following_none and _queued_together(builds[following_none[-1][0]], builds[index]):
            following_none[-1].append(index)
        else:
            following_none.append([index])

    stages = [tuple(stage) for stage in (*following.values(), *following_none)]
    return {index: stage for stage in stages for index in stage}


def _queued_together(earlier: Build, later: Build) -> bool:
    return later.queued - earlier.queued <= FOLLOWER_SECONDS
