"""The released behaviour that takes Helm or a control plane to show. See also `tests/released/`.

These tests pin names, fields, labels and formats. They do not pin the wording of a message, when a
strike is counted, or how many Jobs start under a fault. Each scenario sets up many situations at
once, and then waits until every released name has appeared.
"""

import asyncio
import json
import time
from datetime import UTC, datetime

import httpx
import pytest
from aiohttp import web

from tests.released import chart, outputs, stored
from tests.released.process import log_lines, serving
from tests.rig.control_plane import OPERATOR
from tests.rig.release import NAME, render
from tests.support.waiting import until

HISTORY = f"{NAME}-history"
RBAC = "/apis/rbac.authorization.k8s.io/v1"

NEVER_STARTS = {"fault": "image"}
"""The annotations of a pod that stays pending."""


@pytest.mark.parametrize("path", chart.VALUES)
async def test_a_chart_value_has_its_effect(path):
    example, effect, needs = chart.VALUES[path]
    without_it = await render("scaler", chart.nested(needs))
    with_it = await render("scaler", chart.nested(needs | {path: example}))
    assert effect not in json.dumps(without_it)
    assert effect in json.dumps(with_it)


async def test_the_chart_keeps_the_names_of_its_service_and_its_alerts():
    objects = await render(NAME, {"monitoring": {"serviceMonitor": True, "alerts": True}})
    specs = {(item["kind"], item["metadata"]["name"]): item.get("spec") for item in objects}

    ports = {port["name"]: port["port"] for port in specs["Service", NAME]["ports"]}
    assert {"grpc": 9090, "http": 8080}.items() <= ports.items()
    assert "keda-azure-scaler/holder" in specs["Service", NAME]["selector"]
    # Users name this account in the federated credentials of their identities.
    assert ("ServiceAccount", NAME) in specs

    rules = [rule for group in specs["PrometheusRule", NAME]["groups"] for rule in group["rules"]]
    severities = {rule["alert"]: rule["labels"]["severity"] for rule in rules if "alert" in rule}
    assert chart.ALERT_SEVERITIES.items() - severities.items() == set()


async def add_with_own_pool(site, name, **keys):
    """Apply a ScaledJob that shares its pool with no other, and return the pool.

    Its pods run without an agent, as the rig can register agents only in the site's own pool.
    """
    pool = site.pipelines.add_pool(name)
    trigger = site.agents(poolName=name, **keys)
    await site.api.apply(site.manifest(name, trigger, pod={"fault": "hang"}, pollingInterval=3))
    return pool


async def add_agents(site, name, pod=None, **keys):
    """Apply a ScaledJob that runs only the builds that demand its name."""
    trigger = site.agents(**{"demands": name, "demandsMatch": "exact"} | keys)
    annotations = {"has": name} | (pod or {})
    await site.api.apply(site.manifest(name, trigger, pod=annotations, pollingInterval=3))


async def first_pod(site, name, with_agent=False):
    def find():
        pods = [pod for pod in site.pods.pods.values() if pod.owner == name]
        return [pod for pod in pods if pod.agent or not with_agent]

    return (await until(find, seconds=60))[0]


async def until_seen(site, name, state):
    """Wait until the server has seen a Job of this ScaledJob in this state."""

    async def count():
        report = await site.report(name)
        return report and report["decision"] and report["decision"]["jobs"][state]

    await until(count, seconds=60)


def container_status(state):
    container = {"name": "main", "image": "main", "imageID": "", "restartCount": 0, "ready": False}
    return {"containerStatuses": [container | {"state": state}]}


async def set_pod_status(site, pod, status):
    await site.api.patch("Pod", site.namespace, f"{pod.name}/status", {"status": status})


async def put_config_map(site, name, key, text):
    metadata = {"name": name, "namespace": site.scaler.namespace}
    await site.api.create(
        "ConfigMap", site.scaler.namespace, {"metadata": metadata, "data": {key: text}}
    )


async def stored_text(site, name, key):
    return (await site.api.get("ConfigMap", site.scaler.namespace, name))["data"][key]


async def our_events(site):
    return await site.api.list("Event", site.namespace, fieldSelector=f"source={NAME}")


def missing_from_log(site, released):
    return outputs.missing_from_log(log_lines(site.scaler.log()), released)


async def stop_server(site):
    """Stop the server as Kubernetes does. The rig starts it again unless `site.scaler.stopped`."""
    (replica,) = site.scaler.replicas.values()
    replica.process.terminate()
    assert await replica.process.wait() == 0


async def cause_pods_that_do_not_start(site):
    """For Unschedulable, ImageNotPulled, ContainerNotCreated and PodNotStarted."""
    unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    statuses = {
        "no-node": {"conditions": [unschedulable]},
        "no-image": container_status({"waiting": {"reason": "ImagePullBackOff"}}),
        "no-secret": container_status({"waiting": {"reason": "CreateContainerConfigError"}}),
        "pending": container_status({"waiting": {"reason": "ContainerCreating"}}),
    }
    for name in statuses:
        await add_agents(site, name, NEVER_STARTS)
        site.pool.queue(name, pipeline="nightly", run=name)
    for name, status in statuses.items():
        await set_pod_status(site, await first_pod(site, name), status)


async def cause_agents_that_do_not_register(site):
    """For AgentNotRegistered, FailedStart and BackOff."""
    await add_agents(site, "hangs", {"fault": "hang"}, agentTimeoutSeconds=5)
    site.pool.queue("hangs")
    await add_agents(site, "crashes", {"fault": "crash"})
    site.pool.queue("crashes")


async def cause_an_offline_and_a_disabled_agent(site):
    """For AgentOffline and AgentDisabled."""
    await add_agents(site, "offline", warmJobs=1)
    await add_agents(site, "disabled", warmJobs=1)
    await until_seen(site, "offline", "idle")
    (await first_pod(site, "offline", with_agent=True)).agent.online = False
    await until_seen(site, "disabled", "idle")
    (await first_pod(site, "disabled", with_agent=True)).agent.enabled = False


async def cause_a_sidecar_that_runs_on(site):
    """For SidecarRunsOn."""
    await add_agents(site, "sidecar", {"sidecar": ""})
    site.pool.queue("sidecar")
    await until_seen(site, "sidecar", "busy")
    (await first_pod(site, "sidecar", with_agent=True)).marks["work"] = 0


async def cause_an_agent_that_lacks_a_capability(site):
    """For AgentUnable. Azure passes over the older build, and gives the agent a newer one."""
    await add_agents(site, "unable", capabilities="helm")
    site.pool.queue("unable", "helm")
    await until_seen(site, "unable", "idle")
    site.pool.queue("unable")


async def cause_builds_that_lose_their_agents(site):
    """For BuildInDoubt and BuildLost."""
    for name in ("in-doubt", "evicted"):
        await add_agents(site, name)
        site.pool.queue(name)
    await until_seen(site, "in-doubt", "busy")
    (await first_pod(site, "in-doubt", with_agent=True)).agent.online = False

    await until_seen(site, "evicted", "busy")
    pod = await first_pod(site, "evicted", with_agent=True)
    # Otherwise the rig would blame the server for killing a busy pod.
    pod.ended_at = time.time()
    killed = {"exitCode": 137, "finishedAt": datetime.now(UTC).isoformat()}
    status = container_status({"terminated": killed}) | {"phase": "Failed", "reason": "Evicted"}
    await set_pod_status(site, pod, status)


async def cause_builds_that_wait(site):
    """For NoRoom, BuildUnmatched, ParallelJobsUsedUp and SettingIgnored."""
    await add_agents(site, "budgeted", share="root/dev", priorityClass="low", idleTimeoutSeconds=60)
    for run in ("1", "2", "3"):
        site.pool.queue("budgeted", pipeline="nightly", run=run)

    site.pool.queue("zip", pipeline="docs", run="88")

    # Azure gives this build to nobody, although an agent that can run it is idle.
    pool = await add_with_own_pool(site, "used-up")
    pool.queue()
    pool.register((await first_pod(site, "used-up")).name)


async def cause_trouble_with_azure(site):
    """For a trigger's errors, a stale reading, and a pool whose agents cannot be listed."""
    await add_agents(site, "refused", personalAccessTokenFromEnv="WRONG")

    pool = await add_with_own_pool(site, "unlisted", warmJobs=1)

    def refuse_to_list_agents(request):
        if request.path.endswith(f"/pools/{pool.id}/agents"):
            raise web.HTTPForbidden

    site.pipelines.before_reply = refuse_to_list_agents

    await site.api.apply(site.manifest("workers", site.queue(waiting=1), pollingInterval=3))
    await first_pod(site, "workers")
    site.bus.credits_per_second = 0


async def test_the_status_the_metrics_the_events_and_the_log_keep_their_names(site):
    """This takes about two minutes, as a cause must last for one before it becomes an event."""
    config = {
        "budgets": {"root": {"resources": {"cpu": "2"}, "shares": {"dev": {"weight": 3}}}},
        "priorityClasses": {"low": {"base": 100}},
        "backoff": {"podsReadyTimeoutSeconds": 15},
    }
    await site.install(config=config)
    await add_agents(site, "learns", targetWaitSeconds=1000)
    await asyncio.gather(
        cause_pods_that_do_not_start(site),
        cause_agents_that_do_not_register(site),
        cause_an_offline_and_a_disabled_agent(site),
        cause_a_sidecar_that_runs_on(site),
        cause_an_agent_that_lacks_a_capability(site),
        cause_builds_that_lose_their_agents(site),
        cause_builds_that_wait(site),
        cause_trouble_with_azure(site),
    )

    # Some fields have a value only for a while, so a name counts once it has been seen.
    missing = outputs.STATUS_FIELDS | outputs.CLUSTER_SERIES | outputs.EVENT_REASONS
    deadline = time.monotonic() + 200
    while missing and time.monotonic() < deadline:
        await asyncio.sleep(1)
        missing -= outputs.fields((await site.scaler.get("/status?build=nightly")).json())
        missing -= outputs.series((await site.scaler.get("/metrics")).text)
        missing -= {event["reason"] for event in await our_events(site)}
    assert not missing, sorted(missing)
    await until(lambda: missing_from_log(site, outputs.LOG_OF_CLUSTER), set())

    subjects = {
        (event["type"], event["involvedObject"]["kind"]) for event in await our_events(site)
    }
    assert subjects == {("Warning", "ScaledJob")}

    # Nothing is wrong with the ScaledJob `budgeted`, so its numbers show what the fields mean.
    # It has three builds, and its budget has room for two Jobs of 1 CPU.
    report = await site.report("budgeted")
    decision = {"wanted": 3, "level": 2, "heldBack": 1, "inProgress": 2, "waiting": 1}
    expected = {"share": "root/dev", "priority": 100, "pools": ["builds"], "decision": decision}
    assert outputs.released_part(expected, report) == expected

    # Resources are in thousandths in the status, and in whole units in the metrics.
    shares = {share["path"]: share for share in (await site.scaler.get("/status")).json()["shares"]}
    assert shares["root"]["limit"] == {"cpu": 2000}
    assert shares["root/dev"]["weight"] == 3
    metrics = (await site.scaler.get("/metrics")).text
    assert outputs.value_of(metrics, "share_limit", share="root", resource="cpu") == 2
    assert outputs.value_of(metrics, "share_held", share="root/dev", resource="cpu") == 2

    labels = {"scaledjob": "budgeted", "scaledjob_namespace": site.namespace}
    assert outputs.value_of(metrics, "jobs", state="busy", **labels) == 2
    assert outputs.value_of(metrics, "items", state="waiting", **labels) == 1
    assert outputs.value_of(metrics, "jobs_wanted", **labels) == 3
    assert outputs.value_of(metrics, "jobs_held_back", **labels) == 1
    assert outputs.value_of(metrics, "builds_total", **labels) == 2
    assert outputs.value_of(metrics, "failing", **labels) == 0
    assert outputs.value_of(metrics, "failing", scaledjob="refused") == 1
    assert outputs.value_of(metrics, "answering") == 1


async def test_removals_keep_their_log_events(site):
    await site.install(allowJobDeletion=True, config={"backoff": {"podsReadyTimeoutSeconds": 5}})
    # This agent is named like a pod of `managed`, and has been offline for an hour.
    dead = site.pool.register("managed-bcdfg-hjklm", online=False)
    dead.created_at -= 3600
    await add_agents(site, "managed", manageAgents="true")
    await add_agents(site, "stuck", NEVER_STARTS, warmJobs=1)

    # The agent lacks what the build demands, so it is idle when the build is cancelled.
    await add_agents(site, "idle", {"has": ""}, idleTimeoutSeconds=1)
    build = site.pool.queue("idle")
    await first_pod(site, "idle", with_agent=True)
    site.pool.finish(build, "canceled")
    await until(lambda: "removed an idle Job" in site.scaler.log(), seconds=60)

    # The same again, with a token that may not disable the agent.
    keys = {"idleTimeoutSeconds": 1, "personalAccessTokenFromEnv": "READ"}
    await add_agents(site, "read-only", {"has": ""}, **keys)
    build = site.pool.queue("read-only")
    await first_pod(site, "read-only", with_agent=True)
    site.pool.finish(build, "canceled")

    await until(lambda: missing_from_log(site, outputs.LOG_OF_REMOVALS), set(), seconds=90)
    # Users look for this name when they delete a placeholder by hand.
    assert any(agent.name.startswith("placeholder-managed-") for agent in site.pool.agents.values())


async def withdraw_rights(site, namespace, *resources):
    """Take the rules for these resources out of the Roles that the chart made in a namespace."""
    roles = f"{RBAC}/namespaces/{namespace}/roles"
    for role in (await site.api.call("GET", roles))["items"]:
        role["rules"] = [
            rule for rule in role["rules"] if set(rule["resources"]).isdisjoint(resources)
        ]
        await site.api.call("PUT", f"{roles}/{role['metadata']['name']}", role)


async def test_trouble_with_the_cluster_keeps_its_fields_metrics_and_log_events(site):
    # The server starts with damaged ConfigMaps and a namespace that it may not watch.
    forbidden = f"{site.namespace}-forbidden"
    await site.api.create("Namespace", None, {"metadata": {"name": forbidden}})
    await put_config_map(site, NAME, "state.json", "damaged")
    await put_config_map(site, HISTORY, "history.json", "damaged")
    site.scaler.stopped = True
    await site.scaler.install({"namespaces": [site.namespace, forbidden]})
    await withdraw_rights(site, forbidden, "scaledjobs")
    await withdraw_rights(site, site.namespace, "events")
    site.scaler.stopped = False
    await until(site.scaler.selected, seconds=60)

    # This ScaledJob makes the server read the history, and post that a setting has no effect.
    await site.add("agents", site.agents(targetWaitSeconds=30, idleTimeoutSeconds=60))
    await until(lambda: "stored history" in site.scaler.log())
    await until(lambda: "cannot post an event" in site.scaler.log())

    status = (await site.scaler.get("/status")).json()
    assert isinstance(status["stateProblem"], str)
    assert isinstance(status["namespaceProblems"][forbidden], str)
    metrics = (await site.scaler.get("/metrics")).text
    assert outputs.TROUBLE_SERIES - outputs.series(metrics) == set()
    assert outputs.value_of(metrics, "namespace_problem", scaledjob_namespace=forbidden) == 1
    assert outputs.value_of(metrics, "state_problem") == 1
    assert (await site.scaler.get("/readyz")).status_code == 200

    # The server restarts with fewer rights, and then cannot renew its Lease either.
    await withdraw_rights(site, site.scaler.namespace, "configmaps", "pods")
    await stop_server(site)
    await until(lambda: "cannot label this pod as the holder" in site.scaler.log(), seconds=60)
    await withdraw_rights(site, site.scaler.namespace, "leases")
    await until(lambda: missing_from_log(site, outputs.LOG_OF_TROUBLE), set())

    assert isinstance((await site.scaler.get("/status")).json()["notAnswering"], str)
    assert outputs.value_of((await site.scaler.get("/metrics")).text, "answering") == 0


@pytest.mark.skipif(bool(OPERATOR), reason="KEDA's own CRD refuses a malformed ScaledJob")
async def test_a_malformed_scaled_job_keeps_its_log_event(site):
    await site.install()
    manifest = site.manifest("malformed", site.agents(), maxReplicaCount=["many"])
    # The rig's KEDA would stumble over it too, unless it is paused.
    manifest["metadata"]["annotations"] = {"autoscaling.keda.sh/paused": "true"}
    await site.api.apply(manifest)
    await until(lambda: missing_from_log(site, outputs.LOG_OF_MALFORMED_OBJECT), set())


@pytest.mark.parametrize("given_as", ["flags", "variables"])
async def test_serve_takes_its_cluster_and_the_name_of_its_lease(site, plane, tmp_path, given_as):
    options = {
        "kubeconfig": plane.admin,
        "namespaces": site.namespace,
        "state-name": "mine",
        "state-namespace": site.namespace,
    }
    async with serving(tmp_path, options, given_as) as server, httpx.AsyncClient() as http:
        await until(lambda: server.log("holding the Lease"))
        status = (await http.get(f"http://{server.http_address}/status")).json()
        lease = await site.api.get("Lease", site.namespace, "mine")
    assert status["clusterView"] is True
    assert lease["spec"]["holderIdentity"]


@pytest.mark.parametrize("file", stored.STATE_FILES)
async def test_a_released_state_opens_whole(site, file):
    # The Job of `minReplicaCount` fills the budget, so that the others go on waiting for room.
    await site.api.apply(
        site.manifest("filler", site.queue("empty", share="root"), minReplicaCount=1)
    )

    # The state must name the objects of this cluster, as the server ignores those of other uids.
    state = stored.released_state(file, time.time())
    entries = {key.removeprefix("ci/"): entry for key, entry in state["scaledJobs"].items()}
    for name, entry in entries.items():
        for generation in range(1, entry["generation"] + 1):
            trigger = site.queue(name, waiting=1, share="root")
            manifest = site.manifest(name, trigger, maxReplicaCount=10 + generation)
            entry["uid"] = (await site.api.apply(manifest))["metadata"]["uid"]
    state["scaledJobs"] = {f"{site.namespace}/{name}": entry for name, entry in entries.items()}

    # No trigger reads the pool of the first removal, so it has to stay as it is. The second has
    # disabled an agent whose Job is gone, so the server has to finish it by deleting the agent.
    (removal,) = state["removals"]
    agent = site.pool.register("idle-bcdfg-hjklm", online=False)
    agent.enabled = False
    removal |= {"namespace": site.namespace, "organization": site.pipelines.url, "pool": 999}
    to_finish = removal | {"pool": site.pool.id, "agent": agent.id, "jobUid": "gone"}
    text = json.dumps(state | {"removals": [removal, to_finish]})
    await put_config_map(site, NAME, "state.json", text)

    # With `Creation`, a strike does not restart the wait.
    backoff = {"requeuingTimestamp": "Creation"}
    config = {"budgets": {"root": {"resources": {"jobs": 1}}}, "backoff": backoff}
    await site.install(allowJobDeletion=True, config=config)
    await site.add("agents", site.agents())
    await until(lambda: agent.id not in site.pool.agents)

    status = (await site.scaler.get("/status")).json()
    reports = {report["name"]: report for report in status["scaledJobs"]}
    assert status["stateProblem"] is None
    for name, entry in entries.items():
        if "strikes" in entry:
            assert reports[name]["strikes"] == entry["strikes"]["count"]
            assert reports[name]["nextTrialAt"] == entry["strikes"]["trialAt"]
        if "waitingSince" in entry:
            waited = status["now"] - entry["waitingSince"]
            assert reports[name]["wait"] == pytest.approx(waited, abs=1)

    # The server writes the whole state again without the finished removal. After a rollback, the
    # released version has to find all its fields there.
    async def stored_again():
        written = json.loads(await stored_text(site, NAME, "state.json"))
        return written if len(written["removals"]) == 1 else None

    assert outputs.released_part(state, await until(stored_again)) == state


async def test_a_released_history_opens_whole(site):
    histories = stored.released_histories(site.namespace, time.time())
    await put_config_map(site, HISTORY, "history.json", stored.write_histories(histories))
    # No agent comes online, so the start times in the history stay as they are.
    site.pods.frozen = True
    await site.install()
    await add_agents(site, "linux", targetWaitSeconds=20)
    await add_agents(site, "gpu", targetWaitSeconds=20, maxWarmJobs=0)

    async def spares(name):
        report = await site.report(name)
        return report and report["decision"] and report["decision"]["spares"]

    # The lead is the mean start plus half a polling interval. Without a history it is about 60 s.
    for name in ("linux", "gpu"):
        starts = histories[f"{site.namespace}/{name}"].starts

        async def lead(name=name):
            return (await spares(name) or {}).get("leadSeconds")

        await until(lead, pytest.approx(sum(starts) / len(starts), abs=5))

    # With no spare allowed, the builds in the history show that the target cannot be met.
    assert (await spares("gpu"))["leastWait"] > 20
    metrics = (await site.scaler.get("/metrics")).text
    assert outputs.value_of(metrics, "target_wait_missed", scaledjob="gpu") == 1

    # One more build for each gives the server a reason to write both histories at its stop.
    builds = {name: site.pool.queue(name) for name in ("linux", "gpu")}

    async def waiting():
        return [(await site.report(name))["decision"]["waiting"] for name in builds]

    await until(waiting, [1, 1])
    site.scaler.stopped = True
    await stop_server(site)

    expected = {}
    for name, build in builds.items():
        history = histories[f"{site.namespace}/{name}"]
        expected[f"{site.namespace}/{name}"] = history._replace(
            newest=pytest.approx(build.queued_at, abs=0.01),
            arrivals=[*history.arrivals, int(build.queued_at)],
        )
    assert stored.read_histories(await stored_text(site, HISTORY, "history.json")) == expected
