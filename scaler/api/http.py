"""The HTTP port: probes, metrics and the status."""

from collections.abc import Callable

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from scaler.api import metrics
from scaler.control.answer import Scaler
from scaler.control.report import Status

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def http_app(
    scaler: Scaler, status: Callable[[], Status], registry: CollectorRegistry
) -> web.Application:
    async def livez(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        # Trouble with the stored state stops no scaling, so it must not take the pod out of its Service.
        problem = scaler.unready()
        text = problem or scaler.state_problem() or "ok"
        return web.Response(text=f"{text}\n", status=503 if problem else 200)

    async def show_status(_: web.Request) -> web.Response:
        return web.Response(body=msgspec.json.encode(status()), content_type="application/json")

    async def show_metrics(_: web.Request) -> web.Response:
        body = generate_latest(registry) + await metrics.render(status())
        return web.Response(body=body, headers={"Content-Type": _PROMETHEUS_TEXT})

    app = web.Application()
    routes = {"/livez": livez, "/readyz": readyz, "/status": show_status, "/metrics": show_metrics}
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    return app
