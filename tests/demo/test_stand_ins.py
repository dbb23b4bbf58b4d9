"""The stand-ins, seen through the official SDKs and plain HTTP rather than through the scaler."""

import asyncio

import httpx
import pytest
from azure.core.exceptions import ClientAuthenticationError, ResourceNotFoundError
from azure.devops.exceptions import AzureDevOpsServiceError
from azure.servicebus.aio import ServiceBusClient
from azure.servicebus.aio.management import ServiceBusAdministrationClient
from azure.servicebus.exceptions import ServiceBusAuthenticationError
from msrest.authentication import BasicAuthentication

from scaler.sources.pools import TaskAgent, TaskAgentClient
from tests.simulation.stand_ins.pipelines import AGENT_SECRET, TOKENS
from tests.simulation.stand_ins.service_bus import Entity
from tests.support.trust import AUTHORITY
from tests.support.waiting import until


async def test_the_service_bus_sdk_works_unchanged(bus):
    bus.queues = {f"q{n}": Entity(waiting=n, scheduled=1) for n in range(101)}
    bus.topics["events"] = {"audit": Entity(locked=2)}
    async with ServiceBusAdministrationClient.from_connection_string(
        bus.connection_string()
    ) as sdk:
        queue = await sdk.get_queue_runtime_properties("Q7")
        assert (queue.active_message_count, queue.total_message_count) == (7, 8)
        assert len([queue async for queue in sdk.list_queues_runtime_properties()]) == 101
        assert (
            await sdk.get_subscription_runtime_properties("events", "audit")
        ).active_message_count == 2
        with pytest.raises(ResourceNotFoundError):
            await sdk.get_queue("gone")
    async with ServiceBusAdministrationClient.from_connection_string(
        bus.connection_string("listen")
    ) as sdk:
        with pytest.raises(ClientAuthenticationError):
            await sdk.get_queue("q1")


async def test_the_devops_sdk_works_unchanged(pipelines, pool):
    agent = pool.register("vm", {"go": "1"})
    pool.start(pool.queue("go"), agent)
    sdk = TaskAgentClient(pipelines.url, BasicAuthentication("", TOKENS["manage"]))
    details = {"agent_name": "VM", "include_capabilities": True, "include_assigned_request": True}
    (found,) = await asyncio.to_thread(sdk.get_agents, pool.id, **details)
    assert (found.assigned_request.request_id, found.system_capabilities["AZP_TOKEN"]) == (
        1,
        AGENT_SECRET,
    )
    await asyncio.to_thread(
        sdk.update_agent, TaskAgent(id=agent.id, enabled=False), pool.id, agent.id
    )
    assert not agent.enabled
    with pytest.raises(AzureDevOpsServiceError, match="running a job"):
        await asyncio.to_thread(sdk.delete_agent, pool.id, agent.id)
    agent.request = None
    await asyncio.to_thread(sdk.delete_agent, pool.id, agent.id)
    assert agent.id not in pool.agents


async def test_an_agent_takes_no_builds_after_a_write_without_max_parallelism(pipelines, pool):
    agent = pool.register("vm")
    sdk = TaskAgentClient(pipelines.url, BasicAuthentication("", TOKENS["manage"]))

    change = TaskAgent(id=agent.id, enabled=True)
    changed = await asyncio.to_thread(sdk.update_agent, change, pool.id, agent.id)

    build = pool.queue()
    pool.offer(agent)
    assert (changed.max_parallelism, build.agent) == (0, None)


@pytest.fixture
async def get(pipelines):
    base = f"{pipelines.url}/_apis/distributedtask/pools/"
    async with httpx.AsyncClient(base_url=base, auth=("", TOKENS["read"])) as http:
        yield http.get


async def test_job_requests_have_azures_quirks(pool, get, clock):
    async def rows(query):
        return (await get(f"1/jobrequests?{query}")).json()["value"]

    pool.finish(pool.queue())
    pool.start(pool.queue(), pool.register("vm"))
    for _ in range(250):
        pool.queue("go")
    unfinished = await rows("completedRequestCount=0")
    assert (len(unfinished), len(await rows("")), len(await rows("$top=999"))) == (251, 252, 200)
    assert "matchedAgents" in unfinished[0]
    assert "matchedAgents" not in (await rows("$top=1"))[0]
    assert {"reservedAgent", "receiveTime", "matchedAgents"} & unfinished[-1].keys() == {
        "reservedAgent"
    }
    await clock.advance(3)
    assert "receiveTime" in (await rows("completedRequestCount=0"))[-1]
    assert ((await get("9/jobrequests")).status_code, (await get("9")).status_code) == (200, 404)


def test_a_job_that_no_agent_matches_fails(pipelines):
    pool = pipelines.add_pool("bare", placeholder=False)
    pool.register("template", {"go": ""}, online=False)
    assert (pool.queue("go").result, pool.queue("zip").result) == (None, "failed")


async def test_past_the_quota_come_delays_and_then_429(pipelines, pool, get, clock):
    pipelines.quota = 1
    assert "Retry-After" not in (await get("1")).headers
    delayed = asyncio.create_task(get("1"))
    await until(lambda: pipelines.request_count, 2)
    await clock.advance(1)
    assert ((await delayed).status_code, (await delayed).headers["Retry-After"]) == (200, "1")
    assert (await get("1")).status_code == 429


async def test_an_entitys_own_key_is_refused_when_it_signs_for_the_namespace(bus):
    """As this SDK's administration client does."""
    bus.queues["orders"] = Entity()
    async with ServiceBusAdministrationClient.from_connection_string(
        bus.connection_string("own")
    ) as sdk:
        with pytest.raises(ClientAuthenticationError):
            await sdk.get_queue("orders")


async def test_the_amqp_peer_checks_tokens(bus, amqp):
    bus.queues = {"orders": Entity(sessions={"a": 1}), "mail": Entity(sessions={})}
    options = {"retry_total": 0, "connection_verify": str(AUTHORITY.cert)}
    async with ServiceBusClient.from_connection_string(
        bus.connection_string("own"), **options
    ) as sdk:
        assert [each async for each in sdk.list_queue_sessions("orders")] == ["a"]
        with pytest.raises(ServiceBusAuthenticationError):
            await anext(sdk.list_queue_sessions("mail"))
