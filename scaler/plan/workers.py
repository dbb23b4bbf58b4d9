"""The need of a ScaledJob's Service Bus triggers. No reading says which worker has a message."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.fleet import Fleet, Job
from scaler.plan.sizing import jobs_for

_MOST_DOUBLINGS = 20


class Rounds(Struct, frozen=True):
    """The Jobs that have seen the same count of messages, by the round that started them."""

    count: int
    numbers: Mapping[str, int]


class Workers(NamedTuple):
    need: int
    busy: int
    in_progress: int
    waiting: int
    rounds: Rounds | None


def size_workers(fleet: Fleet, before: Rounds | None, now: float) -> Workers:
    if not fleet.queues:
        return Workers(0, 0, 0, 0, None)
    locked = [queue for queue in fleet.queues if not queue.rule.receive_and_delete]
    removed = [queue for queue in fleet.queues if queue.rule.receive_and_delete]
    need = busy = in_progress = waiting = 0
    if locked:
        read_at = max(queue.read_at for queue in locked)
        done = sum(job.succeeded and (job.finished_at or 0) > read_at for job in fleet.finished)
        need = max(0, sum(jobs_for(q.messages.count, q.rule.load) for q in locked) - done)
        busy = min(need, sum(job.running_since is not None for job in fleet.jobs))
        items = max(0, sum(queue.messages.count for queue in locked) - done)
        in_progress = min(items, busy)
        waiting = items - in_progress
    unreceived = sum(queue.messages.count for queue in removed)
    rounds = None
    if more := sum(jobs_for(queue.messages.count, queue.rule.load) for queue in removed):
        rounds = _rounds(fleet, before, unreceived, now)
        # The busy Jobs include those that hold locked messages.
        extra = max(0, sum(_is_busy(job, fleet, rounds, now) for job in fleet.jobs) - busy)
        need, busy, in_progress = need + extra + more, busy + extra, in_progress + extra
    return Workers(need, busy, in_progress, waiting + unreceived, rounds)


def _rounds(fleet: Fleet, before: Rounds | None, count: int, now: float) -> Rounds:
    if before is None or before.count != count:
        return Rounds(count, {job.name: -1 for job in fleet.jobs})
    known = before.numbers
    passed = (
        known[job.name]
        for job in fleet.jobs
        if job.name in known and _is_busy(job, fleet, before, now)
    )
    number = max(passed, default=-1) + 1
    return Rounds(count, {job.name: known.get(job.name, number) for job in fleet.jobs})


def _is_busy(job: Job, fleet: Fleet, rounds: Rounds, now: float) -> bool:
    """A running worker that leaves a message waiting is busy, unless nobody can receive it."""
    patience, number = fleet.rule.startup_seconds, rounds.numbers[job.name]
    if number > 0:
        patience = max(patience, 1) << min(number, _MOST_DOUBLINGS)
    return job.running_since is not None and now - job.running_since >= patience
