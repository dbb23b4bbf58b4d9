"""What every stand-in offers to a test: a log of its requests, and faults on demand.

A test sets `fault` to make replies slow, wrong or cut off. It sets `before_reply` to change
something at the moment when a certain request arrives.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from aiohttp import web

from scaler.demo import stand_in as demo


@dataclass(frozen=True)
class Fault:
    """How replies go wrong.

    With a status or a body, these replace the true reply. Without either, the true reply is sent,
    changed as the other fields say.
    """

    status: int | None = None
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    cut_off: bool = False
    """Whether to send only the first half of the body."""
    only: str = ""
    """The fault applies only to requests whose path contains this text."""


class TokenIssuer(Protocol):
    """A stand-in for Entra ID, which knows the access tokens that it has issued."""

    def accepts(self, authorization: str, scope: str) -> bool: ...


class StandIn(demo.StandIn):
    """A stand-in that logs requests and injects faults. List it before any other base class."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.fault: Fault | None = None
        self.before_reply: Callable[[web.BaseRequest], object] | None = None
        """A function or coroutine function that is called with each request."""
        self.requests: deque[str] = deque(maxlen=10_000)
        """The method and the path of the latest requests."""
        self.request_count = 0
        self._quota_request_times: deque[float] = deque()

    def _count_against_quota(self, window_seconds: float) -> int:
        """Count one more request, and return how many were counted within the window."""
        now = self.clock.now()
        self._quota_request_times.append(now)
        while self._quota_request_times[0] <= now - window_seconds:
            self._quota_request_times.popleft()
        return len(self._quota_request_times)

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        self.requests.append(f"{request.method} {request.path_qs}")
        self.request_count += 1
        if self.before_reply:
            result = self.before_reply(request)
            if asyncio.iscoroutine(result):
                await result

        if self.fault and self.fault.only in request.path:
            return await self._reply_with_fault(request, self.fault)
        return await self.reply(request)

    async def _reply_with_fault(self, request: web.BaseRequest, fault: Fault) -> web.Response:
        if fault.delay:
            await self.clock.sleep(fault.delay)
        if fault.status or fault.body is not None:
            return web.Response(status=fault.status or 200, body=fault.body, headers=fault.headers)

        response = await self.reply(request)
        response.headers.update(fault.headers)
        if fault.cut_off and isinstance(response.body, bytes):
            response.body = response.body[: len(response.body) // 2]
        return response
