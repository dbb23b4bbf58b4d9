import asyncio
import inspect


async def until(probe, expected=True, seconds=30):
    """Wait for something that a socket, a thread or another process brings about."""
    seen = None
    try:
        async with asyncio.timeout(seconds):
            pause = 0.002
            while True:
                seen = probe()
                seen = await seen if inspect.isawaitable(seen) else seen
                if bool(seen) if expected is True else seen == expected:
                    return seen
                await asyncio.sleep(pause)
                pause = min(0.1, pause * 2)
    except TimeoutError:
        raise AssertionError(
            f"expected {expected!r} within {seconds} s, but saw {seen!r}"
        ) from None
