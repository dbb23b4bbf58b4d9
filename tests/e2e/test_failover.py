"""Tests that the scaler survives the loss of its leader or of the API server.

A new leader does not know which Jobs the old leader has just asked for. It must still give every
build a Job, and must not start two Jobs for one build or exceed a budget.
"""

import asyncio
import signal

import pytest

from tests.rig.release import NAME
from tests.rig.site import THREE_POLLS_SECONDS
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.support.waiting import until

SCALED_JOBS = ("cheap", "medium", "expensive")
BUILDS_IN_BURST = 12


async def start_burst(site):
    """Queue twelve builds for three ScaledJobs, and return while only some of them have Jobs."""
    for cost, name in enumerate(SCALED_JOBS):
        await site.add(name, site.agents(cost=cost), maxReplicaCount=5, pod={"start": 3})
    early_builds = 7
    for _ in range(early_builds):
        site.pool.queue()
    await until(site.unfinished_jobs)
    for _ in range(BUILDS_IN_BURST - early_builds):
        site.pool.queue()


async def service_answers(site):
    """Return whether a call through the Service gets a metric rather than an error."""
    answer = await site.poll("nobody", site.agents(), personalAccessTokenFromEnv=TOKENS["read"])
    return isinstance(answer, int)


async def assert_one_job_for_each_build(site):
    """Check only the total, as builds move on from a ScaledJob that KEDA is slow to poll again."""
    await until(lambda: site.pool.waiting, [], seconds=60)
    await asyncio.sleep(THREE_POLLS_SECONDS)
    assert site.created().total() == BUILDS_IN_BURST


@pytest.mark.parametrize(
    ("replica_count", "stop_signal"),
    [(1, signal.SIGKILL), (2, signal.SIGKILL), (2, signal.SIGTERM), (2, signal.SIGSTOP)],
)
async def test_losing_the_leader_in_a_burst_starts_no_job_twice(site, replica_count, stop_signal):
    await site.install(replicaCount=replica_count)
    replicas = site.scaler.replicas
    await until(lambda: sum(replica.ready for replica in replicas.values()), replica_count)
    old_leader = await site.scaler.leader()
    standbys = [replica for replica in replicas.values() if replica is not old_leader]
    for standby in standbys:
        answer = await site.poll("cheap", site.agents(), standby.grpc_address)
        assert "does not hold the Lease" in answer

    async def new_leader_answers():
        selected = await site.scaler.selected()
        if len(selected) != 1 or selected[0] is old_leader:
            return False
        return await service_answers(site)

    async def no_scaled_job_is_polled():
        reports = [await site.report(name) for name in SCALED_JOBS]
        return all(report["silent"] for report in reports)

    await start_burst(site)
    old_leader.process.send_signal(stop_signal)
    await until(new_leader_answers, seconds=20)

    if stop_signal == signal.SIGSTOP:
        # KEDA's calls hang on the frozen leader, whatever the new leader does. Only the alert for
        # ScaledJobs that are not polled shows the problem.
        await until(no_scaled_job_is_polled)
        old_leader.process.send_signal(signal.SIGCONT)
        answer = await site.poll("cheap", site.agents(), old_leader.grpc_address)
        assert "UNAVAILABLE" in answer

    await assert_one_job_for_each_build(site)


async def test_a_rolling_update_in_a_burst_completes_and_starts_no_job_twice(site):
    await site.install(replicaCount=2)
    await start_burst(site)
    rolled_out = {
        "observedGeneration": 2,
        "replicas": 2,
        "updatedReplicas": 2,
        "availableReplicas": 2,
    }

    async def rollout_status():
        deployment = await site.api.get("Deployment", site.scaler.namespace, NAME)
        return {field: deployment["status"].get(field) for field in rolled_out}

    await site.install(replicaCount=2, refreshSeconds=0.5)
    await until(rollout_status, rolled_out, seconds=90)
    await until(lambda: service_answers(site))

    assert len(await site.scaler.selected()) == 1
    await assert_one_job_for_each_build(site)


async def test_calls_fail_while_the_api_server_is_down_and_work_again_without_a_restart(
    site, plane
):
    await site.install()
    await site.add("agents", site.agents())
    site.pool.queue()
    await site.assert_jobs_settle_at(agents=1)
    replica = await site.scaler.leader()

    plane.stop("kube-apiserver")
    try:
        await site.wait_for_log("lost the Lease")
        answer = await site.poll("agents", site.agents(), replica.grpc_address)
        assert answer.startswith("UNAVAILABLE: the cluster view is not current")
        assert not await site.scaler.is_ready(replica)
        site.pool.queue()
    finally:
        await asyncio.to_thread(plane.restart)

    await site.assert_jobs_settle_at(agents=2, seconds=90)
    assert await site.scaler.selected() == [replica]


async def test_a_new_leader_keeps_budgets_closed_until_the_old_leaders_jobs_can_be_seen(site):
    await site.install(config={"budgets": {"root": {"resources": {"jobs": 5}}}})
    await site.add("budgeted", site.queue("invoices", share="root"))
    await site.add("unlimited", site.queue("orders"))

    async def held_back_by():
        report = await site.report("budgeted")
        decision = report["decision"] or {}
        return decision.get("heldBackBy")

    old_leader = await site.scaler.leader()
    old_leader.process.terminate()
    await old_leader.process.wait()
    site.bus.queues["invoices"].waiting = 1
    site.bus.queues["orders"].waiting = 1

    await until(site.unfinished_jobs, {"unlimited": 1})
    reason = await until(held_back_by)
    assert "has just taken over" in reason
    await until(site.unfinished_jobs, {"unlimited": 1, "budgeted": 1})
