import asyncio
import json

import pytest

from tests.rig.release import NAME
from tests.support.waiting import until


async def cancelled_builds(site, count, **keys):
    """Leaves `count` agents that start with nothing to do."""
    await site.add("agents", site.agents(startupSeconds=1, **keys), pod={"work": 4})
    site.pods.frozen = True
    builds = [site.pool.queue() for _ in range(count)]
    await until(lambda: site.created()["agents"], count)
    for build in builds:
        site.pool.finish(build, "canceled")
    site.pods.frozen = False


def agents(site):
    return [agent for agent in site.pool.agents.values() if agent.name != "placeholder"]


async def removals(site):
    stored = await site.api.get("ConfigMap", site.scaler.namespace, NAME)
    return json.loads(stored["data"]["state.json"])["removals"]


async def test_the_agents_of_cancelled_builds_go_away_but_a_warm_one_stays(site):
    await site.install(allowJobDeletion=True)
    await cancelled_builds(site, 3, idleTimeoutSeconds=2, warmJobs=1, warmStrategy="absorb")
    await site.settles(agents=1)
    assert [agent.enabled for agent in agents(site)] == [True]
    await site.add("agents", site.agents(startupSeconds=1, idleTimeoutSeconds=2))
    await site.settles()
    assert (agents(site), await removals(site), await site.api.list("Pod", site.namespace)) == (
        [],
        [],
        [],
    )


def step_of(request):
    """The remover reads agents in full, which a poll never does for one that is named after its pod."""
    is_poll = request.method == "GET" and "includeAssignedRequest" not in request.query
    return None if is_poll else f"{request.method} {request.path.rpartition('/')[2]}"


@pytest.mark.parametrize("step", ["GET agents", "PATCH 2", "GET 2", "DELETE 2"])
async def test_a_build_that_arrives_at_any_step_of_a_removal_is_finished(site, step):
    builds = []

    def arrive(request):
        if not builds and step_of(request) == step and agents(site):
            builds.append(site.pool.queue())
            # Up to the last read, Azure may complete an assignment that it had begun.
            if request.method != "DELETE":
                site.pool.start(builds[0], agents(site)[0])

    await site.install(allowJobDeletion=True)
    await cancelled_builds(site, 1, idleTimeoutSeconds=1)
    site.pipelines.before_reply = arrive
    await until(lambda: builds and builds[0].result, "succeeded")
    assert site.created() == {"agents": 2 if step == "DELETE 2" else 1}


@pytest.mark.parametrize("step", ["GET 2", "DELETE 2"])
async def test_a_crash_between_steps_leaves_no_agent_disabled(site, step):
    await site.install(allowJobDeletion=True)
    (replica,) = await site.scaler.selected()

    async def crash(request):
        if replica.process.returncode is None and step_of(request) == step:
            replica.process.kill()
            await asyncio.Event().wait()

    site.pipelines.before_reply = crash
    await cancelled_builds(site, 1, idleTimeoutSeconds=1)
    await until(lambda: replica.process.returncode)
    assert ([agent.enabled for agent in agents(site)], len(await removals(site))) == ([False], 1)
    if step == "GET 2":
        await site.add("agents", site.agents())
    await until(lambda: removals(site), [], seconds=45)
    assert [agent.enabled for agent in agents(site)] == ([True] if step == "GET 2" else [])


async def test_without_the_flag_nothing_is_deleted(site):
    await site.install(config={"backoff": {"podsReadyTimeoutSeconds": 1}})
    await site.add("workers", site.queue(waiting=1), pod={"fault": "image"})
    await cancelled_builds(site, 1)
    await site.add("agents", site.agents(startupSeconds=1, idleTimeoutSeconds=1))
    (warning,) = await until(lambda: site.events("SettingIgnored"))
    assert "--allow-job-deletion" in warning
    await site.settles(agents=1, workers=1)
    builds = [site.pool.queue(), site.pool.queue()]
    await until(lambda: all(build.agent for build in builds))
    assert (await site.report("workers"))["decision"]["jobs"]["stuck"] == 1
    assert [event for event in site.scaler.requests() if event["verb"] == "delete"] == []


@pytest.mark.parametrize(
    ("state", "cause"), [("{", "is damaged"), ('{"format": 2, "more": 1}', "has format 2")]
)
async def test_an_unreadable_state_is_reported_and_left_alone(site, state, cause):
    meta = {"name": NAME, "namespace": site.scaler.namespace}
    await site.api.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": {"state.json": state}}
    )
    await site.install(
        allowJobDeletion=True, config={"budgets": {"root": {"resources": {"jobs": 1}}}}
    )
    await site.add("workers", site.queue(waiting=2, share="root"))
    await cancelled_builds(site, 1, idleTimeoutSeconds=1)
    await until(lambda: "a removal failed" in site.scaler.log())
    assert cause in (await site.scaler.get("/status")).json()["stateProblem"]
    assert "keda_azure_scaler_state_problem 1.0" in (await site.scaler.get("/metrics")).text
    assert (await site.api.get("ConfigMap", site.scaler.namespace, NAME))["data"] == {
        "state.json": state
    }
    assert [agent.enabled for agent in agents(site)] == [True]
    await site.api.delete("ConfigMap", site.scaler.namespace, NAME)
    await until(site.jobs, {"workers": 1})
