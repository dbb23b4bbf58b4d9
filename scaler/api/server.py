"""Puts the parts of the server together, starts them, and stops them in the reverse order.

The `serve` command, the demo and the tests all start a server through `running`.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import NamedTuple

import grpc
import structlog
from aiohttp import web
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import CollectorRegistry, ProcessCollector

from scaler.api.http import http_app
from scaler.api.service import Service
from scaler.api.stubs import externalscaler_pb2 as pb
from scaler.api.stubs import externalscaler_pb2_grpc as pb_grpc
from scaler.api.tls import ClientCertificates, rotating_credentials
from scaler.clock import Clock
from scaler.cluster.kube import KubeClient
from scaler.control.answer import Scaler
from scaler.control.settings import Settings
from scaler.control.status.gather import unmatched_builds
from scaler.failure import ErrorKind, Failure
from scaler.sources.clients import AzureClients
from scaler.sources.upstream import RequestMetrics
from scaler.supervise import supervise

MAX_MESSAGE_BYTES = 2**20
_SHUTDOWN_GRACE_SECONDS = 2
_CONNECTION_AGE_MS = 10_000
_HEALTH_CHECK_SECONDS = 0.25
_UNMATCHED_CHECK_SECONDS = 30
_SERVICE_NAME = pb.DESCRIPTOR.services_by_name["ExternalScaler"].full_name

log = structlog.get_logger()


class Server(NamedTuple):
    address: str
    """The gRPC address, with the real port if port 0 was asked for."""
    http_address: str
    scaler: Scaler


@asynccontextmanager
async def running(settings: Settings, clock: Clock) -> AsyncIterator[Server]:
    """Run a server for the length of the `with` block.

    If the task for the watches or the Lease dies, the block ends with its error. Kubernetes then
    restarts the process, which is better than answering from an old view.
    """
    for warning in settings.config.warnings:
        log.warning("ignoring a setting", why=warning)

    metrics = CollectorRegistry()
    ProcessCollector(registry=metrics)
    async with AsyncExitStack() as on_exit:
        kube = KubeClient(settings.kubeconfig) if settings.cluster_view else None
        scaler = Scaler(settings, clock, AzureClients(clock, RequestMetrics(metrics)), kube)
        on_exit.push_async_callback(scaler.close)

        http_runner = web.AppRunner(
            http_app(scaler, metrics), access_log=None, shutdown_timeout=_SHUTDOWN_GRACE_SECONDS
        )
        await http_runner.setup()
        on_exit.push_async_callback(http_runner.cleanup)
        http_address = await _listen_http(http_runner, settings.http_listen)

        certificates = ClientCertificates(clock, metrics)
        service = Service(scaler, metrics, certificates if settings.tls_client_ca else None)
        health_service = health.aio.HealthServicer()
        grpc_server = _grpc_server(settings, service, health_service)
        address = _listen_grpc(grpc_server, settings)
        await _set_health(health_service, is_serving=scaler.why_not_answering() is None)
        await grpc_server.start()
        on_exit.push_async_callback(grpc_server.stop, _SHUTDOWN_GRACE_SECONDS)
        log.info("listening", grpc=address, http=http_address, cluster_view=settings.cluster_view)

        async with asyncio.TaskGroup() as task_group:
            background = [
                scaler.run(),
                supervise(clock, "log unmatched builds", partial(_log_unmatched_builds, scaler)),
            ]
            if scaler.leader:
                background.append(_keep_health_current(health_service, scaler))
            tasks = [task_group.create_task(work) for work in background]
            yield Server(address, http_address, scaler)
            for task in tasks:
                task.cancel()


def _grpc_server(
    settings: Settings, service: Service, health_service: health_pb2_grpc.HealthServicer
) -> grpc.aio.Server:
    options = [("grpc.max_receive_message_length", MAX_MESSAGE_BYTES), ("grpc.so_reuseport", 0)]
    if settings.pod_name:
        # KEDA would keep its connection for ever, even to a replica that has stopped leading.
        options.append(("grpc.max_connection_age_ms", _CONNECTION_AGE_MS))
    server = grpc.aio.server(options=options)
    pb_grpc.add_ExternalScalerServicer_to_server(service, server)
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    service_names = [_SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(service_names, server)
    return server


def _listen_grpc(server: grpc.aio.Server, settings: Settings) -> str:
    """Open the gRPC port, and return its address."""
    try:
        if settings.tls_cert and settings.tls_key:
            credentials = rotating_credentials(
                settings.tls_cert, settings.tls_key, settings.tls_client_ca
            )
            port = server.add_secure_port(settings.listen, credentials)
        else:
            if warning := warning_without_tls(settings.listen):
                log.warning(warning)
            port = server.add_insecure_port(settings.listen)
    except RuntimeError:
        message = f"cannot listen on {settings.listen}; is it in use?"
        raise Failure(ErrorKind.MISCONFIGURED, message) from None
    host = settings.listen.rpartition(":")[0]
    return f"{host}:{port}"


def warning_without_tls(listen: str) -> str | None:
    """Return the warning for listening at this address without TLS, or None on loopback."""
    host = listen.rpartition(":")[0]
    if host in ("localhost", "[::1]") or host.startswith("127."):
        return None
    return "gRPC listens beyond loopback without TLS, so FromEnv secrets cross the network in the clear"


async def _listen_http(runner: web.AppRunner, listen: str) -> str:
    """Open the HTTP port, and return its address."""
    host, _, port = listen.rpartition(":")
    # For gRPC, [::] means every IPv4 and IPv6 address. For aiohttp, None means the same.
    bind_to = None if host == "[::]" else host.strip("[]")
    try:
        await web.TCPSite(runner, bind_to, int(port)).start()
    except OSError as error:
        raise Failure(
            ErrorKind.MISCONFIGURED, f"cannot listen on {listen}: {error.strerror}"
        ) from None
    real_port = runner.addresses[0][1]
    return f"{host}:{real_port}"


async def _set_health(health_service: health.aio.HealthServicer, *, is_serving: bool) -> None:
    response = health_pb2.HealthCheckResponse
    status = response.SERVING if is_serving else response.NOT_SERVING
    # The empty name stands for the whole server.
    for name in ("", _SERVICE_NAME):
        await health_service.set(name, status)


async def _keep_health_current(health_service: health.aio.HealthServicer, scaler: Scaler) -> None:
    """gRPC's health service says SERVING only while this replica leads."""
    was_serving = False
    while True:
        await scaler.clock.sleep(_HEALTH_CHECK_SECONDS)
        is_serving = scaler.why_not_answering() is None
        if is_serving != was_serving:
            await _set_health(health_service, is_serving=is_serving)
        was_serving = is_serving


async def _log_unmatched_builds(scaler: Scaler) -> None:
    """Log each kind of unmatched build once. Without a cluster there is no event to show it."""
    logged: set[tuple[str, str]] = set()
    while True:
        await scaler.clock.sleep(_UNMATCHED_CHECK_SECONDS)
        unmatched = {(entry.pool, entry.why): entry for entry in unmatched_builds(scaler)}
        for pool, why in unmatched.keys() - logged:
            build_id = unmatched[pool, why].build_ids[0]
            log.warning("a job matches no ScaledJob", pool=pool, job=build_id, why=why)
        logged = set(unmatched)
