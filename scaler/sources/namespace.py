"""The readings of the entities of one Service Bus namespace, with one credential."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from scaler.clock import Clock
from scaler.config.bus_trigger import BusSource, Entities
from scaler.failure import ErrorKind, Failure
from scaler.plan.reading import QueueId, Reading, queued
from scaler.recent import Recent
from scaler.sources.atom import Entity
from scaler.sources.clients import BusClient
from scaler.sources.service_bus import NAME
from scaler.sources.sessions import SILENCE
from scaler.sources.shared import Caller, Freshness, Shared
from scaler.text import quoted

SESSIONS_SECONDS = 6
"""From the start of a reading. After this the messages serve, so that the call is still answered."""
_NOTES = 5


class Namespace:
    def __init__(self, host: str, client: BusClient, clock: Clock, freshness: Freshness) -> None:
        self._host = host
        self._clock = clock
        self.client = client
        self.readings = Shared(clock, freshness, NAME, client.entities)
        self._listings = Shared(clock, freshness, NAME, client.sessions)
        self._listers: Recent[Entities, Caller] = Recent(clock)

    async def read(self, source: BusSource, trigger: Hashable, caller: Caller | None) -> Reading:
        deadline = self._clock.now() + SESSIONS_SECONDS
        reading = await self.readings.get(source.entities, caller)
        chosen = [each for each in reading.value if not source.selects or source.selects(each.name)]
        counts = [0 if entity.closed else entity.active for entity in chosen] or [0]
        totals = {"sum": sum(counts), "max": max(counts), "avg": sum(counts) // len(counts)}
        count = totals[source.operation]
        backlog = Reading(
            QueueId(self._host, source.items, None if source.settings.shares_queue else trigger),
            reading.at,
            queued(count),
            notes=tuple(islice(_notes(chosen, source), _NOTES)),
            stale_because=reading.stale_because,
        )
        if not source.by_session:
            return backlog
        if not all(entity.requires_session for entity in chosen):
            raise Failure(
                ErrorKind.INVALID,
                f"sessionCount: {source.entities} does not require sessions; use messageCount",
            )
        return await self._by_session(replace(backlog, messages=count), source.entities, deadline)

    @property
    def is_awaited(self) -> bool:
        return self.readings.is_awaited

    def sweep(self) -> None:
        for table in (self.readings, self._listings, self._listers):
            table.sweep()

    async def close(self) -> None:
        await self.readings.close()
        await self._listings.close()
        await self.client.close()

    async def _by_session(self, backlog: Reading, asked: Entities, deadline: float) -> Reading:
        """Where the sessions are unknown, each message is taken for one. That starves nobody."""
        if backlog.messages <= 1:
            return backlog
        caller = self._listers.use(asked, lambda _: Caller())
        try:
            async with self._clock.timeout(deadline - self._clock.now()):
                listed = await self._listings.get(asked, caller)
        except (Failure, TimeoutError) as error:
            is_said = isinstance(error, Failure) and error.kind is not ErrorKind.TIMEOUT
            why = str(error) if is_said else SILENCE
            note = f"its sessions cannot be listed, so each message counts as one: {why}"
            return replace(backlog, notes=(*backlog.notes, note))
        return replace(
            backlog,
            # The list also has sessions without messages, and may be older than the first message.
            waiting=queued(min(backlog.messages, max(1, listed.value))),
            stale_because=backlog.stale_because or listed.stale_because,
        )


def _notes(chosen: Sequence[Entity], source: BusSource) -> Iterator[str]:
    if not chosen:
        yield "the regular expression matches no name"
    for entity in chosen:
        if entity.closed:
            yield f"{quoted(entity.name)} is {entity.closed}, so no worker can receive its messages"
        elif entity.requires_session and not source.by_session:
            yield (
                f"{quoted(entity.name)} requires sessions, and only one worker can work on each; "
                "set sessionCount to count those"
            )
