"""A fake clock for tests that use real sockets.

The simulation's clock skips ahead whenever all tasks wait, which would time out every real request.
This clock stands still until a test calls `advance`, while sockets and threads run in real time.
"""

import asyncio
import contextlib
import time

from scaler.clock import Clock

_LOOP_TURNS_AFTER_TIMER = 10


class FakeClock(Clock):
    def __init__(self, start=None):
        self.time = float(int(time.time())) if start is None else start
        """The current time. Setting it directly fires no timers."""
        self._due_times = {}
        """When each timer is due, by the timer's callback."""

    def now(self):
        return self.time

    async def sleep(self, seconds):
        woken = asyncio.Event()
        with self._timer(seconds, woken.set):
            await woken.wait()

    @contextlib.asynccontextmanager
    async def timeout(self, seconds):
        async with asyncio.timeout(None) as real_timeout:
            # A deadline of 0 lies in the past, so the real timeout expires at once.
            with self._timer(seconds, lambda: real_timeout.reschedule(0)):
                yield

    async def advance(self, seconds):
        """Move the time forward, and fire the timers that become due, earliest first."""
        end = self.time + seconds
        while self._due_times:
            callback = min(self._due_times, key=self._due_times.get)
            if self._due_times[callback] > end:
                break
            due_at = self._due_times.pop(callback)
            self.time = max(self.time, due_at)
            callback()
            # Let the woken task run, because it may set another timer that is due before the end.
            for _ in range(_LOOP_TURNS_AFTER_TIMER):
                await asyncio.sleep(0)
        self.time = end

    @contextlib.contextmanager
    def _timer(self, seconds, callback):
        """Call `callback` after `seconds`, unless the block has been left by then."""
        if seconds <= 0:
            callback()
        else:
            self._due_times[callback] = self.time + seconds
        try:
            yield
        finally:
            self._due_times.pop(callback, None)
