"""Wires the parts into a running server, and supervises them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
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
from scaler.cluster.kube import Kube
from scaler.control.answer import Scaler
from scaler.control.settings import Settings
from scaler.control.status import unmatched_builds
from scaler.failure import ErrorKind, Failure
from scaler.sources.clients import Network
from scaler.sources.upstream import Traffic
from scaler.supervise import supervise

MAX_MESSAGE_BYTES = 2**20
_GRACE_SECONDS = 2
_CONNECTION_AGE_MS = 10_000
_SERVICE = pb.DESCRIPTOR.services_by_name["ExternalScaler"].full_name

log = structlog.get_logger()


class Server(NamedTuple):
    address: str
    http_address: str
    scaler: Scaler


@asynccontextmanager
async def running(settings: Settings, clock: Clock) -> AsyncIterator[Server]:
    """If the watches or the Lease fail for good the block ends, so the process never lives on half dead."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    async with AsyncExitStack() as stack:
        kube = Kube(settings.kubeconfig) if settings.cluster_view else None
        traffic = Traffic(registry)
        scaler = Scaler(settings, clock, Network(clock, traffic), kube)
        stack.push_async_callback(scaler.close)

        runner = web.AppRunner(
            http_app(scaler, registry),
            access_log=None,
            shutdown_timeout=_GRACE_SECONDS,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        http_address = await _listen_http(runner, settings.http_listen)
        clients = ClientCertificates(clock, registry)
        checks = health.aio.HealthServicer()
        server, address = _grpc_server(
            settings, Service(scaler, registry, clients if settings.tls_client_ca else None), checks
        )
        await _set_health(checks, scaler)
        await server.start()
        stack.push_async_callback(server.stop, _GRACE_SECONDS)
        log.info("listening", grpc=address, http=http_address, cluster_view=settings.cluster_view)
        async with asyncio.TaskGroup() as group:
            duties = [
                scaler.run(),
                supervise(clock, "log unmatched builds", lambda: _log_unmatched(scaler)),
            ]
            if scaler.leader:
                duties.append(_follow_health(checks, scaler))
            tasks = [group.create_task(duty) for duty in duties]
            yield Server(address, http_address, scaler)
            for task in tasks:
                task.cancel()


def _grpc_server(
    settings: Settings, service: Service, checks: health_pb2_grpc.HealthServicer
) -> tuple[grpc.aio.Server, str]:
    options = [("grpc.max_receive_message_length", MAX_MESSAGE_BYTES), ("grpc.so_reuseport", 0)]
    if settings.pod_name:
        # KEDA keeps its connection for ever, even to a replica that has left the Service.
        options.append(("grpc.max_connection_age_ms", _CONNECTION_AGE_MS))
    server = grpc.aio.server(options=options)
    pb_grpc.add_ExternalScalerServicer_to_server(service, server)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection(
        [_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    host = settings.listen.rpartition(":")[0]
    try:
        if settings.tls_cert and settings.tls_key:
            credentials = rotating_credentials(
                settings.tls_cert, settings.tls_key, settings.tls_client_ca
            )
            return server, f"{host}:{server.add_secure_port(settings.listen, credentials)}"
        if warning := exposure(settings.listen):
            log.warning(warning)
        return server, f"{host}:{server.add_insecure_port(settings.listen)}"
    except RuntimeError:
        raise Failure(
            ErrorKind.UNFIT, f"cannot listen on {settings.listen}; is it in use?"
        ) from None


def exposure(listen: str) -> str | None:
    """The warning for a port without TLS."""
    host = listen.rpartition(":")[0]
    if host in ("localhost", "[::1]") or host.startswith("127."):
        return None
    return "gRPC listens beyond loopback without TLS, so FromEnv secrets cross the network in the clear"


async def _listen_http(runner: web.AppRunner, listen: str) -> str:
    host, _, port = listen.rpartition(":")
    try:
        # As for gRPC, [::] means every address of both families.
        await web.TCPSite(runner, None if host == "[::]" else host.strip("[]"), int(port)).start()
    except OSError as error:
        raise Failure(ErrorKind.UNFIT, f"cannot listen on {listen}: {error.strerror}") from None
    return f"{host}:{runner.addresses[0][1]}"


async def _set_health(checks: health.aio.HealthServicer, scaler: Scaler) -> None:
    states = health_pb2.HealthCheckResponse
    for service in ("", _SERVICE):
        await checks.set(service, states.NOT_SERVING if scaler.problem() else states.SERVING)


async def _follow_health(checks: health.aio.HealthServicer, scaler: Scaler) -> None:
    serving = False
    while True:
        await scaler.clock.sleep(0.25)
        if serving != (scaler.problem() is None):
            serving = not serving
            await _set_health(checks, scaler)


async def _log_unmatched(scaler: Scaler) -> None:
    known: set[tuple[str, str]] = set()
    while True:
        await scaler.clock.sleep(30)
        pools = unmatched_builds(scaler)
        found = {(entry.pool, entry.why): entry for _, entries in pools for entry in entries}
        for pool, why in found.keys() - known:
            log.warning(
                "a job matches no ScaledJob", pool=pool, job=found[pool, why].jobs[0], why=why
            )
        known = set(found)
