"""Manifests with an `authenticationRef`, migrated by the real command and then applied."""

import pytest

from tests.simulation.stand_ins.pipelines import TOKENS
from tests.support import commands
from tests.support.client import assert_no_secret
from tests.support.waiting import until

ON = {"triggerAuthentication": {"enabled": True}, "config": {"allowedHosts": ["127.0.0.1"]}}


async def authentication(site, name, spec, kind="TriggerAuthentication"):
    meta = {"name": name} | ({} if kind.startswith("Cluster") else {"namespace": site.namespace})
    await site.api.apply(
        {"apiVersion": "keda.sh/v1alpha1", "kind": kind, "metadata": meta, "spec": spec}
    )
    return {"name": name, "kind": kind}


async def from_secret(site, kind="TriggerAuthentication", **parameters):
    await site.secret(
        "keda" if kind.startswith("Cluster") else site.namespace, site.namespace, **parameters
    )
    refs = [{"parameter": key, "name": site.namespace, "key": key} for key in parameters]
    return await authentication(site, site.namespace, {"secretTargetRef": refs}, kind)


async def migrated(site, manifest):
    manifest = await commands.migrated(manifest, "--scaler-address", site.scaler.address)
    await site.api.apply(manifest)
    return manifest["spec"]["triggers"][0]


def built_in(kind, ref, **metadata):
    return {"type": f"azure-{kind}", "metadata": metadata, "authenticationRef": ref}


@pytest.mark.parametrize("kind", ["TriggerAuthentication", "ClusterTriggerAuthentication"])
async def test_a_scaled_job_with_a_secret(site, kind):
    await site.install(
        **ON
        | {"triggerAuthentication": {"enabled": True, "clusterWide": kind.startswith("Cluster")}}
    )
    ref = await from_secret(
        site, kind, personalAccessToken=TOKENS["read"] + "\n", organizationURL=site.pipelines.url
    )
    site.pool.queue()
    await migrated(
        site,
        site.manifest(
            "agents", built_in("pipelines", ref, poolID="1"), scalingStrategy={"strategy": "eager"}
        ),
    )
    await site.settles(agents=1)
    assert_no_secret([(await site.scaler.get(path)).text for path in ("/status", "/metrics")])


async def test_a_scaled_object_with_a_secret(site):
    await site.install(**ON, namespaces=[])
    site.queue(waiting=12)
    trigger = built_in(
        "servicebus",
        await from_secret(site, connection=site.bus.connection_string()),
        queueName="orders",
    )
    spec = {"scaleTargetRef": {"name": "web"}, "triggers": [trigger]}
    ours = await migrated(
        site, site.manifest("web", trigger) | {"kind": "ScaledObject", "spec": spec}
    )
    assert await site.ask("web", ours) == 3
    assert "no credential" in await site.ask("web", ours, queueName="other")


async def test_azure_workload_identity(site):
    await site.install(**ON, workloadIdentity={"enabled": True})
    ref = await authentication(
        site, "identity", {"podIdentity": {"provider": "azure-workload", "identityId": "client"}}
    )
    site.queue(waiting=2)
    site.pool.queue()
    # NAMESPACE.SUFFIX must come to the stand-in's address.
    where = {
        "namespace": "127",
        "cloud": "Private",
        "endpointSuffix": site.bus.host.removeprefix("127."),
    }
    await migrated(
        site,
        site.manifest(
            "workers", built_in("servicebus", ref, queueName="orders", messageCount="1", **where)
        ),
    )
    await migrated(
        site,
        site.manifest(
            "agents",
            built_in("pipelines", ref, poolName="builds", organizationURL=site.pipelines.url),
        ),
    )
    await site.settles(workers=2, agents=1)


async def test_a_secret_never_goes_to_an_address_that_a_caller_chose(site):
    await site.install(triggerAuthentication={"enabled": True})
    ref = await from_secret(site, personalAccessToken=TOKENS["read"])
    trigger = await migrated(
        site,
        site.manifest(
            "agents", built_in("pipelines", ref, poolID="1", organizationURLFromEnv="UNSET")
        ),
    )
    assert "only to Azure's own domains" in await site.ask(
        "agents", trigger, organizationURLFromEnv=site.pipelines.url
    )
    assert "no credential" in await site.ask(
        "agents", trigger, organizationURLFromEnv="", organizationURL=site.pipelines.url
    )
    assert site.pipelines.request_count == 0


async def test_what_cannot_be_resolved_says_why(site, entra):
    await site.install(**ON, workloadIdentity={"enabled": True})
    workload = {"provider": "azure-workload", "identityId": "client"}
    cases = {
        "connectionRef": {"podIdentity": {"provider": "gcp"}},
        "uses env, which is not supported": {
            "env": [{"parameter": "personalAccessToken", "name": "TOKEN"}]
        },
        "/gone does not exist": {
            "secretTargetRef": [{"parameter": "personalAccessToken", "name": "gone", "key": "k"}]
        },
        "identityAuthorityHost is not one of": {
            "podIdentity": workload | {"identityAuthorityHost": entra.url}
        },
    }
    for number, (cause, spec) in enumerate(cases.items()):
        trigger = site.agents(personalAccessTokenFromEnv=None) | {
            "authenticationRef": await authentication(site, f"a{number}", spec)
        }
        await site.api.apply(site.manifest(f"agents{number}", trigger))
        assert cause in await site.ask(f"agents{number}", trigger)
    assert entra.request_count == 0


async def test_without_the_flag_no_secret_is_read_and_a_connection_serves_instead(site):
    await site.secret(site.scaler.namespace, "ado", token=TOKENS["read"])
    connection = {
        "organizationURL": site.pipelines.url,
        "personalAccessTokenFile": "/secrets/ado/token",
        "namespaces": [site.namespace],
    }
    await site.install(secrets=["ado"], config={"connections": {"builds": connection}})
    ref = await from_secret(site, personalAccessToken=TOKENS["read"])
    site.pool.queue()
    await site.add(
        "agents", site.agents(personalAccessTokenFromEnv=None) | {"authenticationRef": ref}
    )
    assert "--trigger-authentication" in await site.error("agents")
    await site.add("agents", site.agents(personalAccessTokenFromEnv=None, connectionRef="builds"))
    await until(site.jobs, {"agents": 1})
    assert [event for event in site.scaler.requests() if "secrets" in event["requestURI"]] == []


async def test_the_ref_wins_over_a_workloads_listen_key(site):
    await site.install(**ON)
    ref = await from_secret(site, connection=site.bus.connection_string())
    trigger = site.queue(waiting=2) | {"authenticationRef": ref}
    await site.add("workers", trigger)
    listen = site.bus.connection_string("listen")
    assert await site.ask("workers", trigger, connectionFromEnv=listen) == 2
    assert (await site.report("workers"))["decision"]["notes"] == []


async def test_from_env_serves_whenever_the_ref_does_not(site):
    await site.install(**ON, workloadIdentity={"enabled": True})
    refs = {
        "refused the credential": await from_secret(
            site, connection=site.bus.connection_string("listen")
        ),
        "does not exist": {"name": "gone"},
        "uses env": await authentication(
            site, "env", {"env": [{"parameter": "connection", "name": "A"}]}
        ),
        "namespace: missing": await authentication(
            site, "pod", {"podIdentity": {"provider": "azure-workload"}}
        ),
    }
    site.queue(waiting=1)
    for number, (cause, ref) in enumerate(refs.items()):
        await site.add(f"w{number}", site.queue() | {"authenticationRef": ref}, pod={"start": 600})
        (note,) = (await site.report(f"w{number}"))["decision"]["notes"]
        assert note.startswith("its FromEnv credential stands in") and cause in note
    await site.settles(w0=1, w1=1, w2=1, w3=1)


async def test_agents_are_changed_with_the_workloads_token_though_the_ref_may_only_read(site):
    await site.install(**ON)
    ref = await from_secret(site, personalAccessToken=TOKENS["read"])
    await site.add("agents", site.agents(manageAgents="true") | {"authenticationRef": ref})
    await until(lambda: "added a placeholder" in site.scaler.log())


@pytest.mark.parametrize("kind", ["TriggerAuthentication", "ClusterTriggerAuthentication"])
async def test_values_from_a_config_map(site, kind):
    await site.install(**ON | {"triggerAuthentication": {"enabled": True, "clusterWide": True}})
    meta = {
        "name": site.namespace,
        "namespace": "keda" if kind.startswith("Cluster") else site.namespace,
    }
    data = {"personalAccessToken": TOKENS["read"], "organizationURL": site.pipelines.url}
    await site.api.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data})
    refs = [{"parameter": key, "name": site.namespace, "key": key} for key in data]
    ref = await authentication(site, site.namespace, {"configMapTargetRef": refs}, kind)
    site.pool.queue()
    await migrated(site, site.manifest("agents", built_in("pipelines", ref, poolID="1")))
    await site.settles(agents=1)
