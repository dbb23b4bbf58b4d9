"""Keeps the garbage collector from stalling calls.

Readings and plans die without cycles. By default their turnover still starts a full collection
several times a minute, and with a large view each takes over 100 ms.
"""

import asyncio
import gc

_FULL_COLLECTION_SECONDS = 600


async def collect_rarely() -> None:
    gc.freeze()
    gc.set_threshold(700, 2, 2**30)
    while True:
        await asyncio.sleep(_FULL_COLLECTION_SECONDS)
        gc.collect()
