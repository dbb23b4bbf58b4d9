"""Tests that builds still run when agents hang, crash, exit early or are hard to recognize.

They also test that `explain` and the Kubernetes events say what is wrong. The Job controller and
the Azure DevOps SDK are the real ones.
"""

import pytest

from tests.support.commands import COMMAND, run
from tests.support.waiting import until

FIRST_BACKOFF_SECONDS = 10


@pytest.mark.parametrize("config", [{}, {"backoff": {}}], ids=["no config", "backoff config"])
@pytest.mark.parametrize("fault", ["hang", "crash", "exit"])
async def test_a_build_moves_on_from_a_scaled_job_whose_agent_never_registers(site, config, fault):
    await site.install(allowJobDeletion=True, config=config)
    await site.add("cheap", site.agents(agentTimeoutSeconds=2), pod={"fault": fault, "start": 1.5})
    await site.add("expensive", site.agents(cost=1))

    build = site.pool.queue()
    agent = await until(lambda: build.agent)

    assert agent.name.startswith("expensive-")
    assert site.created() == {"cheap": 1, "expensive": 1}
    messages = await until(lambda: site.event_messages("BackOff"))
    assert len(messages) == 1


@pytest.mark.parametrize("fault", ["hang", "exit"])
async def test_the_only_scaled_job_is_retried_after_its_first_backoff(site, fault):
    await site.install()
    await site.add("agents", site.agents(agentTimeoutSeconds=2), pod={"fault": fault, "start": 1.5})
    build = site.pool.queue()
    await until(lambda: site.event_messages("BackOff"))

    site.pods.faults_fixed = True
    await until(lambda: build.agent)

    # A pod appears up to a second after its Job.
    failed_pod, retry_pod = site.pods.pods.values()
    assert retry_pod.appeared_at - failed_pod.appeared_at >= FIRST_BACKOFF_SECONDS - 1


@pytest.mark.parametrize(("restart_scaler", "work_seconds"), [(False, 0), (True, 3)])
async def test_a_job_whose_sidecar_outlives_its_agent_is_replaced_and_removed(
    site, restart_scaler, work_seconds
):
    await site.install(allowJobDeletion=True)
    trigger = site.agents(idleTimeoutSeconds=6, agentTimeoutSeconds=8)
    await site.add(
        "agents", trigger, pod={"sidecar": True, "work": work_seconds}, pollingInterval=2
    )
    first_build = site.pool.queue()
    await until(lambda: first_build.result)

    if restart_scaler:
        leader = await site.scaler.leader()
        leader.process.terminate()
    second_build = site.pool.queue()
    await until(lambda: second_build.result, "succeeded")

    await site.assert_no_jobs_remain(seconds=45)
    assert site.created() == {"agents": 2}
    assert await site.event_messages("BackOff") == []


async def test_a_second_build_gets_a_job_beside_a_busy_windows_agent(site):
    """Windows cuts a host name to 15 characters, so both pods have the same host name."""
    await site.install(allowJobDeletion=True)
    name = "windows-build-agents"
    annotations = {"agentPrefix": "Custom-", "windows": True}
    await site.add(name, site.agents(idleTimeoutSeconds=1), pod=annotations)

    for build_count in (1, 2):
        build = site.pool.queue()
        await site.assert_jobs_settle_at(**{name: build_count})
        assert build.agent.host == "WINDOWS-BUILD-A"


async def test_explain_and_an_event_quote_the_scheduler_for_a_pod_without_a_node(site):
    await site.install()
    await site.add("agents", site.agents(), pod={"fault": "image"})
    site.pool.queue(pipeline="Nightly & more", run="20260105.3")
    (pod_name,) = await until(lambda: site.pods.pods)

    message = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": message,
    }
    change = {"status": {"conditions": [condition]}}
    await site.api.patch("Pod", site.namespace, f"{pod_name}/status", change)

    explain_build = (COMMAND, "explain", "--url", await site.scaler.url(), "--build")

    async def explain_quotes_the_scheduler():
        output = await run(*explain_build, "nightly & MORE")
        return f"cannot be scheduled (pod {pod_name}): {message}" in output

    await until(explain_quotes_the_scheduler)
    output_for_unknown_build = await run(*explain_build, "weekly", expect=1)
    assert "no build that waits or runs" in output_for_unknown_build

    # A condition must last for a minute before it becomes an event.
    event_messages = await until(lambda: site.event_messages("Unschedulable"), seconds=120)
    assert event_messages == [f"{pod_name}: {message}"]
    kubectl = ("kubectl", "--kubeconfig", site.api.plane.admin, "-n", site.namespace)
    description = await run(*kubectl, "describe", "scaledjob", "agents")
    assert message in description


async def test_manage_agents_scales_an_empty_pool_from_zero_but_warns_of_a_read_only_token(site):
    site.pool.agents.clear()
    dead_agent = site.pool.register("gpu-bcdfg-hjklm", {}, online=False)
    dead_agent.offline_at = dead_agent.created_at - 700
    await site.install()

    # This token cannot add a placeholder, so Azure still fails a build that no agent can run.
    trigger = site.agents(demands="go", manageAgents="true", personalAccessTokenFromEnv="READ")
    await site.add("read-only", trigger)
    (warning,) = await until(lambda: site.event_messages("SettingIgnored"))
    assert "Read & manage" in warning
    rejected_build = site.pool.queue("gpu")
    assert rejected_build.result == "failed"

    await site.add("gpu", site.agents(demands="gpu", manageAgents="true"), pod={"has": "gpu"})
    await until(lambda: dead_agent.id not in site.pool.agents)
    build = site.pool.queue("gpu")
    agent = await until(lambda: build.agent)

    assert agent.name.startswith("gpu-")
    report = await site.report("read-only")
    assert report["errors"] == []
