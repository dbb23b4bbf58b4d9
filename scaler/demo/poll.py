"""Calls the scaler over gRPC in the way that KEDA does when it polls one trigger.

The demo has no KEDA, so it makes KEDA's three calls itself, in KEDA's order.
"""

from collections.abc import Mapping

import grpc

from scaler.api.stubs import externalscaler_pb2 as pb
from scaler.api.stubs import externalscaler_pb2_grpc as pb_grpc
from scaler.replay.keda import Metric


async def poll_like_keda(
    channel: grpc.aio.Channel, namespace: str, name: str, metadata: Mapping[str, str]
) -> Metric:
    """Return the scaler's answer for the trigger with this metadata, of the named ScaledJob."""
    stub = pb_grpc.ExternalScalerStub(channel)
    ref = pb.ScaledObjectRef(name=name, namespace=namespace, scalerMetadata=metadata)

    spec_response = await stub.GetMetricSpec(ref)
    (spec,) = spec_response.metricSpecs

    metrics_request = pb.GetMetricsRequest(scaledObjectRef=ref, metricName=spec.metricName)
    metrics_response = await stub.GetMetrics(metrics_request)
    (value,) = metrics_response.metricValues

    active_response = await stub.IsActive(ref)
    return Metric(value.metricValue, active_response.result, spec.targetSize)
