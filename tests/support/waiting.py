"""Waits in real time for something that a socket, a thread or another process brings about.

A fixed sleep is either slow or too short on a busy machine, so tests check repeatedly instead.
"""

import asyncio
import inspect

_FIRST_PAUSE_SECONDS = 0.002
_LONGEST_PAUSE_SECONDS = 0.1


async def until(probe, expected=True, seconds=30):
    """Call `probe` until its result equals `expected`, and return that result.

    If `expected` is True, any true value will do. The probe may be asynchronous. The test fails if
    the result has not come after `seconds`.
    """
    result = None
    pause = _FIRST_PAUSE_SECONDS
    try:
        async with asyncio.timeout(seconds):
            while True:
                result = probe()
                if inspect.isawaitable(result):
                    result = await result
                is_expected = bool(result) if expected is True else result == expected
                if is_expected:
                    return result
                await asyncio.sleep(pause)
                pause = min(_LONGEST_PAUSE_SECONDS, pause * 2)
    except TimeoutError:
        message = f"expected {expected!r} within {seconds} s, but saw {result!r}"
        raise AssertionError(message) from None
