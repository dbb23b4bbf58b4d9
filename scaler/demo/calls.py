"""The tour's first part: the real server, called over gRPC, beside KEDA's own rule."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import grpc

from scaler.demo.pipelines import READ_TOKEN, Pipelines
from scaler.demo.poll import poll_like_keda
from scaler.demo.service_bus import Entity, ServiceBus
from scaler.replay import keda

_WARM = 2


class Row(NamedTuple):
    """A case, with the new Jobs that each side starts."""

    case: str
    built_in: object
    ours: object


def bus_trigger(bus: ServiceBus, queue: str, strategy: str) -> dict[str, str]:
    return {
        "queueName": queue,
        "connectionFromEnv": bus.connection_string(),
        "messageCount": "1",
        "minReplicaCount": str(_WARM),
        "warmStrategy": strategy,
    }


def pool_trigger(pipelines: Pipelines, pool: str) -> dict[str, str]:
    return {
        "organizationURL": pipelines.url,
        "personalAccessTokenFromEnv": READ_TOKEN,
        "poolName": pool,
    }


async def warm_jobs(channel: grpc.aio.Channel, bus: ServiceBus, pipelines: Pipelines) -> list[Row]:
    def row(case: str, items: int, ours: keda.Metric) -> Row:
        built_in = keda.new_jobs([keda.Metric(items, active=True)], _WARM, _WARM)
        return Row(case, built_in, keda.new_jobs([ours], _WARM, _WARM))

    rows = []
    for messages, strategy in ((5, "absorb"), (5, "buffer"), (2, "absorb")):
        bus.queues[f"orders-{messages}"] = Entity(waiting=messages)
        metric = await poll_like_keda(
            channel, "demo", "workers", bus_trigger(bus, f"orders-{messages}", strategy)
        )
        rows.append(row(f"{messages} messages, both warm Jobs idle, {strategy}", messages, metric))
    pool = pipelines.add_pool("warm")
    for suffix in ("bcdfg-hjklm", "npqrs-tvwxz"):
        pool.start(pool.queue(), pool.register(f"agents-{suffix}"))
    pool.queue()
    metadata = pool_trigger(pipelines, "warm") | {
        "minReplicaCount": str(_WARM),
        "warmStrategy": "absorb",
    }
    metric = await poll_like_keda(channel, "demo", "agents", metadata)
    return [*rows, row("1 build, both warm agents busy, absorb", len(pool.waiting), metric)]


async def matching(channel: grpc.aio.Channel, pipelines: Pipelines) -> list[Row]:
    exact = {"demands": "go,helm", "requireAllDemands": "true"}
    cases: list[tuple[str, Mapping[str, str], Sequence[str]]] = [
        ("go,helm", {"demands": "go,helm"}, ["go"]),
        ("go,helm", {"demands": "go,helm"}, ["go", "helm", "zip"]),
        ("go,helm (exact)", exact, ["go"]),
        ("go,helm (exact, also has zip)", exact | {"capabilities": "zip"}, ["go", "helm", "zip"]),
        ("Go, helm", {"demands": "Go, helm"}, ["HELM"]),
        ("java -equals 21", {"demands": "java -equals 21"}, ["java"]),
        ("sdk -equals 9.0", {"demands": "sdk -equals 9.0"}, ["sdk -gtVersion 8.0"]),
    ]
    rows = []
    for number, (label, keys, demands) in enumerate(cases):
        pool = pipelines.add_pool(f"pool-{number}")
        count = keda.built_in_count([pool.queue(*demands).demands], keys)
        metric = await poll_like_keda(
            channel, "demo", f"kind-{number}", {**pool_trigger(pipelines, pool.name), **keys}
        )
        built_in = keda.new_jobs([keda.Metric(count, count > 0)], 0)
        rows.append(
            Row(f"agent {label}; build {', '.join(demands)}", built_in, keda.new_jobs([metric], 0))
        )
    return rows
