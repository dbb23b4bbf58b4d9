"""KEDA's ExternalScaler service."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

import grpc
import structlog
from prometheus_client import CollectorRegistry, Histogram

from scaler.api.stubs import externalscaler_pb2 as pb
from scaler.api.stubs import externalscaler_pb2_grpc as pb_grpc
from scaler.api.tls import ClientCertificates
from scaler.control.answer import Scaler
from scaler.control.calls import Call
from scaler.failure import ErrorKind, Failure

METRIC_NAME = "azure-jobs"
STREAM_SECONDS = 1

T = TypeVar("T")
Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

_SPEC = pb.GetMetricSpecResponse(
    metricSpecs=[pb.MetricSpec(metricName=METRIC_NAME, targetSize=1, targetSizeFloat=1)]
)
_ACTIVE = {result: pb.IsActiveResponse(result=result) for result in (False, True)}
_CODES = {
    ErrorKind.INVALID: grpc.StatusCode.INVALID_ARGUMENT,
    ErrorKind.UNFIT: grpc.StatusCode.FAILED_PRECONDITION,
    ErrorKind.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
    ErrorKind.FORBIDDEN: grpc.StatusCode.PERMISSION_DENIED,
    ErrorKind.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    ErrorKind.TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    ErrorKind.THROTTLED: grpc.StatusCode.UNAVAILABLE,
    ErrorKind.TIMEOUT: grpc.StatusCode.DEADLINE_EXCEEDED,
    ErrorKind.UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
    ErrorKind.INTERNAL: grpc.StatusCode.INTERNAL,
}
# The message travels in a header, percent-encoded, and clients drop headers past 8 KiB.
_LONGEST_MESSAGE_BYTES = 2400

log = structlog.get_logger()


class Service(pb_grpc.ExternalScalerServicer):
    def __init__(
        self, scaler: Scaler, registry: CollectorRegistry, clients: ClientCertificates | None
    ) -> None:
        self._clients = clients
        self._scaler = scaler
        seconds = Histogram(
            "keda_azure_scaler_call_seconds",
            "Time taken to answer KEDA.",
            ("method",),
            buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10),
            registry=registry,
        )
        self._metric_seconds = seconds.labels("GetMetrics")
        self._active_seconds = seconds.labels("IsActive")

    async def GetMetricSpec(
        self, request: pb.ScaledObjectRef, context: Context
    ) -> pb.GetMetricSpecResponse:
        """Never fails: KEDA would only log the error, and then start nothing."""
        return _SPEC

    async def GetMetrics(
        self, request: pb.GetMetricsRequest, context: Context
    ) -> pb.GetMetricsResponse:
        value = await self._ask(
            self._scaler.metric, request.scaledObjectRef, context, self._metric_seconds
        )
        name, response = request.metricName or METRIC_NAME, pb.GetMetricsResponse()
        response.metricValues.add(metricName=name, metricValue=value, metricValueFloat=value)
        return response

    async def IsActive(self, request: pb.ScaledObjectRef, context: Context) -> pb.IsActiveResponse:
        active = await self._ask(self._scaler.is_active, request, context, self._active_seconds)
        return _ACTIVE[active]

    async def StreamIsActive(
        self, request: pb.ScaledObjectRef, context: Context
    ) -> AsyncIterator[pb.IsActiveResponse]:
        sent = None
        while True:
            active = await self._ask(self._scaler.is_active_now, request, context, None)
            if active != sent:
                sent = active
                yield _ACTIVE[active]
            await self._scaler.clock.sleep(STREAM_SECONDS)

    async def StreamMetricSpec(
        self, request: pb.ScaledObjectRef, context: Context
    ) -> AsyncIterator[pb.GetMetricSpecResponse]:
        """The spec never changes. The stream stays open, as KEDA would only open it again."""
        yield _SPEC
        await asyncio.Event().wait()

    async def _ask(
        self,
        question: Callable[[Call], Awaitable[T]],
        ref: pb.ScaledObjectRef,
        context: Context,
        seconds: Histogram | None,
    ) -> T:
        began = time.perf_counter()
        try:
            if self._clients:
                self._clients.note(context.auth_context().get("x509_pem_cert", ()))
            return await question(
                self._scaler.calls.of(ref.namespace, ref.name, ref.scalerMetadata)
            )
        except Failure as failure:
            cause, message = failure.kind, failure.message
        except Exception as error:
            log.exception("a call failed unexpectedly")
            cause, message = (
                ErrorKind.INTERNAL,
                f"the scaler failed with {type(error).__name__}; see its log",
            )
        finally:
            if seconds:
                seconds.observe(time.perf_counter() - began)
        if len(encoded := message.encode()) > _LONGEST_MESSAGE_BYTES:
            message = f"{encoded[:_LONGEST_MESSAGE_BYTES].decode(errors='ignore')}... (see the scaler's log)"
        return await context.abort(_CODES[cause], message)
