"""Simulates Azure for the scaler and for the pods, without any HTTP.

`Azure` holds the Azure DevOps organizations and the Service Bus queues, and gives the scaler the
clients with which it reads them. The queues are defined here, and an organization in `pipelines.py`.
"""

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
"""The only personal access token that the organizations accept."""
CONNECTION = "Endpoint=sb://acme.servicebus.windows.net/;SharedAccessKeyName=a;SharedAccessKey=a"
MAX_DELIVERIES = 10
"""After this many deliveries a message goes to the dead-letter queue. This is Azure's default."""


@dataclass(eq=False)
class Message:
    sent_at: float
    poison: bool = False
    """Whether the message crashes every worker that receives it."""
    taken_at: float | None = None
    """When a worker first received the message."""
    deliveries: int = 0


class Queue:
    """A Service Bus queue."""

    def __init__(self, clock: SimClock) -> None:
        self._clock = clock
        self.messages: deque[Message] = deque()
        """The messages that wait for a worker, in the order of their delivery."""
        self.locked = 0
        """How many messages workers have locked. Azure still counts these as active."""
        self.done = 0
        """How many messages workers have completed."""
        self.sessions: int | None = None
        """How many sessions the queue lists, or None if the queue does not require sessions."""
        self._message_arrived = asyncio.Event()

    @property
    def waiting(self) -> int:
        return len(self.messages)

    def send(self, count: int, *, poison: bool = False) -> list[Message]:
        messages = [Message(self._clock.now(), poison) for _ in range(count)]
        self.messages += messages
        self._message_arrived.set()
        return messages

    async def receive(self, *, lock: bool) -> Message:
        """Wait for the next message. Without `lock`, the message leaves the queue for good."""
        while not self.messages:
            self._message_arrived.clear()
            await self._message_arrived.wait()
        message = self.messages.popleft()
        if message.taken_at is None:
            message.taken_at = self._clock.now()
        message.deliveries += 1
        if lock:
            self.locked += 1
        return message

    def abandon(self, message: Message) -> None:
        """Put a locked message back at the front of the queue, unless it has no deliveries left."""
        if message.deliveries < MAX_DELIVERIES:
            self.messages.appendleft(message)
            self._message_arrived.set()


class Azure:
    def __init__(self, clock: SimClock) -> None:
        self.organizations: dict[str, Organization] = defaultdict(lambda: Organization(clock))
        """The organizations by URL. An organization is created when it is first used."""
        self.queues: dict[str, Queue] = defaultdict(lambda: Queue(clock))
        """The queues by name. A queue is created when it is first used."""
        self.revoked: set[str] = set()
        """The shared access keys that Service Bus refuses."""
        self.is_down = False
        """While this is set, no pool and no queue can be read. Agents and workers carry on."""

    def check_available(self) -> None:
        """Raise a Failure if Azure is down."""
        if self.is_down:
            raise Failure(ErrorKind.UNAVAILABLE, "Azure answered with HTTP 503")

    def pools(self, access: PipelinesAccess) -> PoolsClient:
        accepted = access.credential == Secret(TOKEN)
        return PoolsClient(self.organizations[access.url], self.check_available, accepted=accepted)

    def bus(self, access: BusAccess) -> "BusClient":
        return BusClient(self, access)


class BusClient:
    """Reads the simulated queues for the scaler, in place of the Service Bus client."""

    throttled = False

    def __init__(self, azure: Azure, access: BusAccess) -> None:
        self._check_available = azure.check_available
        self._queues = azure.queues
        self._revoked_keys = azure.revoked
        self._credential = access.credential

    async def entities(self, asked: Entities) -> tuple[Entity, ...]:
        """Return the named queue, or all queues if no name is given."""
        self._check_available()
        credential = self._credential
        if isinstance(credential, SharedKey) and credential.key.value in self._revoked_keys:
            raise Failure(ErrorKind.UNAUTHENTICATED, "Service Bus refused the credential")
        names = [asked.name] if asked.name else list(self._queues)
        return tuple(self._entity(name) for name in names)

    async def sessions(self, asked: Entities) -> int:
        return self._queues[asked.name or ""].sessions or 0

    async def close(self) -> None:
        """Do nothing, because there is no connection to close."""

    def _entity(self, name: str) -> Entity:
        queue = self._queues[name]
        return Entity(
            name=name,
            active_messages=queue.waiting + queue.locked,
            blocking_status=None,
            requires_session=queue.sessions is not None,
        )
