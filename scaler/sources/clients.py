"""The requests that are made of Azure. The network answers them, or the simulator."""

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
from scaler.sources.service_bus import Bus
from scaler.sources.upstream import Traffic


class Client(Protocol):
    @property
    def throttled(self) -> bool: ...

    async def close(self) -> None: ...


class PoolsClient(Client, Protocol):
    async def find(self, pool: str | int) -> tuple[int, str]: ...

    async def builds(self, pool: int) -> Builds: ...

    async def finished_builds(self, pool: int, count: int) -> tuple[FinishedBuild, ...]: ...

    async def agents(self, pool: int, *, with_builds: bool) -> tuple[Agent, ...]:
        """Without their `host`. Only `with_builds` do they say whether they are `busy`."""

    async def agent(self, pool: int, agent: int) -> Agent | None:
        """In full, or None if it is gone."""

    async def set_enabled(self, pool: int, agent: int, *, enabled: bool) -> None: ...

    async def add_placeholder(self, pool: int, placeholder: Placeholder) -> None: ...

    async def delete(self, pool: int, agent: int) -> None: ...


class BusClient(Client, Protocol):
    async def entities(self, asked: Entities) -> tuple[Entity, ...]: ...

    async def sessions(self, asked: Entities) -> int: ...


class Clients(Protocol):
    def pools(self, access: PipelinesAccess) -> PoolsClient: ...

    def bus(self, access: BusAccess) -> BusClient: ...


class Network:
    def __init__(self, clock: Clock, traffic: Traffic) -> None:
        self._parts = (
            clock,
            traffic,
            ssl.create_default_context(),
            asyncio.Semaphore(LARGE_AT_ONCE),
        )

    def pools(self, access: PipelinesAccess) -> Pools:
        return Pools(access, *self._parts)

    def bus(self, access: BusAccess) -> Bus:
        return Bus(access, *self._parts)
