"""Tests the metric that a scaler without access to the cluster gives to KEDA over gRPC.

Such a scaler cannot see which Jobs exist. It counts the waiting and running items that match a
trigger, and adds the warm Jobs. The calls come from the ScaledJob `agents` unless a test names another.
"""

import pytest

from scaler.replay import keda
from tests.simulation.stand_ins.service_bus import Entity

DAY = 86_400


@pytest.mark.parametrize(
    ("messages", "strategy", "expected_metric", "expected_jobs"),
    [
        (5, "absorb", 3, 5),
        (5, "buffer", 5, 7),
        (5, None, 5, 7),
        (2, "absorb", 0, 2),
        (0, "buffer", 0, 2),
    ],
)
async def test_warm_jobs_absorb_the_first_messages_or_come_on_top_of_them(
    client, bus, messages, strategy, expected_metric, expected_jobs
):
    warm_jobs = 2
    bus.queues["orders"] = Entity(waiting=messages)

    answer = await client.poll(client.queue(minReplicaCount=warm_jobs, warmStrategy=strategy))

    assert answer.value == expected_metric
    assert answer.active == (messages > 0)
    new_jobs = keda.new_jobs([answer], unfinished=warm_jobs, minimum=warm_jobs)
    assert warm_jobs + new_jobs == expected_jobs


async def test_a_busy_warm_agent_absorbs_nothing(client, pool):
    for name in ("agents-bcdfg-hjklm", "agents-npqrs-tvwxz"):
        pool.start(pool.queue(), pool.register(name))
    pool.queue()

    metric = await client.metric(client.agents(minReplicaCount=2, warmStrategy="absorb"))

    assert metric == 1


@pytest.mark.parametrize(
    ("messages", "keys", "expected_metric", "expected_active"),
    [
        # By default a Job handles five messages.
        (11, {"messageCount": None}, 3, True),
        # A trigger is active only above its threshold.
        (3, {"activationMessageCount": 3}, 3, False),
        (40, {"messageCount": 5, "activationMessageCount": 50}, 8, False),
        (0, {"activationMessageCount": -1}, 0, True),
        (4, {"activationMessageCount": 3}, 4, True),
        # Warm Jobs keep a trigger active, but messages below the threshold then get no Jobs.
        (0, {"warmJobs": 2}, 2, True),
        (3, {"warmJobs": 2, "activationMessageCount": 3}, 2, True),
        # KEDA adds minReplicaCount to the metric, which makes three warm Jobs.
        (1, {"warmJobs": 3, "minReplicaCount": 1, "warmStrategy": "absorb"}, 2, True),
    ],
)
async def test_a_queues_answer_follows_its_threshold_and_its_warm_jobs(
    client, bus, messages, keys, expected_metric, expected_active
):
    bus.queues["orders"] = Entity(waiting=messages)

    answer = await client.poll(client.queue(**keys))

    assert answer.value == expected_metric
    assert answer.active == expected_active


async def test_running_and_waiting_builds_both_count(client, pool):
    for number in range(3):
        pool.start(pool.queue(), pool.register(f"agents-bcdfg-hjkl{number}"))
        pool.queue()

    assert await client.metric(client.agents()) == 3 + 3
    # With four builds for each Job, six builds need two Jobs.
    assert await client.metric(client.agents(targetPipelinesQueueLength=4)) == 2


async def test_all_builds_count_even_beyond_jobs_to_fetch(client, pool):
    for _ in range(300):
        pool.queue()

    assert await client.metric(client.agents(jobsToFetch=10)) == 300


async def test_finished_and_cancelled_builds_do_not_count(client, pool):
    finished_build = pool.start(pool.queue(), pool.register("agents-bcdfg-hjklm"))
    pool.finish(finished_build)
    pool.finish(pool.queue(), "canceled")

    answer = await client.poll(client.agents())

    assert answer.value == 0
    assert not answer.active


async def test_a_build_counts_only_for_the_scaled_job_whose_agent_runs_it(client, pool):
    pool.start(pool.queue(), pool.register("gpu-bcdfg-hjklm"))

    assert await client.metric(client.agents(demands="gpu", demandsMatch="exact"), name="gpu") == 1
    assert await client.metric(client.agents(), name="plain") == 0
    assert await client.metric(client.agents(), name="gp") == 0


@pytest.mark.parametrize(
    ("agent_name", "keys", "expected"),
    [
        ("build-linux-agent", {"demands": "go"}, 1),
        ("build-linux-agent", {"demands": "helm"}, 0),
        ("build-linux-agent", {"parent": "template"}, 1),
        ("build-linux-agent", {"demands": "helm", "agentNamePattern": "Build-.*"}, 1),
        ("build-linux-agent", {"agentNamePattern": "build"}, 0),
        ("agents-bcdfg-hjklm", {"agentNamePattern": "k8s-.*"}, 0),
        # The caller may be a ScaledJob, and then the pods of a StatefulSet `agents` are not its own.
        ("agents-0", {"demands": "helm"}, 0),
    ],
)
async def test_a_running_build_counts_if_its_agent_could_belong_to_the_trigger(
    client, pool, agent_name, keys, expected
):
    pool.start(pool.queue("go"), pool.register(agent_name))

    assert await client.metric(client.agents(**keys)) == expected


@pytest.mark.parametrize(("name_length", "pod_suffix"), [(54, "-bcdhjklm"), (62, "hjklm")])
async def test_a_pod_is_recognised_when_kubernetes_has_shortened_its_name(
    client, pool, name_length, pod_suffix
):
    name = "a" * name_length
    # Kubernetes keeps 58 characters of a generated name's prefix, and adds five random ones.
    pod_name = name[:58] + pod_suffix
    pool.start(pool.queue(), pool.register(pod_name))

    assert await client.metric(client.agents(demands="gpu", demandsMatch="exact"), name) == 1


BUILD_DEMANDS = [(), ("go",), ("go", "helm"), ("go", "helm", "zip")]


# The trigger has the demands go and helm unless a row removes them. The expected list has a 1 for
# each build of BUILD_DEMANDS that the trigger matches.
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
async def test_the_matching_keys_decide_which_builds_count(client, pipelines, keys, expected):
    metrics = []
    for demands in BUILD_DEMANDS:
        pool = pipelines.add_pool(f"pool{len(demands)}")
        pool.register("go-template", {"go": ""}, online=False)
        pool.queue(*demands)
        trigger_keys = {"poolName": pool.name, "demands": "go,helm"} | keys
        metrics.append(await client.metric(client.agents(**trigger_keys)))

    assert metrics == expected


@pytest.mark.parametrize(
    ("trigger_demands", "build_demand"),
    [
        ("Go, helm", "HELM"),
        ("java -equals 21", "java"),
        ("sdk -equals 9.0", "sdk -gtVersion 8.0"),
        ("go,go", "go"),
    ],
)
async def test_demands_are_compared_as_azure_compares_them(
    client, pool, trigger_demands, build_demand
):
    pool.queue(build_demand)

    assert await client.metric(client.agents(demands=trigger_demands)) == 1


@pytest.mark.parametrize("source", ["pool", "queue"])
async def test_a_warm_schedule_applies_across_midnight(client, pool, bus, clock, source):
    bus.queues["orders"] = Entity()
    keys = {"warmSchedule": "Mon-Sun 23:59-00:01 = 3", "warmJobs": 1}
    metadata = client.agents(**keys) if source == "pool" else client.queue(**keys)
    next_midnight = clock.time - clock.time % DAY + DAY
    clock.time = next_midnight - 90

    # The polls are at 23:58:30, 23:59:25, 00:00:20 and 00:01:15.
    metrics = []
    for _ in range(4):
        metrics.append(await client.metric(metadata))
        await clock.advance(55)

    assert metrics == [1, 3, 3, 1]


@pytest.mark.parametrize(("threshold", "expected_active"), [(5, False), (-1, True)])
async def test_a_pools_threshold_decides_only_whether_the_trigger_is_active(
    client, pool, threshold, expected_active
):
    running_builds = 4
    for number in range(running_builds):
        pool.start(pool.queue(), pool.register(f"deployed-{number}"))

    answer = await client.poll(client.agents(activationTargetPipelinesQueueLength=threshold))

    assert answer.value == running_builds
    assert answer.active == expected_active


async def test_a_pools_name_reaches_azure_as_typed(client, pipelines):
    pipelines.add_pool("Größe").queue()

    metric = await client.metric(client.agents(poolName="Größe"))

    assert metric == 1
    assert any("poolName=Gr%C3%B6%C3%9Fe" in request for request in pipelines.requests)
