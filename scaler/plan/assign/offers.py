"""Works out how many waiting items each ScaledJob could take from a pool or queue.

A ScaledJob can take items with the Jobs that it already has, and with Jobs that it could still start.
An offer keeps the two apart, because existing Jobs are used first. Offers count slots rather than
Jobs, where a slot is the capacity for one item. With 5 items per Job, 2 Jobs and 3 items in progress,
a ScaledJob has 7 free slots.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.assign.ability import Ability, CanRun, UnmetRequirements
from scaler.plan.capacity import covers
from scaler.plan.observe import Observation
from scaler.plan.reading import Reading, Requirements, SourceId
from scaler.plan.settings import combined_load
from scaler.plan.states import State


class FreeSlots(NamedTuple):
    """The free slots of some existing Jobs about whose agents Azure has said the same."""

    slots: int
    can_run: CanRun


class Offer(Struct, frozen=True, gc=False):
    """How many items one ScaledJob can take from one source."""

    existing_jobs: Sequence[FreeSlots] = ()
    """The free slots of the Jobs that it has or expects."""
    new_slots: int = 0
    """The slots of the Jobs that it could still start. This is 0 while its Jobs fail."""
    last_resort_slots: int = 0
    """What it can take while its Jobs fail. These slots get only items that fit nowhere else."""
    threshold: int = 0
    """The ScaledJob starts no Job if it is given this many items or fewer."""
    unable: Mapping[Requirements, UnmetRequirements] = {}
    """The requirements that its agents have recently failed to meet."""
    in_trouble: bool = False
    """Whether something other than its maximum limits it, so that an item might wait for ever."""


def make_offer(
    observation: Observation,
    reading: Reading,
    ability: Ability,
    jobs_by_assigned_source: Mapping[SourceId, int],
) -> Offer:
    """Return what a ScaledJob can take from the source of this reading.

    `jobs_by_assigned_source` holds the Jobs that the ScaledJob needs for each of its other sources
    whose items have been assigned already.
    """
    capacity = observation.capacity
    load = combined_load(observation.scaled_job.triggers[reading.id])
    in_progress = observation.in_progress(reading.id)

    reliable_jobs, unreliable_jobs = _count_jobs(observation)
    # A Job that has just ended still covers its item, which the reading may show as waiting.
    reliable_jobs += observation.jobs_ended_since(reading)
    reliable_jobs -= _jobs_with_other_work(observation, reading.id, jobs_by_assigned_source)
    possible_jobs = reliable_jobs + unreliable_jobs + capacity.free_jobs

    free_slots = max(0, reliable_jobs * load.items_per_job - in_progress)
    possible_slots = max(0, possible_jobs * load.items_per_job - in_progress)
    further_slots = possible_slots - free_slots
    return Offer(
        existing_jobs=_split_by_ability(free_slots, ability, load.items_per_job),
        new_slots=0 if capacity.is_failing else further_slots,
        last_resort_slots=further_slots if capacity.is_failing else 0,
        threshold=load.threshold - in_progress,
        unable=ability.unable,
        in_trouble=bool(
            capacity.unavailable_reason or capacity.never_fits_reason or capacity.is_failing
        ),
    )


def _count_jobs(observation: Observation) -> tuple[int, int]:
    """Return the number of Jobs that an item may rely on, and the number that may well fail.

    A Job may well fail if it is starting or expected, and comes after a Job that has failed.
    """
    capacity = observation.capacity
    reliable_jobs = 0
    unreliable_jobs = 0
    for observed in observation.jobs:
        if covers(observed, capacity):
            reliable_jobs += 1
        elif observed.state is State.STARTING:
            unreliable_jobs += 1

    if capacity.is_failing:
        unreliable_jobs += capacity.expected_jobs
    else:
        reliable_jobs += capacity.expected_jobs
    return reliable_jobs, unreliable_jobs


def _jobs_with_other_work(
    observation: Observation, source_id: SourceId, jobs_by_assigned_source: Mapping[SourceId, int]
) -> int:
    """Count the Jobs that are needed for work which the reading of this source does not show."""
    # Under `receiveAndDelete`, the message of a busy worker has already left the queue.
    jobs = observation.workers.with_deleted_message + sum(jobs_by_assigned_source.values())

    triggers = observation.scaled_job.triggers
    if len(triggers) > 1:
        # A pool that is assigned later has no waiting builds here yet, but may have running ones.
        pools = {pool for observed in observation.jobs for pool in observed.in_pools}
        for pool in pools:
            if pool != source_id and pool not in jobs_by_assigned_source:
                jobs += combined_load(triggers[pool]).jobs_for(observation.in_progress(pool))
    return jobs


def _split_by_ability(free_slots: int, ability: Ability, items_per_job: int) -> list[FreeSlots]:
    """Split the free slots by what Azure has said about the agents, leaving out empty parts."""
    jobs_by_ability = Counter(
        frozenset(can_run.items()) for can_run in ability.idle_agents.values() if can_run
    )
    parts = []
    remaining_slots = free_slots
    for can_run, jobs in jobs_by_ability.items():
        slots = min(remaining_slots, jobs * items_per_job)
        if slots:
            parts.append(FreeSlots(slots, dict(can_run)))
            remaining_slots -= slots

    # The rest belongs to Jobs about which Azure has said nothing, such as those that are starting.
    if remaining_slots:
        parts.append(FreeSlots(remaining_slots, {}))
    return parts
