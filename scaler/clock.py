"""The scaler's source of time.

Code that needs the time, a pause or a timeout gets it from a `Clock` that is passed in. Tests and
replays pass in a fake clock, on which an hour goes by without any real waiting.
"""

import asyncio
import time
from contextlib import AbstractAsyncContextManager


class Clock:
    """Tells the time in seconds since the Unix epoch.

    The system time is read once, and from then on the monotonic clock moves the time forward. The
    time therefore does not jump when the system time is changed, and the same value serves both as
    a timestamp and for measuring how old something is.
    """

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset

    def shift(self, seconds: float) -> None:
        """Move the clock forward, or back if `seconds` is negative.

        Call this only at startup. A timestamp that was taken earlier would be wrong afterwards.
        """
        self._offset += seconds

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def timeout(self, seconds: float) -> AbstractAsyncContextManager[object]:
        """Return a context manager that raises TimeoutError if its block takes too long."""
        return asyncio.timeout(seconds)
