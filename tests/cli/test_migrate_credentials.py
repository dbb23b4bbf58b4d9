"""These tests cover what `migrate` makes of each kind of TriggerAuthentication.

The chart values that it prints must give the server only the Secrets that the triggers need. A
credential that the server cannot read must be moved, or lead to advice that can be followed.
"""

import pytest
import yaml

POOL = {"poolName": "linux", "organizationURL": "https://dev.azure.com/acme"}
QUEUE = {"queueName": "orders", "namespace": "shop"}
IDENTITY = {"podIdentity": {"provider": "azure-workload", "identityId": "abc"}}
VARIABLES = [{"name": name} for name in ("TOKEN", "OLD_TOKEN", "URL", "BUS")]
POD = {"containers": [{"name": "main", "env": VARIABLES}, {"name": "other", "env": VARIABLES}]}


def in_secrets(**secret_by_parameter):
    refs = [
        {"parameter": parameter, "name": name, "key": "key"}
        for parameter, name in secret_by_parameter.items()
    ]
    return {"secretTargetRef": refs}


def in_env(container="", **variable_by_parameter):
    refs = [
        {"parameter": parameter, "name": name, "containerName": container}
        for parameter, name in variable_by_parameter.items()
    ]
    return {"env": refs}


@pytest.fixture
def migrate(command):
    """Return a function that migrates one trigger, whose TriggerAuthentication has its own file."""

    def run_migrate(keys, authentication, kind="ScaledJob", **more_spec):
        trigger = {
            "type": "azure-servicebus" if "queueName" in keys else "azure-pipelines",
            "metadata": keys,
            "authenticationRef": {"name": "azure"},
        }
        spec = {"triggers": [trigger]} | more_spec
        if kind == "ScaledJob":
            spec["jobTargetRef"] = {"template": {"spec": POD}}
        objects = {"a.yaml": {"kind": kind, "metadata": {"name": "a"}, "spec": spec}}
        if authentication:
            objects["b.yaml"] = {
                "kind": "TriggerAuthentication",
                "metadata": {"name": "azure"},
                "spec": authentication,
            }
        files = {name: yaml.safe_dump(content) for name, content in objects.items()}
        return command("migrate", *files, files=files)

    return run_migrate


def printed_values(result):
    return result.stderr.partition("need the chart values:\n")[2]


def secret_names(result):
    return yaml.safe_load(printed_values(result))["triggerAuthentication"]["secretNames"]


def from_env_keys(result):
    scaled, _ = yaml.safe_load_all(result.stdout)
    metadata = scaled["spec"]["triggers"][0]["metadata"]
    return {key: value for key, value in metadata.items() if key.lower().endswith("fromenv")}


EVERY_PARAMETER = in_secrets(
    personalAccessToken="token", organizationURL="url", connection="bus", caCert="tls"
)
NEEDED_SECRETS = {
    "a pool": (POOL, EVERY_PARAMETER, ["token", "url"]),
    "a queue": (QUEUE, EVERY_PARAMETER, ["bus"]),
    "one Secret twice": (POOL, in_secrets(personalAccessToken="a", organizationURL="a"), ["a"]),
    "only an identity": (POOL, IDENTITY, []),
    "an identity and a URL": (POOL, IDENTITY | in_secrets(organizationURL="url"), ["url"]),
    "an identity wins for a queue": (QUEUE, IDENTITY | EVERY_PARAMETER, []),
    "a token wins for a pool": (POOL, IDENTITY | EVERY_PARAMETER, ["token", "url"]),
}


@pytest.mark.parametrize("case", NEEDED_SECRETS)
def test_the_values_list_only_the_secrets_that_are_needed(migrate, check, case):
    keys, authentication, expected_names = NEEDED_SECRETS[case]

    result = migrate(keys, authentication)
    checked = check(result.stdout, printed_values(result))

    assert secret_names(result) == expected_names
    assert "list their Secrets too" in result.stderr
    assert not any("secretNames" in finding for finding in checked.findings)


def test_an_unknown_authentication_leaves_a_name_to_fill_in(migrate):
    result = migrate(POOL, None)

    assert secret_names(result) == ["SECRET-NAME"]
    assert "Replace SECRET-NAME below" in result.stderr


@pytest.mark.parametrize("authentication", [None, in_secrets(personalAccessToken="${SECRET}")])
def test_check_accepts_any_list_if_the_files_do_not_show_the_secret(migrate, check, authentication):
    migrated = migrate(POOL, authentication).stdout

    result = check(migrated, "triggerAuthentication: {enabled: true, secretNames: [devops]}")

    assert result.exit_code == 0
    assert not any("secretNames" in finding for finding in result.findings)


TOKEN_IN_ENV = in_env(personalAccessToken="TOKEN")
TOKEN_KEY = {"personalAccessTokenFromEnv": "TOKEN"}
MOVED_VARIABLES = {
    "a token": (POOL, TOKEN_IN_ENV, TOKEN_KEY),
    "a token and a URL": (
        {"poolName": "linux"},
        in_env(personalAccessToken="TOKEN", organizationURL="URL", connection="BUS"),
        TOKEN_KEY | {"organizationURLFromEnv": "URL"},
    ),
    "a connection string": (QUEUE, in_env(connection="BUS"), {"connectionFromEnv": "BUS"}),
    "the first container by name": (POOL, in_env("main", personalAccessToken="TOKEN"), TOKEN_KEY),
    "the entry wins over the trigger's token": (
        POOL | {"personalAccessTokenFromEnv": "OLD_TOKEN"},
        TOKEN_IN_ENV,
        TOKEN_KEY,
    ),
    "the trigger's token stays if the entry has no variable": (
        POOL | TOKEN_KEY,
        in_env(personalAccessToken="REMOVED"),
        TOKEN_KEY,
    ),
    "the trigger's URL wins over the entry": (
        {"poolName": "linux", "organizationURLFromEnv": "URL"},
        in_env(personalAccessToken="TOKEN", organizationURL="BUS"),
        TOKEN_KEY | {"organizationURLFromEnv": "URL"},
    ),
    "a Secret wins": (POOL, TOKEN_IN_ENV | in_secrets(personalAccessToken="a"), {}),
    "an identity wins for a queue": (QUEUE, in_env(connection="BUS") | IDENTITY, {}),
    "a connection wins": (POOL | {"connectionRef": "builds"}, TOKEN_IN_ENV, {}),
}


@pytest.mark.parametrize("case", MOVED_VARIABLES)
def test_the_env_entries_in_use_become_from_env_keys(migrate, check, case):
    keys, authentication, expected_keys = MOVED_VARIABLES[case]

    result = migrate(keys, authentication)
    checked = check(result.stdout)

    assert result.exit_code == 0
    assert from_env_keys(result) == expected_keys
    assert checked.exit_code == 0
    assert not any("authenticationRef" in finding for finding in checked.findings)


def test_a_moved_variable_is_reported_and_needs_no_chart_values(migrate):
    result = migrate(POOL, TOKEN_IN_ENV)

    assert "personalAccessTokenFromEnv is now TOKEN" in result.stderr
    assert result.stderr.endswith("need no chart values.\n")


def test_a_variable_in_another_container_is_moved_once_keda_would_look_there(migrate):
    authentication = in_env("other", personalAccessToken="TOKEN")

    refused = migrate(POOL, authentication)
    accepted = migrate(POOL, authentication, envSourceContainerName="other")

    assert refused.exit_code == 1
    assert "set envSourceContainerName" in refused.stderr
    assert from_env_keys(accepted) == TOKEN_KEY


def test_a_scaled_object_names_its_container_in_its_target(migrate):
    authentication = in_env("worker", connection="BUS")
    target = {"name": "web", "envSourceContainerName": "worker"}

    refused = migrate(QUEUE, authentication, "ScaledObject", scaleTargetRef={"name": "web"})
    accepted = migrate(QUEUE, authentication, "ScaledObject", scaleTargetRef=target)

    assert refused.exit_code == 1
    assert from_env_keys(accepted) == {"connectionFromEnv": "BUS"}


ADVICE = {
    "a vault": (
        {"azureKeyVault": {"vaultUri": "https://acme.vault.azure.net"}},
        ["extraVolumes", "extraVolumeMounts", "External Secrets", "docs/tasks/key-vault.md"],
    ),
    "a client secret": (
        in_secrets(tenantId="sp", clientId="sp", clientSecret="sp"),
        ["servicePrincipal", "clientSecretFile"],
    ),
    "a service principal": ({"azureServicePrincipal": {"clientId": "a"}}, ["servicePrincipal: {"]),
    "a client secret in env": (in_env(azureClientSecret="TOKEN"), ["servicePrincipal"]),
    "a variable that does not exist": (
        in_env(personalAccessToken="REMOVED", connection="REMOVED"),
        ["the container has no such variable"],
    ),
}


@pytest.mark.parametrize("keys", [POOL, QUEUE], ids=["pool", "queue"])
@pytest.mark.parametrize("case", ADVICE)
def test_a_credential_that_cannot_be_moved_leads_to_advice(migrate, case, keys):
    authentication, expected_words = ADVICE[case]

    result = migrate(keys, authentication)

    assert result.exit_code == 1
    assert result.stdout == ""
    for word in expected_words:
        assert word in result.stderr
