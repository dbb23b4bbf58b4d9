"""Ten minutes of triggers coming and going, while Azure fails, throttles and hangs by turns."""

import asyncio
import itertools
import time
from collections import Counter
from statistics import mean

import grpc

from benchmarks import servers
from benchmarks.figures import markdown
from benchmarks.load import NAMESPACE
from scaler.clock import Clock
from scaler.demo.calls import pool_trigger
from scaler.demo.poll import poll_like_keda
from tests.rig.api import Api
from tests.simulation.stand_ins.pipelines import Pipelines
from tests.simulation.stand_ins.service_bus import Entity, ServiceBus
from tests.simulation.stand_ins.stand_in import Fault
from tests.support.trust import AUTHORITY

MINUTES, LIFETIME, NEW_EACH_SECOND = 10, 30, 3
TOOLS = 400
"""One build waits for each from the start. No two living triggers have the same."""
FAULTS = [
    (None, 15),
    (Fault(500), 40),
    (None, 10),
    (Fault(429, headers={"Retry-After": "5"}), 10),
    (Fault(cut_off=True), 5),
    (None, 10),
    (Fault(delay=60), 30),
]


class Soak:
    def __init__(
        self, api: Api, pipelines: Pipelines, bus: ServiceBus, channel: grpc.aio.Channel
    ) -> None:
        self.api, self.pipelines, self.bus, self.channel = api, pipelines, bus, channel
        self.counts = Counter()
        self.slowest = 0.0

    async def faults(self) -> None:
        for fault, seconds in itertools.cycle(FAULTS):
            self.pipelines.fault = self.bus.fault = fault
            await asyncio.sleep(seconds)

    async def trigger(self, number: int) -> None:
        """One with work of its own, so that 0 is never right. Every other one is a ScaledJob."""
        name = f"t{number}"
        if number % 4 < 2:
            metadata = pool_trigger(self.pipelines, "builds") | {"demands": f"tool{number % TOOLS}"}
        else:
            self.bus.queues[name] = Entity(waiting=1)
            signature = self.bus.signature(3600 + number // 20)
            metadata = {
                "queueName": name,
                "connectionFromEnv": f"Endpoint=sb://{self.bus.host};SharedAccessSignature={signature}",
            }
        if number % 2:
            await servers.add_scaled_job(self.api, name, metadata, 1)
        end = time.monotonic() + LIFETIME
        while time.monotonic() < end:
            await asyncio.sleep(1)
            await self._poll(name, metadata)
        if number % 2:
            await self.api.delete("ScaledJob", NAMESPACE, name)
        self.bus.queues.pop(name, None)

    async def _poll(self, name: str, metadata: dict[str, str]) -> None:
        began = time.monotonic()
        try:
            async with asyncio.timeout(10):
                metric = await poll_like_keda(self.channel, NAMESPACE, name, metadata)
            self.counts["answered" if metric.value and metric.active else "false 0"] += 1
        except grpc.aio.AioRpcError as error:
            self.counts["unexpected" if error.code() is grpc.StatusCode.INTERNAL else "error"] += 1
        except TimeoutError:
            self.counts["unanswered"] += 1
        self.slowest = max(self.slowest, time.monotonic() - began)


async def measure() -> str:
    clock, memory = Clock(), []
    async with (
        Pipelines(clock) as pipelines,
        ServiceBus(clock, AUTHORITY.issue("bus").server_context()) as bus,
        servers.bare_cluster() as api,
        servers.scaler(api) as server,
        grpc.aio.insecure_channel(server.address) as channel,
        asyncio.TaskGroup() as group,
    ):
        pool = pipelines.add_pool("builds")
        for tool in range(TOOLS):
            pool.queue(f"tool{tool}")
        soak, numbers = Soak(api, pipelines, bus, channel), itertools.count()
        faults = group.create_task(soak.faults())
        for _ in range(MINUTES * 60):
            for _ in range(NEW_EACH_SECOND):
                group.create_task(soak.trigger(next(numbers)))
            await asyncio.sleep(1)
            memory.append(server.mebibytes())
        faults.cancel()
    counts = soak.counts
    minutes = [f"{mean(memory[start : start + 60]):.1f}" for start in range(0, len(memory), 60)]
    return "\n\n".join(
        [
            markdown(
                ["Minute", *map(str, range(1, MINUTES + 1))], [["Mean memory, MiB", *minutes]]
            ),
            markdown(
                [
                    "Triggers",
                    "Polls",
                    "Answered with an error",
                    "Internal errors",
                    "False 0",
                    "Unanswered in 10 s",
                    "Slowest",
                ],
                [
                    [
                        f"{next(numbers):,}",
                        f"{counts.total():,}",
                        f"{counts['error']:,}",
                        counts["unexpected"],
                        counts["false 0"],
                        counts["unanswered"],
                        f"{soak.slowest:.1f} s",
                    ]
                ],
            ),
        ]
    )
