"""Writes to agents, through the real SDK. A server may reset a field that a write leaves out."""

import pytest
from prometheus_client import CollectorRegistry

from scaler.config.access import PipelinesAccess, Secret
from scaler.plan.registrations import Placeholder
from scaler.sources.clients import Network
from scaler.sources.upstream import Traffic
from tests.simulation.stand_ins.pipelines import TOKENS


@pytest.fixture
async def pools(clock, pipelines):
    access = PipelinesAccess(pipelines.url, Secret(TOKENS["manage"]))
    client = Network(clock, Traffic(CollectorRegistry())).pools(access)
    yield client
    await client.close()


async def test_an_agent_that_was_disabled_and_enabled_again_takes_builds(pools, pool):
    agent = pool.register("agent")

    await pools.set_enabled(pool.id, agent.id, enabled=False)
    assert agent.max_parallelism == 1
    await pools.set_enabled(pool.id, agent.id, enabled=True)

    build = pool.queue()
    pool.offer(agent)
    assert build.agent is agent


async def test_a_placeholder_is_registered_for_one_build_at_a_time(pools, pool):
    await pools.add_placeholder(pool.id, Placeholder("new", {"go": ""}))

    (placeholder,) = [agent for agent in pool.agents.values() if agent.name == "new"]
    assert placeholder.max_parallelism == 1
