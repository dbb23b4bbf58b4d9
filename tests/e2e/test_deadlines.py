"""Tests that a build does not wait for ever on a ScaledJob that fails to run it.

Once a build has waited for the start deadline, another ScaledJob starts a Job for it. A ScaledJob
whose Jobs fail is retried with backoff. The Job controller is real, and KEDA polls every second.
"""

import asyncio

import pytest

START_DEADLINE_SECONDS = 8


@pytest.fixture
async def site(site):
    await site.install(config={"backoff": {"podsReadyTimeoutSeconds": START_DEADLINE_SECONDS}})
    return site


async def test_a_build_moves_on_from_an_agent_that_exits_without_taking_it(site):
    await site.add("cheap", site.agents(), pod={"quitsAfter": 7})
    await site.add("healthy", site.agents(cost=1))

    build = site.pool.queue()
    await asyncio.sleep(60)

    assert build.agent.name.startswith("healthy-")
    # Without a limit, `cheap` would start a Job about every 8 s for the whole minute.
    assert site.created()["cheap"] <= 4
    assert site.created()["healthy"] == 1


async def test_builds_move_on_from_a_scaled_job_that_is_polled_once_an_hour(site):
    await site.add("hourly", site.agents(), pollingInterval=3600)
    await site.add("healthy", site.agents(cost=1))

    builds = [site.pool.queue() for _ in range(3)]

    await site.assert_jobs_settle_at(healthy=3)
    assert all(build.assigned_at - build.queued_at >= START_DEADLINE_SECONDS for build in builds)


async def test_long_builds_move_on_from_a_scaled_job_that_starts_one_job_for_five_builds(site):
    await site.add("batching", site.agents(targetPipelinesQueueLength=5))
    await site.add("healthy", site.agents(cost=1))

    builds = [site.pool.queue() for _ in range(5)]

    await site.assert_jobs_settle_at(batching=1, healthy=4)
    assert all(build.agent for build in builds)


@pytest.mark.parametrize("fault", ["exit", "crash"])
async def test_warm_agents_that_never_register_back_off(site, fault):
    await site.add("agents", site.agents(warmJobs=4), pod={"fault": fault})

    await asyncio.sleep(60)

    # Four Jobs start at first. Single retries follow after 10 s and after 20 s more.
    assert 4 < site.created()["agents"] <= 12
