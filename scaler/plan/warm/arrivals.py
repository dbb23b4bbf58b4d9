"""Decides which builds of a reading are new, and which ScaledJob's history each of them goes into.

Readings may show a build as waiting, then as running and then as finished. A short build may appear
only as finished, after builds that were queued later. So builds are told apart by their ids, and each
build is counted when it first appears.

A build counts for the ScaledJob that would get it by its demands, whichever agent really ran it.
Otherwise warm GPU agents would take plain builds, and the GPU ScaledJob would keep ever more spares.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from matchers import Fit, MatcherIndex, Mode, Needs
from scaler.plan.assign.clusters import ranking
from scaler.plan.observe import Observation
from scaler.plan.reading import FinishedBuild, Reading, RunningBuild, SourceId, requirements_of
from scaler.plan.scaled_job import Key
from scaler.plan.snapshot import Snapshot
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
    """Return the new builds of every pool in which some ScaledJob has `targetWaitSeconds`."""
    learning_pools: set[SourceId] = set()
    for observation in observations:
        if observation.scaled_job.settings.target_wait_seconds:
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
            cluster_name = snapshot.policy.cluster_name
            for key, queued_at in _attribute_builds(pool, builds, pool_observations, cluster_name):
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


def _attribute_builds(
    pool: Reading,
    builds: Mapping[int, _Build],
    observations: Sequence[Observation],
    cluster_name: str | None,
) -> Iterator[tuple[Key, float]]:
    """Yield the ScaledJob and the queue time of each build that this cluster would get."""
    candidates = _cheapest_first(observations, pool.id)
    matchers = [
        (trigger.matcher, position)
        for position, candidate in enumerate(candidates)
        for trigger in candidate.scaled_job.triggers[pool.id]
    ]
    matcher_index = MatcherIndex(matchers)

    # Azure lists the agents that can run a build only while the build waits. After that, a trigger
    # with `parent` can recognise only the builds that its own agents took.
    parent_position_by_build = {}
    for matcher, position in matchers:
        if matcher.mode is Mode.PARENT:
            for build_id in _builds_taken_by(candidates[position], pool):
                parent_position_by_build[build_id] = position

    @cache
    def best_candidate(needs: Needs, parent_position: int | None) -> Observation | None:
        """Prefer a ScaledJob that is known to fit over one that may fit, and then the cheapest."""
        fits = matcher_index.fits(needs)
        if parent_position is not None:
            fits[parent_position] = Fit.KNOWN

        requirements = requirements_of(needs)
        for position in sorted(fits, key=lambda position: (-fits[position], position)):
            candidate = candidates[position]
            if requirements not in candidate.previous.unable.get(pool.id, ()):
                return candidate
        return None

    for build_id, build in builds.items():
        chosen = best_candidate(build.needs, parent_position_by_build.get(build_id))
        if chosen is None:
            continue
        # Where several clusters serve the pool, only the cluster whose turn is first learns the build.
        clusters = chosen.scaled_job.triggers[pool.id][0].clusters
        if not clusters or ranking(clusters, build_id)[0] == cluster_name:
            yield chosen.scaled_job.key, build.queued_at


def _cheapest_first(observations: Sequence[Observation], pool_id: SourceId) -> list[Observation]:
    """Return the ScaledJobs that are not paused, by the lowest `cost` of their triggers on the pool."""

    def cost(observation: Observation) -> float:
        return min(trigger.cost for trigger in observation.scaled_job.triggers[pool_id])

    unpaused = [observation for observation in observations if not observation.scaled_job.paused]
    return sorted(unpaused, key=cost)


def _builds_taken_by(observation: Observation, pool: Reading) -> Iterator[int]:
    """Yield the id of each build that an agent of this ScaledJob is running or has finished."""
    for observed in observation.jobs:
        if pool.id in observed.in_pools:
            for running_build in observed.in_pools[pool.id].builds:
                yield running_build.id

    jobs = observation.scaled_job.jobs + observation.scaled_job.finished
    pod_names = {pod for job in jobs for pod in job.pods + job.ended_pods}
    for finished_build in pool.finished:
        if finished_build.agent in pod_names:
            yield finished_build.id
