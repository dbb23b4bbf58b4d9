import asyncio
import contextlib
import time

from scaler.clock import Clock


class FakeClock(Clock):
    """Stands still until a test moves it. Sockets and threads still run in real time."""

    def __init__(self, start=None):
        self.time = float(int(time.time())) if start is None else start
        self._timers = {}

    def now(self):
        return self.time

    async def sleep(self, seconds):
        woken = asyncio.Event()
        with self._timer(seconds, woken.set):
            await woken.wait()

    @contextlib.asynccontextmanager
    async def timeout(self, seconds):
        async with asyncio.timeout(None) as limit:
            with self._timer(seconds, lambda: limit.reschedule(0)):
                yield

    async def advance(self, seconds):
        end = self.time + seconds
        while self._timers and (due := min(self._timers.values())) <= end:
            self.time = max(self.time, due)
            fire = next(fire for fire, at in self._timers.items() if at == due)
            del self._timers[fire]
            fire()
            for _ in range(10):
                await asyncio.sleep(0)
        self.time = end

    @contextlib.contextmanager
    def _timer(self, seconds, fire):
        if seconds <= 0:
            fire()
        else:
            self._timers[fire] = self.time + seconds
        try:
            yield
        finally:
            self._timers.pop(fire, None)
