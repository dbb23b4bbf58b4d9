"""The cases of the demo that call the real server over gRPC.

Each case puts messages or builds into a stand-in, and polls the server as KEDA would. It then works
out how many Jobs KEDA would start for that answer, and how many for the answer of KEDA's built-in
trigger.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import grpc

from scaler.demo.pipelines import READ_TOKEN, Pipelines
from scaler.demo.poll import poll_like_keda
from scaler.demo.service_bus import Entity, ServiceBus
from scaler.replay import keda

_WARM_JOBS = 2


class Row(NamedTuple):
    """One line of the demo's table: a case, and the new Jobs that each trigger leads to."""

    case: str
    built_in: int | str
    this_scaler: int | str


class _MatchingCase(NamedTuple):
    agent_label: str
    trigger_keys: Mapping[str, str]
    build_demands: Sequence[str]


_GO_HELM = {"demands": "go,helm"}
_GO_HELM_EXACT = _GO_HELM | {"requireAllDemands": "true"}
_GO_HELM_EXACT_WITH_ZIP = _GO_HELM_EXACT | {"capabilities": "zip"}
_MATCHING_CASES = (
    _MatchingCase("go,helm", _GO_HELM, ["go"]),
    _MatchingCase("go,helm", _GO_HELM, ["go", "helm", "zip"]),
    _MatchingCase("go,helm (exact)", _GO_HELM_EXACT, ["go"]),
    _MatchingCase("go,helm (exact, also has zip)", _GO_HELM_EXACT_WITH_ZIP, ["go", "helm", "zip"]),
    _MatchingCase("Go, helm", {"demands": "Go, helm"}, ["HELM"]),
    _MatchingCase("java -equals 21", {"demands": "java -equals 21"}, ["java"]),
    _MatchingCase("sdk -equals 9.0", {"demands": "sdk -equals 9.0"}, ["sdk -gtVersion 8.0"]),
)


def bus_trigger(bus: ServiceBus, queue: str, strategy: str) -> dict[str, str]:
    """Return the metadata that KEDA would send for a queue's trigger with two warm Jobs."""
    return {
        "queueName": queue,
        "connectionFromEnv": bus.connection_string(),
        "messageCount": "1",
        "minReplicaCount": str(_WARM_JOBS),
        "warmStrategy": strategy,
    }


def pool_trigger(pipelines: Pipelines, pool: str) -> dict[str, str]:
    """Return the metadata that KEDA would send for a pool's trigger."""
    return {
        "organizationURL": pipelines.url,
        "personalAccessTokenFromEnv": READ_TOKEN,
        "poolName": pool,
    }


async def warm_jobs(channel: grpc.aio.Channel, bus: ServiceBus, pipelines: Pipelines) -> list[Row]:
    """Return the cases in which work arrives while two warm Jobs exist."""
    return [
        await _idle_warm_workers(channel, bus, messages=5, strategy="absorb"),
        await _idle_warm_workers(channel, bus, messages=5, strategy="buffer"),
        await _idle_warm_workers(channel, bus, messages=2, strategy="absorb"),
        await _busy_warm_agents(channel, pipelines),
    ]


async def _idle_warm_workers(
    channel: grpc.aio.Channel, bus: ServiceBus, messages: int, strategy: str
) -> Row:
    queue = f"orders-{messages}"
    bus.queues[queue] = Entity(waiting=messages)
    metric = await poll_like_keda(channel, "demo", "workers", bus_trigger(bus, queue, strategy))
    return _warm_row(f"{messages} messages, both warm Jobs idle, {strategy}", messages, metric)


async def _busy_warm_agents(channel: grpc.aio.Channel, pipelines: Pipelines) -> Row:
    pool = pipelines.add_pool("warm")
    # The agents are named like pods of the ScaledJob `agents`, so the server counts them for it.
    for agent_name in ("agents-bcdfg-hjklm", "agents-npqrs-tvwxz"):
        pool.start(pool.queue(), pool.register(agent_name))
    pool.queue()

    warm_keys = {"minReplicaCount": str(_WARM_JOBS), "warmStrategy": "absorb"}
    metadata = pool_trigger(pipelines, pool.name) | warm_keys
    metric = await poll_like_keda(channel, "demo", "agents", metadata)
    return _warm_row("1 build, both warm agents busy, absorb", len(pool.waiting), metric)


def _warm_row(case: str, waiting_items: int, metric: keda.Metric) -> Row:
    """Compare the scaler's metric with that of the built-in trigger, which counts waiting items."""
    return Row(
        case,
        built_in=keda.new_jobs([built_in_metric(waiting_items)], _WARM_JOBS, minimum=_WARM_JOBS),
        this_scaler=keda.new_jobs([metric], _WARM_JOBS, minimum=_WARM_JOBS),
    )


async def matching(channel: grpc.aio.Channel, pipelines: Pipelines) -> list[Row]:
    """Return the cases in which one build waits, and its demands decide whether a Job starts."""
    rows = []
    for index, case in enumerate(_MATCHING_CASES):
        pool = pipelines.add_pool(f"pool-{index}")
        build = pool.queue(*case.build_demands)

        metadata = {**pool_trigger(pipelines, pool.name), **case.trigger_keys}
        metric = await poll_like_keda(channel, "demo", f"kind-{index}", metadata)
        built_in_count = keda.built_in_count([build.demands], case.trigger_keys)
        rows.append(
            Row(
                f"agent {case.agent_label}; build {', '.join(case.build_demands)}",
                built_in=first_jobs(built_in_metric(built_in_count)),
                this_scaler=first_jobs(metric),
            )
        )
    return rows


def built_in_metric(item_count: int) -> keda.Metric:
    """Return the answer of a built-in trigger that counts so many waiting items."""
    return keda.Metric(item_count, active=item_count > 0)


def first_jobs(metric: keda.Metric) -> int:
    """Return how many Jobs KEDA starts for this answer, if the ScaledJob has no Jobs yet."""
    return keda.new_jobs([metric], 0)
