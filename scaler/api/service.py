"""Receives KEDA's gRPC calls, and turns the scaler's answers and failures into gRPC replies.

At each poll KEDA calls `GetMetrics` and then `IsActive`, once for each trigger. Our metric has a
target of 1, so its value is simply a number of Jobs. `control/answer.py` works the value out.
"""

import asyncio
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

_METRIC_SPEC = pb.GetMetricSpecResponse(
    metricSpecs=[pb.MetricSpec(metricName=METRIC_NAME, targetSize=1, targetSizeFloat=1)]
)
_STATUS_CODES = {
    ErrorKind.INVALID: grpc.StatusCode.INVALID_ARGUMENT,
    ErrorKind.MISCONFIGURED: grpc.StatusCode.FAILED_PRECONDITION,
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
        self, scaler: Scaler, metrics: CollectorRegistry, certificates: ClientCertificates | None
    ) -> None:
        """`certificates` is None unless callers must present one."""
        self._scaler = scaler
        self._certificates = certificates
        call_seconds = Histogram(
            "keda_azure_scaler_call_seconds",
            "Time taken to answer KEDA.",
            ("method",),
            buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10),
            registry=metrics,
        )
        self._get_metrics_seconds = call_seconds.labels("GetMetrics")
        self._is_active_seconds = call_seconds.labels("IsActive")

    async def GetMetricSpec(
        self, request: pb.ScaledObjectRef, context: Context
    ) -> pb.GetMetricSpecResponse:
        """This never fails, because KEDA would only log the error and then start nothing."""
        return _METRIC_SPEC

    async def GetMetrics(
        self, request: pb.GetMetricsRequest, context: Context
    ) -> pb.GetMetricsResponse:
        with self._get_metrics_seconds.time():
            value = await self._ask(self._scaler.metric, request.scaledObjectRef, context)
        response = pb.GetMetricsResponse()
        response.metricValues.add(
            metricName=request.metricName or METRIC_NAME, metricValue=value, metricValueFloat=value
        )
        return response

    async def IsActive(self, request: pb.ScaledObjectRef, context: Context) -> pb.IsActiveResponse:
        with self._is_active_seconds.time():
            is_active = await self._ask(self._scaler.is_active, request, context)
        return pb.IsActiveResponse(result=is_active)

    async def StreamIsActive(
        self, request: pb.ScaledObjectRef, context: Context
    ) -> AsyncIterator[pb.IsActiveResponse]:
        """Serve KEDA's `external-push` trigger, by sending each change of the active state."""
        last_sent = None
        while True:
            is_active = await self._ask(self._scaler.is_active_now, request, context)
            if is_active != last_sent:
                last_sent = is_active
                yield pb.IsActiveResponse(result=is_active)
            await self._scaler.clock.sleep(STREAM_SECONDS)

    async def StreamMetricSpec(
        self, request: pb.ScaledObjectRef, context: Context
    ) -> AsyncIterator[pb.GetMetricSpecResponse]:
        """The spec never changes. The stream stays open, because KEDA would only open it again."""
        yield _METRIC_SPEC
        await asyncio.Event().wait()

    async def _ask(
        self, method: Callable[[Call], Awaitable[T]], ref: pb.ScaledObjectRef, context: Context
    ) -> T:
        """Return what a method of the scaler says for this trigger, or end the call with an error."""
        try:
            if self._certificates:
                self._certificates.note(context.auth_context().get("x509_pem_cert", ()))
            call = self._scaler.calls.of(ref.namespace, ref.name, ref.scalerMetadata)
            return await method(call)
        except Failure as failure:
            kind = failure.kind
            message = failure.message
        except Exception as error:
            # The exception's own message could hold a secret, so KEDA gets only its type.
            log.exception("a call failed unexpectedly")
            kind = ErrorKind.INTERNAL
            message = f"the scaler failed with {type(error).__name__}; see its log"
        return await context.abort(_STATUS_CODES[kind], _shortened(message))


def _shortened(message: str) -> str:
    encoded = message.encode()
    if len(encoded) <= _LONGEST_MESSAGE_BYTES:
        return message
    start = encoded[:_LONGEST_MESSAGE_BYTES].decode(errors="ignore")
    return f"{start}... (see the scaler's log)"
