"""How many workers are busy. No reading says which has a message, so this is an estimate."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.reading import Reading
from scaler.plan.settings import TriggerSettings

_MOST_DOUBLINGS = 20


class Rounds(Struct, frozen=True):
    """The Jobs that have seen the same count of messages, by the round that started them."""

    count: int
    numbers: Mapping[str, int]


class BusyWorkers(NamedTuple):
    locking: int = 0
    """Their messages are locked, and still in the count."""
    receivers: int = 0
    """Their messages have left the count, under `receiveAndDelete`."""
    rounds: Rounds | None = None


def count_busy(
    queues: Sequence[tuple[TriggerSettings, Reading]],
    running_for: Mapping[str, float | None],
    startup_seconds: int,
    before: Rounds | None,
) -> BusyWorkers:
    """`running_for` has the seconds for each Job, or None for one that does not run."""
    locked = unreceived = 0
    for rule, queue in queues:
        count = sum(items.count for items in queue.waiting)
        if not rule.receive_and_delete:
            locked += rule.load.jobs_for(count)
        elif rule.load.jobs_for(count):
            unreceived += count
    locking = min(locked, sum(seconds is not None for seconds in running_for.values()))
    if not unreceived:
        return BusyWorkers(locking)

    def is_busy(name: str, number: int) -> bool:
        """A worker that leaves a message waiting is busy, unless nobody can receive that message.

        So each round of Jobs that leaves the count as it was gets twice as long as the one before.
        """
        patience = startup_seconds
        if number > 0:
            patience = max(patience, 1) << min(number, _MOST_DOUBLINGS)
        seconds = running_for.get(name)
        return seconds is not None and seconds >= patience

    if before is None or before.count != unreceived:
        numbers = dict.fromkeys(running_for, -1)
    else:
        passed = (number for name, number in before.numbers.items() if is_busy(name, number))
        newest = max(passed, default=-1) + 1
        numbers = {name: before.numbers.get(name, newest) for name in running_for}
    busy = sum(is_busy(name, number) for name, number in numbers.items())
    return BusyWorkers(locking, max(0, busy - locking), Rounds(unreceived, numbers))
