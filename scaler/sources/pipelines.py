"""This module builds the readings of the pools in one Azure DevOps organization, for one credential.

A reading starts with the pool's waiting and running builds. If the scaler has access to the
cluster, the pool's recently finished builds and online agents are added where they are needed.
"""

import math

from scaler.clock import Clock
from scaler.plan.reading import Agent, PoolId, Reading
from scaler.sources.agents import AgentLister, Pods
from scaler.sources.clients import PoolsClient
from scaler.sources.pools import SERVICE_NAME
from scaler.sources.recently_finished import RecentlyFinished
from scaler.sources.shared import Caller, Fetched, Freshness, SharedFetcher
from scaler.text import counted

_POOL_CHECK_SECONDS = 60
"""How often the scaler checks that a pool still exists and has the same id."""


class Organization:
    def __init__(
        self, name: str, client: PoolsClient, clock: Clock, freshness: Freshness, pods: Pods | None
    ) -> None:
        self._name = name
        self._clock = clock
        self._pods = pods
        self.client = client
        # A pool's id hardly ever changes, so callers use the known id while it is checked again.
        id_freshness = Freshness(
            refresh_seconds=_POOL_CHECK_SECONDS,
            retry_seconds=freshness.retry_seconds,
            max_stale_seconds=math.inf,
            patience_seconds=0,
        )
        self._ids_and_names = SharedFetcher(clock, id_freshness, SERVICE_NAME, client.find)
        self.readings = SharedFetcher(clock, freshness, SERVICE_NAME, self._fetch_reading)
        self._agent_lister = AgentLister(client, clock, pods) if pods else None
        self._recently_finished = RecentlyFinished(client, clock)

    async def find(self, pool: str | int) -> PoolId:
        """Return the id of the pool that has this name or number, or raise Failure."""
        fetched = await self._ids_and_names.get(pool)
        pool_id, _ = fetched.value
        return PoolId(self._name, pool_id)

    async def read(self, pool: str | int, caller: Caller | None) -> Fetched[Reading]:
        """Return the reading of the pool that has this name or number, or raise Failure."""
        id_and_name = await self._ids_and_names.get(pool)
        return await self.readings.get(id_and_name.value, caller)

    async def list_agents_now(self, pool: PoolId) -> list[Agent]:
        """Return a fresh list of the pool's active agents, to check before a Job is removed."""
        if self._agent_lister is None:
            return []
        return await self._agent_lister.list_for_removal(pool.number)

    @property
    def keeps_late_reply(self) -> bool:
        """Whether a trigger may still come back for a reply that it did not get in time."""
        return (
            self._ids_and_names.keeps_late_reply
            or self.readings.keeps_late_reply
            or self._recently_finished.keeps_late_reply
        )

    def sweep(self) -> None:
        # A trigger that comes back for a late reading needs the pool's id first.
        if not self.readings.keeps_late_reply:
            self._ids_and_names.sweep()
        self.readings.sweep()
        self._recently_finished.sweep()
        if self._agent_lister:
            self._agent_lister.sweep()

    async def close(self) -> None:
        await self._ids_and_names.close()
        await self.readings.close()
        await self._recently_finished.close()
        if self._agent_lister:
            await self._agent_lister.close()
        await self.client.close()

    async def _fetch_reading(self, id_and_name: tuple[int, str]) -> Reading:
        pool_id, pool_name = id_and_name
        requested_at = self._clock.now()
        builds = await self.client.builds(pool_id)

        notes = []
        if builds.skipped:
            notes.append(f"{counted(builds.skipped, 'row')} of the pool's builds cannot be read")
        reading = Reading(
            PoolId(self._name, pool_id),
            requested_at,
            builds.waiting,
            builds.running,
            name=pool_name,
            notes=tuple(notes),
        )

        if self._pods and self._pods.needs_finished_builds(reading):
            reading = self._recently_finished.add_to(reading, pool_id)
        if self._agent_lister:
            reading = await self._agent_lister.add_to(reading, pool_id)
        return reading
