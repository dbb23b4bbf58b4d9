"""Adds a pool's recently finished builds to its reading, for the pools that need them.

A short build can be queued, run and finish between two polls, and then no reading shows it. Azure
also lists finished requests, but that reply is larger and can be slow. So it is fetched in the
background, no reading waits for it, and a failure only logs a warning.
"""

import asyncio

import structlog
from msgspec.structs import replace

from scaler.clock import Clock
from scaler.plan.reading import FinishedBuild, Reading
from scaler.recent import Recent
from scaler.sources.clients import PoolsClient
from scaler.sources.pools import NAME
from scaler.sources.shared import Freshness, Shared

COUNT = 200
"""How many finished requests are asked for."""
_FRESHNESS = Freshness(refresh=60, retry=300, max_stale=float("inf"))
_REQUESTS_AT_ONCE = 4
"""Requests that hang must leave connections for the readings on which the scaling depends."""

log = structlog.get_logger()


class RecentlyFinished:
    def __init__(self, client: PoolsClient, clock: Clock) -> None:
        self._client = client
        self._lists = Shared(clock, _FRESHNESS, NAME, self._fetch)
        self._requests = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._warnings: Recent[int, set[str]] = Recent(clock)
        """By pool, what was logged since its list was last read."""

    def add_to(self, backlog: Reading, pool: int) -> Reading:
        """Add the last list that has arrived, and start to fetch the next one if it is due."""
        builds, failure = self._lists.get_without_waiting(pool)
        warnings = self._warnings.use(pool, lambda _: set())
        if failure is None:
            warnings.clear()
        elif failure.message not in warnings:
            warnings.add(failure.message)
            log.warning("cannot read the finished builds", pool=backlog.name, why=failure.message)
        return replace(backlog, finished=builds or ())

    @property
    def is_awaited(self) -> bool:
        return self._lists.is_awaited

    def sweep(self) -> None:
        self._lists.sweep()
        self._warnings.sweep()

    async def close(self) -> None:
        await self._lists.close()

    async def _fetch(self, pool: int) -> tuple[FinishedBuild, ...]:
        async with self._requests:
            return await self._client.finished_builds(pool, COUNT)
