"""Decides which builds of a reading are new, and which ScaledJob's history each of them goes into.

Readings may show a build as waiting, then as running and then as finished. A short build may appear
only as finished, after builds that were queued later. So builds are told apart by their ids, and each
build is counted when it first appears.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from matchers import Needs
from scaler.plan.observe import Observation
from scaler.plan.reading import FinishedBuild, Reading, RunningBuild, SourceId
from scaler.plan.scaled_job import Key
from scaler.plan.snapshot import Snapshot
from scaler.plan.warm.attribution import is_first_cluster, scaled_jobs_for_builds
from scaler.plan.warm.forecast_state import CountedBuilds

_REMEMBERED_SECONDS = 3600
"""A build's id is kept for this long after it was queued. A build that appears later is ignored."""


class Arrivals(NamedTuple):
    queue_times: dict[Key, list[float]]
    """For each ScaledJob, the times at which its new builds were queued."""
    counted: dict[SourceId, CountedBuilds]
    """For each pool, the builds that have been counted, including the new ones."""


class _Build(NamedTuple):
    queued_at: float
    needs: Needs


def new_arrivals(snapshot: Snapshot, observations: Sequence[Observation]) -> Arrivals:
    """Return the new builds of every pool in which some ScaledJob learns."""
    learning_pools: set[SourceId] = set()
    for observation in observations:
        if observation.scaled_job.settings.learns:
            learning_pools.update(observation.scaled_job.triggers)

    arrivals = Arrivals(queue_times=defaultdict(list), counted={})
    for pool_id in learning_pools:
        pool = snapshot.readings[pool_id]
        pool_observations = [
            observation
            for observation in observations
            if pool_id in observation.scaled_job.triggers
        ]
        counted = _already_counted(pool_id, pool_observations, snapshot.now)
        since = max(counted.since, snapshot.now - _REMEMBERED_SECONDS)
        builds = _new_builds(pool, since, counted.queue_times)
        if builds:
            counted = _counted_with(builds, counted, since)
            for key, queued_at in _builds_to_learn(pool, builds, pool_observations, snapshot):
                arrivals.queue_times[key].append(queued_at)
        arrivals.counted[pool_id] = counted
    return arrivals


def _already_counted(
    pool_id: SourceId, observations: Sequence[Observation], now: float
) -> CountedBuilds:
    """Return the builds of the pool that earlier plans have counted."""
    states = [observation.previous.forecast_state for observation in observations]
    for state in states:
        if pool_id in state.counted:
            return state.counted[pool_id]

    # The ids are not stored. After a restart, a build is certain to be new only if it was queued after
    # the previous leader's last reading. An earlier build may be in the history of a ScaledJob that is
    # absent at the moment.
    histories = [state.history for state in states if state.history]
    counted_until = [
        max(history.since, history.newest, history.inherited_until) for history in histories
    ]
    return CountedBuilds(since=max(counted_until, default=now))


def _new_builds(pool: Reading, since: float, counted: Mapping[int, float]) -> dict[int, _Build]:
    """Return, by id, the builds that were queued after `since` and are not counted yet."""
    builds = {}
    not_waiting: tuple[RunningBuild | FinishedBuild, ...] = (*pool.finished, *pool.running)
    for build in not_waiting:
        if build.queued_at > since and build.id not in counted:
            builds[build.id] = _Build(build.queued_at, build.needs)
    for items in pool.waiting:
        for waiting_build in items.builds:
            if waiting_build.queued_at > since and waiting_build.id not in counted:
                builds[waiting_build.id] = _Build(waiting_build.queued_at, items.needs)
    return builds


def _counted_with(
    new_builds: Mapping[int, _Build], counted: CountedBuilds, since: float
) -> CountedBuilds:
    """Add the new builds to the counted ones, and forget those that were queued up to `since`."""
    queue_times = {
        build_id: queued_at
        for build_id, queued_at in counted.queue_times.items()
        if queued_at > since
    }
    for build_id, build in new_builds.items():
        queue_times[build_id] = build.queued_at
    return CountedBuilds(since, queue_times)


def _builds_to_learn(
    pool: Reading,
    builds: Mapping[int, _Build],
    observations: Sequence[Observation],
    snapshot: Snapshot,
) -> Iterator[tuple[Key, float]]:
    """Yield the ScaledJob and the queue time of each build that this cluster would get."""
    by_key = {observation.scaled_job.key: observation.scaled_job for observation in observations}
    needs_by_build = {build_id: build.needs for build_id, build in builds.items()}
    for build_id, key in scaled_jobs_for_builds(pool, observations, needs_by_build).items():
        if is_first_cluster(by_key[key], pool.id, snapshot.policy, build_id):
            yield key, builds[build_id].queued_at
