"""The number that a server without a cluster view gives, over gRPC."""

import pytest

from scaler.replay import keda
from tests.simulation.stand_ins.service_bus import Entity


@pytest.mark.parametrize(
    ("messages", "strategy", "metric", "jobs"),
    [
        (5, "absorb", 3, 5),
        (5, "buffer", 5, 7),
        (5, None, 5, 7),
        (2, "absorb", 0, 2),
        (0, "buffer", 0, 2),
    ],
)
async def test_warm_jobs_absorb_the_first_messages_or_stay_spare(
    client, bus, messages, strategy, metric, jobs
):
    bus.queues["orders"] = Entity(waiting=messages)
    answer = await client.poll(client.queue(minReplicaCount=2, warmStrategy=strategy))
    assert (answer.value, answer.active) == (metric, messages > 0)
    assert 2 + keda.new_jobs([answer], unfinished=2, minimum=2) == jobs


async def test_a_busy_warm_agent_absorbs_nothing(client, pool):
    for name in ("agents-bcdfg-hjklm", "agents-npqrs-tvwxz"):
        pool.start(pool.queue(), pool.register(name))
    pool.queue()
    assert await client.metric(client.agents(minReplicaCount=2, warmStrategy="absorb")) == 1


@pytest.mark.parametrize(
    ("messages", "keys", "expected"),
    [
        (11, {"messageCount": None}, (3, True)),
        (3, {"activationMessageCount": 3}, (3, False)),
        (40, {"messageCount": 5, "activationMessageCount": 50}, (8, False)),
        (0, {"activationMessageCount": -1}, (0, True)),
        (4, {"activationMessageCount": 3}, (4, True)),
        (0, {"warmJobs": 2}, (2, True)),
        (3, {"warmJobs": 2, "activationMessageCount": 3}, (2, True)),
        (1, {"warmJobs": 3, "minReplicaCount": 1, "warmStrategy": "absorb"}, (2, True)),
    ],
)
async def test_thresholds_and_warm_jobs(client, bus, messages, keys, expected):
    bus.queues["orders"] = Entity(waiting=messages)
    assert (await client.poll(client.queue(**keys)))[:2] == expected


async def test_running_and_waiting_builds_both_count(client, pool):
    for number in range(3):
        pool.start(pool.queue(), pool.register(f"agents-bcdfg-hjkl{number}"))
        pool.queue()
    assert await client.metric(client.agents()) == 6
    assert await client.metric(client.agents(targetPipelinesQueueLength=4)) == 2


async def test_a_long_queue_is_counted_whole(client, pool):
    for _ in range(300):
        pool.queue()
    assert await client.metric(client.agents(jobsToFetch=10)) == 300


async def test_finished_and_cancelled_builds_count_for_nobody(client, pool):
    pool.finish(pool.start(pool.queue(), pool.register("agents-bcdfg-hjklm")))
    pool.finish(pool.queue(), "canceled")
    assert (await client.poll(client.agents()))[:2] == (0, False)


async def test_a_build_counts_for_the_scaled_job_whose_agent_runs_it(client, pool):
    pool.start(pool.queue(), pool.register("gpu-bcdfg-hjklm"))
    assert await client.metric(client.agents(demands="gpu", demandsMatch="exact"), "gpu") == 1
    assert await client.metric(client.agents(), "plain") == 0
    assert await client.metric(client.agents(), "gp") == 0


@pytest.mark.parametrize(
    ("agent", "keys", "expected"),
    [
        ("build-linux-agent", {"demands": "go"}, 1),
        ("build-linux-agent", {"demands": "helm"}, 0),
        ("build-linux-agent", {"parent": "template"}, 1),
        ("build-linux-agent", {"demands": "helm", "agentNamePattern": "Build-.*"}, 1),
        ("build-linux-agent", {"agentNamePattern": "build"}, 0),
        ("agents-bcdfg-hjklm", {"agentNamePattern": "k8s-.*"}, 0),
        # The caller may be a ScaledJob, and then a StatefulSet of the same name is somebody else.
        ("agents-0", {"demands": "helm"}, 0),
    ],
)
async def test_a_build_on_another_agent_counts_if_it_could_match(
    client, pool, agent, keys, expected
):
    pool.start(pool.queue("go"), pool.register(agent))
    assert await client.metric(client.agents(**keys)) == expected


@pytest.mark.parametrize(("length", "tail"), [(54, "-bcdhjklm"), (62, "hjklm")])
async def test_pods_of_a_long_name_are_recognised_though_kubernetes_cuts_it(
    client, pool, length, tail
):
    name = "a" * length
    pool.start(pool.queue(), pool.register(name[:58] + tail))
    assert await client.metric(client.agents(demands="gpu", demandsMatch="exact"), name) == 1


JOBS = [(), ("go",), ("go", "helm"), ("go", "helm", "zip")]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"demandsMatch": "subset"}, [1, 1, 1, 0]),
        ({"demandsMatch": "all"}, [0, 0, 1, 1]),
        ({"demandsMatch": "exact"}, [0, 0, 1, 0]),
        ({"demandsMatch": "exact", "capabilities": "zip"}, [0, 0, 1, 1]),
        ({}, [1, 1, 1, 0]),
        ({"requireAllDemandsAndIgnoreOthers": "true"}, [0, 0, 1, 1]),
        ({"requireAllDemands": "true", "requireAllDemandsAndIgnoreOthers": "true"}, [0, 0, 1, 0]),
        ({"demands": None, "requireAllDemands": "true"}, [1, 1, 1, 1]),
        ({"demands": None, "demandsMatch": "subset"}, [1, 0, 0, 0]),
        ({"parent": "Go-Template"}, [1, 1, 0, 0]),
    ],
)
async def test_the_matching_table(client, pipelines, keys, expected):
    metrics = []
    for demands in JOBS:
        pool = pipelines.add_pool(f"pool{len(demands)}")
        pool.register("go-template", {"go": ""}, online=False)
        pool.queue(*demands)
        metrics.append(
            await client.metric(
                client.agents(**{"poolName": pool.name, "demands": "go,helm", **keys})
            )
        )
    assert metrics == expected


@pytest.mark.parametrize(
    ("demands", "demand"),
    [
        ("Go, helm", "HELM"),
        ("java -equals 21", "java"),
        ("sdk -equals 9.0", "sdk -gtVersion 8.0"),
        ("go,go", "go"),
    ],
)
async def test_demands_are_judged_as_azure_does(client, pool, demands, demand):
    pool.queue(demand)
    assert await client.metric(client.agents(demands=demands)) == 1


@pytest.mark.parametrize("source", ["agents", "queue"])
async def test_a_schedule_works_alone_across_midnight(client, pool, bus, clock, source):
    bus.queues["orders"] = Entity()
    metadata = getattr(client, source)(warmSchedule="Mon-Sun 23:59-00:01 = 3", warmJobs=1)
    clock.time += 86_400 - clock.time % 86_400 - 90
    metrics = []
    for _ in range(4):
        metrics.append(await client.metric(metadata))
        await clock.advance(55)
    assert metrics == [1, 3, 3, 1]


async def test_a_threshold_decides_only_whether_the_trigger_is_active(client, pool):
    for number in range(4):
        pool.start(pool.queue(), pool.register(f"deployed-{number}"))
    assert (await client.poll(client.agents(activationTargetPipelinesQueueLength=5)))[:2] == (
        4,
        False,
    )
    assert (await client.poll(client.agents(activationTargetPipelinesQueueLength=-1)))[:2] == (
        4,
        True,
    )


async def test_a_pools_name_reaches_azure_as_typed(client, pipelines):
    pipelines.add_pool("Größe").queue()
    assert await client.metric(client.agents(poolName="Größe")) == 1
    assert any("poolName=Gr%C3%B6%C3%9Fe" in request for request in pipelines.requests)
