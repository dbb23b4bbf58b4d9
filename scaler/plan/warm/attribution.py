"""Decides which ScaledJob learns from a build.

A build counts for the ScaledJob that would get it by its demands, whichever agent really ran it.
Otherwise warm GPU agents would take plain builds, and the GPU ScaledJob would keep ever more spares.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from matchers import Fit, MatcherIndex, Mode, Needs
from scaler.plan.assign.clusters import ranking
from scaler.plan.observe import Observation
from scaler.plan.policy import Policy
from scaler.plan.reading import Reading, SourceId, requirements_of
from scaler.plan.scaled_job import Key, ScaledJob


def scaled_jobs_for_builds(
    pool: Reading, observations: Sequence[Observation], needs_by_build: Mapping[int, Needs]
) -> dict[int, Key]:
    """Return the ScaledJob that would get each build, by id. Builds that match none are left out."""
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

    scaled_jobs = {}
    for build_id, needs in needs_by_build.items():
        chosen = best_candidate(needs, parent_position_by_build.get(build_id))
        if chosen is not None:
            scaled_jobs[build_id] = chosen.scaled_job.key
    return scaled_jobs


def is_first_cluster(
    scaled_job: ScaledJob, pool_id: SourceId, policy: Policy, build_id: int
) -> bool:
    """Return False if the ScaledJob runs in several clusters, and another comes first for the build."""
    clusters = scaled_job.triggers[pool_id][0].clusters
    return not clusters or ranking(clusters, build_id)[0] == policy.cluster_name


def _cheapest_first(observations: Sequence[Observation], pool_id: SourceId) -> list[Observation]:
    """Return the pool's ScaledJobs that are not paused, by the lowest `cost` of their triggers."""

    def cost(observation: Observation) -> float:
        return min(trigger.cost for trigger in observation.scaled_job.triggers[pool_id])

    unpaused = [
        observation
        for observation in observations
        if pool_id in observation.scaled_job.triggers and not observation.scaled_job.paused
    ]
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
