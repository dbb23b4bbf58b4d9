"""Keeps one background task's bug from ending the process, and with it everybody's scaling."""

from collections.abc import Awaitable, Callable

import structlog

from scaler.clock import Clock

_PAUSE_SECONDS = 10

log = structlog.get_logger()


async def supervise(clock: Clock, name: str, run: Callable[[], Awaitable[None]]) -> None:
    """Run it, and run it again whenever it raises."""
    while True:
        try:
            return await run()
        except Exception:
            log.exception("a duty failed unexpectedly", duty=name)
        await clock.sleep(_PAUSE_SECONDS)
