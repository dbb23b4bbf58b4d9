"""Restarts a background task that crashes.

Without this, a bug in a single background task would end the whole process, and every ScaledJob
would stop scaling.
"""

from collections.abc import Awaitable, Callable

import structlog

from scaler.clock import Clock

_RESTART_DELAY_SECONDS = 10

log = structlog.get_logger()


async def supervise(clock: Clock, name: str, run: Callable[[], Awaitable[None]]) -> None:
    """Call `run` until it returns normally. After an exception, log it, pause and try again."""
    while True:
        try:
            return await run()
        except Exception:
            # The wording of this log event is released. A "duty" is a background task.
            log.exception("a duty failed unexpectedly", duty=name)
        await clock.sleep(_RESTART_DELAY_SECONDS)
