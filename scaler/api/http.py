"""Serves the HTTP port, through which the server is observed.

Kubernetes reads the two probes, Prometheus reads `/metrics`, and `explain` reads `/status`.
"""

import asyncio

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from scaler.api.metrics import render_metrics
from scaler.api.status_access import may_read_status
from scaler.control.answer import Scaler
from scaler.control.status.gather import gather_status

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def http_app(scaler: Scaler, registry: CollectorRegistry) -> web.Application:
    """`registry` holds the metrics that are counted as they happen, such as requests to Azure."""

    async def livez(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if problem := scaler.why_not_ready():
            return web.Response(text=f"{problem}\n", status=503)
        # Scaling goes on while the state cannot be saved, so the pod must stay in its Service.
        return web.Response(text=f"{scaler.state_problem() or 'ok'}\n")

    async def show_status(request: web.Request) -> web.Response:
        if not may_read_status(request.remote, scaler.settings.status_from):
            raise web.HTTPForbidden(
                text=f"/status does not answer {request.remote}. Use kubectl exec or kubectl "
                "port-forward, or add that address to --status-from (the chart's statusFrom).\n"
            )
        status = gather_status(scaler, request.query.get("build"))
        return web.Response(body=msgspec.json.encode(status), content_type="application/json")

    async def show_metrics(_: web.Request) -> web.Response:
        # Rendering takes about a second for 1,000 ScaledJobs. A thread lets KEDA's calls go on.
        status_metrics = await asyncio.to_thread(render_metrics, gather_status(scaler))
        body = generate_latest(registry) + status_metrics
        return web.Response(body=body, headers={"Content-Type": _PROMETHEUS_TEXT})

    app = web.Application()
    app.router.add_get("/livez", livez)
    app.router.add_get("/readyz", readyz)
    app.router.add_get("/status", show_status)
    app.router.add_get("/metrics", show_metrics)
    return app
