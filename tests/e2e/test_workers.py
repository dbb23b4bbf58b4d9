"""Tests that the scaler sizes a ScaledJob from what it sees in the cluster.

KEDA's calls do not carry `minReplicaCount`, the other triggers or the existing Jobs, so the scaler
watches the ScaledJobs itself. Most of these tests use Service Bus workers, which take one message
each and then stay busy.
"""

import asyncio

import pytest

from tests.rig.site import THREE_POLLS_SECONDS
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.support.waiting import until


async def test_min_replica_count_is_read_from_the_scaled_job(site):
    await site.install()

    await site.add("workers", site.queue(waiting=5, warmStrategy="absorb"), minReplicaCount=2)

    # KEDA adds the minimum to the metric, so a scaler that did not know it would get seven Jobs.
    await site.assert_jobs_settle_at(workers=5)
    assert site.bus.queues["orders"].waiting == 0


async def test_one_message_beside_two_busy_warm_workers_starts_one_job(site):
    await site.install()
    trigger = site.queue(
        waiting=2, receiveMode="receiveAndDelete", warmStrategy="absorb", startupSeconds=4
    )
    annotations = {"receiveAndDelete": True}
    await site.add("workers", trigger, pod=annotations)
    await site.assert_jobs_settle_at(workers=2)
    await site.add("workers", trigger, pod=annotations, minReplicaCount=2)
    await asyncio.sleep(THREE_POLLS_SECONDS)

    site.bus.queues["orders"].waiting = 1

    await site.assert_jobs_settle_at(workers=3)
    assert site.created() == {"workers": 3}
    assert site.bus.queues["orders"].waiting == 0


async def test_two_triggers_give_their_sum_under_each_multiple_scalers_calculation(site):
    await site.install()

    for calculation in ("max", "min", "avg", "sum"):
        await site.add(
            calculation,
            site.queue(f"{calculation}-a", waiting=2),
            site.queue(f"{calculation}-b", waiting=3),
            scalingStrategy={"multipleScalersCalculation": calculation},
        )

    await site.assert_jobs_settle_at(max=5, min=5, avg=5, sum=5)


async def test_a_healthy_trigger_gets_its_jobs_although_the_first_trigger_fails(site):
    await site.install()
    failing_trigger = site.queue("invoices", waiting=2, connectionFromEnv="WRONG")
    healthy_trigger = site.queue("orders", waiting=3)

    await site.add("workers", failing_trigger, healthy_trigger, pod={"queue": "orders"})

    await site.assert_jobs_settle_at(workers=3)


@pytest.mark.parametrize(
    ("keys", "spec", "expected_error"),
    [
        ({}, {"scalingStrategy": {"strategy": "accurate"}}, "remove scalingStrategy.strategy"),
        ({"clusters": "east,west"}, {}, "--cluster-name, which is not set"),
    ],
)
async def test_a_misconfigured_scaled_job_gets_no_job_and_an_error_with_the_fix(
    site, keys, spec, expected_error
):
    await site.install()
    site.pool.queue()

    await site.add("agents", site.agents(**keys), **spec)
    error = await site.wait_for_error("agents")

    assert expected_error in error
    assert await site.unfinished_jobs() == {}


async def test_a_call_that_matches_no_trigger_in_the_cluster_is_sized_without_cluster_state(site):
    await site.install(config={"budgets": {"root": {"resources": {"jobs": 1}}}})
    trigger = site.queue(waiting=3, share="root")
    await site.add("workers", trigger)
    connection = site.bus.connection_string()

    matching_answer = await site.poll("workers", trigger, connectionFromEnv=connection)
    other_trigger_answer = await site.poll("workers", site.queue(), connectionFromEnv=connection)
    other_name_answer = await site.poll("other", trigger, connectionFromEnv=connection)

    assert matching_answer == 1  # The budget allows one Job.
    assert other_trigger_answer == 3  # One Job for each message.
    assert "share: works only in a trigger of a ScaledJob" in other_name_answer


async def test_a_poll_causes_no_request_to_the_api_server(site):
    await site.install(namespaces=[])
    await site.add("workers", site.queue(waiting=1))
    await site.assert_jobs_settle_at(workers=1)
    connection = site.bus.connection_string()
    # The first call for an unknown name makes the scaler look that name up.
    await site.poll("a-scaled-object", site.queue(), connectionFromEnv=connection)
    earlier_request_count = len(site.scaler.api_requests())

    for name in ("workers", "a-scaled-object") * 10:
        metric = await site.poll(name, site.queue(), connectionFromEnv=connection)
        assert metric == 1

    # Watches, and the renewals of the Lease in the scaler's namespace, go on regardless of polls.
    new_requests = site.scaler.api_requests()[earlier_request_count:]
    paths = [event["requestURI"] for event in new_requests if event["verb"] != "watch"]
    assert [path for path in paths if site.scaler.namespace not in path] == []


async def test_a_deleted_scaled_job_leaves_no_metrics(site):
    await site.install(namespaces=[])
    await site.add("workers", site.queue(waiting=1))
    await site.assert_jobs_settle_at(workers=1)
    labels = f'scaledjob="workers",scaledjob_namespace="{site.namespace}"'
    assert f'keda_azure_scaler_jobs{{{labels},state="busy"}} 1.0' in await site.scaler.metrics()

    async def has_metrics():
        return labels in await site.scaler.metrics()

    # The deletion kills the busy pod. Forget that pod, or the fixture `site` would fail the test.
    site.pods.pods.clear()
    site.pods.frozen = True
    await site.api.delete("ScaledJob", site.namespace, "workers")

    await until(has_metrics, False)


async def test_two_scaled_jobs_share_a_queue_by_cost(site):
    await site.install()
    await site.add("spot", site.queue(cost=1), maxReplicaCount=4)
    await site.add("on-demand", site.queue(cost=5))

    site.bus.queues["orders"].waiting = 6

    await site.assert_jobs_settle_at(**{"spot": 4, "on-demand": 2})


@pytest.mark.usefixtures("amqp")
async def test_each_session_gets_one_job(site):
    await site.install()
    trigger = site.queue(sessionCount=1)
    site.bus.queues["orders"].sessions = {"a": 30, "b": 10}

    await site.add("workers", trigger)

    await site.assert_jobs_settle_at(workers=2)


async def test_a_scaled_object_counts_the_pods_of_its_target_with_the_default_rights(site):
    await site.install()
    trigger = site.agents(demands="gpu", demandsMatch="exact", targetPipelinesQueueLength=5)
    spec = {"scaleTargetRef": {"name": "kiln"}, "triggers": [trigger]}
    await site.api.apply(site.manifest("scaler", trigger) | {"kind": "ScaledObject", "spec": spec})
    for pod_name in ("kiln-7d9f8c6b5d-x2k4p", "kiln-7d9f8c6b5d-9fz4m", "other-7d9f8c6b5d-x2k4p"):
        site.pool.start(site.pool.queue(), site.pool.register(pod_name))

    metric = await site.poll("scaler", trigger, personalAccessTokenFromEnv=TOKENS["read"])

    assert metric == 2  # Two of the three busy agents run in pods of the Deployment `kiln`.
