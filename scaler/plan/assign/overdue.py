"""Moves work on when the ScaledJob that has it takes too long, whatever the cause.

A build that has waited for one start deadline is counted by the next ScaledJob that can run it too,
and after two deadlines by a third. The first ScaledJob keeps the build, and Azure gives it to
whichever agent is online first. So a wrong choice costs one deadline and a spare Job.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from matchers import Needs
from scaler.plan.assign.assignments import Assignment, readers_by_cost
from scaler.plan.assign.hand_out import Candidates, candidates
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

MOST_STARTING = 5
"""Without this limit, a burst of 200 builds on slow nodes would start 400 Jobs."""


class _Reader(NamedTuple):
    """A ScaledJob that reads the backlog, with the Jobs that its own work does not need."""

    observation: Observation
    part: Assignment
    unused_jobs: int
    missing_jobs: int
    free_places: int


class _Overdue(NamedTuple):
    """Items of one class that a ScaledJob counts, although another one was given them."""

    requirements: Requirements
    items: int
    since: float


def add_overdue(
    snapshot: Snapshot,
    observations: Sequence[Observation],
    assigned: Mapping[Key, tuple[Assignment, ...]],
    memory: Memory,
) -> tuple[dict[Key, tuple[Assignment, ...]], dict[SourceId, WaitTimes]]:
    """Return the assignments with the Jobs for overdue work, and the wait times to remember."""
    assigned = dict(assigned)
    wait_times: dict[SourceId, WaitTimes] = {}
    for source_id, observed_readers in readers_by_cost(snapshot, observations).items():
        if len(observed_readers) < 2:
            continue
        backlog = snapshot.readings[source_id]
        readers = [
            _reader(each, assigned[each.scaled_job.key], source_id) for each in observed_readers
        ]

        if isinstance(source_id, PoolId):
            parts = [reader.part for reader in readers]
            timed = time_builds(snapshot, backlog, parts, memory.of_pool(source_id).wait_times)
            wait_times[source_id] = timed.remembered
            wait_starts = timed.running
        else:
            readers = [_with_time_without_job(reader, backlog) for reader in readers]
            wait_starts = [{Needs(): _message_times(reader)} for reader in readers]

        new_parts = _move_on(snapshot, backlog, readers, wait_starts)
        for reader, part in zip(readers, new_parts, strict=True):
            key = reader.observation.scaled_job.key
            assigned[key] = tuple(part if old.source == source_id else old for old in assigned[key])
    return assigned, wait_times


def _reader(observation: Observation, parts: Sequence[Assignment], source_id: SourceId) -> _Reader:
    needed = observation.workers.receivers + sum(part.jobs_needed for part in parts)
    unable = unable_jobs(parts)
    usable = observation.capacity.expected_jobs + sum(
        job.state in (State.STARTING, State.IDLE, State.BUSY) and job.job.name not in unable
        for job in observation.jobs
    )
    part = next(part for part in parts if part.source == source_id)
    free_places = usable + observation.capacity.jobs - needed
    return _Reader(observation, part, max(0, usable - needed), max(0, needed - usable), free_places)


def _with_time_without_job(reader: _Reader, queue: Reading) -> _Reader:
    """A ScaledJob may create no Job for its messages, as when its budget is full."""
    if not reader.missing_jobs:
        return reader
    since = reader.observation.previous.without_job_since.get(queue.id, queue.at)
    return reader._replace(part=replace(reader.part, without_job_since=since))


def _message_times(reader: _Reader) -> Counter[float]:
    """A message has no time of its own. It has waited since its Job was created, or was missing."""
    starting = (job for job in reader.observation.jobs if job.state is State.STARTING)
    jobs_by_time = [(observed.job.created_at, 1) for observed in starting]
    if reader.part.without_job_since is not None:
        jobs_by_time.append((reader.part.without_job_since, reader.missing_jobs))

    messages: Counter[float] = Counter()
    untimed = reader.part.waiting
    for time, jobs in jobs_by_time:
        if count := min(untimed, jobs * reader.part.load.items_per_job):
            messages[time] += count
            untimed -= count
    return messages


def _move_on(
    snapshot: Snapshot,
    backlog: Reading,
    readers: Sequence[_Reader],
    wait_starts: Sequence[WaitStarts],
) -> Iterator[Assignment]:
    """Yield each reader's part, with its Jobs for the overdue work of the others."""
    deadline = snapshot.policy.start_deadline
    matching = _candidates_for_overdue(backlog, readers, wait_starts, backlog.at - deadline)

    overdue: list[list[_Overdue]] = [[] for _ in readers]
    for first_choice, classes in enumerate(wait_starts):
        for needs, starts in classes.items():
            rivals = _rivals(matching[needs], first_choice, readers) if needs in matching else []
            # The first rival joins in after one deadline, the second after two, and so on.
            for deadlines, rival in enumerate(rivals, start=1):
                limit = deadlines * deadline
                late = [start for start in starts if start + limit <= backlog.at]
                if not late:
                    break
                items = sum(starts[start] for start in late)
                overdue[rival].append(_Overdue(requirements_of(needs), items, min(late) + limit))

    for reader, own_overdue in zip(readers, overdue, strict=True):
        yield _with_overdue(reader, own_overdue) if own_overdue else reader.part


def _candidates_for_overdue(
    backlog: Reading,
    readers: Sequence[_Reader],
    wait_starts: Sequence[WaitStarts],
    overdue_if_since: float,
) -> dict[Needs, Candidates]:
    classes = {
        needs: WaitingItems(needs, starts.total())
        for own in wait_starts
        for needs, starts in own.items()
        if any(start <= overdue_if_since for start in starts)
    }
    if not classes:
        return {}
    rules = (reader.observation.scaled_job.triggers[backlog.id] for reader in readers)
    matchers = [[rule.matcher for rule in own] for own in rules]
    return {found.items.needs: found for found in candidates(list(classes.values()), matchers)}


def _rivals(matching: Candidates, first_choice: int, readers: Sequence[_Reader]) -> list[int]:
    """Return the other ScaledJobs that could serve the class, in the order in which they join in."""
    requirements = requirements_of(matching.items.needs)
    rivals = [
        number
        for number in matching.known + matching.guesses
        if number != first_choice
        and readers[number].free_places > 0
        and requirements not in readers[number].part.unable
    ]

    def rank(number: int) -> tuple[bool, bool]:
        # A rival that has already started a Job for the work stays first. If the order changed from
        # one poll to the next, several rivals would start a Job for the same deadline.
        reader = readers[number]
        has_job_coming = reader.unused_jobs > len(reader.part.idle_agents)
        return reader.observation.capacity.failing, not has_job_coming

    return sorted(rivals, key=rank)


def _with_overdue(reader: _Reader, overdue: Sequence[_Overdue]) -> Assignment:
    observation, part = reader.observation, reader.part
    items = sum(group.items for group in overdue)
    wanted = part.load.jobs_for(part.items + items) - part.load.jobs_for(part.items)

    # An idle agent that cannot run these builds, such as one of an older spec, must not cover them.
    unable = [
        name
        for name, can_run in part.idle_agents.items()
        if name not in part.unable_jobs
        and not all(can_run.get(group.requirements, True) for group in overdue)
    ][: reader.unused_jobs]

    # The limit is on the starting Jobs that its own work does not need. Its other work can come to
    # use those, so every Job that was created since this work became overdue counts as well.
    starting = [observed.job for observed in observation.jobs if observed.state is State.STARTING]
    expected_jobs = observation.capacity.expected_jobs
    overdue_since = min(group.since for group in overdue)
    unused_starting = min(reader.unused_jobs, len(starting) + expected_jobs)
    recent_starting = expected_jobs + sum(job.created_at >= overdue_since for job in starting)
    extra_starting = max(unused_starting, recent_starting)
    allowed = reader.unused_jobs - len(unable) + max(0, MOST_STARTING - extra_starting)
    return replace(
        part, overdue_jobs=min(wanted, allowed), unable_jobs=(*part.unable_jobs, *unable)
    )
