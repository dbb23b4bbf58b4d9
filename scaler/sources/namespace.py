"""This module builds the readings of the queues in one Service Bus namespace, for one credential.

A trigger names one queue or subscription, or selects several with a regular expression. Its items
are normally the active messages. With `sessionCount` they are the sessions, because only one worker
at a time can work on a session.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from scaler.clock import Clock
from scaler.config.bus_trigger import BusSource, Entities
from scaler.expiring_cache import ExpiringCache
from scaler.failure import ErrorKind, Failure
from scaler.plan.reading import QueueId, Reading, queued
from scaler.sources.atom import Entity
from scaler.sources.clients import BusClient
from scaler.sources.service_bus import SERVICE_NAME
from scaler.sources.sessions import AMQP_TIMEOUT_MESSAGE
from scaler.sources.shared import Caller, Freshness, SharedFetcher
from scaler.text import quoted

SESSIONS_SECONDS = 6
"""How long after its start a reading stops waiting for the list of sessions. The reading then
counts messages, so that KEDA still gets an answer in time."""
_MAX_NOTES = 5


class Namespace:
    def __init__(self, host: str, client: BusClient, clock: Clock, freshness: Freshness) -> None:
        self._host = host
        self._clock = clock
        self.client = client
        self.readings = SharedFetcher(clock, freshness, SERVICE_NAME, client.entities)
        self._session_counts = SharedFetcher(clock, freshness, SERVICE_NAME, client.sessions)
        self._session_callers: ExpiringCache[Entities, Caller] = ExpiringCache(clock)

    async def read(self, source: BusSource, trigger: Hashable, caller: Caller | None) -> Reading:
        """Return the reading for one trigger, or raise Failure."""
        sessions_deadline = self._clock.now() + SESSIONS_SECONDS
        fetched = await self.readings.get(source.entities, caller)
        entities = _selected_entities(fetched.value, source)
        message_count = _count_messages(entities, source.operation)

        # Triggers that share a queue get the same id, so that they divide its items among them.
        only_for_trigger = None if source.settings.shares_queue else trigger
        reading = Reading(
            QueueId(self._host, source.items, only_for_trigger),
            fetched.at,
            queued(message_count),
            notes=tuple(islice(_notes(entities, source), _MAX_NOTES)),
            stale_because=fetched.stale_because,
        )
        if not source.by_session:
            return reading

        if not all(entity.requires_session for entity in entities):
            raise Failure(
                ErrorKind.INVALID,
                f"sessionCount: {source.entities} does not require sessions; use messageCount",
            )
        reading = replace(reading, messages=message_count)
        return await self._with_sessions_as_items(reading, source.entities, sessions_deadline)

    @property
    def keeps_late_reply(self) -> bool:
        """Whether a trigger may still come back for a reply that it did not get in time."""
        return self.readings.keeps_late_reply

    def sweep(self) -> None:
        self.readings.sweep()
        self._session_counts.sweep()
        self._session_callers.remove_unused()

    async def close(self) -> None:
        await self.readings.close()
        await self._session_counts.close()
        await self.client.close()

    async def _with_sessions_as_items(
        self, reading: Reading, requested: Entities, deadline: float
    ) -> Reading:
        """Return the reading with one item for each session, in place of one for each message."""
        # No message means no session to work on, and one message means one. A list adds nothing.
        if reading.messages <= 1:
            return reading

        caller = self._session_callers.get_or_create(requested, lambda _: Caller())
        try:
            async with self._clock.timeout(deadline - self._clock.now()):
                fetched = await self._session_counts.get(requested, caller)
        except TimeoutError:
            return _with_sessions_unknown(reading, AMQP_TIMEOUT_MESSAGE)
        except Failure as failure:
            if failure.kind is ErrorKind.TIMEOUT:
                return _with_sessions_unknown(reading, AMQP_TIMEOUT_MESSAGE)
            return _with_sessions_unknown(reading, failure.message)

        # The list may be older than the first message, so count at least one session. The list also
        # has sessions without messages, so count no more sessions than there are messages.
        session_count = min(reading.messages, max(1, fetched.value))
        return replace(
            reading,
            waiting=queued(session_count),
            stale_because=reading.stale_because or fetched.stale_because,
        )


def _with_sessions_unknown(reading: Reading, error: str) -> Reading:
    """Return the reading with a note that each message counts as a session.

    That may start too many workers, but it never leaves a session without one.
    """
    note = f"its sessions cannot be listed, so each message counts as one: {error}"
    return replace(reading, notes=(*reading.notes, note))


def _selected_entities(entities: Sequence[Entity], source: BusSource) -> Sequence[Entity]:
    """Return the entities whose names match the trigger's regular expression, if it has one."""
    if source.selects is None:
        return entities
    return [entity for entity in entities if source.selects(entity.name)]


def _count_messages(entities: Sequence[Entity], operation: str) -> int:
    """Combine the message counts as the trigger's `operation` says.

    Counts of 2 and 5 give 7 for "sum", 5 for "max" and 3 for "avg", which rounds down. An entity
    that workers cannot receive from counts as 0.
    """
    counts = [0 if entity.blocking_status else entity.active_messages for entity in entities]
    if not counts:
        return 0
    if operation == "max":
        return max(counts)
    if operation == "avg":
        return sum(counts) // len(counts)
    return sum(counts)


def _notes(entities: Sequence[Entity], source: BusSource) -> Iterator[str]:
    """Yield the reasons why the count may not be what the user expects."""
    if not entities:
        yield "the regular expression matches no name"
    for entity in entities:
        if entity.blocking_status:
            yield (
                f"{quoted(entity.name)} is {entity.blocking_status}, so no worker can receive its "
                "messages"
            )
        elif entity.requires_session and not source.by_session:
            yield (
                f"{quoted(entity.name)} requires sessions, and only one worker can work on each "
                "session; set sessionCount to count sessions instead of messages"
            )
