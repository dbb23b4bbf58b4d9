"""Puts a slow or broken network between the scaler and the API server.

`SlowProxy` delays chosen HTTP requests. `relay` joins two TCP connections, and can drop their data.
"""

import asyncio
import contextlib

import httpx
from aiohttp import web

_FORWARDED_HEADERS = ("Authorization", "Content-Type")


class SlowProxy:
    """An HTTP proxy for the API server, which listens at `url`.

    A delayed request is forwarded even if its sender has timed out in the meantime, as can happen
    on a real network.
    """

    def __init__(self, plane):
        self._http = httpx.AsyncClient(**plane.client_options() | {"timeout": None})
        self._runner = web.ServerRunner(web.Server(self._forward), shutdown_timeout=0.1)
        self.delay = lambda _request: 0
        """A function that returns the seconds by which to delay a request."""

    async def __aenter__(self):
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{port}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._http.aclose()

    async def _forward(self, request):
        body = await request.read()
        await asyncio.sleep(self.delay(request))
        headers = {
            name: request.headers[name] for name in _FORWARDED_HEADERS if name in request.headers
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


async def relay(client_reader, client_writer, port, is_up=lambda: True):
    """Copy data both ways between a client and a port of 127.0.0.1, until they disconnect.

    While `is_up` returns False, the connections stay open but their data is lost.
    """

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                if is_up():
                    writer.write(data)

    server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(copy(client_reader, server_writer), copy(server_reader, client_writer))
