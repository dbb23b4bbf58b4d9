"""Tests `triggerAuthentication.secretNames` with the RBAC of a real API server.

The list must keep the server from every other Secret, and the server must still work with it. An
empty list is the dangerous case, because Kubernetes reads an empty `resourceNames` as every name.
"""

import json

import pytest
import yaml

from tests.rig.release import NAME
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.support.commands import COMMAND, ROOT, run
from tests.support.waiting import until

NAMESPACED = "TriggerAuthentication"
CLUSTER_WIDE = "ClusterTriggerAuthentication"
LOOPBACK = {"allowedHosts": ["127.0.0.1"]}


async def may_get_secret(site, namespace, name):
    """Ask the API server whether the scaler's service account may read a Secret."""
    attributes = {"verb": "get", "resource": "secrets", "namespace": namespace, "name": name}
    user = f"system:serviceaccount:{site.scaler.namespace}:{NAME}"
    review = {"spec": {"user": user, "resourceAttributes": attributes}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    reply = await site.api.http.post(path, json=review)
    return reply.json()["status"]["allowed"]


def authentication(site, spec, kind=NAMESPACED):
    # Tests share the cluster-wide names, so the name must be unique.
    metadata = {"name": site.namespace}
    if kind == NAMESPACED:
        metadata["namespace"] = site.namespace
    return {"apiVersion": "keda.sh/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}


def token_in(secret_name):
    return {"parameter": "personalAccessToken", "name": secret_name, "key": "token"}


async def install_as_migrate_says(site, trigger_authentication, tmp_path, **more_values):
    """Migrate a built-in trigger, install the values that `migrate` prints, and apply the result."""
    ref = {"name": site.namespace, "kind": trigger_authentication["kind"]}
    metadata = {"poolID": "1", "organizationURL": site.pipelines.url}
    trigger = {"type": "azure-pipelines", "metadata": metadata, "authenticationRef": ref}
    path = tmp_path / "agents.json"
    path.write_text(json.dumps(site.manifest("agents", trigger)))
    authentication_path = tmp_path / "authentication.json"
    authentication_path.write_text(json.dumps(trigger_authentication))

    address = f"--scaler-address={site.scaler.address}"
    output = await run(COMMAND, "migrate", "-i", address, path, authentication_path)
    values = yaml.safe_load(output.partition("need the chart values:\n")[2]) or {}

    await site.install(**values, **more_values)
    await site.api.apply(trigger_authentication)
    await site.api.apply(json.loads(path.read_text()))


@pytest.mark.parametrize("watches_all", [False, True], ids=["some namespaces", "all namespaces"])
@pytest.mark.parametrize(
    ("limit", "expected_names"),
    [
        ({"secretNames": ["listed"]}, ["listed"]),
        ({"secretNames": []}, []),
        ({"secretNames": None}, ["listed", "other"]),
        ({}, ["listed", "other"]),
    ],
    ids=["one name", "empty", "null", "not set"],
)
async def test_only_the_listed_secrets_can_be_read(site, watches_all, limit, expected_names):
    site.scaler.stopped = True
    values = {
        "namespaces": [] if watches_all else [site.namespace],
        "keda": {"namespace": "kube-system"},
        "triggerAuthentication": {"enabled": True, "clusterWide": True} | limit,
    }

    await site.scaler.install(values)

    for namespace in (site.namespace, "kube-system"):
        names = ["listed", "other"]
        readable = [name for name in names if await may_get_secret(site, namespace, name)]
        assert readable == expected_names


@pytest.mark.parametrize("kind", [NAMESPACED, CLUSTER_WIDE])
async def test_the_values_from_migrate_give_the_token_and_no_other_secret(site, tmp_path, kind):
    namespace = "keda" if kind == CLUSTER_WIDE else site.namespace
    await site.apply_secret(namespace, site.namespace, {"token": TOKENS["read"]})
    # The Pipelines trigger does not need this one, so being refused it must do no harm.
    unused = {"parameter": "connection", "name": "service-bus", "key": "connection"}
    spec = {"secretTargetRef": [token_in(site.namespace), unused]}
    site.pool.queue()

    await install_as_migrate_says(site, authentication(site, spec, kind), tmp_path)

    await site.assert_jobs_settle_at(agents=1)
    assert not await may_get_secret(site, namespace, "service-bus")


async def test_the_values_from_migrate_give_an_identity_no_secret(site, tmp_path):
    spec = {"podIdentity": {"provider": "azure-workload", "identityId": "client"}}
    site.pool.queue()

    await install_as_migrate_says(
        site, authentication(site, spec, CLUSTER_WIDE), tmp_path, keda={"namespace": "kube-system"}
    )

    await site.assert_jobs_settle_at(agents=1)
    assert not await may_get_secret(site, "kube-system", "any")
    assert not await may_get_secret(site, site.namespace, "any")


async def test_a_token_in_env_works_after_migrate_without_any_secret(site, tmp_path):
    spec = {"env": [{"parameter": "personalAccessToken", "name": "TOKEN"}]}
    site.pool.queue()

    await install_as_migrate_says(site, authentication(site, spec), tmp_path)

    await site.assert_jobs_settle_at(agents=1)
    assert not await may_get_secret(site, site.namespace, "any")


async def test_a_refused_secret_names_the_value_that_fixes_it(site):
    limit = {"enabled": True, "secretNames": ["other"]}
    await site.install(triggerAuthentication=limit, config=LOOPBACK)
    await site.apply_secret(site.namespace, "devops", {"token": TOKENS["read"]})
    await site.apply_secret(site.namespace, "url", {"url": site.pipelines.url})
    refs = [token_in("devops"), {"parameter": "organizationURL", "name": "url", "key": "url"}]
    await site.api.apply(authentication(site, {"secretTargetRef": refs}))
    trigger = site.agents(personalAccessTokenFromEnv=None, organizationURL=None)
    site.pool.queue()

    await site.add("agents", trigger | {"authenticationRef": {"name": site.namespace}})
    error = await site.wait_for_error("agents")

    for name in ("devops", "url"):
        assert f'add "{name}" to the chart value triggerAuthentication.secretNames' in error
    assert site.pipelines.request_count == 0

    limit["secretNames"] = ["devops", "url"]
    await site.install(triggerAuthentication=limit, config=LOOPBACK)
    await until(site.unfinished_jobs, {"agents": 1}, seconds=60)


async def test_it_is_reported_when_other_values_replace_a_refused_secret(site):
    await site.install(
        triggerAuthentication={"enabled": True, "secretNames": []},
        workloadIdentity={"enabled": True},
        config=LOOPBACK,
    )
    url_ref = {"parameter": "organizationURL", "name": "url", "key": "url"}
    spec = {
        "secretTargetRef": [token_in("devops"), url_ref],
        "podIdentity": {"provider": "azure-workload", "identityId": "client"},
    }
    await site.api.apply(authentication(site, spec))
    trigger = site.agents(personalAccessTokenFromEnv=None)
    site.pool.queue()

    await site.add("agents", trigger | {"authenticationRef": {"name": site.namespace}})
    await site.assert_jobs_settle_at(agents=1)

    report = await site.report("agents")
    notes = "\n".join(report["decision"]["notes"])
    assert "the workload identity is used in place of" in notes
    assert "the trigger's organizationURL is used in place of" in notes
    for name in ("devops", "url"):
        assert f'add "{name}" to the chart value triggerAuthentication.secretNames' in notes


def test_every_example_sets_the_list():
    values_files = list(ROOT.glob("examples/*/values.yaml"))

    assert values_files
    for path in values_files:
        values = yaml.safe_load(path.read_text())
        assert isinstance(values["triggerAuthentication"]["secretNames"], list)
