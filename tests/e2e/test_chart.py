"""Tests the Helm chart: that Kubernetes accepts it, and that its defaults are safe.

Most tests only render the chart with the real `helm` and look at the objects. The last test installs
it and calls the scaler over mutual TLS. The alerts and the dashboard have files of their own.
"""

import grpc
import pytest
import yaml

from scaler.demo.poll import poll_like_keda
from tests.rig.control_plane import OPERATOR
from tests.rig.release import CHART, helm_template, render, values_file
from tests.support.commands import ROOT, run
from tests.support.trust import AUTHORITY

CERT_MANAGER = {"enabled": True, "issuerRef": {"name": "ca", "kind": "ClusterIssuer"}}
ALL_FEATURES = {
    "replicaCount": 2,
    "allowJobDeletion": True,
    "triggerAuthentication": {"enabled": True, "secretNames": ["azure-devops"]},
    "workloadIdentity": {"enabled": True, "clientId": "c", "tenantId": "t"},
    "tls": {"enabled": True, "mutual": True, "certManager": CERT_MANAGER},
    "monitoring": {
        "serviceMonitor": True,
        "alerts": True,
        "dashboard": True,
        "labels": {"release": "p"},
    },
    "networkPolicy": {"httpFrom": [{"podSelector": {}}]},
    "statusFrom": ["10.244.0.0/16", "fd00::/8"],
    "env": [{"name": "A", "value": "b"}],
    "nodeSelector": {"pool": "system"},
}
VALUES_OF_EXAMPLES = {
    path.parent.name: yaml.safe_load(path.read_text())
    for path in sorted(ROOT.glob("examples/*/values.yaml"))
}
VALUES_BY_NAME = {
    "default": {},
    "namespaced": {
        "namespaces": ["default", "keda"],
        "triggerAuthentication": {"enabled": True, "clusterWide": True},
    },
    "everything": ALL_FEATURES,
    **VALUES_OF_EXAMPLES,
}


async def rendered_specs(kind, values):
    manifests = await render("scaler", values)
    return [manifest["spec"] for manifest in manifests if manifest["kind"] == kind]


async def pod_template(values):
    (deployment,) = await rendered_specs("Deployment", values)
    return deployment["template"]


async def granted_rights(values):
    """Return every (resource, verb) that a Role or ClusterRole of the chart allows."""
    rights = set()
    for manifest in await render("scaler", values):
        for rule in manifest.get("rules", []):
            for resource in rule["resources"]:
                rights.update((resource, verb) for verb in rule["verbs"])
    return rights


@pytest.mark.parametrize("values", VALUES_BY_NAME.values(), ids=VALUES_BY_NAME)
async def test_helm_lint_and_the_api_server_accept_the_chart(api, values):
    await run("helm", "lint", "--strict", CHART, "-f", "-", stdin=values_file(values))

    for manifest in await render("default", values):
        accepted = await api.apply(manifest, dryRun="All")
        assert accepted["metadata"]["name"] == manifest["metadata"]["name"]


async def test_the_default_pod_meets_the_restricted_pod_security_standard(api):
    template = await pod_template({})
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    await api.create("Namespace", None, {"metadata": {"name": "strict", "labels": labels}})

    manifest = {"metadata": {"name": "scaler"}, "spec": template["spec"]}
    pod = await api.create("Pod", "strict", manifest)

    (container,) = pod["spec"]["containers"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["resources"]["requests"].keys() == {"cpu", "memory"}


async def test_the_scaler_may_delete_jobs_and_read_secrets_only_if_that_is_turned_on():
    sensitive_rights = {("jobs", "delete"), ("secrets", "get")}

    default_rights = await granted_rights({})
    rights_with_all_features = await granted_rights(ALL_FEATURES)

    assert default_rights.isdisjoint(sensitive_rights)
    assert rights_with_all_features >= sensitive_rights


async def test_a_list_of_namespaces_needs_no_cluster_wide_rights():
    manifests = await render("scaler", {"namespaces": ["ci"]})

    assert not any(manifest["kind"].startswith("Cluster") for manifest in manifests)


async def test_by_default_only_kedas_operator_reaches_the_grpc_port():
    (policy,) = await rendered_specs("NetworkPolicy", {})

    (grpc_rule,) = [rule for rule in policy["ingress"] if {"port": 9090} in rule["ports"]]
    keda_operator = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "keda"}},
        "podSelector": {"matchLabels": {"app": "keda-operator"}},
    }
    assert grpc_rule["from"] == [keda_operator]


@pytest.mark.parametrize(
    ("values", "expected_error"),
    [
        ({"image": {}}, "set image.repository"),
        ({"tls": {"mutual": True}}, "set tls.enabled"),
        ({"tls": {"enabled": True, "certManager": {"enabled": True}}}, "issuerRef.name"),
        ({"monitoring": {"alerts": True}}, "set monitoring.serviceMonitor"),
        ({"statusFrom": ["everybody"]}, "statusFrom"),
        ({"replicas": 2}, "replicas"),
        ({"config": {"budget": {}}}, "budget"),
    ],
)
async def test_a_render_failure_names_the_wrong_value(values, expected_error):
    output = await helm_template("scaler", values, expect=1)

    assert expected_error in output


async def test_only_kedas_client_certificate_lasts_ten_years():
    server_certificate, client_certificate = await rendered_specs("Certificate", ALL_FEATURES)

    assert server_certificate.get("duration") is None
    assert client_certificate["duration"] == "87600h"


async def test_only_a_single_replica_prefers_kedas_node():
    with_one_replica = await pod_template({})
    with_two_replicas = await pod_template(ALL_FEATURES)

    (preferences,) = with_one_replica["spec"]["affinity"]["podAffinity"].values()
    assert preferences[0]["podAffinityTerm"]["namespaces"] == ["keda"]
    assert "affinity" not in with_two_replicas["spec"]


async def test_pods_run_on_linux_and_restart_when_their_identity_changes():
    async def template_with_identity(client_id):
        identity = {"enabled": True, "clientId": client_id}
        return await pod_template(
            {"workloadIdentity": identity, "nodeSelector": {"pool": "system"}}
        )

    original = await template_with_identity("first")
    with_same_identity = await template_with_identity("first")
    with_other_identity = await template_with_identity("second")

    assert original["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "system"}
    assert with_same_identity == original
    assert with_other_identity != original


async def test_values_that_are_set_to_null_still_give_a_pod_on_linux():
    values = {"keda": None, "nodeSelector": None, "networkPolicy": {"enabled": False}}

    template = await pod_template(values)

    assert template["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert "affinity" not in template["spec"]


@pytest.mark.parametrize(
    ("values", "expected_flags"),
    [({}, []), (ALL_FEATURES, ["--status-from=10.244.0.0/16,fd00::/8"])],
)
async def test_the_status_is_opened_only_to_the_networks_that_are_listed(values, expected_flags):
    template = await pod_template(values)

    (container,) = template["spec"]["containers"]
    flags = [flag for flag in container["args"] if flag.startswith("--status-from")]
    assert flags == expected_flags


def new_tls_secret_data(name):
    key_pair = AUTHORITY.issue(name)
    return {
        "tls.crt": key_pair.cert.read_text(),
        "tls.key": key_pair.key.read_text(),
        "ca.crt": AUTHORITY.cert.read_text(),
    }


async def apply_authentication_from_example(site, client_files):
    """Give KEDA a client certificate as the example does, and return the `authenticationRef`."""
    example = (ROOT / "examples/mutual-tls/scaledjob.yaml").read_text()
    authentication, _ = yaml.safe_load_all(example)
    secret_name = authentication["spec"]["secretTargetRef"][0]["name"]
    await site.apply_secret("keda", secret_name, client_files)
    await site.api.apply(authentication)
    return {"name": authentication["metadata"]["name"], "kind": authentication["kind"]}


async def test_with_mutual_tls_a_call_needs_a_client_certificate(site):
    server_files = new_tls_secret_data(f"{site.namespace}-server")
    client_files = new_tls_secret_data(f"{site.namespace}-client")
    await site.apply_secret(site.scaler.namespace, "server-tls", server_files)
    await site.install(tls={"enabled": True, "mutual": True, "secretName": "server-tls"})
    trigger = site.queue(waiting=2)
    metadata = trigger["metadata"] | {"connectionFromEnv": site.bus.connection_string()}
    credentials = grpc.ssl_channel_credentials(
        root_certificates=client_files["ca.crt"].encode(),
        private_key=client_files["tls.key"].encode(),
        certificate_chain=client_files["tls.crt"].encode(),
    )

    async with grpc.aio.secure_channel(site.scaler.address, credentials) as channel:
        metric = await poll_like_keda(channel, site.namespace, "workers", metadata)
    answer_without_tls = await site.poll("workers", trigger)

    assert metric.value == 2
    assert "UNAVAILABLE" in answer_without_tls

    # The stand-in for KEDA does not speak TLS, so only the real operator can do this part.
    if OPERATOR:
        ref = await apply_authentication_from_example(site, client_files)
        await site.add("workers", trigger | {"authenticationRef": ref})
        await site.assert_jobs_settle_at(workers=2)
