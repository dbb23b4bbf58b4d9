"""Agents under a ScaledObject, converted by the real command and applied to a real control plane."""

import asyncio
import os
import shlex

import yaml

from tests.rig.site import THREE_POLLS_SECONDS
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.support.commands import COMMAND, run
from tests.support.waiting import until

DOCKER = {"name": "docker", "image": "docker", "readinessProbe": {"tcpSocket": {"port": 2375}}}


def old_objects(site, **scaling):
    """Return a Deployment and a ScaledObject that has the same name and already calls the scaler."""
    metadata = {"name": "agents", "namespace": site.namespace}
    variables = [{"name": "AZP_TOKEN", "value": TOKENS["manage"]}]
    agent = {"name": "main", "image": "main", "env": variables}
    template = {
        # The annotations tell the test's kubelet that this is an agent whose builds take 2 s.
        "metadata": {"labels": {"app": "agents"}, "annotations": {"has": "", "work": "2"}},
        "spec": {"containers": [DOCKER, agent]},
    }
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata,
        "spec": {"selector": {"matchLabels": {"app": "agents"}}, "template": template},
    }
    spec = {
        "scaleTargetRef": {"name": "agents", "envSourceContainerName": "main"},
        "pollingInterval": 1,
        "triggers": [site.agents(personalAccessTokenFromEnv="AZP_TOKEN")],
    }
    scaled_object = {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": metadata,
        "spec": spec | scaling,
    }
    return deployment, scaled_object


async def kubectl(site, *arguments, stdin=""):
    environment = os.environ | {"KUBECONFIG": str(site.api.plane.admin)}
    argv = ["kubectl", "-n", site.namespace, *arguments]
    return await run(*argv, stdin=stdin.encode(), env=environment)


async def convert_from_the_cluster(site, *objects):
    """Apply the objects, and convert them as `kubectl get` prints them, with all their defaults."""
    for manifest in objects:
        await site.api.apply(manifest)
    exported = await kubectl(site, "get", "deployment/agents", "scaledobject/agents", "-o", "yaml")
    convert = shlex.join([COMMAND, "convert"])
    return await run("sh", "-c", f"{convert} 2>/dev/null", stdin=exported.encode())


async def test_check_and_the_api_server_accept_the_result(site):
    converted = await convert_from_the_cluster(site, *old_objects(site, minReplicaCount=1))

    report = await run(COMMAND, "check", "-", stdin=converted.encode())
    dry_run = await kubectl(site, "apply", "--dry-run=server", "-f", "-", stdin=converted)
    # The API server validates a pod only once KEDA has made a Job of it.
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "agent", "namespace": site.namespace},
        "spec": yaml.safe_load(converted)["spec"]["jobTargetRef"],
    }
    accepted_job = await site.api.apply(job, dryRun="All")

    assert "0 errors, 0 warnings" in report
    assert "scaledjob.keda.sh/agents created (server dry run)" in dry_run
    [sidecar] = accepted_job["spec"]["template"]["spec"]["initContainers"]
    assert sidecar["restartPolicy"] == "Always"


async def test_the_result_serves_a_build_while_the_scaled_object_keeps_its_busy_agents(site):
    await site.install(allowJobDeletion=True)
    deployment, scaled_object = old_objects(site)
    for old_pod in ("agents-7d9f8c6b5d-x2k4p", "agents-7d9f8c6b5d-9fz4m"):
        site.pool.queue()
        site.pool.offer(site.pool.register(old_pod, {}))
    converted = await convert_from_the_cluster(site, deployment, scaled_object)

    await kubectl(site, "apply", "-f", "-", stdin=converted)
    await until(lambda: site.report("agents"))
    await asyncio.sleep(THREE_POLLS_SECONDS)
    [old_trigger] = scaled_object["spec"]["triggers"]
    replicas = await site.poll("agents", old_trigger, personalAccessTokenFromEnv=TOKENS["manage"])

    # The two old agents are busy. The ScaledJob's own metric is 0, and would have ended both.
    assert replicas == 2
    assert site.created() == {}

    build = site.pool.queue()
    await until(lambda: build.agent, seconds=60)
    await site.assert_no_jobs_remain()

    assert build.agent.name in site.pods.pods
    assert site.created() == {"agents": 1}
