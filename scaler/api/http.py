"""The HTTP port: probes, metrics and the status."""

import asyncio
from contextlib import suppress

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from scaler.api import metrics
from scaler.api.status_access import may_read_status
from scaler.control.answer import Scaler
from scaler.control.status import gather_status, gather_status_in_turns
from scaler.turns import in_turns

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def http_app(scaler: Scaler, registry: CollectorRegistry) -> web.Application:
    async def livez(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        # Trouble with the stored state stops no scaling, so it must not take the pod out of its Service.
        problem = scaler.unready()
        text = problem or scaler.state_problem() or "ok"
        return web.Response(text=f"{text}\n", status=503 if problem else 200)

    async def show_status(request: web.Request) -> web.Response:
        if not may_read_status(request.remote, scaler.settings.status_from):
            raise web.HTTPForbidden(
                text=f"/status does not answer {request.remote}. Use kubectl exec or kubectl "
                "port-forward, or add that address to --status-from (the chart's statusFrom).\n"
            )
        status = gather_status(scaler, request.query.get("build"))
        return web.Response(body=msgspec.json.encode(status), content_type="application/json")

    async def show_metrics(request: web.Request) -> web.StreamResponse:
        lines = metrics.lines(await gather_status_in_turns(scaler))
        turns = in_turns(scaler.clock, lines)
        pieces = ["".join(turn).encode(errors="replace") async for turn in turns]
        return await _send_in_pieces(request, [generate_latest(registry), *pieces])

    app = web.Application()
    routes = {"/livez": livez, "/readyz": readyz, "/status": show_status, "/metrics": show_metrics}
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    return app


async def _send_in_pieces(request: web.Request, pieces: list[bytes]) -> web.StreamResponse:
    """Sending megabytes at once would hold up the calls."""
    response = web.StreamResponse(headers={"Content-Type": _PROMETHEUS_TEXT})
    response.content_length = sum(map(len, pieces))
    # A scraper may hang up, as when its time is over.
    with suppress(ConnectionError):
        await response.prepare(request)
        for piece in () if request.method == "HEAD" else pieces:
            await response.write(piece)
            await asyncio.sleep(0)
    return response
