"""Decides which builds of a reading are new, and into which ScaledJob's history each one goes.

A build may be shown as waiting, as running and as finished, and a short one only as finished, after
younger builds. So builds are told apart by their ids, and each is counted when it is first shown.

It counts for the ScaledJob that would get it by its demands, and not for the one whose agent took it.
Otherwise warm GPU agents would take plain builds, and the GPU ScaledJob would keep ever more of them.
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
from scaler.plan.warm.forecast_state import CountedBuilds, ForecastState

_REMEMBERED_SECONDS = 3600
"""The id of a build is kept for this long. A build that is first shown later is not counted."""


class Arrivals(NamedTuple):
    queue_times: dict[Key, list[float]]
    """By ScaledJob, when its new builds were queued."""
    counted: dict[SourceId, CountedBuilds]


class _Build(NamedTuple):
    queued_at: float
    needs: Needs


def new_arrivals(snapshot: Snapshot, observations: Sequence[Observation]) -> Arrivals:
    scaled_jobs = (observation.scaled_job for observation in observations)
    learning_pools = {
        pool for f in scaled_jobs if f.settings.target_wait_seconds for pool in f.triggers
    }

    arrivals = Arrivals(defaultdict(list), {})
    for pool_id in learning_pools:
        pool = snapshot.readings[pool_id]
        forecast_states = [
            o.previous.forecast_state for o in observations if pool_id in o.scaled_job.triggers
        ]
        counted = _counted_before(pool_id, forecast_states, snapshot.now)
        since = max(counted.since, snapshot.now - _REMEMBERED_SECONDS)
        if builds := _new_builds(pool, since, counted.queue_times):
            queue_times = {number: at for number, at in counted.queue_times.items() if at > since}
            queue_times |= {number: build.queued_at for number, build in builds.items()}
            counted = CountedBuilds(since, queue_times)
            for key, at in _owners(pool, builds, observations, snapshot.policy.cluster_name):
                arrivals.queue_times[key].append(at)
        arrivals.counted[pool_id] = counted
    return arrivals


def _counted_before(
    pool: SourceId, forecast_states: Sequence[ForecastState], now: float
) -> CountedBuilds:
    for forecast_state in forecast_states:
        if pool in forecast_state.counted:
            return forecast_state.counted[pool]
    # Ids are not stored. After a restart, a build is surely new only if it came after the previous
    # leader's last reading. An earlier one may be in the history of a ScaledJob that is absent now.
    histories = [
        forecast_state.history for forecast_state in forecast_states if forecast_state.history
    ]
    times = (max(history.since, history.newest, history.inherited_until) for history in histories)
    return CountedBuilds(max(times, default=now))


def _new_builds(pool: Reading, since: float, counted: Mapping[int, float]) -> dict[int, _Build]:
    others: tuple[RunningBuild | FinishedBuild, ...] = (*pool.finished, *pool.running)
    builds = {
        build.id: _Build(build.queued_at, build.needs)
        for build in others
        if build.queued_at > since and build.id not in counted
    }
    for items in pool.waiting:
        for build in items.builds:
            if build.queued_at > since and build.id not in counted:
                builds[build.id] = _Build(build.queued_at, items.needs)
    return builds


def _owners(
    pool: Reading,
    builds: Mapping[int, _Build],
    observations: Sequence[Observation],
    cluster: str | None,
) -> Iterator[tuple[Key, float]]:
    """Yield the ScaledJob and the queue time of each build that this cluster would get."""
    readers = [
        o for o in observations if pool.id in o.scaled_job.triggers and not o.scaled_job.paused
    ]
    readers.sort(key=lambda reader: min(rule.cost for rule in reader.scaled_job.triggers[pool.id]))
    rules = [
        (rule, who)
        for who, seen in enumerate(readers)
        for rule in seen.scaled_job.triggers[pool.id]
    ]
    index = MatcherIndex((rule.matcher, who) for rule, who in rules)
    # Azure lists the agents that can run a build only while it waits. After that, a trigger with
    # `parent` knows only the builds that its own agents took.
    on_parents = {
        number: who
        for rule, who in rules
        if rule.matcher.mode is Mode.PARENT
        for number in _builds_taken_by(readers[who], pool)
    }

    @cache
    def first_choice(needs: Needs, parent: int | None) -> int | None:
        fits = index.fits(needs) | ({} if parent is None else {parent: Fit.KNOWN})
        requirements = requirements_of(needs)
        able = (w for w in fits if requirements not in readers[w].previous.unable.get(pool.id, ()))
        return min(able, key=lambda who: (-fits[who], who), default=None)

    for number, build in builds.items():
        if (who := first_choice(build.needs, on_parents.get(number))) is not None:
            scaled_job = readers[who].scaled_job
            clusters = scaled_job.triggers[pool.id][0].clusters
            if not clusters or ranking(clusters, number)[0] == cluster:
                yield scaled_job.key, build.queued_at


def _builds_taken_by(observation: Observation, pool: Reading) -> Iterator[int]:
    for observed in observation.jobs:
        if pool.id in observed.in_pools:
            yield from (build.id for build in observed.in_pools[pool.id].builds)
    jobs = observation.scaled_job.jobs + observation.scaled_job.finished
    pods = {pod for job in jobs for pod in job.pods + job.ended_pods}
    yield from (build.id for build in pool.finished if build.agent in pods)
