"""Tests that the scaler removes idle agents without ever losing a build.

A removal has several steps. The scaler reads the pool's agents, stores its intention, disables the
agent, reads the agent again, deletes the Job and deletes the registration. A build can arrive, or
the scaler can crash, between any two of these steps.
"""

import asyncio
import json

import pytest

from tests.rig.release import NAME
from tests.support.waiting import until

# The requests to Azure in a removal. Agent 1 is the placeholder, so the idle agent has the id 2.
LIST_AGENTS = "GET agents"
DISABLE_AGENT = "PATCH 2"
READ_AGENT_AGAIN = "GET 2"
DELETE_AGENT = "DELETE 2"


def removal_step(request):
    """Return the method and the end of the path of a request to Azure, or None if it is a poll's."""
    # A removal reads agents with their builds. A poll never does if they are named after their pods.
    if request.method == "GET" and "includeAssignedRequest" not in request.query:
        return None
    last_segment = request.path.rpartition("/")[2]
    return f"{request.method} {last_segment}"


async def start_idle_agents(site, count, **keys):
    """Start Jobs for builds that are cancelled before the agents come online."""
    await site.add("agents", site.agents(startupSeconds=1, **keys), pod={"work": 4})
    site.pods.frozen = True
    builds = [site.pool.queue() for _ in range(count)]
    await until(lambda: site.created()["agents"], count)
    for build in builds:
        site.pool.finish(build, "canceled")
    site.pods.frozen = False


def registered_agents(site):
    return [agent for agent in site.pool.agents.values() if agent.name != "placeholder"]


async def stored_removals(site):
    """Return the removals that the scaler has begun and not yet finished."""
    config_map = await site.api.get("ConfigMap", site.scaler.namespace, NAME)
    return json.loads(config_map["data"]["state.json"])["removals"]


async def crash_during_a_removal(site, step):
    """Kill the scaler when it sends this request, and check that it leaves a removal half done."""
    await site.install(allowJobDeletion=True)
    leader = await site.scaler.leader()

    async def kill_leader(request):
        if not leader.has_exited and removal_step(request) == step:
            leader.process.kill()
            # Azure never carries out this request.
            await asyncio.Event().wait()

    site.pipelines.before_reply = kill_leader
    await start_idle_agents(site, 1, idleTimeoutSeconds=1)
    await until(lambda: leader.has_exited)

    (agent,) = registered_agents(site)
    assert not agent.enabled
    assert len(await stored_removals(site)) == 1


async def test_the_agents_of_cancelled_builds_are_removed_unless_they_are_warm_jobs(site):
    await site.install(allowJobDeletion=True)
    await start_idle_agents(site, 3, idleTimeoutSeconds=2, warmJobs=1, warmStrategy="absorb")

    await site.assert_jobs_settle_at(agents=1)
    (warm_agent,) = registered_agents(site)
    assert warm_agent.enabled

    without_warm_jobs = site.agents(startupSeconds=1, idleTimeoutSeconds=2)
    await site.add("agents", without_warm_jobs)

    await site.assert_no_jobs_remain()
    assert registered_agents(site) == []
    assert await stored_removals(site) == []
    assert await site.api.list("Pod", site.namespace) == []


@pytest.mark.parametrize(
    ("step", "expected_jobs"),
    [
        (LIST_AGENTS, 1),
        (DISABLE_AGENT, 1),
        (READ_AGENT_AGAIN, 1),
        (DELETE_AGENT, 2),  # The first Job is already gone, so the build needs another.
    ],
)
async def test_a_build_that_arrives_at_any_step_of_a_removal_succeeds(site, step, expected_jobs):
    builds = []

    def queue_a_build(request):
        if not builds and removal_step(request) == step and registered_agents(site):
            build = site.pool.queue()
            builds.append(build)
            # Up to the last read, Azure may complete an assignment that it had already begun.
            if step != DELETE_AGENT:
                site.pool.start(build, registered_agents(site)[0])

    await site.install(allowJobDeletion=True)
    await start_idle_agents(site, 1, idleTimeoutSeconds=1)

    site.pipelines.before_reply = queue_a_build
    await until(lambda: builds and builds[0].result == "succeeded")

    assert site.created() == {"agents": expected_jobs}


async def test_after_a_crash_a_disabled_agent_that_still_has_its_job_is_enabled_again(site):
    await crash_during_a_removal(site, READ_AGENT_AGAIN)

    # Without an idle timeout, the next leader does not begin another removal.
    await site.add("agents", site.agents())
    await until(lambda: stored_removals(site), [], seconds=45)

    (agent,) = registered_agents(site)
    assert agent.enabled


async def test_after_a_crash_a_disabled_agent_whose_job_is_gone_is_deleted(site):
    await crash_during_a_removal(site, DELETE_AGENT)

    await until(lambda: stored_removals(site), [], seconds=45)

    assert registered_agents(site) == []


async def test_without_allow_job_deletion_neither_idle_nor_stuck_jobs_are_deleted(site):
    await site.install(config={"backoff": {"podsReadyTimeoutSeconds": 1}})
    await site.add("workers", site.queue(waiting=1), pod={"fault": "image"})
    await start_idle_agents(site, 1)

    await site.add("agents", site.agents(startupSeconds=1, idleTimeoutSeconds=1))
    (warning,) = await until(lambda: site.event_messages("SettingIgnored"))
    assert "--allow-job-deletion" in warning
    await site.assert_jobs_settle_at(agents=1, workers=1)

    builds = [site.pool.queue(), site.pool.queue()]
    await until(lambda: all(build.agent for build in builds))

    report = await site.report("workers")
    assert report["decision"]["jobs"]["stuck"] == 1
    assert site.scaler.deletions() == []


@pytest.mark.parametrize(
    ("state_text", "expected_problem"),
    [("{", "is damaged"), ('{"format": 2, "more": 1}', "has format 2")],
)
async def test_an_unreadable_state_is_reported_and_stops_removals_until_it_is_deleted(
    site, state_text, expected_problem
):
    stored_data = {"state.json": state_text}
    await site.apply_config_map(site.scaler.namespace, NAME, stored_data)
    config = {"budgets": {"root": {"resources": {"jobs": 1}}}}
    await site.install(allowJobDeletion=True, config=config)

    # The scaler would like to store both the wait of these workers and the removal of the agent.
    await site.add("workers", site.queue(waiting=2, share="root"))
    await start_idle_agents(site, 1, idleTimeoutSeconds=1)
    await site.wait_for_log("a removal failed")

    status = await site.scaler.status()
    assert expected_problem in status["stateProblem"]
    assert "keda_azure_scaler_state_problem 1.0" in await site.scaler.metrics()
    config_map = await site.api.get("ConfigMap", site.scaler.namespace, NAME)
    assert config_map["data"] == stored_data
    (agent,) = registered_agents(site)
    assert agent.enabled

    await site.api.delete("ConfigMap", site.scaler.namespace, NAME)
    await until(site.unfinished_jobs, {"workers": 1})
