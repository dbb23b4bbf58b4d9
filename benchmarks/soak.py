"""This benchmark looks for memory leaks and wrong answers while Azure misbehaves.

For ten minutes, three new triggers arrive every second, and each polls for 30 s. Meanwhile Azure
fails, throttles, cuts replies off and hangs, in turn. Every trigger has work, so the scaler may
answer with an error, but never with 0.
"""

import asyncio
import itertools
import time
from collections import Counter
from statistics import mean

import grpc

from benchmarks import servers
from benchmarks.figures import markdown_table
from benchmarks.load import NAMESPACE
from scaler.clock import Clock
from scaler.demo.calls import pool_trigger
from scaler.demo.poll import poll_like_keda
from tests.rig.api import Api
from tests.simulation.stand_ins.pipelines import Pipelines
from tests.simulation.stand_ins.service_bus import Entity, ServiceBus
from tests.simulation.stand_ins.stand_in import Fault
from tests.support.trust import AUTHORITY

MINUTES = 10
TRIGGER_LIFETIME_SECONDS = 30
NEW_TRIGGERS_PER_SECOND = 3
POLL_TIMEOUT_SECONDS = 10
DEMANDS = 400
"""One build waits for each demand. There are enough that no two live triggers share a demand."""
FAULT_CYCLE = [
    (None, 15),
    (Fault(500), 40),
    (None, 10),
    (Fault(429, headers={"Retry-After": "5"}), 10),
    (Fault(cut_off=True), 5),
    (None, 10),
    (Fault(delay=60), 30),
]
"""Each fault of Azure, with the seconds that it lasts. None means that Azure is healthy."""


class Soak:
    """This class runs the triggers and the faults, and counts how the polls end."""

    def __init__(
        self, api: Api, pipelines: Pipelines, bus: ServiceBus, channel: grpc.aio.Channel
    ) -> None:
        self.api = api
        self.pipelines = pipelines
        self.bus = bus
        self.channel = channel
        self.poll_counts: Counter[str] = Counter()
        self.slowest_poll_seconds = 0.0

    async def cycle_through_faults(self) -> None:
        for fault, seconds in itertools.cycle(FAULT_CYCLE):
            self.pipelines.fault = fault
            self.bus.fault = fault
            await asyncio.sleep(seconds)

    async def run_trigger(self, number: int) -> None:
        """Create a trigger that has work, poll it once a second for its lifetime, and remove it.

        Of every four triggers, two read the pool and two read a queue. One of each pair has a
        ScaledJob in the cluster, and the other is answered without a cluster view.
        """
        name = f"t{number}"
        reads_pool = number % 4 < 2
        has_scaled_job = number % 2 == 1
        if reads_pool:
            demand = f"tool{number % DEMANDS}"
            metadata = pool_trigger(self.pipelines, "builds") | {"demands": demand}
        else:
            metadata = self._add_queue(name, number)
        if has_scaled_job:
            await servers.add_scaled_job(self.api, name, metadata, interval=1)

        end = time.monotonic() + TRIGGER_LIFETIME_SECONDS
        while time.monotonic() < end:
            await asyncio.sleep(1)
            started_at = time.monotonic()
            outcome = await self._poll(name, metadata)
            self.poll_counts[outcome] += 1
            poll_seconds = time.monotonic() - started_at
            self.slowest_poll_seconds = max(self.slowest_poll_seconds, poll_seconds)

        if has_scaled_job:
            await self.api.delete("ScaledJob", NAMESPACE, name)
        self.bus.queues.pop(name, None)

    def _add_queue(self, name: str, trigger_number: int) -> dict[str, str]:
        """Create a queue with one message, and return the metadata of a trigger that reads it."""
        self.bus.queues[name] = Entity(waiting=1)
        # The signature's lifetime changes every 20 triggers, so that credentials come and go too.
        signature = self.bus.signature(3600 + trigger_number // 20)
        connection = f"Endpoint=sb://{self.bus.host};SharedAccessSignature={signature}"
        return {"queueName": name, "connectionFromEnv": connection}

    async def _poll(self, name: str, metadata: dict[str, str]) -> str:
        """Poll the trigger once, and return the key of `poll_counts` that says how the poll ended."""
        try:
            async with asyncio.timeout(POLL_TIMEOUT_SECONDS):
                metric = await poll_like_keda(self.channel, NAMESPACE, name, metadata)
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.INTERNAL:
                return "internal error"
            return "error"
        except TimeoutError:
            return "unanswered"
        if metric.value and metric.active:
            return "answered"
        return "false 0"


async def measure() -> str:
    clock = Clock()
    memory_samples = []
    trigger_count = 0
    async with (
        Pipelines(clock) as pipelines,
        ServiceBus(clock, AUTHORITY.issue("bus").server_context()) as bus,
        servers.cluster_without_controllers() as api,
        servers.scaler(api) as server,
        grpc.aio.insecure_channel(server.grpc_address) as channel,
        asyncio.TaskGroup() as tasks,
    ):
        pool = pipelines.add_pool("builds")
        for index in range(DEMANDS):
            pool.queue(f"tool{index}")

        soak = Soak(api, pipelines, bus, channel)
        fault_task = tasks.create_task(soak.cycle_through_faults())
        for _ in range(MINUTES * 60):
            for _ in range(NEW_TRIGGERS_PER_SECOND):
                tasks.create_task(soak.run_trigger(trigger_count))
                trigger_count += 1
            await asyncio.sleep(1)
            memory_samples.append(server.memory_mib())
        fault_task.cancel()

    tables = f"{_memory_table(memory_samples)}\n\n{_poll_table(soak, trigger_count)}"
    wrong_outcomes = soak.poll_counts.keys() - {"answered", "error"}
    assert not wrong_outcomes, f"Some polls ended as {sorted(wrong_outcomes)}:\n{tables}"
    return tables


def _memory_table(memory_samples: list[float]) -> str:
    """Return a table with the mean memory of each minute, given one sample for each second."""
    heading = ["Minute"]
    row = ["Mean memory, MiB"]
    for minute in range(MINUTES):
        samples = memory_samples[minute * 60 : (minute + 1) * 60]
        heading.append(str(minute + 1))
        row.append(f"{mean(samples):.1f}")
    return markdown_table(heading, [row])


def _poll_table(soak: Soak, trigger_count: int) -> str:
    counts = soak.poll_counts
    cells = {
        "Triggers": f"{trigger_count:,}",
        "Polls": f"{counts.total():,}",
        "Answered with an error": f"{counts['error']:,}",
        "Internal errors": counts["internal error"],
        "False 0": counts["false 0"],
        f"Unanswered in {POLL_TIMEOUT_SECONDS} s": counts["unanswered"],
        "Slowest": f"{soak.slowest_poll_seconds:.1f} s",
    }
    return markdown_table(list(cells), [list(cells.values())])
