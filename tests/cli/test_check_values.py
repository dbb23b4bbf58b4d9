"""These tests cover `check` together with the chart's values.

A trigger that passes must really work on a server that is installed with those values. A finding
must name the value that fixes it.
"""

import json
from typing import NamedTuple

import pytest

from scaler.manifests.values import CHART_KEYS
from tests.cli.manifests import POOL, POOL_WITH_ENV_TOKEN, scaled_job
from tests.support.commands import ROOT

CHART = ROOT / "charts/keda-azure-scaler"


def secret_with(*parameters):
    """Return the spec of a TriggerAuthentication that takes the parameters from a Secret."""
    refs = [{"parameter": parameter, "name": "s", "key": parameter} for parameter in parameters]
    return {"secretTargetRef": refs}


def values_with_connection(**credential):
    """Return chart values whose config has the connection "c", with the given credential."""
    connection = {"organizationURL": POOL["organizationURL"], "namespaces": ["ci"]} | credential
    return {"config": {"connections": {"c": connection}}}


# These are specs of TriggerAuthentications.
TOKEN_SECRET = secret_with("personalAccessToken")
KEY_VAULT = {"azureKeyVault": {"vaultUri": "https://acme.vault.azure.net"}}
IDENTITY = {"podIdentity": {"provider": "azure-workload", "identityId": "abc"}}

# These are chart values.
READS_AUTHENTICATIONS = {"triggerAuthentication": {"enabled": True}}
WORKLOAD_IDENTITY = {"workloadIdentity": {"enabled": True}}
TLS = {"tls": {"enabled": True}}
MUTUAL_TLS = {"tls": {"enabled": True, "mutual": True}}

USES_CONNECTION = scaled_job({"poolName": "linux", "connectionRef": "c"})


class WrongValues(NamedTuple):
    manifest: str
    values: dict
    fix: dict
    """These values replace the same top-level keys of `values`."""
    expected: str


WRONG_VALUES = {
    "namespace is not watched": WrongValues(
        manifest=scaled_job(POOL_WITH_ENV_TOKEN),
        values={"namespaces": ["ml"]},
        fix={"namespaces": ["ml", "ci"]},
        expected='add "ci" to namespaces',
    ),
    "token in a TriggerAuthentication": WrongValues(
        manifest=scaled_job(POOL, TOKEN_SECRET),
        values={},
        fix=READS_AUTHENTICATIONS,
        expected="set triggerAuthentication.enabled: true",
    ),
    "Secret is not among the secretNames": WrongValues(
        manifest=scaled_job(POOL, TOKEN_SECRET),
        values={"triggerAuthentication": {"enabled": True, "secretNames": []}},
        fix={"triggerAuthentication": {"enabled": True, "secretNames": ["s"]}},
        expected='add "s" to triggerAuthentication.secretNames',
    ),
    "extra volume is mounted elsewhere": WrongValues(
        manifest=USES_CONNECTION,
        values=values_with_connection(personalAccessTokenFile="/secrets/vault/token")
        | {"extraVolumeMounts": [{"name": "vault", "mountPath": "/secrets/vault-2"}]},
        fix={"extraVolumeMounts": [{"name": "vault", "mountPath": "/secrets/vault/"}]},
        expected="is not mounted",
    ),
    "URL in a TriggerAuthentication": WrongValues(
        manifest=scaled_job(
            {"poolName": "a", "personalAccessTokenFromEnv": "TOKEN"}, secret_with("organizationURL")
        ),
        values={},
        fix=READS_AUTHENTICATIONS,
        expected="set triggerAuthentication.enabled: true",
    ),
    "identity in a TriggerAuthentication": WrongValues(
        manifest=scaled_job(POOL, IDENTITY),
        values=READS_AUTHENTICATIONS,
        fix=WORKLOAD_IDENTITY,
        expected="set workloadIdentity.enabled: true",
    ),
    "identity without an ID": WrongValues(
        manifest=scaled_job(POOL, {"podIdentity": {"provider": "azure-workload"}}),
        values=READS_AUTHENTICATIONS | WORKLOAD_IDENTITY,
        fix={"workloadIdentity": {"enabled": True, "clientId": "abc"}},
        expected="set workloadIdentity.clientId",
    ),
    "ClusterTriggerAuthentication": WrongValues(
        manifest=scaled_job(POOL, TOKEN_SECRET, authentication_kind="ClusterTriggerAuthentication"),
        values=READS_AUTHENTICATIONS | {"namespaces": ["ci"]},
        fix={"namespaces": []},
        expected="clusterWide: true",
    ),
    "host outside Azure": WrongValues(
        manifest=scaled_job(POOL | {"organizationURL": "https://tfs.example/a"}, TOKEN_SECRET),
        values=READS_AUTHENTICATIONS,
        fix={"config": {"allowedHosts": ["tfs.example"]}},
        expected="allowedHosts",
    ),
    "identity in a connection": WrongValues(
        manifest=USES_CONNECTION,
        values=values_with_connection(workloadIdentity={"clientId": "abc"}),
        fix=WORKLOAD_IDENTITY,
        expected="set workloadIdentity.enabled: true",
    ),
    "Secret is not mounted": WrongValues(
        manifest=USES_CONNECTION,
        values=values_with_connection(personalAccessTokenFile="/secrets/devops/token"),
        fix={"secrets": ["devops"]},
        expected='add "devops" to secrets',
    ),
    "service principal's Secret is not mounted": WrongValues(
        manifest=USES_CONNECTION,
        values=values_with_connection(
            servicePrincipal={
                "tenantId": "t",
                "clientId": "c",
                "certificateFile": "/secrets/sp/pem",
            }
        ),
        fix={"secrets": ["sp"]},
        expected='add "sp" to secrets',
    ),
    "cluster has no name": WrongValues(
        manifest=scaled_job(POOL_WITH_ENV_TOKEN | {"clusters": "east,west"}),
        values={},
        fix={"clusterName": "West"},
        expected="clusterName",
    ),
    "TLS only on the server": WrongValues(
        manifest=scaled_job(POOL_WITH_ENV_TOKEN),
        values=TLS,
        fix={"tls": {}},
        expected="tls.enabled is on",
    ),
    "no client certificate": WrongValues(
        manifest=scaled_job(POOL_WITH_ENV_TOKEN, secret_with("caCert")),
        values=MUTUAL_TLS,
        fix=TLS,
        expected="tls.mutual is on",
    ),
    "TLS only in KEDA": WrongValues(
        manifest=scaled_job(POOL_WITH_ENV_TOKEN, secret_with("caCert", "tlsClientCert")),
        values={},
        fix=MUTUAL_TLS,
        expected="set tls.enabled: true",
    ),
}


@pytest.mark.parametrize("case", WRONG_VALUES.values(), ids=WRONG_VALUES)
def test_an_error_names_the_value_that_fixes_it(check, case):
    # An empty file would not be recognised as the chart's values, so one value is always set.
    values = {"logLevel": "info"} | case.values

    unfixed = check(case.manifest, json.dumps(values))
    fixed = check(case.manifest, json.dumps(values | case.fix))

    assert unfixed.exit_code == 1
    assert unfixed.only_finding.startswith("error: 0.yaml: ScaledJob ci/")
    assert case.expected in unfixed.only_finding
    assert fixed.exit_code == 0
    assert fixed.findings == []
    assert fixed.summary.endswith("0 errors, 0 warnings")


@pytest.mark.parametrize(
    ("authentication", "expected"),
    [
        (KEY_VAULT, "uses azureKeyVault, which is not supported"),
        ({"podIdentity": {"provider": "azure"}}, 'the provider "azure" is not supported'),
    ],
)
@pytest.mark.parametrize(
    ("metadata", "exit_code", "level"), [(POOL, 1, "error"), (POOL_WITH_ENV_TOKEN, 0, "warning")]
)
def test_an_unsupported_authentication_is_an_error_only_without_another_credential(
    check, authentication, expected, metadata, exit_code, level
):
    result = check(scaled_job(metadata, authentication), json.dumps(READS_AUTHENTICATIONS))

    assert result.exit_code == exit_code
    assert result.only_finding.startswith(f"{level}:")
    assert expected in result.only_finding


@pytest.mark.parametrize(
    ("metadata", "authentication", "expected"),
    [
        (POOL, secret_with("token"), "gives no personalAccessToken"),
        ({"poolName": "a"}, TOKEN_SECRET, "gives no organizationURL"),
        ({"queueName": "a"}, IDENTITY, "a workload identity needs the trigger key namespace"),
    ],
)
def test_an_incomplete_authentication_is_an_error(check, metadata, authentication, expected):
    result = check(scaled_job(metadata, authentication))

    assert result.exit_code == 1
    assert expected in result.only_finding


@pytest.mark.parametrize(
    ("metadata", "authentication", "expected"),
    [
        (POOL_WITH_ENV_TOKEN | {"idleTimeoutSeconds": "60"}, None, "set allowJobDeletion: true"),
        (POOL_WITH_ENV_TOKEN, TOKEN_SECRET, "so the FromEnv credential is used"),
    ],
)
def test_a_missing_value_is_only_a_warning_if_scaling_still_works(
    check, metadata, authentication, expected
):
    result = check(scaled_job(metadata, authentication), "namespaces: [ci]")

    assert result.exit_code == 0
    assert result.only_finding.startswith("warning")
    assert expected in result.only_finding


FLUX_RELEASE = {
    "kind": "HelmRelease",
    "spec": {"chart": {"spec": {"chart": "keda-azure-scaler"}}, "values": {"namespaces": ["ci"]}},
}


@pytest.mark.parametrize(
    "values",
    [(CHART / "values.yaml").read_text(), json.dumps(FLUX_RELEASE)],
    ids=["the chart's defaults", "a Flux release"],
)
def test_values_that_are_given_by_name_are_read(check, values):
    result = check(scaled_job(POOL, TOKEN_SECRET), values)

    assert result.exit_code == 1
    assert "triggerAuthentication.enabled" in result.only_finding


def test_a_misspelt_value_is_an_error_with_a_suggestion(check):
    result = check("triggerAuthentication: {enable: true}")

    assert result.findings[0] == (
        "error: 0.yaml: triggerAuthentication.enable: the chart has no such value; did you mean enabled?"
    )


def allowed_keys_by_path(schema, path=""):
    """Yield each mapping of a JSON schema that forbids unknown keys, with the keys that it allows."""
    # The keys of `config` are validated by the parser of the config file.
    if schema.get("additionalProperties") is not False or path == "config":
        return
    yield path, sorted(schema["properties"])
    for key, inner_schema in schema["properties"].items():
        yield from allowed_keys_by_path(inner_schema, f"{path}.{key}".lstrip("."))


def test_the_known_values_are_those_of_the_charts_schema():
    schema = json.loads((CHART / "values.schema.json").read_text())

    keys_in_schema = dict(allowed_keys_by_path(schema))

    assert keys_in_schema == {path: sorted(keys) for path, keys in CHART_KEYS.items()}


ARGO_SOURCE_WITH_TLS = {"chart": "keda-azure-scaler", "helm": {"values": json.dumps(TLS)}}
FLUX_SPEC_WITH_TLS = {"chartRef": {"name": "keda-azure-scaler"}, "values": TLS}


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("values.yaml", TLS | {"image": {"repository": "acme/keda-azure-scaler"}}),
        ("keda-azure-scaler/values.yaml", TLS),
        ("umbrella.yaml", {"web": {}, "keda-azure-scaler": TLS}),
        ("flux.yaml", {"kind": "HelmRelease", "spec": FLUX_SPEC_WITH_TLS}),
        ("argo.yaml", {"kind": "Application", "spec": {"source": ARGO_SOURCE_WITH_TLS}}),
    ],
)
def test_values_are_found_in_a_folder(command, file_name, content):
    files = {"a.yaml": scaled_job(POOL_WITH_ENV_TOKEN), file_name: json.dumps(content)}

    result = command("check", ".", files=files)

    assert result.exit_code == 1
    assert "tls.enabled is on" in result.stdout


RELEASE_WITH_VALUES_FROM = {
    "kind": "HelmRelease",
    "spec": FLUX_SPEC_WITH_TLS | {"valuesFrom": [{"name": "more"}]},
}
FOLDER_WITH_INCOMPLETE_VALUES = {
    "a.yaml": scaled_job(POOL_WITH_ENV_TOKEN),
    "b.yaml": json.dumps(RELEASE_WITH_VALUES_FROM),
}


def test_a_release_that_also_takes_values_from_elsewhere_is_not_used(command):
    result = command("check", ".", files=FOLDER_WITH_INCOMPLETE_VALUES)

    assert result.exit_code == 0
    assert "skipped: the chart's values: give them too" in result.stdout


def test_values_that_are_given_by_name_win_over_those_in_a_folder(command):
    files = FOLDER_WITH_INCOMPLETE_VALUES | {"other/values.yaml": "namespaces: [web]"}

    folder_only = command("check", ".", files=files)
    with_named_values = command("check", ".", "ours.yaml", files={"ours.yaml": "logLevel: info"})

    assert folder_only.exit_code == 1
    assert 'in other/values.yaml, add "ci"' in folder_only.stdout
    assert with_named_values.exit_code == 0


def test_each_overlay_is_checked_with_its_own_authentication(command):
    files = {
        "dev/a.yaml": scaled_job(POOL, TOKEN_SECRET),
        "prod/a.yaml": scaled_job(POOL, KEY_VAULT),
    }

    result = command("check", ".", files=files)

    errors = [line for line in result.stdout.splitlines() if "error:" in line]
    assert len(errors) == 1
    assert errors[0].startswith("error: prod/a.yaml:")


def test_a_url_in_the_containers_environment_is_checked(check):
    manifest = scaled_job({"poolName": "a", "organizationURLFromEnv": "TOKEN"}, TOKEN_SECRET)
    manifest = manifest.replace("- name: TOKEN", "- {name: TOKEN, value: 'https://tfs.example/a'}")

    result = check(manifest, json.dumps(READS_AUTHENTICATIONS))

    assert result.exit_code == 1
    assert 'add "tfs.example"' in result.only_finding
