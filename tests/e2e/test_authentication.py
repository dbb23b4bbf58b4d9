"""Tests triggers that have an `authenticationRef`.

KEDA does not pass a TriggerAuthentication on to an external scaler, so the scaler reads it from the
cluster itself, with the rights that the chart grants. Several tests start from a manifest with one
of KEDA's built-in triggers and convert it with the real `migrate` command.
"""

import pytest

from tests.rig.control_plane import OPERATOR
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.support import commands
from tests.support.client import assert_no_secret
from tests.support.waiting import until

NAMESPACED = "TriggerAuthentication"
CLUSTER_WIDE = "ClusterTriggerAuthentication"
WORKLOAD_IDENTITY = {"provider": "azure-workload", "identityId": "client"}


async def install_with_authentication(site, cluster_wide=False, **values):
    """Install a scaler that reads TriggerAuthentications and may send their secrets to loopback."""
    await site.install(
        triggerAuthentication={"enabled": True, "clusterWide": cluster_wide},
        config={"allowedHosts": ["127.0.0.1"]},
        **values,
    )


def namespace_of_values(site, kind):
    """Return the namespace in which KEDA looks for the Secrets and ConfigMaps of this kind."""
    return "keda" if kind == CLUSTER_WIDE else site.namespace


async def add_authentication(site, name, spec, kind=NAMESPACED):
    """Apply a TriggerAuthentication, and return the `authenticationRef` for it."""
    metadata = {"name": name}
    if kind == NAMESPACED:
        metadata["namespace"] = site.namespace
    await site.api.apply(
        {"apiVersion": "keda.sh/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}
    )
    return {"name": name, "kind": kind}


async def add_secret_authentication(site, kind=NAMESPACED, **parameters):
    """Put the parameters in a Secret, and return an `authenticationRef` that leads to them."""
    # Tests share the cluster-wide names and KEDA's namespace, so the name must be unique.
    name = site.namespace
    await site.apply_secret(namespace_of_values(site, kind), name, parameters)
    targets = [{"parameter": key, "name": name, "key": key} for key in parameters]
    return await add_authentication(site, name, {"secretTargetRef": targets}, kind)


async def migrate_and_apply(site, manifest):
    """Apply the result of `migrate`, and return its first trigger."""
    migrated = await commands.migrated(manifest, "--scaler-address", site.scaler.address)
    await site.api.apply(migrated)
    return migrated["spec"]["triggers"][0]


def built_in_trigger(trigger_type, ref, **metadata):
    return {"type": trigger_type, "metadata": metadata, "authenticationRef": ref}


def with_ref(trigger, ref):
    return trigger | {"authenticationRef": ref}


@pytest.mark.parametrize("kind", [NAMESPACED, CLUSTER_WIDE])
async def test_a_scaled_job_gets_its_token_from_a_secret(site, kind):
    await install_with_authentication(site, cluster_wide=kind == CLUSTER_WIDE)
    # A Secret that was made from a file often ends in a newline.
    token = TOKENS["read"] + "\n"
    ref = await add_secret_authentication(
        site, kind, personalAccessToken=token, organizationURL=site.pipelines.url
    )
    trigger = built_in_trigger("azure-pipelines", ref, poolID="1")
    manifest = site.manifest("agents", trigger, scalingStrategy={"strategy": "eager"})
    site.pool.queue()

    await migrate_and_apply(site, manifest)

    await site.assert_jobs_settle_at(agents=1)
    assert_no_secret([(await site.scaler.get(path)).text for path in ("/status", "/metrics")])


@pytest.mark.parametrize("kind", [NAMESPACED, CLUSTER_WIDE])
async def test_a_scaled_job_gets_its_values_from_a_config_map(site, kind):
    await install_with_authentication(site, cluster_wide=True)
    name = site.namespace
    parameters = {"personalAccessToken": TOKENS["read"], "organizationURL": site.pipelines.url}
    await site.apply_config_map(namespace_of_values(site, kind), name, parameters)
    targets = [{"parameter": key, "name": name, "key": key} for key in parameters]
    ref = await add_authentication(site, name, {"configMapTargetRef": targets}, kind)
    trigger = built_in_trigger("azure-pipelines", ref, poolID="1")
    site.pool.queue()

    await migrate_and_apply(site, site.manifest("agents", trigger))

    await site.assert_jobs_settle_at(agents=1)


async def test_a_scaled_objects_secret_is_used_only_for_the_queue_of_its_trigger(site):
    await install_with_authentication(site, namespaces=[])
    site.queue(waiting=12)
    ref = await add_secret_authentication(site, connection=site.bus.connection_string())
    built_in = built_in_trigger("azure-servicebus", ref, queueName="orders")
    spec = {"scaleTargetRef": {"name": "web"}, "triggers": [built_in]}
    scaled_object = site.manifest("web", built_in) | {"kind": "ScaledObject", "spec": spec}
    trigger = await migrate_and_apply(site, scaled_object)

    metric = await site.poll("web", trigger)
    answer_for_other_queue = await site.poll("web", trigger, queueName="other")

    assert metric == 3  # 12 messages need three pods at KEDA's default of 5 messages for each.
    assert "no credential" in answer_for_other_queue


async def test_workload_identity_works_for_a_queue_and_for_a_pool(site):
    await install_with_authentication(site, workloadIdentity={"enabled": True})
    ref = await add_authentication(site, "identity", {"podIdentity": WORKLOAD_IDENTITY})
    site.queue(waiting=2)
    site.pool.queue()
    # The scaler connects to `<namespace>.<endpointSuffix>`, which must be the stand-in's address.
    queue_trigger = built_in_trigger(
        "azure-servicebus",
        ref,
        queueName="orders",
        messageCount="1",
        namespace="127",
        cloud="Private",
        endpointSuffix=site.bus.host.removeprefix("127."),
    )
    pool_trigger = built_in_trigger(
        "azure-pipelines", ref, poolName="builds", organizationURL=site.pipelines.url
    )

    await migrate_and_apply(site, site.manifest("workers", queue_trigger))
    await migrate_and_apply(site, site.manifest("agents", pool_trigger))

    await site.assert_jobs_settle_at(workers=2, agents=1)


async def test_a_secret_never_goes_to_an_address_that_a_caller_chose(site):
    # Without `allowedHosts`, the stand-in's address is not one that the scaler trusts.
    await site.install(triggerAuthentication={"enabled": True})
    ref = await add_secret_authentication(site, personalAccessToken=TOKENS["read"])
    built_in = built_in_trigger("azure-pipelines", ref, poolID="1", organizationURLFromEnv="UNSET")
    trigger = await migrate_and_apply(site, site.manifest("agents", built_in))
    url = site.pipelines.url

    answer_to_variable = await site.poll("agents", trigger, organizationURLFromEnv=url)
    answer_to_added_key = await site.poll(
        "agents", trigger, organizationURLFromEnv="", organizationURL=url
    )

    assert "only to Azure's own domains" in answer_to_variable
    assert "no credential" in answer_to_added_key
    assert site.pipelines.request_count == 0


async def test_the_error_says_why_a_trigger_authentication_cannot_be_used(site, entra):
    await install_with_authentication(site, workloadIdentity={"enabled": True})
    specs_by_error = {
        "connectionRef": {"podIdentity": {"provider": "gcp"}},
        "uses env, which is not supported": {
            "env": [{"parameter": "personalAccessToken", "name": "TOKEN"}]
        },
        "/gone does not exist": {
            "secretTargetRef": [{"parameter": "personalAccessToken", "name": "gone", "key": "k"}]
        },
        "identityAuthorityHost is not one of": {
            "podIdentity": WORKLOAD_IDENTITY | {"identityAuthorityHost": entra.url}
        },
    }

    for index, (expected_error, spec) in enumerate(specs_by_error.items()):
        name = f"agents{index}"
        ref = await add_authentication(site, name, spec)
        trigger = with_ref(site.agents(personalAccessTokenFromEnv=None), ref)
        await site.api.apply(site.manifest(name, trigger))
        answer = await site.poll(name, trigger)
        assert expected_error in answer

    assert entra.request_count == 0


@pytest.mark.skipif(bool(OPERATOR), reason="KEDA's CRDs have azureServicePrincipal only from 2.21")
async def test_a_service_principal_in_the_ref_leads_to_a_connection(site):
    await install_with_authentication(site)
    spec = {"azureServicePrincipal": {"tenantId": "tenant", "clientId": "app"}}
    ref = await add_authentication(site, "principal", spec)

    await site.add("agents", with_ref(site.agents(personalAccessTokenFromEnv=None), ref))

    error = await site.wait_for_error("agents")
    assert "add a connection with servicePrincipal" in error


async def test_without_the_flag_no_secret_is_read_and_a_connection_works_instead(site):
    await site.apply_secret(site.scaler.namespace, "ado", {"token": TOKENS["read"]})
    connection = {
        "organizationURL": site.pipelines.url,
        "personalAccessTokenFile": "/secrets/ado/token",
        "namespaces": [site.namespace],
    }
    await site.install(secrets=["ado"], config={"connections": {"builds": connection}})
    ref = await add_secret_authentication(site, personalAccessToken=TOKENS["read"])
    site.pool.queue()

    await site.add("agents", with_ref(site.agents(personalAccessTokenFromEnv=None), ref))
    error = await site.wait_for_error("agents")
    assert "--trigger-authentication" in error

    await site.add("agents", site.agents(personalAccessTokenFromEnv=None, connectionRef="builds"))
    await until(site.unfinished_jobs, {"agents": 1})
    paths = [event["requestURI"] for event in site.scaler.api_requests()]
    assert [path for path in paths if "secrets" in path] == []


async def test_the_ref_is_preferred_to_a_from_env_key_that_may_only_listen(site):
    await install_with_authentication(site)
    ref = await add_secret_authentication(site, connection=site.bus.connection_string())
    trigger = with_ref(site.queue(waiting=2), ref)
    await site.add("workers", trigger)

    listen_only = site.bus.connection_string("listen")
    metric = await site.poll("workers", trigger, connectionFromEnv=listen_only)

    assert metric == 2
    report = await site.report("workers")
    assert report["decision"]["notes"] == []


async def test_the_from_env_credential_is_used_whenever_the_ref_fails(site):
    await install_with_authentication(site, workloadIdentity={"enabled": True})
    listen_only = site.bus.connection_string("listen")
    env_spec = {"env": [{"parameter": "connection", "name": "A"}]}
    identity_spec = {"podIdentity": {"provider": "azure-workload"}}
    refs_by_cause = {
        "refused the credential": await add_secret_authentication(site, connection=listen_only),
        "does not exist": {"name": "gone"},
        "uses env": await add_authentication(site, "env", env_spec),
        "namespace: missing": await add_authentication(site, "identity", identity_spec),
    }
    site.queue(waiting=1)

    for index, (cause, ref) in enumerate(refs_by_cause.items()):
        name = f"workers{index}"
        # The workers never start, so the message stays in the queue for every ScaledJob.
        await site.add(name, with_ref(site.queue(), ref), pod={"start": 600})
        report = await site.report(name)
        (note,) = report["decision"]["notes"]
        assert note.startswith("its FromEnv credential stands in")
        assert cause in note

    await site.assert_jobs_settle_at(workers0=1, workers1=1, workers2=1, workers3=1)


async def test_agents_are_managed_with_the_from_env_token_if_the_ref_may_only_read(site):
    await install_with_authentication(site)
    ref = await add_secret_authentication(site, personalAccessToken=TOKENS["read"])

    await site.add("agents", with_ref(site.agents(manageAgents="true"), ref))

    await site.wait_for_log("added a placeholder")
