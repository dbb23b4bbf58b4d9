"""This module puts load on a server by polling triggers as KEDA does, and times every call.

The polling runs in a child process. In the benchmark's own process, the stand-ins for Azure would
share its event loop, and their work would be counted as the server's latency. The child reads its
arguments as JSON from stdin, and writes the polls as JSON to stdout.
"""

import asyncio
import json
import sys
import time
from subprocess import PIPE
from typing import Any, NamedTuple

import grpc

from scaler.api.stubs import externalscaler_pb2 as pb
from scaler.api.stubs import externalscaler_pb2_grpc as pb_grpc

Triggers = dict[str, dict[str, str]]
"""The metadata of each trigger, by the name of its ScaledJob."""
NAMESPACE = "default"


class Poll(NamedTuple):
    """The metric of one poll, and the durations of GetMetricSpec, GetMetrics and IsActive."""

    metric: int
    spec_seconds: float
    metrics_seconds: float
    active_seconds: float


async def run_polls(
    address: str, triggers: Triggers, *, interval: float, rounds: int, may_fail: bool = False
) -> list[Poll]:
    """Poll every trigger `rounds` times, `interval` seconds apart, and return all polls.

    If any call fails, raise RuntimeError. With `may_fail`, return an empty list instead.
    """
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, stdin=PIPE, stdout=PIPE
    )
    arguments = json.dumps([address, triggers, interval, rounds])
    output, _ = await process.communicate(arguments.encode())
    if output:
        return [Poll(*fields) for fields in json.loads(output)]
    if may_fail:
        return []
    raise RuntimeError(f"a call to the server at {address} failed: see the traceback above")


async def _poll_all(address: str, triggers: Triggers, interval: float, rounds: int) -> list[Poll]:
    polls = []

    async def poll_repeatedly(name: str, first_poll_at: float) -> None:
        ref = pb.ScaledObjectRef(name=name, namespace=NAMESPACE, scalerMetadata=triggers[name])
        metrics_request = pb.GetMetricsRequest(scaledObjectRef=ref)
        for index in range(rounds):
            await asyncio.sleep(first_poll_at + index * interval - time.perf_counter())
            _, spec_seconds = await _timed_call(stub.GetMetricSpec, ref)
            response, metrics_seconds = await _timed_call(stub.GetMetrics, metrics_request)
            _, active_seconds = await _timed_call(stub.IsActive, ref)
            metric = response.metricValues[0].metricValue
            polls.append(Poll(metric, spec_seconds, metrics_seconds, active_seconds))

    async with grpc.aio.insecure_channel(address) as channel:
        await channel.channel_ready()
        stub = pb_grpc.ExternalScalerStub(channel)

        # The triggers are spread evenly over the interval: 1,000 triggers in 5 s are 5 ms apart.
        start = time.perf_counter() + 0.2
        spacing = interval / len(triggers)
        pollers = []
        for index, name in enumerate(triggers):
            pollers.append(poll_repeatedly(name, start + index * spacing))
        await asyncio.gather(*pollers)
    return polls


async def _timed_call(method: Any, request: object) -> tuple[Any, float]:
    """Call a gRPC method, and return its response and the seconds that the call took."""
    started_at = time.perf_counter()
    response = await method(request, timeout=30)
    return response, time.perf_counter() - started_at


def main() -> None:
    address, triggers, interval, rounds = json.load(sys.stdin)
    polls = asyncio.run(_poll_all(address, triggers, interval, rounds))
    json.dump(polls, sys.stdout)


if __name__ == "__main__":
    main()
