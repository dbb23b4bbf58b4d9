"""Follows the count of messages in a ScaledJob's queues from one reading to the next.

Service Bus gives only a count, with no identity and no time for a message. So a change in the
count is the only sign of progress, and a rise is the only sign of new messages.
"""

from collections.abc import Sequence

from msgspec import Struct

from scaler.plan.reading import Reading


class MessageCount(Struct, frozen=True, gc=False):
    """The number of messages in all the queues of one ScaledJob, and how that number has moved."""

    count: int
    read_at: float
    changed_at: float
    """The time of the first reading that showed this count."""
    fell_at: float
    """The time of the last reading that showed a lower count than the reading before it."""
    new_messages: int = 0
    """How far the count has risen since the ScaledJob's newest Job was created."""


def follow_message_count(
    previous: MessageCount | None, queues: Sequence[Reading], *, has_new_job: bool
) -> MessageCount | None:
    """Return the count after these readings.

    Return None while there is no reading, so that no conclusion outlasts an outage.
    """
    if not queues:
        return None

    count = sum(_messages_in(queue) for queue in queues)
    read_at = max(queue.at for queue in queues)
    if previous is None:
        return MessageCount(count, read_at, changed_at=read_at, fell_at=read_at)

    changed_at = previous.changed_at if count == previous.count else read_at
    fell_at = read_at if count < previous.count else previous.fell_at
    new_messages = 0 if has_new_job else previous.new_messages
    new_messages += max(0, count - previous.count)
    return MessageCount(count, read_at, changed_at, fell_at, min(count, new_messages))


def _messages_in(queue: Reading) -> int:
    # Where the items are sessions, the messages in them show progress that the sessions do not.
    if queue.messages:
        return queue.messages
    return sum(items.count for items in queue.waiting)
