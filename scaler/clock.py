"""Time as a dependency, so that waits and time-outs can run on a virtual clock."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager


class Clock:
    """Seconds since the epoch that never step, so they serve for ages and for timestamps alike."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset

    def shift(self, seconds: float) -> None:
        """Only at the start, before any time has been kept."""
        self._offset += seconds

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def timeout(self, seconds: float) -> AbstractAsyncContextManager[object]:
        return asyncio.timeout(seconds)
