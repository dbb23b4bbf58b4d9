"""Adds what the readings of its pools show to what was known of a Job."""

from collections.abc import Container, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from matchers import Needs
from scaler.plan.backlog import Agent, Backlog, BacklogId, Demands
from scaler.plan.evidence.departures import Departures, Exit, follow, judge_exits
from scaler.plan.evidence.ties import JobId, Tie, find_ties
from scaler.plan.fleet import Fleet, Job
from scaler.plan.states import Observed


class PoolEvidence(Struct, frozen=True):
    reading: Backlog
    ties: Mapping[JobId, Tie]
    untied: tuple[Agent, ...]
    """The online agents that are no Job's, as far as can be told."""
    departures: Departures


def gather(pool: Backlog, fleets: Sequence[Fleet], before: Departures | None) -> PoolEvidence:
    ties = find_ties(pool, fleets)
    builds = {b.id for tie in ties.values() if tie.certain for b in tie.builds + tie.past_builds}
    names = {name for tie in ties.values() for name in tie.names} if pool.agents else set()
    untied = tuple(agent for agent in pool.agents if agent.name not in names)
    return PoolEvidence(pool, ties, untied, follow(before, pool, builds))


def with_ties(
    last: Observed | None, job: Job, fleet: Fleet, pools: Sequence[PoolEvidence], now: float
) -> Observed:
    last = last or Observed(job, unchanged_since=now)
    ties, online, worked = {}, last.online, last.worked
    for pool in pools:
        if tie := pool.ties.get((fleet.key, job.name)):
            ties[pool.reading.id] = tie
            worked |= bool(tie.builds or tie.past_builds)
            if tie.certain and (tie.agents or tie.builds):
                online = (pool.reading.id, job.started_at or 0)
    is_same = job.pending_since == last.job.pending_since and job.started_at == last.job.started_at
    return replace(
        last,
        job=job,
        unchanged_since=last.unchanged_since if is_same else now,
        ties=ties,
        online=online,
        worked=worked,
        exit=last.exit if job.exited_at or job.finished_at else None,
    )


def with_exits(
    jobs: list[Observed],
    fleet: Fleet,
    pools: Sequence[PoolEvidence],
    unable: Mapping[BacklogId, Container[Demands]],
) -> tuple[list[Observed], frozenset[Demands]]:
    """Judge the exits that every reading now comes after. Also gives the demands that were passed over."""
    read_at = min((pool.reading.at for pool in pools), default=0)
    unseen = [
        each
        for each in jobs
        if each.exit is None and (ended_at := each.job.exited_at or each.job.finished_at)
        if ended_at <= read_at and not (each.ties or each.online or each.worked)
    ]
    if not unseen:
        return jobs, frozenset()
    starts = [each.job.started_at or each.job.created_at for each in unseen]

    def judge(pool: PoolEvidence) -> tuple[list[Exit], frozenset[Demands]]:
        def can_run(needs: Needs) -> bool:
            matches = any(rule.matcher.fit(needs) for rule in fleet.rules[pool.reading.id])
            return matches and needs.demands not in unable.get(pool.reading.id, ())

        return judge_exits(pool.departures, starts, can_run)

    judged = list(map(judge, pools))
    verdicts = {
        each.job.name: min((own[number] for own, _ in judged), key=lambda verdict: verdict.value)
        for number, each in enumerate(unseen)
    }
    is_current = any(fleet.is_current(each.job) for each in unseen)
    return (
        [replace(each, exit=verdicts.get(each.job.name, each.exit)) for each in jobs],
        frozenset(demands for _, own in judged for demands in own if is_current),
    )
