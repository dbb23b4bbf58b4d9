"""This module adds a pool's recently finished builds to its reading, for the pools that need them.

A short build can be queued, run and finish between two polls, and then no reading shows it. Azure
also lists finished builds, but that reply is larger and can be slow. So the list is fetched in the
background, no reading waits for it, and a failure only logs a warning.
"""

import asyncio
import math

import structlog
from msgspec.structs import replace

from scaler.clock import Clock
from scaler.expiring_cache import ExpiringCache
from scaler.plan.reading import FinishedBuild, Reading
from scaler.sources.clients import PoolsClient
from scaler.sources.pools import SERVICE_NAME
from scaler.sources.shared import Freshness, SharedFetcher

FINISHED_BUILD_COUNT = 200
"""How many finished builds the scaler asks for."""
_FRESHNESS = Freshness(refresh_seconds=60, retry_seconds=300, max_stale_seconds=math.inf)
_REQUESTS_AT_ONCE = 4
"""If these requests hang, connections must remain for the readings on which the scaling depends."""

log = structlog.get_logger()


class RecentlyFinished:
    def __init__(self, client: PoolsClient, clock: Clock) -> None:
        self._client = client
        self._lists = SharedFetcher(clock, _FRESHNESS, SERVICE_NAME, self._fetch)
        self._request_limit = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._logged_errors: ExpiringCache[int, set[str]] = ExpiringCache(clock)
        """For each pool id, the errors that were logged since the pool's list was last read."""

    def add_to(self, reading: Reading, pool_id: int) -> Reading:
        """Return the reading with the last list that has arrived. Fetch the next list if it is due."""
        builds, failure = self._lists.get_without_waiting(pool_id)
        logged_errors = self._logged_errors.get_or_create(pool_id, lambda _: set())
        if failure is None:
            logged_errors.clear()
        elif failure.message not in logged_errors:
            logged_errors.add(failure.message)
            log.warning("cannot read the finished builds", pool=reading.name, why=failure.message)
        return replace(reading, finished=builds or ())

    @property
    def keeps_late_reply(self) -> bool:
        """Whether a list that was fetched in the background is kept for a later reading."""
        return self._lists.keeps_late_reply

    def sweep(self) -> None:
        self._lists.sweep()
        self._logged_errors.remove_unused()

    async def close(self) -> None:
        await self._lists.close()

    async def _fetch(self, pool_id: int) -> tuple[FinishedBuild, ...]:
        async with self._request_limit:
            return await self._client.finished_builds(pool_id, FINISHED_BUILD_COUNT)
