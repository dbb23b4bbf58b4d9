"""Calls a trigger over gRPC in the way that KEDA does in one poll."""

from collections.abc import Mapping

import grpc

from scaler.api.stubs import externalscaler_pb2 as pb
from scaler.api.stubs import externalscaler_pb2_grpc as pb_grpc
from scaler.replay.keda import Metric


async def poll_like_keda(
    channel: grpc.aio.Channel, namespace: str, name: str, metadata: Mapping[str, str]
) -> Metric:
    stub = pb_grpc.ExternalScalerStub(channel)
    ref = pb.ScaledObjectRef(name=name, namespace=namespace, scalerMetadata=metadata)
    (spec,) = (await stub.GetMetricSpec(ref)).metricSpecs
    request = pb.GetMetricsRequest(scaledObjectRef=ref, metricName=spec.metricName)
    (value,) = (await stub.GetMetrics(request)).metricValues
    return Metric(value.metricValue, (await stub.IsActive(ref)).result, spec.targetSize)
