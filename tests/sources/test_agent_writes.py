"""These tests write to agents through the real SDK.

A server may reset a field that a write leaves out. If it resets `maxParallelism` to 0, the agent
gets no more builds.
"""

from scaler.plan.registrations import Placeholder


async def test_an_agent_that_was_disabled_and_enabled_again_takes_builds(pools_client, pool):
    agent = pool.register("agent")

    await pools_client.set_enabled(pool.id, agent.id, enabled=False)
    assert agent.max_parallelism == 1
    await pools_client.set_enabled(pool.id, agent.id, enabled=True)

    build = pool.queue()
    pool.offer(agent)
    assert build.agent is agent


async def test_a_placeholder_is_registered_for_one_build_at_a_time(pools_client, pool):
    await pools_client.add_placeholder(pool.id, Placeholder("new", {"go": ""}))

    (placeholder,) = [agent for agent in pool.agents.values() if agent.name == "new"]
    assert placeholder.max_parallelism == 1
