"""Estimates how many of a ScaledJob's workers are busy, as no reading says which has a message.

Normally a worker locks its message, which stays in the queue's count, so running workers are taken to
be busy as far as there are messages for them. Under `receiveAndDelete`, a message leaves the count
when it is received. A worker that has had time to start and still leaves messages waiting must then
be busy, and the waiting messages need more Jobs.

That conclusion is wrong if nobody can receive the messages, and would start Jobs without end. So
while the count stays the same, each round of new Jobs gets twice as long before it counts as busy.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.reading import Reading
from scaler.plan.settings import TriggerSettings

_MAX_DOUBLINGS = 20
_BEFORE_FIRST_ROUND = -1
"""The round of the Jobs that already existed when the count of messages last changed."""


class Rounds(Struct, frozen=True):
    """The rounds in which Jobs were started while the count of messages stayed the same."""

    message_count: int
    round_by_job: Mapping[str, int]
    """The round of each Job, counted from 0, by the name of the Job."""


class BusyWorkers(NamedTuple):
    with_locked_message: int = 0
    """The workers whose messages are locked, and are still in the count."""
    with_deleted_message: int = 0
    """The workers whose messages have left the count, under `receiveAndDelete`."""
    rounds: Rounds | None = None
    """What to remember for the next plan, while messages wait under `receiveAndDelete`."""


def count_busy_workers(
    queues: Sequence[tuple[TriggerSettings, Reading]],
    running_for: Mapping[str, float | None],
    startup_seconds: int,
    previous: Rounds | None,
) -> BusyWorkers:
    """Return how many workers are busy.

    `running_for` says for how many seconds each Job has run, by the name of the Job. It holds None
    for a Job that is not running.
    """
    jobs_for_lockable_messages = 0
    unreceived_messages = 0
    for trigger, queue in queues:
        messages = sum(items.count for items in queue.waiting)
        jobs = trigger.load.jobs_for(messages)
        if not trigger.receive_and_delete:
            jobs_for_lockable_messages += jobs
        elif jobs:
            unreceived_messages += messages

    running_jobs = sum(seconds is not None for seconds in running_for.values())
    locking = min(jobs_for_lockable_messages, running_jobs)
    if not unreceived_messages:
        return BusyWorkers(locking)

    if previous is None or previous.message_count != unreceived_messages:
        round_by_job = dict.fromkeys(running_for, _BEFORE_FIRST_ROUND)
    else:
        round_by_job = _with_new_jobs(previous.round_by_job, running_for, startup_seconds)
    busy = sum(
        _is_busy(running_for[name], round_number, startup_seconds)
        for name, round_number in round_by_job.items()
    )
    return BusyWorkers(
        with_locked_message=locking,
        with_deleted_message=max(0, busy - locking),
        rounds=Rounds(unreceived_messages, round_by_job),
    )


def _with_new_jobs(
    round_by_job: Mapping[str, int], running_for: Mapping[str, float | None], startup_seconds: int
) -> dict[str, int]:
    """Return the round of every current Job. A new Job comes after the last round that is busy."""
    busy_rounds = [
        round_number
        for name, round_number in round_by_job.items()
        if _is_busy(running_for.get(name), round_number, startup_seconds)
    ]
    next_round = max(busy_rounds, default=_BEFORE_FIRST_ROUND) + 1
    return {name: round_by_job.get(name, next_round) for name in running_for}


def _is_busy(running_seconds: float | None, round_number: int, startup_seconds: int) -> bool:
    """Return whether a worker that leaves messages waiting has run for long enough to count as busy.

    With `startupSeconds: 5`, that takes 5 s up to round 0, 10 s in round 1 and 20 s in round 2.
    """
    if running_seconds is None:
        return False
    if round_number <= 0:
        return running_seconds >= startup_seconds
    factor: int = 2 ** min(round_number, _MAX_DOUBLINGS)
    return running_seconds >= max(startup_seconds, 1) * factor
