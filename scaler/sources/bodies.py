"""Reads the bodies of replies within a bound on memory, and parses only those that have changed."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from scaler.sources.upstream import Upstream

LARGE_BYTES = 4 * 2**20
LARGE_AT_ONCE = 2
_IN_THREAD_BYTES = 65_536
_REMEMBERED = 1024

T = TypeVar("T")


class Bodies:
    """For one client. `large` is shared by all, and is held while a large body is in memory."""

    def __init__(self, upstream: Upstream, large: asyncio.Semaphore) -> None:
        self._upstream = upstream
        self._large = large
        self._parsed: dict[Hashable, tuple[bytes, Any]] = {}

    async def parse(
        self,
        asked: Hashable,
        chunks: AsyncIterator[bytes],
        limit: int,
        parse: Callable[[bytearray], T],
    ) -> T:
        body, digest = bytearray(), hashlib.sha256()
        async with AsyncExitStack() as stack:
            async for chunk in chunks:
                self._upstream.check_size(len(body) + len(chunk), limit)
                if len(body) <= LARGE_BYTES < len(body) + len(chunk):
                    await stack.enter_async_context(self._large)
                body += chunk
                digest.update(chunk)
            last = self._parsed.pop(asked, None)
            if last and last[0] == digest.digest():
                value: T = last[1]
            elif len(body) > _IN_THREAD_BYTES:
                value = await asyncio.to_thread(parse, body)
            else:
                value = parse(body)
        self._parsed[asked] = (digest.digest(), value)
        if len(self._parsed) > _REMEMBERED:
            del self._parsed[next(iter(self._parsed))]
        return value
