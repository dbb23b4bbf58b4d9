"""Polls as KEDA does, in a process of its own so that the stand-ins cannot delay its clock."""

import asyncio
import json
import sys
import time
from subprocess import PIPE
from typing import NamedTuple

import grpc

from scaler.api.stubs import externalscaler_pb2 as pb
from scaler.api.stubs import externalscaler_pb2_grpc as pb_grpc

Triggers = dict[str, dict[str, str]]
"""Metadata by ScaledJob."""
NAMESPACE = "default"


class Poll(NamedTuple):
    name: str
    metric: int
    spec_seconds: float
    metrics_seconds: float
    active_seconds: float


async def drive(
    address: str, triggers: Triggers, interval: float, rounds: int, *, may_fail: bool = False
) -> list[Poll]:
    """Any failed call fails the run, unless it `may_fail`."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, stdin=PIPE, stdout=PIPE
    )
    output, _ = await process.communicate(
        json.dumps([address, triggers, interval, rounds]).encode()
    )
    return [] if may_fail and not output else [Poll(*row) for row in json.loads(output)]


async def _polls(address: str, triggers: Triggers, interval: float, rounds: int) -> list[Poll]:
    polls = []

    async def keep_polling(name: str, first: float) -> None:
        ref = pb.ScaledObjectRef(name=name, namespace=NAMESPACE, scalerMetadata=triggers[name])
        calls = [
            (stub.GetMetricSpec, ref),
            (stub.GetMetrics, pb.GetMetricsRequest(scaledObjectRef=ref)),
            (stub.IsActive, ref),
        ]
        for number in range(rounds):
            await asyncio.sleep(first + number * interval - time.perf_counter())
            seconds, replies = [], []
            for method, request in calls:
                began = time.perf_counter()
                replies.append(await method(request, timeout=30))
                seconds.append(time.perf_counter() - began)
            polls.append(Poll(name, replies[1].metricValues[0].metricValue, *seconds))

    async with grpc.aio.insecure_channel(address) as channel:
        await channel.channel_ready()
        stub, start, step = (
            pb_grpc.ExternalScalerStub(channel),
            time.perf_counter() + 0.2,
            interval / len(triggers),
        )
        await asyncio.gather(
            *(keep_polling(name, start + n * step) for n, name in enumerate(triggers))
        )
    return polls


if __name__ == "__main__":
    json.dump(asyncio.run(_polls(*json.load(sys.stdin))), sys.stdout)
