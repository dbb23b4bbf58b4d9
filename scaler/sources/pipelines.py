"""The readings of the pools of one Azure DevOps organization, with one credential."""

from scaler.clock import Clock
from scaler.plan.reading import Agent, PoolId, Reading
from scaler.sources.agents import Agents, Pods
from scaler.sources.clients import PoolsClient
from scaler.sources.pools import NAME
from scaler.sources.recently_finished import RecentlyFinished
from scaler.sources.shared import Caller, Fetched, Freshness, Shared
from scaler.text import counted

POOL_CHECK_SECONDS = 60


class Organization:
    def __init__(
        self, name: str, client: PoolsClient, clock: Clock, freshness: Freshness, pods: Pods | None
    ) -> None:
        self._name = name
        self._clock = clock
        self.client = client
        # A pool's id hardly ever changes, so it is checked again without holding up a caller.
        rarely = Freshness(POOL_CHECK_SECONDS, freshness.retry, max_stale=float("inf"), patience=0)
        self._ids = Shared(clock, rarely, NAME, client.find)
        self.readings = Shared(clock, freshness, NAME, self._fetch)
        self._agents = Agents(client, clock, pods) if pods else None
        self._pods = pods
        self._finished = RecentlyFinished(client, clock)

    async def find(self, pool: str | int) -> PoolId:
        return PoolId(self._name, (await self._ids.get(pool)).value[0])

    async def read(self, pool: str | int, caller: Caller | None) -> Fetched[Reading]:
        return await self.readings.get((await self._ids.get(pool)).value, caller)

    async def agents_now(self, pool: PoolId) -> list[Agent]:
        return await self._agents.now(pool.number) if self._agents else []

    @property
    def is_awaited(self) -> bool:
        return self._ids.is_awaited or self.readings.is_awaited or self._finished.is_awaited

    def sweep(self) -> None:
        if not self.readings.is_awaited:
            self._ids.sweep()
        self.readings.sweep()
        self._finished.sweep()
        if self._agents:
            self._agents.sweep()

    async def close(self) -> None:
        await self._ids.close()
        await self.readings.close()
        await self._finished.close()
        if self._agents:
            await self._agents.close()
        await self.client.close()

    async def _fetch(self, pool: tuple[int, str]) -> Reading:
        (number, name), at = pool, self._clock.now()
        waiting, running, skipped = await self.client.builds(number)
        notes = (
            (f"{counted(skipped, 'row')} of the pool's builds cannot be read",) if skipped else ()
        )
        backlog = Reading(PoolId(self._name, number), at, waiting, running, name=name, notes=notes)
        if self._pods and self._pods.needs_finished_builds(backlog):
            backlog = self._finished.add_to(backlog, number)
        return await self._agents.add_to(backlog, number) if self._agents else backlog
