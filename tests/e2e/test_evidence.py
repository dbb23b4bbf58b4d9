"""Agents that misbehave, with the real Job controller and the real SDK."""

import pytest

from tests.support.commands import COMMAND, run
from tests.support.waiting import until

BACKOFF = pytest.mark.parametrize(
    "config", [{}, {"backoff": {}}], ids=["backoff off", "backoff on"]
)


@BACKOFF
@pytest.mark.parametrize("fault", ["hang", "crash", "exit"])
async def test_a_pod_without_an_agent_gives_way_to_an_able_scaled_job(site, config, fault):
    await site.install(allowJobDeletion=True, config=config)
    await site.add("cheap", site.agents(agentTimeoutSeconds=2), pod={"fault": fault, "start": 1.5})
    await site.add("dear", site.agents(cost=1))
    build = site.pool.queue()
    assert (await until(lambda: build.agent)).name.startswith("dear-")
    assert site.created() == {"cheap": 1, "dear": 1}
    assert len(await until(lambda: site.events("BackOff"))) == 1


@pytest.mark.parametrize("fault", ["hang", "exit"])
async def test_alone_it_is_retried_after_the_first_period(site, fault):
    await site.install()
    await site.add("agents", site.agents(agentTimeoutSeconds=2), pod={"fault": fault, "start": 1.5})
    build = site.pool.queue()
    await until(lambda: site.events("BackOff"))
    site.pods.mended = True
    await until(lambda: build.agent)
    first, second = site.pods.pods.values()
    assert second.seen_at - first.seen_at >= 10 - 1  # A pod appears up to a second after its Job.


@pytest.mark.parametrize("restart", [False, True])
async def test_an_agent_that_has_exited_beside_a_sidecar_is_made_up_for_and_removed(site, restart):
    await site.install(allowJobDeletion=True)
    trigger = site.agents(idleTimeoutSeconds=6, agentTimeoutSeconds=8)
    await site.add("agents", trigger, pod={"sidecar": 1, "work": 3 * restart}, pollingInterval=2)
    first = site.pool.queue()
    await until(lambda: first.result)
    if restart:
        (await site.scaler.selected())[0].process.terminate()
    second = site.pool.queue()
    await until(lambda: second.result, "succeeded")
    await site.settles(45)
    assert (site.created(), await site.events("BackOff")) == ({"agents": 2}, [])


async def test_a_second_build_gets_a_job_beside_a_busy_windows_agent(site):
    await site.install(allowJobDeletion=True)
    name = "windows-build-agents"
    await site.add(name, site.agents(idleTimeoutSeconds=1), pod={"agent": "Own-", "windows": 1})
    for count in (1, 2):
        build = site.pool.queue()
        await site.settles(**{name: count})
        assert build.agent.host == "WINDOWS-BUILD-A"


async def test_explain_gives_the_schedulers_words_and_finds_the_build(site):
    await site.install()
    await site.add("agents", site.agents(), pod={"fault": "image"})
    site.pool.queue(pipeline="Nightly & more", run="20260105.3")
    (pod,) = await until(lambda: site.pods.pods)
    words = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    change = {"status": {"conditions": [refusal | {"message": words}]}}
    await site.api.patch("Pod", site.namespace, f"{pod}/status", change)
    argv = (COMMAND, "explain", "--url", await site.scaler.url(), "--build")

    async def says_so():
        return f"cannot be scheduled (pod {pod}): {words}" in await run(*argv, "nightly & MORE")

    await until(says_so)
    assert "no build that waits or runs" in await run(*argv, "weekly", expect=1)
    (event,) = await until(lambda: site.events("Unschedulable"), seconds=120)
    assert event == f"{pod}: {words}"
    describe = ("kubectl", "--kubeconfig", site.api.plane.admin, "-n", site.namespace, "describe")
    assert words in await run(*describe, "scaledjob", "agents")


async def test_a_new_kind_scales_from_zero_and_a_token_that_only_reads_costs_a_warning(site):
    site.pool.agents.clear()
    dead = site.pool.register("gpu-bcdfg-hjklm", {}, online=False)
    dead.offline_at = dead.created_at - 700
    await site.install()
    keys = {"manageAgents": "true", "personalAccessTokenFromEnv": "READ"}
    await site.add("reading", site.agents(demands="go", **keys))
    (warning,) = await until(lambda: site.events("SettingIgnored"))
    assert "Read & manage" in warning
    assert site.pool.queue("gpu").result == "failed"
    await site.add("gpu", site.agents(demands="gpu", manageAgents="true"), pod={"has": "gpu"})
    await until(lambda: dead.id not in site.pool.agents)
    build = site.pool.queue("gpu")
    assert (await until(lambda: build.agent)).name.startswith("gpu-")
    assert (await site.report("reading"))["errors"] == []
