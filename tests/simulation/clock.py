"""Lets hours of simulated time pass in a moment.

Whenever every task waits, `SkippingLoop` jumps to the next timer instead of sleeping. Code on this
event loop must not use a socket or a thread, because the loop would not wait for them.
"""

import asyncio
import selectors
from collections.abc import Callable
from typing import TypeVar

from scaler.clock import Clock

START = 1_800_000_000
"""The Unix time at which every simulation starts: Friday, 15 January 2027, 08:00 UTC."""

T = TypeVar("T")


class _SkippingSelector(selectors.SelectSelector):
    """Adds up the time for which the event loop asks to sleep, and returns at once."""

    elapsed = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise RuntimeError("every task waits for something that will never happen")
        self.elapsed += timeout
        return []


class SkippingLoop(asyncio.SelectorEventLoop):
    """An event loop whose `time` is the number of simulated seconds since its start."""

    def __init__(self) -> None:
        self._skipping_selector = _SkippingSelector()
        super().__init__(self._skipping_selector)

    def time(self) -> float:
        return self._skipping_selector.elapsed


class SimClock(Clock):
    """Tells the simulated time. With `ahead`, the clock is wrong by that many seconds."""

    def __init__(self, loop: SkippingLoop, ahead: float = 0) -> None:
        self.loop = loop
        self._offset = START + ahead

    def now(self) -> float:
        return self._offset + self.loop.time()

    async def request(self, delay: float, timeout: float, apply: Callable[[], T]) -> T:
        """Simulate a request to a server: call `apply` after `delay` seconds and return its result.

        Raise TimeoutError after `timeout` seconds. As on a real network, the request still takes
        effect when its caller has timed out or has been cancelled.
        """
        if not delay:
            return apply()
        reply: asyncio.Future[T] = self.loop.create_future()

        def apply_and_reply() -> None:
            try:
                result = apply()
            except Exception as error:
                if not reply.done():
                    reply.set_exception(error)
            else:
                if not reply.done():
                    reply.set_result(result)

        self.loop.call_later(delay, apply_and_reply)
        async with self.timeout(timeout):
            return await reply
