"""Finds builds for `explain --build`, each with why it waits or where it runs."""

from collections.abc import Iterator, Mapping, Sequence

from scaler.control.calls import Call
from scaler.control.groups import Groups
from scaler.control.registry import KnownScaledJob, newest
from scaler.control.report import BuildReport, Unmatched
from scaler.plan.account import waits
from scaler.plan.account.waits import Why
from scaler.plan.backlog import Backlog, BacklogId, PoolId, Running, Waiting
from scaler.plan.fleet import Key

MOST_FOUND = 20


def find_builds(
    text: str,
    groups: Groups | None,
    callers: tuple[Sequence[KnownScaledJob], Sequence[Call]],
    unmatched: Mapping[BacklogId, Sequence[Unmatched]],
    now: float,
) -> tuple[tuple[BuildReport, ...], int]:
    """Those with this id or, if there is none, with this in their names; and how many there are."""
    known, calls = callers
    alone = [(call.key, call.trigger, call.alone[1]) for call in calls if call.alone]
    readings = [reading for each in known for reading in each.readings(now)]
    pools = newest([*readings, *(reading for _, _, reading in alone)]).values()
    found = _search(text, [pool for pool in pools if isinstance(pool.id, PoolId)])
    refusals = {(pool, n): e.why for pool, own in unmatched.items() for e in own for n in e.jobs}
    said: dict[tuple[BacklogId, int], tuple[Key, Why]] = {}
    wanted = {pool.id for pool, _ in found[:MOST_FOUND]}
    for key, trigger, pool in alone:
        for items in pool.waiting if pool.id in wanted else ():
            if trigger.source.rule.matcher.fit(items.needs):
                why = Why("it counts towards the replicas, and no agent has taken it yet")
                said.update(((pool.id, build.id), (key, why)) for build in items.builds)
    if groups:
        said.update(_said_in_cluster(groups, wanted))

    def report(pool: Backlog, build: Waiting | Running) -> BuildReport:
        key, why = said.get((pool.id, build.id), (None, _fallback(pool, build, refusals)))
        since = build.assigned_at if isinstance(build, Running) else None
        owner = str(key) if key else None
        return BuildReport(build.id, build.name, build.queued_at, why.text, since, owner, why.pod)

    return tuple(report(*each) for each in found[:MOST_FOUND]), len(found)


def _search(text: str, pools: Sequence[Backlog]) -> list[tuple[Backlog, Waiting | Running]]:
    def folded(name: str) -> str:
        return " ".join(name.replace("#", " ").casefold().split())

    builds: list[tuple[Backlog, Waiting | Running]] = [
        (pool, build) for pool in pools for items in pool.waiting for build in items.builds
    ]
    builds.sort(key=lambda pair: pair[1].queued_at)
    builds += [(pool, build) for pool in pools for build in pool.running]
    wanted = folded(text)
    by_id = [pair for pair in builds if wanted in (str(pair[1].id), f"build {pair[1].id}")]
    return by_id or [pair for pair in builds if wanted in folded(pair[1].name)]


def _said_in_cluster(
    groups: Groups, pools: set[BacklogId]
) -> Iterator[tuple[tuple[BacklogId, int], tuple[Key, Why]]]:
    for key, outcome in groups.outcomes.items():
        for part in outcome.assigned:
            if part.backlog not in pools:
                continue
            pool = groups.planned(key)[part.backlog]
            for build, why in waits.why_waiting(outcome, part, pool):
                yield (pool.id, build.id), (key, why)
            for job in outcome.seen.jobs:
                tie = job.ties.get(pool.id)
                for running in tie.builds if tie else ():
                    pod = job.job.pods[0] if tie and tie.certain and job.job.pods else None
                    yield (pool.id, running.id), (key, Why(f"it runs on {running.agent}", pod))
            ledger = groups.memories.ledgers.get(key)
            for number, incident in ledger.of_builds().items() if ledger else ():
                yield (pool.id, number), (key, Why(f"it {incident.text}", incident.pod))


def _fallback(
    pool: Backlog, build: Waiting | Running, refusals: dict[tuple[BacklogId, int], str]
) -> Why:
    if isinstance(build, Running):
        return Why(f"it runs on {build.agent}" + ", which is offline" * build.agent_offline)
    if refusal := refusals.get((pool.id, build.id)):
        return Why(f"it matches no ScaledJob: {refusal}")
    return Why("it is left to another cluster, or its ScaledJob has not been planned since it came")
