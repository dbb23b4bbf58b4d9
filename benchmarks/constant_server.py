"""This gRPC server answers KEDA's three calls with constants, and does nothing else.

Much of the scaler's CPU time is spent in gRPC itself. The benchmarks therefore use this server as the
baseline, to show how much the scaler adds. Its one argument is the address to listen on.
"""

import asyncio
import sys

import grpc

from scaler.api.stubs import externalscaler_pb2 as pb
from scaler.api.stubs import externalscaler_pb2_grpc as pb_grpc

SPEC = pb.GetMetricSpecResponse(metricSpecs=[pb.MetricSpec(metricName="constant", targetSize=1)])
METRICS = pb.GetMetricsResponse(metricValues=[pb.MetricValue(metricName="constant", metricValue=1)])
ACTIVE = pb.IsActiveResponse(result=True)


class ConstantScaler(pb_grpc.ExternalScalerServicer):
    async def GetMetricSpec(self, request: object, context: object) -> pb.GetMetricSpecResponse:
        return SPEC

    async def GetMetrics(self, request: object, context: object) -> pb.GetMetricsResponse:
        return METRICS

    async def IsActive(self, request: object, context: object) -> pb.IsActiveResponse:
        return ACTIVE


async def serve(address: str) -> None:
    server = grpc.aio.server()
    pb_grpc.add_ExternalScalerServicer_to_server(ConstantScaler(), server)
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
