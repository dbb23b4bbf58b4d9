"""These are the cases in which this scaler is compared with KEDA's built-in triggers.

A case is a short script: it creates ScaledJobs, waits until KEDA polls them, adds work and lets time
pass. The same script runs once for each variant, such as "built-in" or "ours, warmJobs: 1".
outcomes.py runs the scripts and counts what happened.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from tests.rig.control_plane import OPERATOR
from tests.rig.site import Site

POD_SECONDS = {"start": 2, "work": 5}
"""How long a pod takes to start, and how long a build or a message takes."""


class Variant(NamedTuple):
    """One way to scale the ScaledJobs of a case. Each variant is a row of the table."""

    name: str
    uses_this_scaler: bool
    trigger_keys: dict[str, object] = {}
    """Keys that are added to every trigger of this scaler."""
    spec: dict[str, object] = {}
    """Fields that are added to the spec of every ScaledJob."""


BUILT_IN = Variant("built-in" if OPERATOR else "built-in's rule", uses_this_scaler=False)
BUILT_IN_ACCURATE = Variant(
    "built-in, accurate", uses_this_scaler=False, spec={"scalingStrategy": {"strategy": "accurate"}}
)
OURS = Variant("ours", uses_this_scaler=True)
OURS_WITH_WARM_JOBS = [
    Variant(f"ours, warmJobs: {count}", uses_this_scaler=True, trigger_keys={"warmJobs": count})
    for count in (1, 2)
]


class Run:
    """One run of a case with one variant. A run has its own namespaces, pool and queue."""

    def __init__(self, clusters: list[Site], variant: Variant, seed: int) -> None:
        # Each cluster is played by a namespace. All of them share the pool and the queue.
        self.clusters = clusters
        self.pool = clusters[0].pool
        self.bus = clusters[0].bus
        self.pipelines = clusters[0].pipelines
        self.variant = variant
        self.seed = seed
        self.message_send_times: list[float] = []
        self.measuring_since = 0.0
        self._warm_up_requests = 0

    async def add_scaled_job(
        self,
        name: str,
        common_keys: dict[str, str],
        scaler_keys: dict[str, object] | None = None,
        *,
        cluster: Site | None = None,
        pod: dict[str, object] | None = None,
        **spec: object,
    ) -> None:
        """Create a ScaledJob of workers if `common_keys` names a queue, and otherwise of agents.

        Every variant gets `common_keys`. Only this scaler gets `scaler_keys`, because the built-in
        triggers do not know them. `pod` changes how the simulated pods behave.
        """
        cluster = cluster or self.clusters[0]
        keys: dict[str, object] = dict(common_keys)
        if self.variant.uses_this_scaler:
            keys |= scaler_keys or {}
            keys |= self.variant.trigger_keys

        pod_behaviour: dict[str, object] = dict(POD_SECONDS)
        if "queueName" in common_keys:
            trigger = cluster.queue(**keys)
            built_in_type = "azure-servicebus"
        else:
            trigger = cluster.agents(**keys)
            built_in_type = "azure-pipelines"
            pod_behaviour["has"] = common_keys.get("demands", "")
        pod_behaviour |= pod or {}

        if not self.variant.uses_this_scaler:
            del trigger["metadata"]["scalerAddress"]
            trigger["type"] = built_in_type

        spec |= self.variant.spec
        await cluster.api.apply(cluster.manifest(name, trigger, pod=pod_behaviour, **spec))

    async def start_measuring(self, warm_up_seconds: float = 8) -> None:
        """Wait for the polls and any warm Jobs to begin, and then start to measure."""
        # The seed decides at which moment between two polls the work arrives.
        offset_seconds = random.Random(self.seed).random()
        await asyncio.sleep(warm_up_seconds + offset_seconds)
        self.measuring_since = time.time()
        self._warm_up_requests = self._all_requests()

    async def sleep_until(self, seconds: float) -> None:
        """Sleep until so many seconds after the start of the measurement."""
        await asyncio.sleep(self.measuring_since + seconds - time.time())

    def send_messages(self, count: int) -> None:
        self.bus.queues["orders"].waiting += count
        self.message_send_times += [time.time()] * count

    def measured_requests(self) -> int:
        """Return how many requests Azure has received since the start of the measurement."""
        return self._all_requests() - self._warm_up_requests

    def _all_requests(self) -> int:
        return self.bus.request_count + self.pipelines.request_count


async def messages_with_warm_jobs(run: Run) -> None:
    await run.add_scaled_job(
        "workers",
        {"queueName": "orders"},
        scaler_keys={"warmStrategy": "absorb"},
        minReplicaCount=2,
        pod={"work": 60},
    )
    await run.start_measuring()
    run.send_messages(5)
    await asyncio.sleep(20)


async def overlapping_scaled_jobs(run: Run) -> None:
    """Queue builds without demands, which the agents of all three ScaledJobs can run."""
    await run.add_scaled_job("plain", {})
    await run.add_scaled_job("go", {"demands": "go"})
    await run.add_scaled_job("gpu", {"demands": "gpu"})
    await run.start_measuring(warm_up_seconds=3)
    for _ in range(4):
        run.pool.queue()
    await asyncio.sleep(20)


async def two_clusters(run: Run) -> None:
    for cluster in run.clusters:
        await run.add_scaled_job(
            "agents", {}, scaler_keys={"clusters": "east,west"}, cluster=cluster
        )
    await run.start_measuring(warm_up_seconds=3)
    for _ in range(8):
        run.pool.queue()
    await asyncio.sleep(20)


async def cancelled_builds(run: Run) -> None:
    """Cancel three builds as soon as their pods exist, so that the agents find no work."""
    await run.add_scaled_job(
        "agents", {}, scaler_keys={"idleTimeoutSeconds": 3, "startupSeconds": 2}
    )
    await run.start_measuring(warm_up_seconds=3)
    builds = [run.pool.queue() for _ in range(3)]
    while len(run.clusters[0].pods.pods) < len(builds):
        await asyncio.sleep(0.05)
    for build in builds:
        run.pool.finish(build, "canceled")
    await asyncio.sleep(28)


async def crashing_worker(run: Run) -> None:
    await run.add_scaled_job(
        "workers", {"queueName": "orders"}, pod={"fault": "crash", "start": 0.5}
    )
    await run.start_measuring(warm_up_seconds=3)
    run.send_messages(1)
    await asyncio.sleep(30)


async def random_stream(run: Run) -> None:
    """Queue 40 builds at random moments within 50 s, and watch for 60 s in all."""
    await run.add_scaled_job("agents", {})
    await run.start_measuring()
    generator = random.Random(run.seed)
    arrivals = sorted(generator.uniform(0, 50) for _ in range(40))
    for arrival in arrivals:
        await run.sleep_until(arrival)
        run.pool.queue()
    await run.sleep_until(60)


async def many_scaled_jobs(run: Run) -> None:
    for index in range(50):
        await run.add_scaled_job(f"kind{index}", {"demands": f"tool{index}"})
    await run.start_measuring(warm_up_seconds=12)
    for index in range(5):
        run.pool.queue(f"tool{index}")
    await asyncio.sleep(20)


class Case(NamedTuple):
    title: str
    script: Callable[[Run], Awaitable[None]]
    cluster_names: tuple[str, ...] = ("",)
    """The `clusterName` of the scaler in each cluster. A single cluster needs no name."""
    seed_count: int = 1
    """How often the case runs, each time with another random seed."""
    variants: tuple[Variant, ...] = (BUILT_IN, OURS)


# The `accurate` strategy is compared only when a real KEDA operator runs.
_BUILT_IN_STRATEGIES = (BUILT_IN, BUILT_IN_ACCURATE) if OPERATOR else (BUILT_IN,)

CASES = [
    Case("5 messages, 2 warm Jobs", messages_with_warm_jobs),
    Case("4 builds, 3 overlapping ScaledJobs", overlapping_scaled_jobs),
    Case("8 builds, 2 clusters", two_clusters, cluster_names=("east", "west")),
    Case("3 cancelled builds", cancelled_builds),
    Case("1 message, crashing worker", crashing_worker),
    Case(
        "40 builds in a random stream",
        random_stream,
        seed_count=3,
        variants=(*_BUILT_IN_STRATEGIES, OURS, *OURS_WITH_WARM_JOBS),
    ),
    Case("5 builds, 50 ScaledJobs", many_scaled_jobs),
]


class Result(NamedTuple):
    """What happened in one run."""

    jobs_created: int
    idle_seconds: float
    """The total time for which pods ran without work."""
    waits: list[float]
    """For each build or message, the seconds until an agent or a worker took it."""
    azure_requests: int


CaseResults = dict[str, list[Result]]
"""The results of one case by the name of the variant, with one result for each seed."""
