"""Stands between the scaler and the API server, and holds requests up.

A request that is held up is still passed on when its sender has given up.
"""

import asyncio
import contextlib

import httpx
from aiohttp import web


class SlowProxy:
    def __init__(self, plane):
        self._http = httpx.AsyncClient(**plane.client_options() | {"timeout": None})
        self._runner = web.ServerRunner(web.Server(self._forward), shutdown_timeout=0.1)
        self.delay = lambda _request: 0

    async def __aenter__(self):
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._http.aclose()

    async def _forward(self, request):
        body = await request.read()
        await asyncio.sleep(self.delay(request))
        headers = {
            k: request.headers[k] for k in ("Authorization", "Content-Type") if k in request.headers
        }
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        with contextlib.suppress(ConnectionError, httpx.HTTPError):
            async with self._http.stream(
                request.method, request.path_qs, content=body, headers=headers
            ) as reply:
                response.set_status(reply.status_code)
                await response.prepare(request)
                async for chunk in reply.aiter_bytes():
                    await response.write(chunk)
        return response
