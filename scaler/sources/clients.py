"""This module lists the requests that the scaler makes to Azure, as protocols.

`AzureClients` creates the real clients. The simulator in the tests implements the same protocols without
a network. Every request raises Failure if it does not succeed.
"""

import asyncio
import ssl
from typing import Protocol

from scaler.clock import Clock
from scaler.config.access import BusAccess, PipelinesAccess
from scaler.config.bus_trigger import Entities
from scaler.plan.reading import Agent, FinishedBuild
from scaler.plan.registrations import Placeholder
from scaler.sources.atom import Entity
from scaler.sources.bodies import LARGE_AT_ONCE
from scaler.sources.job_requests import Builds
from scaler.sources.pools import Pools
from scaler.sources.service_bus import ServiceBusHttpClient
from scaler.sources.upstream import RequestMetrics


class Client(Protocol):
    @property
    def throttled(self) -> bool:
        """Whether a Retry-After from Azure is still in force."""

    async def close(self) -> None: ...


class PoolsClient(Client, Protocol):
    """The requests to one Azure DevOps organization. A numeric `pool` or `agent` is an id."""

    async def find(self, pool: str | int) -> tuple[int, str]:
        """Return the id and the name of the pool that has this name or id."""

    async def builds(self, pool: int) -> Builds:
        """Return the builds that are waiting or running."""

    async def finished_builds(self, pool: int, count: int) -> tuple[FinishedBuild, ...]:
        """Return up to `count` of the most recently finished builds."""

    async def agents(self, pool: int, *, with_builds: bool) -> tuple[Agent, ...]:
        """Return all agents, without their `host`. `busy` is filled in only if `with_builds`."""

    async def agent(self, pool: int, agent: int) -> Agent | None:
        """Return one agent with its `host` and `busy`, or None if the agent is gone."""

    async def set_enabled(self, pool: int, agent: int, *, enabled: bool) -> None:
        """Enable or disable an agent. Azure gives no builds to a disabled agent."""

    async def add_placeholder(self, pool: int, placeholder: Placeholder) -> None:
        """Register an offline agent with the placeholder's name and capabilities."""

    async def delete(self, pool: int, agent: int) -> None:
        """Delete an agent's registration, if it still exists."""


class BusClient(Client, Protocol):
    """The requests to one Service Bus namespace."""

    async def entities(self, requested: Entities, /) -> tuple[Entity, ...]:
        """Return the requested queues or subscriptions, with their message counts."""

    async def sessions(self, requested: Entities, /) -> int:
        """Return the number of sessions in one queue or subscription."""


class Clients(Protocol):
    """Creates a client for an address and a credential."""

    def pools(self, access: PipelinesAccess) -> PoolsClient: ...

    def bus(self, access: BusAccess) -> BusClient: ...


class AzureClients:
    """Creates the clients that talk to the real Azure."""

    def __init__(self, clock: Clock, traffic: RequestMetrics) -> None:
        self._clock = clock
        self._traffic = traffic
        self._tls = ssl.create_default_context()
        self._large_bodies = asyncio.Semaphore(LARGE_AT_ONCE)

    def pools(self, access: PipelinesAccess) -> Pools:
        return Pools(access, self._clock, self._traffic, self._tls, self._large_bodies)

    def bus(self, access: BusAccess) -> ServiceBusHttpClient:
        return ServiceBusHttpClient(
            access, self._clock, self._traffic, self._tls, self._large_bodies
        )
