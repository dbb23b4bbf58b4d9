"""Azure as the scaler's clients see it: organizations by URL, and queues by name."""

import asyncio
from collections import defaultdict, deque
from dataclasses import dataclass

from scaler.config.access import BusAccess, PipelinesAccess, Secret, SharedKey
from scaler.config.bus_trigger import Entities
from scaler.failure import ErrorKind, Failure
from scaler.sources.atom import Entity
from tests.simulation.clock import SimClock
from tests.simulation.pipelines import Organization
from tests.simulation.pools_client import PoolsClient

URL = "https://dev.azure.com/acme"
TOKEN = "made-up"
CONNECTION = "Endpoint=sb://acme.servicebus.windows.net/;SharedAccessKeyName=a;SharedAccessKey=a"
MAX_DELIVERIES = 10
"""Azure's default. After so many deliveries a message goes to the dead-letter queue."""


@dataclass(eq=False)
class Message:
    sent_at: float
    poison: bool = False
    """The worker that takes it crashes."""
    taken_at: float | None = None
    """When a worker first received it."""
    deliveries: int = 0


class Queue:
    def __init__(self, clock: SimClock) -> None:
        self._clock = clock
        self.messages: deque[Message] = deque()
        """Those that no worker has, oldest first."""
        self.locked = 0
        self.done = 0
        self.sessions: int | None = None
        """How many it lists, if it requires them."""
        self._sent = asyncio.Event()

    @property
    def waiting(self) -> int:
        return len(self.messages)

    def send(self, count: int, *, poison: bool = False) -> list[Message]:
        messages = [Message(self._clock.now(), poison) for _ in range(count)]
        self.messages += messages
        self._sent.set()
        return messages

    async def receive(self, *, lock: bool) -> Message:
        while not self.messages:
            self._sent.clear()
            await self._sent.wait()
        message = self.messages.popleft()
        message.taken_at = message.taken_at or self._clock.now()
        message.deliveries += 1
        self.locked += lock
        return message

    def abandon(self, message: Message) -> None:
        """Deliver a locked message again, ahead of all others."""
        if message.deliveries < MAX_DELIVERIES:
            self.messages.appendleft(message)
            self._sent.set()


class Azure:
    def __init__(self, clock: SimClock) -> None:
        self.organizations: dict[str, Organization] = defaultdict(lambda: Organization(clock))
        self.queues: dict[str, Queue] = defaultdict(lambda: Queue(clock))
        self.revoked: set[str] = set()
        """Shared access keys."""
        self.is_down = False
        """While this is set, no pool and no queue can be read. Agents and workers carry on."""

    def check_available(self) -> None:
        if self.is_down:
            raise Failure(ErrorKind.UNAVAILABLE, "Azure answered with HTTP 503")

    def pools(self, access: PipelinesAccess) -> PoolsClient:
        accepted = access.credential == Secret(TOKEN)
        return PoolsClient(self.organizations[access.url], self.check_available, accepted=accepted)

    def bus(self, access: BusAccess) -> "BusClient":
        return BusClient(self, access)


class BusClient:
    throttled = False

    def __init__(self, azure: Azure, access: BusAccess) -> None:
        self._check_available = azure.check_available
        self._queues = azure.queues
        self._revoked = azure.revoked
        self._credential = access.credential

    async def entities(self, asked: Entities) -> tuple[Entity, ...]:
        self._check_available()
        if isinstance(self._credential, SharedKey) and self._credential.key.value in self._revoked:
            raise Failure(ErrorKind.UNAUTHENTICATED, "Service Bus refused the credential")
        names = [asked.name] if asked.name else list(self._queues)
        queues = ((name, self._queues[name]) for name in names)
        return tuple(
            Entity(n, q.waiting + q.locked, None, q.sessions is not None) for n, q in queues
        )

    async def sessions(self, asked: Entities) -> int:
        return self._queues[asked.name or ""].sessions or 0

    async def close(self) -> None:
        """There is no connection."""
