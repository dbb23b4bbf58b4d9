"""Checks that the stand-in for Azure Pipelines behaves as Azure does.

These tests use Microsoft's SDK and plain HTTP and not the scaler, so that a mistake which the
stand-in and the scaler share cannot go unnoticed. The SDK blocks, so its calls run in a thread.
"""

import asyncio

import httpx
import pytest
from azure.devops.exceptions import AzureDevOpsServiceError
from msrest.authentication import BasicAuthentication

from scaler.sources.pools import TaskAgent, TaskAgentClient
from tests.simulation.stand_ins.pipelines import AGENT_SECRET, TOKENS
from tests.support.waiting import until


@pytest.fixture
def sdk(pipelines):
    return TaskAgentClient(pipelines.url, BasicAuthentication("", TOKENS["manage"]))


@pytest.fixture
async def http(pipelines):
    """A client whose paths start at the id of a pool."""
    base_url = f"{pipelines.url}/_apis/distributedtask/pools/"
    async with httpx.AsyncClient(base_url=base_url, auth=("", TOKENS["read"])) as client:
        yield client


async def job_requests(http, pool, query=""):
    response = await http.get(f"{pool.id}/jobrequests?{query}")
    return response.json()["value"]


async def test_the_sdk_finds_an_agent_with_its_build_and_its_environment(sdk, pool):
    agent = pool.register("vm", {"go": "1"})
    build = pool.start(pool.queue("go"), agent)

    (listed_agent,) = await asyncio.to_thread(
        sdk.get_agents,
        pool.id,
        agent_name="VM",
        include_capabilities=True,
        include_assigned_request=True,
    )

    assert listed_agent.assigned_request.request_id == build.id == 1
    assert listed_agent.system_capabilities["AZP_TOKEN"] == AGENT_SECRET


async def test_the_sdk_disables_an_agent_that_runs_a_build(sdk, pool):
    agent = pool.register("vm")
    pool.start(pool.queue(), agent)

    change = TaskAgent(id=agent.id, enabled=False)
    await asyncio.to_thread(sdk.update_agent, change, pool.id, agent.id)

    assert not agent.enabled


async def test_the_sdk_can_delete_an_agent_only_once_it_has_no_build(sdk, pool):
    agent = pool.register("vm")
    pool.start(pool.queue(), agent)
    with pytest.raises(AzureDevOpsServiceError, match="running a job"):
        await asyncio.to_thread(sdk.delete_agent, pool.id, agent.id)

    agent.request = None
    await asyncio.to_thread(sdk.delete_agent, pool.id, agent.id)

    assert agent.id not in pool.agents


async def test_an_agent_takes_no_builds_after_a_write_without_max_parallelism(sdk, pool):
    agent = pool.register("vm")

    change = TaskAgent(id=agent.id, enabled=True)
    changed_agent = await asyncio.to_thread(sdk.update_agent, change, pool.id, agent.id)
    build = pool.queue()
    pool.offer(agent)

    assert changed_agent.max_parallelism == 0
    assert build.agent is None


async def test_the_query_decides_how_many_job_requests_are_listed(http, pool):
    pool.finish(pool.queue())
    pool.start(pool.queue(), pool.register("vm"))
    for _ in range(250):
        pool.queue("go")

    unfinished = await job_requests(http, pool, "completedRequestCount=0")
    everything = await job_requests(http, pool)
    with_top = await job_requests(http, pool, "$top=999")

    assert len(unfinished) == 251  # 250 builds wait, and one runs.
    assert len(everything) == 252  # One more build has finished.
    assert len(with_top) == 200  # This is Azure's limit for $top.


async def test_a_query_with_top_leaves_out_the_matched_agents(http, pool):
    pool.queue("go")

    (without_top,) = await job_requests(http, pool, "completedRequestCount=0")
    (with_top,) = await job_requests(http, pool, "$top=1")

    assert "matchedAgents" in without_top
    assert "matchedAgents" not in with_top


async def test_an_assigned_build_gets_its_receive_time_a_little_later(http, pool, clock):
    pool.start(pool.queue(), pool.register("vm"))

    (just_assigned,) = await job_requests(http, pool, "completedRequestCount=0")
    await clock.advance(3)  # An agent takes 2 s to receive a build.
    (received,) = await job_requests(http, pool, "completedRequestCount=0")

    assert "reservedAgent" in just_assigned
    assert "matchedAgents" not in just_assigned
    assert "receiveTime" not in just_assigned
    assert "receiveTime" in received


async def test_the_job_requests_of_a_missing_pool_give_no_error(http):
    job_requests_response = await http.get("9/jobrequests")
    pool_response = await http.get("9")

    assert job_requests_response.status_code == 200
    assert pool_response.status_code == 404


def test_a_build_fails_at_once_if_no_registered_agent_matches_it(pipelines):
    pool = pipelines.add_pool("bare", placeholder=False)
    pool.register("template", {"go": ""}, online=False)

    matched_build = pool.queue("go")
    unmatched_build = pool.queue("zip")

    assert matched_build.result is None
    assert unmatched_build.result == "failed"


async def test_requests_beyond_the_quota_are_first_delayed_and_then_refused(
    pipelines, pool, http, clock
):
    pipelines.quota = 1
    pool_path = str(pool.id)

    first = await http.get(pool_path)
    second_request = asyncio.create_task(http.get(pool_path))
    await until(lambda: pipelines.request_count, 2)
    await clock.advance(1)  # One request beyond the quota is delayed by one second.
    second = await second_request
    third = await http.get(pool_path)

    assert "Retry-After" not in first.headers
    assert second.status_code == 200
    assert second.headers["Retry-After"] == "1"
    assert third.status_code == 429
