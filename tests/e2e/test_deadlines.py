"""Verdicts, retries and the start deadline, with the real Job controller and polls every second."""

import asyncio

import pytest

DEADLINE = 8


@pytest.fixture
async def site(site):
    await site.install(config={"backoff": {"podsReadyTimeoutSeconds": DEADLINE}})
    return site


async def test_a_build_moves_on_from_an_agent_that_exits_without_taking_it(site):
    await site.add("cheap", site.agents(), pod={"quits": 7})
    await site.add("healthy", site.agents(cost=1))

    build = site.pool.queue()
    await asyncio.sleep(60)

    assert build.agent.name.startswith("healthy-")
    assert site.created()["cheap"] <= 4
    assert site.created()["healthy"] == 1


async def test_builds_move_on_from_a_scaled_job_that_is_polled_once_an_hour(site):
    await site.add("hourly", site.agents(), pollingInterval=3600)
    await site.add("healthy", site.agents(cost=1))

    builds = [site.pool.queue() for _ in range(3)]
    await site.settles(healthy=3)

    assert all(build.assigned_at - build.queued_at >= DEADLINE for build in builds)


async def test_long_builds_move_on_from_a_scaled_job_that_wants_five_for_each_job(site):
    await site.add("thrifty", site.agents(targetPipelinesQueueLength=5))
    await site.add("healthy", site.agents(cost=1))

    builds = [site.pool.queue() for _ in range(5)]
    await site.settles(thrifty=1, healthy=4)

    assert all(build.agent for build in builds)


@pytest.mark.parametrize("fault", ["exit", "crash"])
async def test_warm_agents_that_never_register_back_off(site, fault):
    await site.add("agents", site.agents(warmJobs=4), pod={"fault": fault})

    await asyncio.sleep(60)

    # The first four, and then single retries after 10 and 20 s.
    assert 4 < site.created()["agents"] <= 12
