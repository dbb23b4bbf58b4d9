"""Brings in another ScaledJob for items that have waited too long, whatever the cause.

With a start deadline of 300 s, a build that has waited for 300 s is also counted by the next
ScaledJob that can run it, and after 600 s by a third. The first ScaledJob keeps the build, and Azure
gives the build to whichever agent is online first. So a wrong first choice costs one deadline and
one unneeded Job. The messages of a shared queue are treated in the same way.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from matchers import Needs
from scaler.plan.assign.assignments import Assignment, candidates_among, readers_by_cost
from scaler.plan.assign.candidates import Candidates
from scaler.plan.assign.stopwatch import WaitTimes
from scaler.plan.assign.wait_times import WaitStarts, time_builds
from scaler.plan.job_counts import unable_jobs
from scaler.plan.memory import Memory
from scaler.plan.observe import Observation
from scaler.plan.reading import (
    PoolId,
    Reading,
    Requirements,
    SourceId,
    WaitingItems,
    requirements_of,
)
from scaler.plan.scaled_job import Key
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import State

MAX_STARTING_JOBS = 5
"""How many Jobs for overdue items a ScaledJob may have starting at a time.

Without this limit, a burst of 200 builds on slow nodes would start 400 Jobs.
"""


class _Reader(NamedTuple):
    """A ScaledJob that reads the source, and how its Jobs compare with the items assigned to it."""

    observation: Observation
    assignment: Assignment
    unused_jobs: int
    """How many more usable Jobs it has than its items need."""
    missing_jobs: int
    """How many fewer usable Jobs it has than its items need."""
    has_free_capacity: bool
    """Whether it has, or could start, a Job beyond those that its items need."""


class _Overdue(NamedTuple):
    """Items of one kind that a ScaledJob counts, although another ScaledJob was given them."""

    requirements: Requirements
    items: int
    since: float
    """When the first of these items began to count for this ScaledJob."""


def add_overdue(
    snapshot: Snapshot,
    observations: Sequence[Observation],
    assigned: Mapping[Key, tuple[Assignment, ...]],
    memory: Memory,
) -> tuple[dict[Key, tuple[Assignment, ...]], dict[SourceId, WaitTimes]]:
    """Return the assignments with the Jobs for overdue items, and the wait times to remember."""
    assigned = dict(assigned)
    wait_times: dict[SourceId, WaitTimes] = {}
    for source_id, source_observations in readers_by_cost(snapshot, observations).items():
        if len(source_observations) < 2:
            # There is no other ScaledJob to bring in.
            continue
        reading = snapshot.readings[source_id]
        readers = [
            _make_reader(observation, assigned[observation.scaled_job.key], source_id)
            for observation in source_observations
        ]

        if isinstance(source_id, PoolId):
            assignments = [reader.assignment for reader in readers]
            previous_wait_times = memory.of_pool(source_id).wait_times
            timed_builds = time_builds(snapshot, reading, assignments, previous_wait_times)
            wait_times[source_id] = timed_builds.stopwatches
            wait_starts = timed_builds.wait_starts
        else:
            readers = [_with_time_without_job(reader, reading) for reader in readers]
            wait_starts = [_message_wait_starts(reader) for reader in readers]

        deadline = snapshot.policy.start_deadline
        overdue_by_reader = _find_overdue(reading, readers, wait_starts, deadline)
        for reader, overdue in zip(readers, overdue_by_reader, strict=True):
            key = reader.observation.scaled_job.key
            updated = _with_overdue_jobs(reader, overdue)
            assigned[key] = tuple(
                updated if assignment.source == source_id else assignment
                for assignment in assigned[key]
            )
    return assigned, wait_times


def _make_reader(
    observation: Observation, assignments: Sequence[Assignment], source_id: SourceId
) -> _Reader:
    """Compare a ScaledJob's Jobs with what its assignments from all of its sources need."""
    needed_jobs = sum(assignment.jobs_needed for assignment in assignments)
    needed_jobs += observation.workers.with_deleted_message

    unable_job_names = unable_jobs(assignments)
    usable_jobs = sum(
        observed.state in (State.STARTING, State.IDLE, State.BUSY)
        and observed.job.name not in unable_job_names
        for observed in observation.jobs
    )
    usable_jobs += observation.capacity.expected_jobs

    return _Reader(
        observation=observation,
        assignment=next(assignment for assignment in assignments if assignment.source == source_id),
        unused_jobs=max(0, usable_jobs - needed_jobs),
        missing_jobs=max(0, needed_jobs - usable_jobs),
        has_free_capacity=usable_jobs + observation.capacity.free_jobs > needed_jobs,
    )


def _with_time_without_job(reader: _Reader, queue: Reading) -> _Reader:
    """Record since when the ScaledJob has lacked Jobs for its messages, as when its budget is full."""
    if not reader.missing_jobs:
        return reader
    since = reader.observation.previous.without_job_since.get(queue.id, queue.at)
    return reader._replace(assignment=replace(reader.assignment, without_job_since=since))


def _message_wait_starts(reader: _Reader) -> WaitStarts:
    """Estimate since when a ScaledJob's messages have waited, which a queue does not tell.

    A message counts as waiting since its starting Job was created, or since its Job has been missing.
    """
    assignment = reader.assignment
    times_and_job_counts = [
        (observed.job.created_at, 1)
        for observed in reader.observation.jobs
        if observed.state is State.STARTING
    ]
    if assignment.without_job_since is not None:
        times_and_job_counts.append((assignment.without_job_since, reader.missing_jobs))

    messages_by_time: Counter[float] = Counter()
    remaining_messages = assignment.waiting
    for time, job_count in times_and_job_counts:
        messages = min(remaining_messages, job_count * assignment.load.items_per_job)
        if messages:
            messages_by_time[time] += messages
            remaining_messages -= messages
    # All messages are of one kind, which needs nothing.
    return {Needs(): messages_by_time}


def _find_overdue(
    reading: Reading,
    readers: Sequence[_Reader],
    wait_starts: Sequence[WaitStarts],
    deadline: float,
) -> list[list[_Overdue]]:
    """Return, for each reader, the overdue items of other readers that it should count too."""
    candidates_by_needs = _candidates_for_overdue(reading, readers, wait_starts, deadline)

    overdue_by_reader: list[list[_Overdue]] = [[] for _ in readers]
    for assigned_to, starts_by_needs in enumerate(wait_starts):
        for needs, items_by_start in starts_by_needs.items():
            if needs not in candidates_by_needs:
                continue
            fallbacks = _fallbacks(candidates_by_needs[needs], assigned_to, readers)

            # The first fallback joins in after one deadline, the second after two, and so on.
            for position, fallback in enumerate(fallbacks, start=1):
                delay = position * deadline
                overdue_starts = [start for start in items_by_start if start + delay <= reading.at]
                if not overdue_starts:
                    break
                overdue = _Overdue(
                    requirements=requirements_of(needs),
                    items=sum(items_by_start[start] for start in overdue_starts),
                    since=min(overdue_starts) + delay,
                )
                overdue_by_reader[fallback].append(overdue)
    return overdue_by_reader


def _candidates_for_overdue(
    reading: Reading,
    readers: Sequence[_Reader],
    wait_starts: Sequence[WaitStarts],
    deadline: float,
) -> dict[Needs, Candidates]:
    """Return the matching ScaledJobs for each kind that has at least one overdue item."""
    latest_overdue_start = reading.at - deadline
    overdue_kinds = {}
    for starts_by_needs in wait_starts:
        for needs, items_by_start in starts_by_needs.items():
            if any(start <= latest_overdue_start for start in items_by_start):
                overdue_kinds[needs] = WaitingItems(needs, items_by_start.total())
    if not overdue_kinds:
        return {}

    observations = [reader.observation for reader in readers]
    kinds = candidates_among(observations, reading.id, list(overdue_kinds.values()))
    return {candidates.items.needs: candidates for candidates in kinds}


def _fallbacks(candidates: Candidates, assigned_to: int, readers: Sequence[_Reader]) -> list[int]:
    """Return the indexes of the other readers that could serve a kind, in the order they join in."""
    requirements = requirements_of(candidates.items.needs)
    fallbacks = [
        index
        for index in candidates.scaled_jobs
        if index != assigned_to
        and readers[index].has_free_capacity
        and requirements not in readers[index].assignment.unmet_requirements
    ]

    def order(index: int) -> tuple[bool, bool]:
        # A ScaledJob whose Jobs fail comes last. A ScaledJob that has already started a Job for the
        # items stays first: if the order changed from one poll to the next, several ScaledJobs would
        # start a Job for the same deadline.
        reader = readers[index]
        has_started_job = reader.unused_jobs > len(reader.assignment.idle_agents)
        return reader.observation.capacity.is_failing, not has_started_job

    return sorted(fallbacks, key=order)


def _with_overdue_jobs(reader: _Reader, overdue: Sequence[_Overdue]) -> Assignment:
    """Return the reader's assignment, with as many Jobs for the overdue items as the limit allows."""
    assignment = reader.assignment
    if not overdue:
        return assignment

    overdue_items = sum(kind.items for kind in overdue)
    jobs_with_overdue = assignment.load.jobs_for(assignment.items + overdue_items)
    wanted_jobs = jobs_with_overdue - assignment.load.jobs_for(assignment.items)

    unable_job_names = _idle_jobs_that_cannot_run(reader, overdue)
    existing_jobs = reader.unused_jobs - len(unable_job_names)
    new_jobs = max(0, MAX_STARTING_JOBS - _jobs_starting_for_overdue(reader, overdue))
    return replace(
        assignment,
        overdue_jobs=min(wanted_jobs, existing_jobs + new_jobs),
        unable_jobs=(*assignment.unable_jobs, *unable_job_names),
    )


def _idle_jobs_that_cannot_run(reader: _Reader, overdue: Sequence[_Overdue]) -> list[str]:
    """Return the names of the unused idle Jobs that must not cover the overdue builds.

    Their agents cannot run some of these builds, for example because they are of an older spec.
    """
    names = []
    for name, can_run in reader.assignment.idle_agents.items():
        if name in reader.assignment.unable_jobs:
            continue
        if not all(can_run.get(kind.requirements, True) for kind in overdue):
            names.append(name)
    return names[: reader.unused_jobs]


def _jobs_starting_for_overdue(reader: _Reader, overdue: Sequence[_Overdue]) -> int:
    """Count the reader's starting and expected Jobs that count towards `MAX_STARTING_JOBS`.

    The limit is on the starting Jobs that the ScaledJob's assigned items do not need. New items can
    come to use those Jobs, so every Job that was created since the items became overdue counts too.
    """
    expected_jobs = reader.observation.capacity.expected_jobs
    starting_jobs = [
        observed.job for observed in reader.observation.jobs if observed.state is State.STARTING
    ]
    unused_jobs = min(reader.unused_jobs, len(starting_jobs) + expected_jobs)

    overdue_since = min(kind.since for kind in overdue)
    recent_jobs = expected_jobs + sum(job.created_at >= overdue_since for job in starting_jobs)
    return max(unused_jobs, recent_jobs)
