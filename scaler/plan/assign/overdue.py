"""Moves work on when the ScaledJob that has it takes too long, whatever the cause.

A build that has waited for one start deadline is counted by the next ScaledJob that can run it too,
and after two deadlines by a third. The first ScaledJob keeps the build, and Azure gives it to
whichever agent is online first. So a wrong choice costs one deadline and a spare Job.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from matchers import Needs
from scaler.plan.assign.backlogs import Assigned, readers_by_cost
from scaler.plan.assign.hand_out import Candidates, candidates
from scaler.plan.assign.stopwatch import WaitTimes
from scaler.plan.assign.wait_times import time_builds
from scaler.plan.backlog import Backlog, BacklogId, ItemClass, PoolId, Requirements, requirements_of
from scaler.plan.fleet import Key
from scaler.plan.memory import Memory
from scaler.plan.observe import Observation
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import State

MOST_STARTING = 5
"""Without this limit, a burst of 200 builds on slow nodes would start 400 Jobs."""


class _Reader(NamedTuple):
    """A ScaledJob that reads the backlog, with the Jobs that its own work does not need."""

    observation: Observation
    part: Assigned
    unused_jobs: int
    free_places: int


class _Overdue(NamedTuple):
    """Items of one class that a ScaledJob counts, although another one was given them."""

    requirements: Requirements
    items: int
    since: float


def add_overdue(
    snapshot: Snapshot,
    observations: Sequence[Observation],
    assigned: Mapping[Key, tuple[Assigned, ...]],
    memory: Memory,
) -> tuple[dict[Key, tuple[Assigned, ...]], dict[BacklogId, WaitTimes]]:
    """Return the assignments with the Jobs for overdue work, and the wait times to remember."""
    assigned = dict(assigned)
    wait_times: dict[BacklogId, WaitTimes] = {}
    for backlog_id, observed_readers in readers_by_cost(snapshot, observations).items():
        if len(observed_readers) < 2:
            continue
        backlog = snapshot.backlogs[backlog_id]
        readers = [_reader(each, assigned[each.fleet.key], backlog_id) for each in observed_readers]

        if isinstance(backlog_id, PoolId):
            parts = [reader.part for reader in readers]
            timed = time_builds(snapshot, backlog, parts, memory.of_pool(backlog_id).wait_times)
            wait_times[backlog_id] = timed.remembered
            counts_from = timed.running
        else:
            counts_from = [{Needs(): _message_times(reader)} for reader in readers]

        new_parts = _move_on(snapshot, backlog, readers, counts_from)
        for reader, part in zip(readers, new_parts, strict=True):
            key = reader.observation.fleet.key
            assigned[key] = tuple(part if old is reader.part else old for old in assigned[key])
    return assigned, wait_times


def _reader(observation: Observation, parts: Sequence[Assigned], backlog_id: BacklogId) -> _Reader:
    needed = observation.workers.receivers + sum(part.jobs_needed for part in parts)
    unable = {name for part in parts for name in part.unable_jobs}
    usable = observation.room.promised + sum(
        job.state in (State.STARTING, State.IDLE, State.BUSY) and job.job.name not in unable
        for job in observation.jobs
    )
    part = next(part for part in parts if part.backlog == backlog_id)
    free_places = usable + observation.room.jobs - needed
    return _Reader(observation, part, max(0, usable - needed), free_places)


def _message_times(reader: _Reader) -> list[float]:
    """A message has no time of its own, so it has waited since the Job for it was created."""
    starting = (each.job for each in reader.observation.jobs if each.state is State.STARTING)
    per_job = reader.part.load.items_per_job
    since = [job.created_at for job in starting for _ in range(per_job)]
    return since[: reader.part.waiting]


def _move_on(
    snapshot: Snapshot,
    backlog: Backlog,
    readers: Sequence[_Reader],
    counts_from: Sequence[Mapping[Needs, Sequence[float]]],
) -> Iterator[Assigned]:
    """`counts_from` has, for each reader and class, the times from which its items have waited."""
    deadline = snapshot.policy.start_deadline
    matching = _candidates_for_overdue(backlog, readers, counts_from, backlog.at - deadline)

    overdue: list[list[_Overdue]] = [[] for _ in readers]
    for holder, classes in enumerate(counts_from):
        for needs in classes.keys() & matching.keys():
            # The first rival joins in after one deadline, the second after two, and so on.
            for deadlines, rival in enumerate(_rivals(matching[needs], holder, readers), start=1):
                due_times = (start + deadlines * deadline for start in classes[needs])
                passed = [due_at for due_at in due_times if due_at <= backlog.at]
                if not passed:
                    break
                overdue[rival].append(_Overdue(requirements_of(needs), len(passed), min(passed)))

    for reader, classes, own_overdue in zip(readers, counts_from, overdue, strict=True):
        waits = (backlog.at - start for starts in classes.values() for start in starts)
        next_deadlines = (backlog.at + deadline - wait % deadline for wait in waits)
        part = _with_overdue(reader, own_overdue) if own_overdue else reader.part
        yield replace(part, next_overdue_at=min(next_deadlines, default=None))


def _candidates_for_overdue(
    backlog: Backlog,
    readers: Sequence[_Reader],
    counts_from: Sequence[Mapping[Needs, Sequence[float]]],
    overdue_if_since: float,
) -> dict[Needs, Candidates]:
    classes = {
        needs: ItemClass(needs, len(since))
        for own in counts_from
        for needs, since in own.items()
        if any(start <= overdue_if_since for start in since)
    }
    if not classes:
        return {}
    rules = (reader.observation.fleet.rules[backlog.id] for reader in readers)
    matchers = [[rule.matcher for rule in own] for own in rules]
    return {found.items.needs: found for found in candidates(list(classes.values()), matchers)}


def _rivals(matching: Candidates, holder: int, readers: Sequence[_Reader]) -> list[int]:
    """Return the other ScaledJobs that could serve the class, in the order in which they join in."""
    requirements = requirements_of(matching.items.needs)
    rivals = [
        number
        for number in matching.known + matching.guesses
        if number != holder
        and readers[number].free_places > 0
        and requirements not in readers[number].part.unable
    ]

    def rank(number: int) -> tuple[bool, bool]:
        # One that already has a Job to spare comes first, or each poll could pick another rival.
        reader = readers[number]
        has_job_coming = reader.unused_jobs > len(reader.part.idle_agents)
        return reader.observation.room.failing, not has_job_coming

    return sorted(rivals, key=rank)


def _with_overdue(reader: _Reader, overdue: Sequence[_Overdue]) -> Assigned:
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

    # Azure gives the oldest build to any new agent, so every Job that was created since the work
    # became overdue counts towards the limit.
    overdue_since = min(group.since for group in overdue)
    starting = observation.room.promised + sum(
        observed.state is State.STARTING and observed.job.created_at >= overdue_since
        for observed in observation.jobs
    )
    allowed = reader.unused_jobs - len(unable) + max(0, MOST_STARTING - starting)
    return replace(
        part, overdue_jobs=min(wanted, allowed), unable_jobs=(*part.unable_jobs, *unable)
    )
