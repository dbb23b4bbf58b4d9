"""The base class of the local servers that stand in for Azure during the demo.

A stand-in is a real HTTP server on a free port of 127.0.0.1, so the scaler reads it with the same
clients that it uses for Azure. The server runs for the length of an `async with` block.
"""

import ssl
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from typing import Self

from aiohttp import web

from scaler.clock import Clock


class StandIn(ABC):
    """An HTTP server that answers every request with `reply`. With `tls` it serves HTTPS."""

    def __init__(self, clock: Clock, tls: ssl.SSLContext | None = None) -> None:
        self.clock = clock
        self.port = 0
        self._tls = tls
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        _host, self.port = self._runner.addresses[0]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    @abstractmethod
    async def reply(self, request: web.BaseRequest) -> web.Response:
        """Return what Azure would answer to this request."""

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        return await self.reply(request)


def azure_time(timestamp: float) -> str:
    """Format a time as Azure does, in UTC with seven decimals: 2026-01-05T09:00:00.0000000Z."""
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f0Z")
