"""Tests the values that fit the chart to a platform: labels, the service account, volumes and more."""

import shutil

import pytest
import yaml

from tests.rig.release import CHART, NAME, helm_template, render, values_file
from tests.support.commands import ROOT, run
from tests.support.waiting import until

DIGEST = "sha256:" + "0123456789abcdef" * 4
EVERY_OBJECT = {
    "replicaCount": 2,
    "triggerAuthentication": {"enabled": True},
    "tls": {
        "enabled": True,
        "mutual": True,
        "certManager": {"enabled": True, "issuerRef": {"name": "ca", "kind": "ClusterIssuer"}},
    },
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True},
}


def only(kind, manifests):
    (manifest,) = [manifest for manifest in manifests if manifest["kind"] == kind]
    return manifest


async def container_of(values):
    deployment = only("Deployment", await render("scaler", values))
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    return container


async def test_a_digest_replaces_the_tag():
    container = await container_of({"image": {"repository": "a/b", "tag": "1", "digest": DIGEST}})

    assert container["image"] == f"a/b@{DIGEST}"


async def test_env_from_reaches_the_container():
    sources = [{"configMapRef": {"name": "proxy"}}, {"secretRef": {"name": "proxy"}}]

    container = await container_of({"envFrom": sources})

    assert container["envFrom"] == sources


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ({"image": {"repository": "a", "digest": "0123"}}, "digest"),
        ({"serviceAccount": {"create": False}}, "create"),
        ({"extraVolumeMounts": [{"name": "vault"}]}, "mountPath"),
        ({"triggerAuthentication": {"secretNames": "devops"}}, "secretNames"),
        # `--set triggerAuthentication.secretNames={}` gives this list.
        ({"triggerAuthentication": {"secretNames": [""]}}, "secretNames"),
        # `migrate` prints this entry for the user to replace.
        ({"triggerAuthentication": {"secretNames": ["SECRET-NAME"]}}, "secretNames"),
    ],
)
async def test_a_wrong_value_is_refused_by_name(values, name):
    output = await helm_template("scaler", values, expect=1)

    assert name in output


async def test_common_labels_are_on_every_object_and_change_nothing_else():
    without_labels = await render("scaler", EVERY_OBJECT)
    labels = {"cost-center": "4711", "app.kubernetes.io/name": "not-the-charts"}

    manifests = await render("scaler", EVERY_OBJECT | {"commonLabels": labels})

    pod_template = only("Deployment", manifests)["spec"]["template"]
    for labelled in [*manifests, pod_template]:
        assert labelled["metadata"]["labels"].pop("cost-center") == "4711"
    assert manifests == without_labels


async def test_more_specific_labels_win_over_common_labels():
    values = {
        "commonLabels": {"team": "all"},
        "podLabels": {"team": "pods"},
        "monitoring": {"serviceMonitor": True, "labels": {"team": "monitoring"}},
    }

    manifests = await render("scaler", values)

    deployment = only("Deployment", manifests)
    assert deployment["metadata"]["labels"]["team"] == "all"
    assert deployment["spec"]["template"]["metadata"]["labels"]["team"] == "pods"
    assert only("ServiceMonitor", manifests)["metadata"]["labels"]["team"] == "monitoring"


async def test_the_chart_renders_without_the_defaults_of_these_values(tmp_path):
    """`helm upgrade --reuse-values` uses the defaults of the installed chart, which may lack them."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    defaults = yaml.safe_load((chart / "values.yaml").read_text())
    for key in ("commonLabels", "serviceAccount", "extraVolumes", "extraVolumeMounts", "envFrom"):
        del defaults[key]
    del defaults["image"]["digest"]
    (chart / "values.yaml").write_text(yaml.safe_dump(defaults))

    command = ("helm", "template", NAME, chart, "-n", "scaler", "-f", "-")
    output = await run(*command, stdin=values_file(EVERY_OBJECT))

    assert output == await helm_template("scaler", EVERY_OBJECT)


async def test_a_service_principal_reaches_the_config_file_unchanged():
    principal = {"tenantId": "t", "clientId": "c", "clientSecretFile": "/secrets/sp/secret"}
    connection = {"serviceBusNamespace": "shop", "servicePrincipal": principal, "namespaces": ["a"]}
    config = {"connections": {"orders": connection}}

    manifests = await render("scaler", {"config": config})

    assert yaml.safe_load(only("ConfigMap", manifests)["data"]["config.yaml"]) == config


async def test_an_upgrade_can_add_labels_and_rename_the_service_account(site):
    await site.install()
    (old_pod_name,) = site.scaler.replicas

    # The API server would refuse this upgrade if it changed the Deployment's selector.
    await site.install(commonLabels={"team": "ci"}, serviceAccount={"name": "platform"})
    await until(lambda: old_pod_name not in site.scaler.replicas, seconds=60)
    await until(site.scaler.selected, seconds=60)
    site.pool.queue()
    await site.add("agents", site.agents())

    await site.assert_jobs_settle_at(agents=1)
    last_request = site.scaler.api_requests()[-1]
    assert last_request["user"]["username"].endswith(":platform")


async def test_the_key_vault_example_reads_its_credential_from_the_extra_volume(site):
    folder = ROOT / "examples/key-vault"
    values = yaml.safe_load((folder / "values.yaml").read_text())
    provider_class = yaml.safe_load((folder / "secretproviderclass.yaml").read_text())
    (vault_object,) = yaml.safe_load(provider_class["spec"]["parameters"]["objects"])["array"]
    file_name = yaml.safe_load(vault_object)["objectName"]

    # There is no CSI driver here, so a Secret with the same file stands in for its volume.
    (volume,) = values["extraVolumes"]
    class_name = volume.pop("csi")["volumeAttributes"]["secretProviderClass"]
    volume["secret"] = {"secretName": class_name}
    files = {file_name: site.bus.connection_string()}
    await site.apply_secret(site.scaler.namespace, provider_class["metadata"]["name"], files)
    values["config"]["connections"]["orders"]["namespaces"] = [site.namespace]
    await site.install(**values)

    await site.add("workers", site.queue(waiting=2, connectionFromEnv=None, connectionRef="orders"))

    await site.assert_jobs_settle_at(workers=2)
