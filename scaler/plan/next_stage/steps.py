"""Works out which builds of a pipeline run followed which.

Azure does not say what a build depended on, so the times have to show it. A build follows the build
of its run that ended last in the 15 seconds before it was queued.

That alone misses a common case. If eight test jobs of equal length are followed by a deployment, a
different test job ends last each time, and none of them is usually followed by anything. So builds
that were queued together also count as one step, a stage, which ends when the last of them does.
"""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.reading import Origin
from scaler.plan.scaled_job import Key

FOLLOWER_SECONDS = 15
"""A follower is queued within this time after the end of the build before it."""

_ROUNDING_SECONDS = 1
"""A follower may seem to be queued this long before that end, because times can be rounded."""


class End(NamedTuple):
    """When a build ended. If it has only disappeared from the pool, that was between two readings."""

    earliest: float
    latest: float


class RunBuild(Struct, frozen=True, gc=False):
    """One build of a pipeline run."""

    id: int
    key: str
    """Identifies the build's job, and is the same in every run of the pipeline. See `job_key`."""
    name: str
    queued_at: float
    scaled_job: Key | None
    """The ScaledJob that would get the build by its demands."""
    assigned_at: float | None
    end: End | None


class Step(Struct, frozen=True, gc=False):
    """One build, or a stage of builds that were queued together, in one run."""

    key: str
    """The same in every run of the pipeline."""
    builds: tuple[RunBuild, ...]
    """The builds, oldest first."""
    end: End | None
    followers: tuple[RunBuild, ...]

    @property
    def is_stage(self) -> bool:
        return len(self.builds) > 1

    @property
    def started_at(self) -> float | None:
        """Return when the last of its builds got an agent, or None if none is known to have."""
        times = [build.assigned_at for build in self.builds if build.assigned_at is not None]
        return max(times, default=None)

    def waiting_ids(self) -> set[int]:
        return {build.id for build in self.builds if build.assigned_at is None and not build.end}

    def followers_for(self, scaled_job: Key) -> list[RunBuild]:
        return [build for build in self.followers if build.scaled_job == scaled_job]


def job_key(origin: Origin) -> str:
    """Return a short hash, because Azure's ids are long. Keys are stored, so this must not change."""
    return hashlib.blake2b(f"{origin.pipeline}\n{origin.job}".encode(), digest_size=8).hexdigest()


def find_steps(builds: Collection[RunBuild]) -> tuple[Step, ...]:
    """Return a step for each build of one run, and then a step for each of its stages."""
    oldest_first = sorted(builds, key=lambda build: (build.queued_at, build.id))
    ends = sorted((build.end, build.id, build.queued_at) for build in builds if build.end)

    followers: dict[int, list[RunBuild]] = defaultdict(list)
    first_builds = []
    for build in oldest_first:
        previous_id = _id_of_build_before(build, ends)
        if previous_id is None:
            first_builds.append(build)
        else:
            followers[previous_id].append(build)

    steps = [
        Step(build.key, (build,), build.end, tuple(followers.get(build.id, ())))
        for build in oldest_first
    ]
    groups = (*_queued_together(first_builds), *followers.values())
    stages = [_stage(together, followers) for together in groups if len(together) > 1]
    return (*steps, *stages)


def _id_of_build_before(build: RunBuild, ends: Sequence[tuple[End, int, float]]) -> int | None:
    """`ends` has the end, the id and the queue time of the run's finished builds, in that order."""
    ended_by = build.queued_at + _ROUNDING_SECONDS
    ended_count = bisect_right(ends, ended_by, key=lambda entry: entry[0].earliest)
    for index in reversed(range(ended_count)):
        end, build_id, queued_at = ends[index]
        if queued_at < build.queued_at:
            return build_id if build.queued_at <= end.latest + FOLLOWER_SECONDS else None
    return None


def _queued_together(oldest_first: Sequence[RunBuild]) -> list[list[RunBuild]]:
    """Group the builds that follow no other, such as a run's first ones or those after an approval."""
    groups: list[list[RunBuild]] = []
    for build in oldest_first:
        if groups and build.queued_at <= groups[-1][0].queued_at + FOLLOWER_SECONDS:
            groups[-1].append(build)
        else:
            groups.append([build])
    return groups


def _stage(builds: Sequence[RunBuild], followers: Mapping[int, Sequence[RunBuild]]) -> Step:
    # The stage takes the smallest of its jobs' keys, so that adding a job seldom changes its key.
    key = min(build.key for build in builds) + "+"
    ends = [build.end for build in builds if build.end]
    if len(ends) < len(builds):
        return Step(key, tuple(builds), end=None, followers=())

    end = max(ends)
    after_the_end = [
        follower
        for build in builds
        for follower in followers.get(build.id, ())
        if follower.queued_at + _ROUNDING_SECONDS >= end.earliest
    ]
    after_the_end.sort(key=lambda follower: follower.queued_at)
    return Step(key, tuple(builds), end, tuple(after_the_end))
