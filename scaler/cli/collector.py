"""Keeps the garbage collector from stalling calls.

Readings and plans live for a few seconds and then die without cycles. By default their turnover
starts a full collection every other second, and with a large view each takes 200 ms.
"""

import asyncio
import gc

_FULL_COLLECTION_SECONDS = 60


async def collect_rarely() -> None:
    gc.freeze()
    gc.set_threshold(700, 2, 2**30)
    while True:
        await asyncio.sleep(_FULL_COLLECTION_SECONDS)
        gc.collect()
