"""An event loop that skips ahead whenever every task waits, so that hours pass in a moment.

Nothing on it may use a socket or a thread, as it would not wait for them.
"""

import asyncio
import selectors
from collections.abc import Callable
from typing import TypeVar

from scaler.clock import Clock

START = 1_800_000_000

T = TypeVar("T")


class _Skipping(selectors.SelectSelector):
    elapsed = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise RuntimeError("every task waits for something that will never happen")
        self.elapsed += timeout
        return []


class SkippingLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._skipping = _Skipping()
        super().__init__(self._skipping)

    def time(self) -> float:
        return self._skipping.elapsed


class SimClock(Clock):
    def __init__(self, loop: SkippingLoop, ahead: float = 0) -> None:
        self.loop = loop
        self._offset = START + ahead

    def now(self) -> float:
        return self._offset + self.loop.time()

    async def request(self, delay: float, patience: float, apply: Callable[[], T]) -> T:
        """A request that takes effect after `delay`, even if its caller has given up or died."""
        if not delay:
            return apply()
        reply: asyncio.Future[T] = self.loop.create_future()

        def land() -> None:
            try:
                result = apply()
            except Exception as error:
                if not reply.done():
                    reply.set_exception(error)
            else:
                if not reply.done():
                    reply.set_result(result)

        self.loop.call_later(delay, land)
        async with self.timeout(patience):
            return await reply
