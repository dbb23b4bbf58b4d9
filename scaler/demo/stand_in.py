"""What the stand-ins share: a real HTTP server on loopback, a request log, and faults on demand."""

import asyncio
import ssl
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol, Self

from aiohttp import web

from scaler.clock import Clock


@dataclass(frozen=True)
class Fault:
    """How replies go wrong. Without a status or a body, the true reply is sent, changed as stated."""

    status: int | None = None
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    cut_off: bool = False
    only: str = ""
    """Requests whose path lacks this text are spared."""


class TokenIssuer(Protocol):
    def accepts(self, authorization: str, scope: str) -> bool: ...


class StandIn(ABC):
    def __init__(self, clock: Clock, tls: ssl.SSLContext | None = None) -> None:
        self.clock = clock
        self.port = 0
        self.fault: Fault | None = None
        self.before_reply: Callable[[web.BaseRequest], object] | None = None
        self.requests: deque[str] = deque(maxlen=10_000)
        self.request_count = 0
        self._times: deque[float] = deque()
        self._tls = tls
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    @abstractmethod
    async def reply(self, request: web.BaseRequest) -> web.Response: ...

    def spend(self, window: float) -> int:
        """Count a request against a quota, and return how many there were within the window."""
        now = self.clock.now()
        self._times.append(now)
        while self._times[0] <= now - window:
            self._times.popleft()
        return len(self._times)

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        self.requests.append(f"{request.method} {request.path_qs}")
        self.request_count += 1
        if self.before_reply and asyncio.iscoroutine(pending := self.before_reply(request)):
            await pending
        fault = self.fault if self.fault and self.fault.only in request.path else Fault()
        if fault.delay:
            await self.clock.sleep(fault.delay)
        if fault.status or fault.body is not None:
            return web.Response(status=fault.status or 200, body=fault.body, headers=fault.headers)
        response = await self.reply(request)
        response.headers.update(fault.headers)
        if fault.cut_off and isinstance(response.body, bytes):
            response.body = response.body[: len(response.body) // 2]
        return response


def azure_time(seconds: float) -> str:
    """UTC with seven fraction digits."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f0Z")
