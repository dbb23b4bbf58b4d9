"""Tests that each build gets exactly one Job, from a ScaledJob that can run it.

Several ScaledJobs, and in one test two clusters, read the same pool. Among the ScaledJobs that can
run a build, the scaler chooses the one with the lowest `cost`.
"""

import asyncio

import pytest

from tests.rig.control_plane import free_port
from tests.rig.keda import PAUSED_ANNOTATION
from tests.rig.site import Site
from tests.support.commands import COMMAND, run
from tests.support.waiting import until


async def test_four_builds_over_three_scaled_jobs_start_four_jobs(site):
    await site.install()
    await site.add("plain", site.agents())
    await site.add("go", site.agents(demands="go"), pod={"has": "go"})
    await site.add("gpu", site.agents(demands="gpu"), pod={"has": "gpu"})

    for _ in range(4):
        site.pool.queue()

    await site.assert_jobs_settle_at(plain=4)
    assert site.created() == {"plain": 4}
    assert site.pool.waiting == []


async def test_two_clusters_share_the_builds_and_one_takes_over_from_the_other(
    site, plane, pipelines, pool, bus
):
    takeover_seconds = 12
    east = site
    async with Site(plane, pipelines, pool, bus) as west:
        for name, cluster in (("east", east), ("west", west)):
            await cluster.install(clusterName=name)
            trigger = cluster.agents(clusters="east,west", takeoverSeconds=takeover_seconds)
            await cluster.add("agents", trigger, pod={"start": 2.5})

        # The id of a build decides its cluster. Five of the first eight go to east.
        for _ in range(8):
            pool.queue()
        await asyncio.gather(
            east.assert_jobs_settle_at(agents=5), west.assert_jobs_settle_at(agents=3)
        )
        assert pool.waiting == []

        west.scaler.stopped = True
        west_leader = await west.scaler.leader()
        west_leader.process.kill()
        builds = [pool.queue() for _ in range(8)]
        await east.assert_jobs_settle_at(agents=5 + 8)
        await until(lambda: pool.waiting, [])

        # East starts its own builds at once, and those of west after the takeover time.
        waits = [build.assigned_at - build.queued_at for build in builds]
        assert min(waits) < takeover_seconds <= max(waits)
        assert await west.unfinished_jobs() == {"agents": 3}


@pytest.mark.parametrize(
    ("problem", "expected_jobs"),
    [
        ("full", {"cheap": 1, "expensive": 2}),
        ("paused", {"expensive": 3}),
        ("deleted", {"expensive": 3}),
        ("wrong token", {"expensive": 3}),
        ("not polled", {"expensive": 3}),
    ],
)
async def test_builds_move_on_from_a_scaled_job_that_cannot_take_them(site, problem, expected_jobs):
    await site.install()
    await site.add("cheap", site.agents(cost=0), maxReplicaCount=1 if problem == "full" else 9)
    await site.add("expensive", site.agents(cost=1))
    if problem == "paused":
        change = {"metadata": {"annotations": {PAUSED_ANNOTATION: "true"}}}
        await site.api.patch("ScaledJob", site.namespace, "cheap", change)
    elif problem == "deleted":
        await site.api.delete("ScaledJob", site.namespace, "cheap")
    elif problem == "wrong token":
        await site.add("cheap", site.agents(cost=0, personalAccessTokenFromEnv="WRONG"))
    elif problem == "not polled":
        await site.add("cheap", site.agents(cost=0, scalerAddress=f"127.0.0.1:{free_port()}"))
    await asyncio.sleep(1)

    for _ in range(3):
        site.pool.queue()

    await site.assert_jobs_settle_at(**expected_jobs)
    assert site.pool.waiting == []


async def test_a_gpu_build_gets_a_gpu_agent_after_a_plain_build_took_the_warm_one(site):
    await site.install()
    await site.add("plain", site.agents())
    gpu_trigger = site.agents(
        demands="gpu", demandsMatch="exact", warmJobs=1, warmStrategy="absorb"
    )
    await site.add("gpu", gpu_trigger, pod={"has": "gpu"})
    # Agent 1 is the pool's placeholder, so the warm agent gets the id 2.
    await until(lambda: len(site.pool.agents), 2)
    plain_build = site.pool.start(site.pool.queue(), site.pool.agents[2])
    assert plain_build.agent.name.startswith("gpu-")

    gpu_build = site.pool.queue("gpu")

    await site.assert_jobs_settle_at(gpu=2)
    assert gpu_build.agent.name.startswith("gpu-")


async def test_only_builds_on_its_own_pods_count_even_if_agents_are_not_named_after_them(site):
    await site.install()
    site.pool.start(site.pool.queue(), site.pool.register("vm-1"))
    await site.add("agents", site.agents(), pod={"agentPrefix": "Custom-Name-"})
    await site.assert_no_jobs_remain()

    for build_count in (1, 2):
        build = site.pool.queue()
        await site.assert_jobs_settle_at(agents=build_count)
        assert build.agent.name.startswith("Custom-Name-")

    report = await site.report("agents")
    assert report["decision"]["inProgress"] == 2


async def test_explain_and_the_metrics_show_why_a_build_waits(site):
    budget = {"resources": {"cpu": 2}, "shares": {"dev": {}}}
    await site.install(config={"budgets": {"root": budget}})
    await site.add("agents", site.agents(demands="go", share="root/dev"), pod={"has": "go"})
    for demand in ("go", "go", "go", "zip"):
        site.pool.queue(demand)
    await site.assert_jobs_settle_at(agents=2)

    scaled_job = f"{site.namespace}/agents"
    output = await run(COMMAND, "explain", scaled_job, "--url", await site.scaler.url())
    metrics = await site.scaler.metrics()

    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert lines[0] == f"{scaled_job} wanted 3 (2 busy + 1 waiting) held back: root is 1 CPU short"
    assert 'build 4 matches no ScaledJob: it demands "zip"' in lines
    assert any(line.startswith("share root/dev, priority 0, has waited") for line in lines)
    # The output ends with the table of the budget's shares.
    assert lines[-2:] == ["root 1 2 2 1 2 CPU of 2 CPU", "dev 1 2 2 1"]
    assert 'keda_azure_scaler_share_jobs{share="root/dev",state="waiting"} 1.0' in metrics
    assert 'keda_azure_scaler_unmatched_jobs{pool="builds"} 1.0' in metrics
