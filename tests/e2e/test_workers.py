import asyncio

import pytest

from tests.rig.site import QUIET_SECONDS
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.support.waiting import until


async def test_min_replica_count_is_read_from_the_scaled_job(site):
    await site.install()
    await site.add("workers", site.queue(waiting=5, warmStrategy="absorb"), minReplicaCount=2)
    await site.settles(workers=5)
    assert site.bus.queues["orders"].waiting == 0


async def test_one_message_beside_two_busy_warm_workers_starts_one_job(site):
    await site.install()
    trigger = site.queue(
        waiting=2, receiveMode="receiveAndDelete", warmStrategy="absorb", startupSeconds=4
    )
    await site.add("workers", trigger, pod={"removes": 1})
    await site.settles(workers=2)
    await site.add("workers", trigger, pod={"removes": 1}, minReplicaCount=2)
    await asyncio.sleep(QUIET_SECONDS)
    site.bus.queues["orders"].waiting = 1
    await site.settles(workers=3)
    assert (site.created(), site.bus.queues["orders"].waiting) == ({"workers": 3}, 0)


async def test_two_triggers_give_the_right_total_under_each_calculation(site):
    await site.install()
    for name in ("max", "min", "avg", "sum"):
        triggers = site.queue(f"{name}-a", 2), site.queue(f"{name}-b", 3)
        await site.add(name, *triggers, scalingStrategy={"multipleScalersCalculation": name})
    await site.settles(max=5, min=5, avg=5, sum=5)


async def test_the_first_healthy_trigger_reports(site):
    await site.install()
    await site.add(
        "workers",
        site.queue("a", 2, connectionFromEnv="WRONG"),
        site.queue("b", 3),
        pod={"queue": "b"},
    )
    await site.settles(workers=3)


@pytest.mark.parametrize(
    ("keys", "spec", "cause"),
    [
        ({}, {"scalingStrategy": {"strategy": "accurate"}}, "a level; remove it"),
        ({"clusters": "east,west"}, {}, "--cluster-name, which is not set"),
    ],
)
async def test_a_scaled_job_that_the_server_cannot_serve_gets_the_fix(site, keys, spec, cause):
    await site.install()
    site.pool.queue()
    await site.add("agents", site.agents(**keys), **spec)
    assert cause in await site.error("agents")
    assert await site.jobs() == {}


async def test_a_call_that_does_not_agree_with_the_cluster_is_answered_alone(site):
    await site.install(config={"budgets": {"root": {"resources": {"jobs": 1}}}})
    trigger = site.queue(waiting=3, share="root")
    await site.add("workers", trigger)
    connection = site.bus.connection_string()
    assert await site.ask("workers", trigger, connectionFromEnv=connection) == 1
    assert await site.ask("workers", site.queue(), connectionFromEnv=connection) == 3
    assert "share: works only in a trigger of a ScaledJob" in await site.ask(
        "other", trigger, connectionFromEnv=connection
    )


async def test_a_poll_costs_the_api_server_no_request_and_a_deleted_scaled_job_leaves_no_series(
    site,
):
    await site.install(namespaces=[])
    await site.add("workers", site.queue(waiting=1))
    await site.settles(workers=1)
    connection = site.bus.connection_string()
    await site.ask("a-scaled-object", site.queue(), connectionFromEnv=connection)
    before = len(site.scaler.requests())
    for name in ("workers", "a-scaled-object") * 10:
        assert await site.ask(name, site.queue(), connectionFromEnv=connection) == 1
    later = site.scaler.requests()[before:]
    assert [
        e["requestURI"]
        for e in later
        if e["verb"] != "watch" and site.scaler.namespace not in e["requestURI"]
    ] == []
    labels = f'scaledjob="workers",scaledjob_namespace="{site.namespace}",state="busy"'
    series = f"keda_azure_scaler_jobs{{{labels}}} 1.0"
    assert series in (await site.scaler.get("/metrics")).text
    site.pods.pods.clear()
    site.pods.frozen = True
    await site.api.delete("ScaledJob", site.namespace, "workers")

    async def has_series():
        return (
            f'scaledjob="workers",scaledjob_namespace="{site.namespace}"'
            in (await site.scaler.get("/metrics")).text
        )

    await until(has_series, False)


async def test_two_scaled_jobs_share_a_queue_by_cost(site):
    await site.install()
    await site.add("spot", site.queue(cost=1), maxReplicaCount=4)
    await site.add("on-demand", site.queue(cost=5))
    site.bus.queues["orders"].waiting = 6
    await site.settles(**{"spot": 4, "on-demand": 2})


async def test_each_session_gets_one_job(site, amqp):
    await site.install()
    trigger = site.queue(sessionCount=1)
    site.bus.queues["orders"].sessions = {"a": 30, "b": 10}
    await site.add("workers", trigger)
    await site.settles(workers=2)


async def test_a_scaled_object_counts_the_pods_of_its_target_with_the_default_rights(site):
    await site.install()
    trigger = site.agents(demands="gpu", demandsMatch="exact", targetPipelinesQueueLength=5)
    spec = {"scaleTargetRef": {"name": "kiln"}, "triggers": [trigger]}
    await site.api.apply(site.manifest("scaler", trigger) | {"kind": "ScaledObject", "spec": spec})
    for pod in ("kiln-7d9f8c6b5d-x2k4p", "kiln-7d9f8c6b5d-9fz4m", "other-7d9f8c6b5d-x2k4p"):
        site.pool.start(site.pool.queue(), site.pool.register(pod))

    metric = await site.ask("scaler", trigger, personalAccessTokenFromEnv=TOKENS["read"])

    assert metric == 2
