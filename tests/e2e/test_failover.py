import asyncio
import signal

import pytest

from tests.rig.release import NAME
from tests.rig.site import QUIET_SECONDS
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.support.waiting import until


async def burst(site):
    """Twelve builds over three ScaledJobs, caught once the first Jobs exist."""
    for cost, name in enumerate(("a", "b", "c")):
        await site.add(name, site.agents(cost=cost), maxReplicaCount=5, pod={"start": 3})
    for _ in range(7):
        site.pool.queue()
    await until(site.jobs)
    for _ in range(5):
        site.pool.queue()


async def answers(site):
    return isinstance(
        await site.ask("nobody", site.agents(), personalAccessTokenFromEnv=TOKENS["read"]), int
    )


async def no_job_twice(site):
    """Whose Jobs they are is open: a ScaledJob that KEDA is slow to reconnect counts as silent."""
    await until(lambda: site.pool.waiting, [], seconds=60)
    await asyncio.sleep(QUIET_SECONDS)
    assert site.created().total() == 12


@pytest.mark.parametrize(
    ("replicas", "stop"),
    [(1, signal.SIGKILL), (2, signal.SIGKILL), (2, signal.SIGTERM), (2, signal.SIGSTOP)],
)
async def test_losing_the_holder_in_a_burst_starts_no_job_twice(site, replicas, stop):
    await site.install(replicaCount=replicas)
    await until(lambda: sum(replica.ready for replica in site.scaler.replicas.values()), replicas)
    (holder,) = await site.scaler.selected()
    for standby in (replica for replica in site.scaler.replicas.values() if replica is not holder):
        assert "does not hold the Lease" in await site.ask(
            "a", site.agents(), f"127.0.0.1:{standby.grpc_port}"
        )
    await burst(site)
    holder.process.send_signal(stop)

    async def replaced():
        return [replica is not holder for replica in await site.scaler.selected()] == [
            True
        ] and await answers(site)

    await until(replaced, seconds=20)
    if stop == signal.SIGSTOP:
        # KEDA hangs on the holder that froze, whatever the standby does. Only the alert shows it.
        async def silent():
            return [(await site.report(name))["silent"] for name in "abc"]

        await until(silent, [True] * 3)
        holder.process.send_signal(signal.SIGCONT)
        assert "UNAVAILABLE" in await site.ask("a", site.agents(), f"127.0.0.1:{holder.grpc_port}")
    await no_job_twice(site)


async def test_a_rolling_update_of_two_replicas_completes(site):
    await site.install(replicaCount=2)
    await burst(site)
    await site.install(replicaCount=2, refreshSeconds=0.5)

    async def progress():
        status = (await site.api.get("Deployment", site.scaler.namespace, NAME))["status"]
        return [
            status.get(key)
            for key in ("observedGeneration", "replicas", "updatedReplicas", "availableReplicas")
        ]

    await until(progress, [2, 2, 2, 2], seconds=90)
    await until(lambda: answers(site))
    assert len(await site.scaler.selected()) == 1
    await no_job_twice(site)


async def test_it_fails_while_the_api_server_is_away_and_recovers_by_itself(site, plane):
    await site.install()
    await site.add("agents", site.agents())
    site.pool.queue()
    await site.settles(agents=1)
    (replica,) = await site.scaler.selected()
    plane.stop("kube-apiserver")
    try:
        await until(lambda: "lost the Lease" in site.scaler.log())
        answer = await site.ask("agents", site.agents(), f"127.0.0.1:{replica.grpc_port}")
        assert answer.startswith("UNAVAILABLE: the cluster view is not current")
        assert not await site.scaler.is_ready(replica)
        site.pool.queue()
    finally:
        await asyncio.to_thread(plane.restart)
    await site.settles(90, agents=2)
    assert await site.scaler.selected() == [replica]


async def test_a_new_holder_waits_out_the_old_ones_answers_before_it_admits(site):
    await site.install(config={"budgets": {"root": {"resources": {"jobs": 5}}}})
    await site.add("budgeted", site.queue("a", share="root"))
    await site.add("free", site.queue("b"))
    (holder,) = await site.scaler.selected()
    holder.process.terminate()
    await holder.process.wait()
    site.bus.queues["a"].waiting = site.bus.queues["b"].waiting = 1
    await until(site.jobs, {"free": 1})

    async def held_back_by():
        return ((await site.report("budgeted"))["decision"] or {}).get("heldBackBy")

    assert "has just taken over" in await until(held_back_by)
    await until(site.jobs, {"free": 1, "budgeted": 1})
