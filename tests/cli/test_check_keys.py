"""These tests cover keys that are dropped or ignored, which are errors only if scaling would stop."""

import pytest

from tests.cli.manifests import POOL, POOL_WITH_ENV_TOKEN, scaled_job

IDENTITY = {"podIdentity": {"provider": "azure-workload", "identityId": "abc"}}
IDENTITY_VALUES = "{triggerAuthentication: {enabled: true}, workloadIdentity: {enabled: true}}"
LEFT_OVER_TOKEN = POOL | {"personalAccessTokenFromEnv": "REMOVED"}
LEFT_OVER_CONNECTION = {"queueName": "q", "namespace": "shop", "connectionFromEnv": "REMOVED"}


@pytest.mark.parametrize("keys", [LEFT_OVER_TOKEN, LEFT_OVER_CONNECTION])
def test_a_key_that_is_left_over_beside_an_identity_is_a_warning(check, keys):
    result = check(scaled_job(keys, IDENTITY), IDENTITY_VALUES)

    assert result.exit_code == 0
    assert "FromEnv: the container has no such variable" in result.only_finding


def test_the_identity_beside_a_left_over_key_must_be_allowed_by_the_values(check):
    result = check(scaled_job(LEFT_OVER_TOKEN, IDENTITY), "triggerAuthentication: {enabled: true}")

    assert result.exit_code == 1
    assert result.findings[0].endswith("set workloadIdentity.enabled: true")


def test_a_service_principal_in_a_trigger_authentication_leads_to_a_connection(check):
    principal = {"tenantId": "t", "clientId": "c"}
    authentication = {"azureServicePrincipal": principal, "azureKeyVault": {"vaultUri": "a"}}

    result = check(scaled_job(POOL, authentication))

    assert result.exit_code == 1
    assert "add a connection with servicePrincipal" in result.only_finding


@pytest.mark.parametrize("authentication", [None, {"azureKeyVault": {"vaultUri": "a"}}])
def test_a_missing_variable_is_an_error_if_nothing_replaces_it(check, authentication):
    result = check(scaled_job(LEFT_OVER_TOKEN, authentication))

    assert result.exit_code == 1
    assert "personalAccessTokenFromEnv: the container has no such variable" in result.only_finding


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ({"topicName": "news", "connectionFromEnv": "TOKEN"}, "subscriptionName"),
        ({"subscriptionName": "mail", "connectionFromEnv": "TOKEN"}, "topicName"),
        ({"connectionFromEnv": "TOKEN"}, "queueName"),
        ({"organizationURL": "https://dev.azure.com/acme"}, "poolID"),
        ({"connectionRef": "builds"}, "poolName"),
        ({"queueName": "q", "triggerLabel": "a"}, "namespace"),
    ],
)
def test_an_unsupported_from_env_key_is_named_in_the_error_that_it_causes(check, keys, key):
    result = check(scaled_job(keys | {f"{key}FromEnv": "TOKEN"}, IDENTITY))

    (error,) = [finding for finding in result.findings if finding.startswith("error")]
    assert error.endswith(f"{key}FromEnv is not supported, so write the value itself under {key}")


@pytest.mark.parametrize(
    ("pool_id", "expected"),
    [("7", "poolID: is ignored"), ("seven", 'poolID: "seven" is not a whole number')],
)
def test_a_pool_id_beside_a_pool_name_is_a_warning(check, pool_id, expected):
    result = check(scaled_job(POOL_WITH_ENV_TOKEN | {"poolID": pool_id}))

    assert result.exit_code == 0
    assert expected in result.only_finding


def connection(*lines):
    keys = ", ".join(["organizationURL: https://dev.azure.com/acme", "namespaces: [ci]", *lines])
    return f"connections: {{builds: {{{keys}}}}}"


@pytest.mark.parametrize("value", ["[x]", "{a: b}"])
def test_a_list_or_mapping_in_a_connection_that_works_is_a_warning(check, value):
    result = check(connection(f"personalAccessTokenFile: {value}", "workloadIdentity: {}"))

    assert result.exit_code == 0
    assert "connections.builds.personalAccessTokenFile: is ignored" in result.only_finding


def test_a_list_that_breaks_a_connection_is_named_in_an_error(check):
    result = check(connection("personalAccessTokenFile: [x]"))

    assert result.exit_code == 1
    assert result.findings[-1].endswith("builds.personalAccessTokenFile: must be a single value")
