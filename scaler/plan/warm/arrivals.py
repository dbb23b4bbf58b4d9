"""Which ScaledJob's history each build goes into.

It is the one that would get the build by its demands, and not the one whose agent took it. Otherwise
warm GPU agents would take plain builds, and so breed more of themselves.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from matchers import Fit, MatcherIndex, Mode, Needs
from scaler.plan.assign.clusters import ranking
from scaler.plan.backlog import Backlog, requirements_of
from scaler.plan.fleet import Key
from scaler.plan.observe import Observation
from scaler.plan.snapshot import Snapshot


def new_arrivals(snapshot: Snapshot, observations: Sequence[Observation]) -> dict[Key, list[float]]:
    """When the builds were queued that the learning ScaledJobs have not recorded yet."""
    arrivals: dict[Key, list[float]] = defaultdict(list)
    learning = [seen for seen in observations if seen.fleet.rule.target_wait_seconds]
    for pool in {pool for seen in learning for pool in seen.fleet.rules}:
        histories = (seen.before.warmth.history for seen in learning if pool in seen.fleet.rules)
        after = min(max(h.since, h.newest) if h else snapshot.now for h in histories)
        readers = [s for s in observations if pool in s.fleet.rules and not s.fleet.paused]
        for key, at in _of_pool(
            snapshot.backlogs[pool], after, readers, snapshot.policy.cluster_name
        ):
            arrivals[key].append(at)
    return arrivals


def _of_pool(
    pool: Backlog, after: float, readers: list[Observation], cluster: str | None
) -> Iterator[tuple[Key, float]]:
    builds = [(b.id, b.queued_at, b.needs) for b in pool.running if b.queued_at > after]
    builds += [
        (build.id, build.queued_at, items.needs)
        for items in pool.waiting
        if items.builds and items.builds[-1].queued_at > after
        for build in items.builds
        if build.queued_at > after
    ]
    if not builds:
        return
    readers.sort(key=lambda seen: min(rule.cost for rule in seen.fleet.rules[pool.id]))
    rules = [(rule, who) for who, seen in enumerate(readers) for rule in seen.fleet.rules[pool.id]]
    index = MatcherIndex((rule.matcher, who) for rule, who in rules)
    # Azure drops the list of able agents from a running build, so `parent` knows only those that it runs.
    on_parents = {
        build.id: who
        for rule, who in rules
        if rule.matcher.mode is Mode.PARENT
        for job in readers[who].jobs
        if pool.id in job.ties
        for build in job.ties[pool.id].builds
    }

    @cache
    def first_choice(needs: Needs, parent: int | None) -> int | None:
        fits = index.fits(needs) | ({} if parent is None else {parent: Fit.KNOWN})
        requirements = requirements_of(needs)
        able = (w for w in fits if requirements not in readers[w].before.unable.get(pool.id, ()))
        return min(able, key=lambda who: (-fits[who], who), default=None)

    for number, queued_at, needs in builds:
        if (who := first_choice(needs, on_parents.get(number))) is not None:
            fleet = readers[who].fleet
            clusters = fleet.rules[pool.id][0].clusters
            if not clusters or ranking(clusters, number)[0] == cluster:
                yield fleet.key, queued_at
