"""Assigns the waiting items of every pool and queue to the ScaledJobs that read them.

This is the second step of a plan, after each Job has been given its state. For each source, it finds
the ScaledJobs that match each kind of item, and leaves out the builds that another cluster will
serve. Each ScaledJob then offers its free capacity, and the items are distributed among the offers.
The result is one `Assignment` for each ScaledJob and source.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import Struct

from matchers import Needs
from scaler.plan.assign.ability import (
    Ability,
    CanRun,
    UnmetRequirements,
    find_ability,
    requirements_with_idle_agent,
)
from scaler.plan.assign.candidates import Candidates, find_candidates
from scaler.plan.assign.clusters import Turns, find_turns, select_for_this_cluster
from scaler.plan.assign.distribution import Given, distribute
from scaler.plan.assign.offers import Offer, make_offer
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
from scaler.plan.settings import Load, combined_load
from scaler.plan.snapshot import Snapshot


class Assignment(Struct, frozen=True, kw_only=True, gc=False):
    """The items of one source that one ScaledJob is responsible for.

    The fields with defaults are filled in by later steps, in `parallel_jobs.py` and `overdue.py`.
    """

    source: SourceId
    load: Load
    in_progress: int
    """The builds that its agents run. Messages that are locked count as waiting instead."""
    waiting: int
    """The waiting items that it was given."""
    oldest_queued_at: float | None
    """When the oldest of its given and unrunnable builds was queued."""
    guessed: int
    """How many items it was given although nothing shows that its agents can run them."""
    without_capacity: int
    """How many of its items have to wait, as no ScaledJob has free capacity for them."""
    unrunnable: int
    """Builds that match its trigger, but that no ScaledJob's agents can run. They need no Job."""
    in_other_clusters: int
    """Builds that match its trigger, but are left to another cluster for the time being."""
    has_work_to_retry: bool
    """Whether its Jobs fail, and items wait with which a new Job could show that it has recovered."""
    unmet_requirements: Mapping[Requirements, UnmetRequirements]
    """The requirements that its agents have recently failed to meet."""
    unable_jobs: tuple[str, ...]
    """The names of idle Jobs that got nothing, as they cannot run what the ScaledJob was given."""
    given_builds: tuple[WaitingItems, ...]
    unrunnable_builds: tuple[WaitingItems, ...]
    idle_agents: Mapping[str, CanRun]
    """What Azure says the agent of each idle Job can run, by the name of the Job."""
    deferred: int = 0
    """Waiting builds that get no Job yet, as no parallel job would be free for them."""
    first_deferred: WaitingBuild | None = None
    """This build and all newer ones are deferred, except for builds of public projects."""
    overdue_jobs: int = 0
    """The Jobs that it adds for items which have waited too long for another ScaledJob."""
    without_job_since: float | None = None
    """Since when it has been given more messages than its Jobs can take."""

    @property
    def items(self) -> int:
        return self.in_progress + self.waiting

    @property
    def not_deferred(self) -> int:
        """The number of waiting items that are not deferred."""
        return self.waiting - self.deferred

    @property
    def jobs_needed(self) -> int:
        jobs = self.load.jobs_for(self.items)
        if self.deferred:
            # Even with several items per Job, deferring leaves one Job for each build that may run.
            jobs = min(jobs, self.items - self.deferred)
        return jobs + self.overdue_jobs

    def is_deferred(self, build: WaitingBuild) -> bool:
        return self.first_deferred is not None and build >= self.first_deferred and not build.public

    def builds(self) -> list[tuple[WaitingBuild, Needs]]:
        """Return the builds that the ScaledJob was given, with their needs, oldest first."""
        pairs = ((build, items.needs) for items in self.given_builds for build in items.builds)
        return sorted(pairs, key=lambda pair: pair[0])


def assign(
    snapshot: Snapshot, observations: Sequence[Observation]
) -> Mapping[Key, tuple[Assignment, ...]]:
    """Return the assignments of each ScaledJob, one for every source that the ScaledJob reads."""
    readers_by_source = readers_by_cost(snapshot, observations)
    assigned: dict[Key, tuple[Assignment, ...]] = {
        observation.scaled_job.key: () for observation in observations
    }

    def source_order(reading: Reading) -> float:
        # A worker that has locked a message must not be offered as free to a source that other
        # ScaledJobs could serve. So the queues with the fewest readers go first, and pools go last.
        if isinstance(reading.id, PoolId):
            return math.inf
        return len(readers_by_source[reading.id])

    for reading in sorted(snapshot.readings.values(), key=source_order):
        readers = readers_by_source[reading.id]
        assignments = _assign_source(reading, readers, assigned, snapshot.policy.cluster_name)
        for reader, assignment in zip(readers, assignments, strict=True):
            assigned[reader.scaled_job.key] += (assignment,)
    return assigned


def readers_by_cost(
    snapshot: Snapshot, observations: Sequence[Observation]
) -> dict[SourceId, list[Observation]]:
    """Return the ScaledJobs that read each source, cheapest first."""
    readers_by_source: dict[SourceId, list[Observation]] = {
        source_id: [] for source_id in snapshot.readings
    }
    for observation in observations:
        for source_id in observation.scaled_job.triggers:
            readers_by_source[source_id].append(observation)
    for source_id, readers in readers_by_source.items():
        readers.sort(key=partial(_cost, source_id))
    return readers_by_source


def candidates_among(
    readers: Sequence[Observation], source_id: SourceId, waiting: Sequence[WaitingItems]
) -> list[Candidates]:
    """Return which of a source's readers match each kind of waiting item."""
    matchers_by_scaled_job = []
    for reader in readers:
        triggers = reader.scaled_job.triggers[source_id]
        matchers_by_scaled_job.append([trigger.matcher for trigger in triggers])
    return find_candidates(waiting, matchers_by_scaled_job)


def _cost(source_id: SourceId, observation: Observation) -> int:
    return min(trigger.cost for trigger in observation.scaled_job.triggers[source_id])


def _assign_source(
    reading: Reading,
    readers: Sequence[Observation],
    already_assigned: Mapping[Key, tuple[Assignment, ...]],
    cluster_name: str | None,
) -> list[Assignment]:
    """Return the assignment of each ScaledJob that reads one source, in the order of `readers`."""
    all_kinds = candidates_among(readers, reading.id, reading.waiting)
    abilities = _find_abilities(reading, readers, all_kinds)

    turns = [_turns_among_clusters(reader, reading, cluster_name) for reader in readers]
    kinds, left_to_other_clusters = select_for_this_cluster(all_kinds, turns, reading.at)

    offers = []
    for reader, ability in zip(readers, abilities, strict=True):
        jobs_by_assigned_source = {
            assignment.source: assignment.load.jobs_for(assignment.items)
            for assignment in already_assigned[reader.scaled_job.key]
        }
        offers.append(make_offer(reader, reading, ability, jobs_by_assigned_source))
    given_by_scaled_job = distribute(kinds, offers, reading.at)

    kinds_without_idle_agent = _without_idle_agent(kinds, abilities)
    assignments = []
    for index, reader in enumerate(readers):
        given = given_by_scaled_job[index]
        ability = abilities[index]
        load = combined_load(reader.scaled_job.triggers[reading.id])
        # The reading may still show items that a Job has finished since the reading was taken.
        finished_items = reader.jobs_ended_since(reading) * load.items_per_job
        has_work_to_retry = reader.capacity.is_failing and _has_work_to_retry(
            index, offers[index], kinds_without_idle_agent
        )
        assignments.append(
            Assignment(
                source=reading.id,
                load=load,
                in_progress=reader.in_progress(reading.id),
                waiting=max(0, given.items - finished_items),
                oldest_queued_at=given.oldest_queued_at,
                guessed=given.guessed,
                without_capacity=given.without_capacity,
                unrunnable=given.unrunnable,
                in_other_clusters=left_to_other_clusters[index],
                has_work_to_retry=has_work_to_retry,
                unmet_requirements=ability.unable,
                unable_jobs=_unable_jobs(ability, given, load),
                idle_agents=ability.idle_agents,
                given_builds=tuple(given.builds),
                unrunnable_builds=tuple(given.unrunnable_builds),
            )
        )
    return assignments


def _find_abilities(
    reading: Reading, readers: Sequence[Observation], kinds: Sequence[Candidates]
) -> list[Ability]:
    """Return what Azure has said about the agents of each reader. A queue says nothing of the sort."""
    if not isinstance(reading.id, PoolId):
        return [Ability(idle_agents={}, unable={}) for _ in readers]

    builds_by_scaled_job: list[list[WaitingItems]] = [[] for _ in readers]
    for candidates in kinds:
        for index in candidates.scaled_jobs:
            builds_by_scaled_job[index].append(candidates.items)

    abilities = []
    for reader, matching_builds in zip(readers, builds_by_scaled_job, strict=True):
        previous_unable = reader.previous.unable.get(reading.id, {})
        abilities.append(
            find_ability(reader.scaled_job, reader.jobs, reading, matching_builds, previous_unable)
        )
    return abilities


def _turns_among_clusters(
    reader: Observation, reading: Reading, cluster_name: str | None
) -> Turns | None:
    """Return the ScaledJob's turns, or None if its trigger's `clusters` do not list this cluster."""
    trigger = reader.scaled_job.triggers[reading.id][0]
    if cluster_name is None or cluster_name not in trigger.clusters:
        return None

    builds_running_here: set[int] = set()
    for observed in reader.jobs + reader.finished:
        in_pool = observed.in_pools.get(reading.id)
        if in_pool is not None:
            builds_running_here.update(build.id for build in in_pool.builds + in_pool.past_builds)
    polling_interval = reader.scaled_job.polling_interval
    return find_turns(trigger, cluster_name, reading, builds_running_here, polling_interval)


def _without_idle_agent(
    kinds: Sequence[Candidates], abilities: Sequence[Ability]
) -> list[Candidates]:
    """Return the kinds of item for which Azure lists no idle agent of any ScaledJob."""
    with_idle_agent = requirements_with_idle_agent(ability.idle_agents for ability in abilities)
    return [
        candidates
        for candidates in kinds
        if requirements_of(candidates.items.needs) not in with_idle_agent
    ]


def _has_work_to_retry(index: int, offer: Offer, kinds: Sequence[Candidates]) -> bool:
    """Return whether enough items wait for the ScaledJob at this index to start one more Job.

    Items that went to other ScaledJobs count too. A ScaledJob whose Jobs fail comes last, so it
    would otherwise never get the chance to recover.
    """
    matching_items = sum(
        candidates.items.count
        for candidates in kinds
        if index in candidates.scaled_jobs
        and requirements_of(candidates.items.needs) not in offer.unable
    )
    free_slots = sum(free.slots for free in offer.existing_jobs)
    return matching_items > max(offer.threshold, free_slots)


def _unable_jobs(ability: Ability, given: Given, load: Load) -> tuple[str, ...]:
    """Return the names of the idle Jobs that got nothing, and cannot run some of the given items."""
    names: list[str] = []
    for unused in given.unused_slots:
        if all(unused.can_run.get(requirements, True) for requirements in given.requirements):
            continue
        # Jobs about which Azure has said the same are interchangeable, so any of them will do.
        similar_jobs = [
            name for name, can_run in ability.idle_agents.items() if can_run == unused.can_run
        ]
        unused_jobs = unused.slots // load.items_per_job
        names += similar_jobs[:unused_jobs]
    return tuple(names)
