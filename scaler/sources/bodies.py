"""This module reads the bodies of HTTP replies with bounded memory and little CPU.

A reply from Azure can be tens of MiB, and most replies are the same as the previous one. So only a
few large bodies are in memory at a time, and a body is parsed only if its hash has changed.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AsyncExitStack
from typing import Any, NamedTuple, TypeVar

from scaler.sources.upstream import Upstream

LARGE_BYTES = 4 * 2**20
"""A body counts as large once it has more bytes than this."""
LARGE_AT_ONCE = 2
"""How many large bodies the whole process may hold at a time."""
_PARSE_IN_THREAD_BYTES = 65_536
"""A longer body is parsed in a thread, so that it does not block the event loop."""
_MAX_CACHED_REPLIES = 1024

T = TypeVar("T")


class _CachedReply(NamedTuple):
    body_hash: bytes
    value: Any


class BodyReader:
    """Reads and parses the replies of one client.

    All clients share the semaphore `large_bodies`, which is held while a large body is in memory.
    """

    def __init__(self, upstream: Upstream, large_bodies: asyncio.Semaphore) -> None:
        self._upstream = upstream
        self._large_bodies = large_bodies
        self._cache: dict[Hashable, _CachedReply] = {}
        """The last reply to each request, with the least recently used first."""

    async def read(
        self,
        request_key: Hashable,
        chunks: AsyncIterator[bytes],
        max_bytes: int,
        parse: Callable[[bytearray], T],
    ) -> T:
        """Return the parsed body, or raise Failure if the body is longer than `max_bytes`.

        If the last reply for `request_key` had the same body, its parsed value is returned again.
        """
        body = bytearray()
        hasher = hashlib.sha256()
        async with AsyncExitStack() as stack:
            async for chunk in chunks:
                new_size = len(body) + len(chunk)
                self._upstream.check_size(new_size, max_bytes)
                becomes_large = len(body) <= LARGE_BYTES < new_size
                if becomes_large:
                    await stack.enter_async_context(self._large_bodies)
                body += chunk
                hasher.update(chunk)

            body_hash = hasher.digest()
            cached = self._cache.pop(request_key, None)
            if cached is not None and cached.body_hash == body_hash:
                value: T = cached.value
            elif len(body) > _PARSE_IN_THREAD_BYTES:
                value = await asyncio.to_thread(parse, body)
            else:
                value = parse(body)

        self._cache[request_key] = _CachedReply(body_hash, value)
        if len(self._cache) > _MAX_CACHED_REPLIES:
            least_recently_used = next(iter(self._cache))
            del self._cache[least_recently_used]
        return value
