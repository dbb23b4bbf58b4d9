import json

import grpc
import pytest
import yaml

from scaler.demo.poll import poll_like_keda
from tests.rig.api import Api
from tests.rig.control_plane import OPERATOR
from tests.rig.release import CHART, render
from tests.support.commands import ROOT, run
from tests.support.trust import AUTHORITY

ISSUER = {"enabled": True, "issuerRef": {"name": "ca", "kind": "ClusterIssuer"}}
VARIANTS = {
    "default": {},
    "namespaced": {
        "namespaces": ["default", "keda"],
        "triggerAuthentication": {"enabled": True, "clusterWide": True},
    },
    "everything": {
        "replicaCount": 2,
        "allowJobDeletion": True,
        "triggerAuthentication": {"enabled": True},
        "workloadIdentity": {"enabled": True, "clientId": "c", "tenantId": "t"},
        "tls": {"enabled": True, "mutual": True, "certManager": ISSUER},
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
    },
    **{
        path.parent.name: yaml.safe_load(path.read_text())
        for path in sorted(ROOT.glob("examples/*/values.yaml"))
    },
}


def granted(items):
    rules = [rule for item in items for rule in item.get("rules", [])]
    return {
        (resource, verb)
        for rule in rules
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


@pytest.mark.parametrize("variant", VARIANTS)
async def test_it_lints_and_the_api_server_accepts_it(plane, variant):
    values = json.dumps({"image": {"repository": "scaler"}} | VARIANTS[variant]).encode()
    await run("helm", "lint", "--strict", CHART, "-f", "-", stdin=values)
    api = Api(plane)
    async with api.http:
        for item in await render("default", VARIANTS[variant]):
            assert (await api.apply(item, dryRun="All"))["metadata"]["name"] == item["metadata"][
                "name"
            ]


async def test_the_default_pod_meets_the_restricted_standard(plane):
    (template,) = (
        item["spec"]["template"]
        for item in await render("strict", {})
        if item["kind"] == "Deployment"
    )
    api, label = Api(plane), {"pod-security.kubernetes.io/enforce": "restricted"}
    async with api.http:
        await api.create("Namespace", None, {"metadata": {"name": "strict", "labels": label}})
        pod = await api.create(
            "Pod", "strict", {"metadata": {"name": "scaler"}, "spec": template["spec"]}
        )
    (container,) = pod["spec"]["containers"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["resources"]["requests"].keys() == {"cpu", "memory"}


async def test_by_default_it_has_few_rights_and_only_keda_reaches_grpc():
    items = await render("scaler", {})
    assert not granted(items) & {("jobs", "delete"), ("secrets", "get")}
    assert granted(await render("scaler", VARIANTS["everything"])) >= {
        ("jobs", "delete"),
        ("secrets", "get"),
    }
    assert not any(
        item["kind"].startswith("Cluster")
        for item in await render("scaler", {"namespaces": ["ci"]})
    )
    (policy,) = (item["spec"] for item in items if item["kind"] == "NetworkPolicy")
    (peers,) = (rule["from"] for rule in policy["ingress"] if {"port": 9090} in rule["ports"])
    namespace = {"matchLabels": {"kubernetes.io/metadata.name": "keda"}}
    assert peers == [
        {"namespaceSelector": namespace, "podSelector": {"matchLabels": {"app": "keda-operator"}}}
    ]


@pytest.mark.parametrize(
    ("values", "cause"),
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
async def test_a_render_failure_names_the_value(values, cause):
    assert cause in await render("scaler", values, expect=1)


async def test_kedas_certificate_lasts_and_a_single_replica_prefers_kedas_node():
    def of(items, kind):
        return [item["spec"] for item in items if item["kind"] == kind]

    everything = await render("scaler", VARIANTS["everything"])
    assert [spec.get("duration") for spec in of(everything, "Certificate")] == [None, "87600h"]
    assert "affinity" not in of(everything, "Deployment")[0]["template"]["spec"]
    (single,) = of(await render("scaler", {}), "Deployment")
    (preferred,) = single["template"]["spec"]["affinity"]["podAffinity"].values()
    assert preferred[0]["podAffinityTerm"]["namespaces"] == ["keda"]


async def test_mutual_tls_from_a_secret(site):
    def pem(name):
        pair = AUTHORITY.issue(f"{site.namespace}-{name}")
        return {
            "tls.crt": pair.cert.read_text(),
            "tls.key": pair.key.read_text(),
            "ca.crt": AUTHORITY.cert.read_text(),
        }

    await site.secret(site.scaler.namespace, "served", **pem("server"))
    await site.install(tls={"enabled": True, "mutual": True, "secretName": "served"})
    trigger, own = site.queue(waiting=2), pem("client")
    metadata = trigger["metadata"] | {"connectionFromEnv": site.bus.connection_string()}
    credentials = grpc.ssl_channel_credentials(
        *(own[key].encode() for key in ("ca.crt", "tls.key", "tls.crt"))
    )
    async with grpc.aio.secure_channel(site.scaler.address, credentials) as channel:
        assert (await poll_like_keda(channel, site.namespace, "workers", metadata)).value == 2
    assert "UNAVAILABLE" in await site.ask("workers", trigger)
    if OPERATOR:
        shared, _ = yaml.safe_load_all((ROOT / "examples/mutual-tls/scaledjob.yaml").read_text())
        await site.secret("keda", shared["spec"]["secretTargetRef"][0]["name"], **own)
        await site.api.apply(shared)
        await site.add(
            "workers",
            trigger
            | {"authenticationRef": {"name": shared["metadata"]["name"], "kind": shared["kind"]}},
        )
        await site.settles(workers=2)


async def test_pods_run_on_linux_and_restart_when_their_identity_changes():
    async def template(client):
        identity = {"enabled": True, "clientId": client}
        items = await render(
            "a", {"workloadIdentity": identity, "nodeSelector": {"pool": "system"}}
        )
        return next(item for item in items if item["kind"] == "Deployment")["spec"]["template"]

    first = await template("one")
    assert first["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "system"}
    assert first == await template("one") != await template("other")


async def test_values_that_are_taken_away_still_give_a_pod_on_linux():
    items = await render(
        "a", {"keda": None, "nodeSelector": None, "networkPolicy": {"enabled": False}}
    )
    (pod,) = (item["spec"]["template"]["spec"] for item in items if item["kind"] == "Deployment")
    assert (pod["nodeSelector"], "affinity" in pod) == ({"kubernetes.io/os": "linux"}, False)


async def test_the_status_is_opened_only_to_the_networks_that_are_listed():
    async def status_flags(values):
        items = await render("scaler", values)
        (deployment,) = (item for item in items if item["kind"] == "Deployment")
        (container,) = deployment["spec"]["template"]["spec"]["containers"]
        return [flag for flag in container["args"] if flag.startswith("--status-from")]

    assert await status_flags({}) == []
    assert await status_flags(VARIANTS["everything"]) == ["--status-from=10.244.0.0/16,fd00::/8"]
