"""The second step of a cycle: each ScaledJob makes an offer to its backlogs, and is given items."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import Struct

from matchers import Needs
from scaler.plan.assign.ability import Ability, Unable, classes_with_idle_agent, judge_ability
from scaler.plan.assign.clusters import Turns, our_turn, turns_of
from scaler.plan.assign.hand_out import Candidates, Given, Offer, Spare, candidates, hand_out
from scaler.plan.capacity import covers
from scaler.plan.observe import Observation
from scaler.plan.reading import (
    PoolId,
    Reading,
    Requirements,
    SourceId,
    WaitingBuild,
    WaitingItems,
    requirements_of,
)
from scaler.plan.scaled_job import Key
from scaler.plan.settings import Load, joint_load
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import State


class Assignment(Struct, frozen=True, kw_only=True, gc=False):
    """One ScaledJob's part of one backlog, in items."""

    source: SourceId
    load: Load
    in_progress: int
    waiting: int
    oldest: float | None
    guessed: int
    without_capacity: int
    unrunnable: int
    in_other_clusters: int
    has_work_to_retry: bool
    unable: Mapping[Requirements, Unable]
    unable_jobs: tuple[str, ...]
    """Idle Jobs that got nothing, as they cannot run what the ScaledJob was given."""
    given_builds: tuple[WaitingItems, ...]
    unrunnable_builds: tuple[WaitingItems, ...]
    idle_agents: Mapping[str, Mapping[Requirements, bool]]
    """By the name of each idle Job, whether Azure says that its agent can run each class."""
    deferred: int = 0
    """Waiting builds that get no Job yet, as no parallel job would be free for them."""
    first_deferred: WaitingBuild | None = None
    overdue_jobs: int = 0
    """The Jobs that it adds for items which have waited too long for another ScaledJob."""
    without_job_since: float | None = None
    """Since when it has been given more messages than its Jobs can take."""

    @property
    def items(self) -> int:
        return self.in_progress + self.waiting

    @property
    def allowed(self) -> int:
        return self.waiting - self.deferred

    @property
    def jobs_needed(self) -> int:
        jobs = self.load.jobs_for(self.items)
        if self.deferred:
            # Deferring leaves one Job for each build that may run.
            jobs = min(jobs, self.items - self.deferred)
        return jobs + self.overdue_jobs

    def is_deferred(self, build: WaitingBuild) -> bool:
        return self.first_deferred is not None and build >= self.first_deferred and not build.public

    def builds(self) -> list[tuple[WaitingBuild, Needs]]:
        """Those that it was given, oldest first."""
        pairs = ((build, items.needs) for items in self.given_builds for build in items.builds)
        return sorted(pairs, key=lambda pair: pair[0])


def assign(
    snapshot: Snapshot, observations: Sequence[Observation]
) -> Mapping[Key, tuple[Assignment, ...]]:
    readers = readers_by_cost(snapshot, observations)
    assigned: dict[Key, tuple[Assignment, ...]] = {seen.scaled_job.key: () for seen in observations}

    def turn(backlog: Reading) -> float:
        """A Job that is locking a message must not be offered as spare where others could serve."""
        return math.inf if isinstance(backlog.id, PoolId) else len(readers[backlog.id])

    for backlog in sorted(snapshot.readings.values(), key=turn):
        own = readers[backlog.id]
        parts = _assign(backlog, own, assigned, snapshot.policy.cluster_name)
        for seen, part in zip(own, parts, strict=True):
            assigned[seen.scaled_job.key] += (part,)
    return assigned


def readers_by_cost(
    snapshot: Snapshot, observations: Sequence[Observation]
) -> dict[SourceId, list[Observation]]:
    """Return the ScaledJobs that read each backlog, the cheapest first."""
    readers: dict[SourceId, list[Observation]] = {backlog: [] for backlog in snapshot.readings}
    for observation in observations:
        for source_id in observation.scaled_job.triggers:
            readers[source_id].append(observation)
    for source_id, own in readers.items():
        own.sort(key=partial(_cost, source_id))
    return readers


def _cost(source_id: SourceId, observation: Observation) -> int:
    return min(rule.cost for rule in observation.scaled_job.triggers[source_id])


def _assign(
    backlog: Reading,
    readers: Sequence[Observation],
    earlier: Mapping[Key, tuple[Assignment, ...]],
    cluster: str | None,
) -> list[Assignment]:
    matchers = [[rule.matcher for rule in seen.scaled_job.triggers[backlog.id]] for seen in readers]
    matching = candidates(backlog.waiting, matchers)
    matched = _matched(matching, len(readers))
    abilities = [
        judge_ability(
            seen.scaled_job,
            seen.jobs,
            backlog,
            own,
            seen.previous.unable.get(backlog.id, {}),
        )
        if isinstance(backlog.id, PoolId)
        else Ability({}, {})
        for seen, own in zip(readers, matched, strict=True)
    ]
    turns = [_turns(seen, backlog, cluster) for seen in readers]
    classes, elsewhere = our_turn(matching, turns, backlog.at)
    offers = [
        _offer(seen, backlog, ability, earlier[seen.scaled_job.key])
        for seen, ability in zip(readers, abilities, strict=True)
    ]
    given = hand_out(classes, offers, backlog.at)
    has_idle_agent = classes_with_idle_agent(ability.of_idle_jobs for ability in abilities)
    without_idle_agent = [
        c for c in classes if requirements_of(c.items.needs) not in has_idle_agent
    ]
    parts = []
    for who, seen in enumerate(readers):
        load, own, offer = joint_load(seen.scaled_job.triggers[backlog.id]), given[who], offers[who]
        parts.append(
            Assignment(
                source=backlog.id,
                load=load,
                in_progress=seen.in_progress(backlog.id),
                waiting=max(0, own.items - seen.done_since(backlog) * load.items_per_job),
                oldest=own.oldest,
                guessed=own.guessed,
                without_capacity=own.without_capacity,
                unrunnable=own.unrunnable,
                in_other_clusters=elsewhere[who],
                has_work_to_retry=seen.capacity.failing
                and _has_work_to_retry(who, offer, without_idle_agent),
                unable=offer.unable,
                unable_jobs=_unable_jobs(abilities[who], own, load),
                idle_agents=abilities[who].of_idle_jobs,
                given_builds=tuple(own.builds),
                unrunnable_builds=tuple(own.unrunnable_builds),
            )
        )
    return parts


def _matched(classes: Sequence[Candidates], readers: int) -> list[list[WaitingItems]]:
    matched: list[list[WaitingItems]] = [[] for _ in range(readers)]
    for each in classes:
        for who in each.known + each.guesses:
            matched[who].append(each.items)
    return matched


def _turns(seen: Observation, backlog: Reading, cluster: str | None) -> Turns | None:
    rule = seen.scaled_job.triggers[backlog.id][0]
    if cluster is None or cluster not in rule.clusters:
        return None
    in_pools = (
        job.in_pools[backlog.id] for job in seen.jobs + seen.finished if backlog.id in job.in_pools
    )
    here = {build.id for tie in in_pools for build in tie.builds + tie.past_builds}
    return turns_of(rule, cluster, backlog, here, seen.scaled_job.polling_interval)


def _offer(
    seen: Observation, backlog: Reading, ability: Ability, earlier: Sequence[Assignment]
) -> Offer:
    room, rules = seen.capacity, seen.scaled_job.triggers
    load, in_progress = joint_load(rules[backlog.id]), seen.in_progress(backlog.id)
    taken = sum(part.load.jobs_for(part.items) for part in earlier) + seen.workers.receivers
    if len(rules) > 1:
        later = {pool for job in seen.jobs for pool in job.in_pools} - {backlog.id}
        later.difference_update(part.source for part in earlier if later)
        taken += sum(joint_load(rules[pool]).jobs_for(seen.in_progress(pool)) for pool in later)
    jobs = sum(covers(job, room) for job in seen.jobs) + seen.done_since(backlog) - taken
    unreliable_jobs = sum(
        job.state is State.STARTING and not covers(job, room) for job in seen.jobs
    )
    if room.failing:
        unreliable_jobs += room.expected_jobs
    else:
        jobs += room.expected_jobs
    spare = max(0, jobs * load.items_per_job - in_progress)
    total = max(0, (jobs + unreliable_jobs + room.jobs) * load.items_per_job - in_progress)
    spares, rest = [], spare
    alike = Counter(frozenset(can.items()) for can in ability.of_idle_jobs.values() if can)
    for can, count in alike.items():
        spares.append(Spare(min(rest, count * load.items_per_job), dict(can)))
        rest -= spares[-1].items
    in_trouble = bool(room.unavailable_reason or room.never_fits_reason or room.failing)
    spares = [each for each in (*spares, Spare(rest, {})) if each.items]
    return Offer(
        spare=spares,
        room=0 if room.failing else total - spare,
        threshold=load.threshold - in_progress,
        unable=ability.unable,
        in_trouble=in_trouble,
        last_resort=total - spare if room.failing else 0,
    )


def _has_work_to_retry(who: int, offer: Offer, classes: Sequence[Candidates]) -> bool:
    matched = sum(
        each.items.count
        for each in classes
        if who in each.known + each.guesses
        and requirements_of(each.items.needs) not in offer.unable
    )
    return matched > max(offer.threshold, sum(spare.items for spare in offer.spare))


def _unable_jobs(ability: Ability, given: Given, load: Load) -> tuple[str, ...]:
    names: list[str] = []
    for spare in given.unused:
        if not all(spare.can.get(requirements, True) for requirements in given.requirements):
            alike = [name for name, can in ability.of_idle_jobs.items() if can == spare.can]
            names += alike[: spare.items // load.items_per_job]
    return tuple(names)
