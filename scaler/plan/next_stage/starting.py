"""Finds out which waiting builds will get an agent soon.

A set-up job of a few seconds is over before a spare could start, so the spares for its followers
must start while it still waits. But 200 set-up jobs that wait behind a full budget will not run soon,
and must not each get spares. So a waiting build counts only if a Job is starting for it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from scaler.plan.assign.assignments import Assignment
from scaler.plan.job_counts import unable_jobs
from scaler.plan.observe import Observation
from scaler.plan.states import State


class Supply(NamedTuple):
    """How a ScaledJob's Jobs compare with its waiting builds."""

    builds_with_starting_job: set[int]
    has_backlog: bool
    """Whether some waiting build has no Job. That build would take any spare."""
    spares: int
    """How many more builds the Jobs that are starting or idle could take."""


def find_supply(observation: Observation, assignments: Sequence[Assignment], level: int) -> Supply:
    """`level` is the number of Jobs that the ScaledJob may have without spares for a next stage."""
    capacity = observation.capacity
    states = [observed.state for observed in observation.jobs]
    idle_jobs = states.count(State.IDLE) - len(unable_jobs(assignments))
    starting_jobs = states.count(State.STARTING) + capacity.expected_jobs
    new_jobs = 0 if capacity.unavailable_reason else max(0, level - observation.job_count)

    # Azure gives the oldest builds to the idle agents, so skip those builds. If one of them stays in
    # the queue, it is held up by Azure's limit on parallel jobs, or by something else that is slow.
    waiting_builds = sorted(
        build
        for assignment in assignments
        for build, _ in assignment.builds()
        if not assignment.is_deferred(build)
    )
    with_starting_job = waiting_builds[idle_jobs : idle_jobs + starting_jobs + new_jobs]
    if capacity.is_failing:
        # Its last Jobs have failed, so a Job that is starting may well fail too.
        with_starting_job = []

    items_per_job = min((assignment.load.items_per_job for assignment in assignments), default=1)
    waiting = sum(assignment.waiting for assignment in assignments)
    free_places = (idle_jobs + starting_jobs) * items_per_job - waiting
    return Supply(
        builds_with_starting_job={build.id for build in with_starting_job},
        has_backlog=free_places + new_jobs * items_per_job < 0,
        spares=max(0, free_places),
    )
