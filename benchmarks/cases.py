"""The cases in which ours is compared with KEDA's built-in triggers."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from tests.rig.control_plane import OPERATOR
from tests.rig.site import Site

POD = {"start": 2, "work": 5}
"""Seconds that a pod takes to start, and that an item takes."""


class Contestant(NamedTuple):
    name: str
    ours: bool
    keys: dict[str, object] = {}
    spec: dict[str, object] = {}


BUILT_IN = Contestant("built-in" if OPERATOR else "built-in's rule", ours=False)
ACCURATE = Contestant(
    "built-in, accurate", ours=False, spec={"scalingStrategy": {"strategy": "accurate"}}
)
OURS = Contestant("ours", ours=True)
WARM = [Contestant(f"ours, warmJobs: {n}", ours=True, keys={"warmJobs": n}) for n in (1, 2)]


class Side:
    """The sites of one contestant. The built-in side gets only the keys that it knows."""

    def __init__(self, sites: list[Site], contestant: Contestant, seed: int) -> None:
        self.sites, self.seed = sites, seed
        _, self.ours, self.keys, self.spec = contestant
        self.site = sites[0]
        self.sent: list[float] = []
        self.began = 0.0
        self.requests_before = 0

    async def add(
        self,
        name: str,
        shared: dict,
        own: dict | None = None,
        site: Site | None = None,
        **spec: object,
    ) -> None:
        site = site or self.site
        make = site.queue if "queueName" in shared else site.agents
        trigger = make(**shared | ((own or {}) | self.keys if self.ours else {}))
        if not self.ours:
            del trigger["metadata"]["scalerAddress"]
            trigger["type"] = "azure-servicebus" if "queueName" in shared else "azure-pipelines"
        pod = POD | {"has": shared.get("demands", "")} if "queueName" not in shared else POD
        await site.api.apply(
            site.manifest(name, trigger, pod=pod | spec.pop("pod", {}), **spec | self.spec)
        )

    async def start(self, warm_up: float = 8) -> None:
        """Let the polls and any warm Jobs begin, and then start to measure."""
        await asyncio.sleep(warm_up + random.Random(self.seed).random())
        self.began, self.requests_before = time.time(), self.requests

    @property
    def requests(self) -> int:
        return self.site.bus.request_count + self.site.pipelines.request_count

    def send(self, messages: int) -> None:
        self.site.bus.queues["orders"].waiting += messages
        self.sent += [time.time()] * messages


async def burst(side: Side) -> None:
    await side.add(
        "workers",
        {"queueName": "orders"},
        {"warmStrategy": "absorb"},
        minReplicaCount=2,
        pod={"work": 60},
    )
    await side.start()
    side.send(5)
    await asyncio.sleep(20)


async def overlap(side: Side) -> None:
    for name, shared in (("plain", {}), ("go", {"demands": "go"}), ("gpu", {"demands": "gpu"})):
        await side.add(name, shared)
    await side.start(3)
    for _ in range(4):
        side.site.pool.queue()
    await asyncio.sleep(20)


async def two_clusters(side: Side) -> None:
    for site in side.sites:
        await side.add("agents", {}, {"clusters": "east,west"}, site)
    await side.start(3)
    for _ in range(8):
        side.site.pool.queue()
    await asyncio.sleep(20)


async def cancelled(side: Side) -> None:
    await side.add("agents", {}, {"idleTimeoutSeconds": 3, "startupSeconds": 2})
    await side.start(3)
    builds = [side.site.pool.queue() for _ in range(3)]
    while len(side.site.pods.pods) < len(builds):
        await asyncio.sleep(0.05)
    for build in builds:
        side.site.pool.finish(build, "canceled")
    await asyncio.sleep(28)


async def crash_loop(side: Side) -> None:
    await side.add("workers", {"queueName": "orders"}, pod={"fault": "crash", "start": 0.5})
    await side.start(3)
    side.send(1)
    await asyncio.sleep(30)


async def steady(side: Side) -> None:
    await side.add("agents", {})
    await side.start()
    draw = random.Random(side.seed)
    for moment in sorted(draw.uniform(0, 50) for _ in range(40)):
        await asyncio.sleep(side.began + moment - time.time())
        side.site.pool.queue()
    await asyncio.sleep(side.began + 60 - time.time())


async def many(side: Side) -> None:
    for number in range(50):
        await side.add(f"kind{number}", {"demands": f"tool{number}"})
    await side.start(12)
    for number in range(5):
        side.site.pool.queue(f"tool{number}")
    await asyncio.sleep(20)


class Case(NamedTuple):
    title: str
    play: Callable[[Side], Awaitable[None]]
    clusters: tuple[str, ...] = ("",)
    seeds: int = 1
    contestants: tuple[Contestant, ...] = (BUILT_IN, OURS)


CASES = [
    Case("5 messages, 2 warm Jobs", burst),
    Case("4 builds, 3 overlapping ScaledJobs", overlap),
    Case("8 builds, 2 clusters", two_clusters, clusters=("east", "west")),
    Case("3 cancelled builds", cancelled),
    Case("1 message, crashing worker", crash_loop),
    Case(
        "40 builds in a random stream",
        steady,
        seeds=3,
        contestants=(BUILT_IN, *([ACCURATE] if OPERATOR else []), OURS, *WARM),
    ),
    Case("5 builds, 50 ScaledJobs", many),
]
