"""These tests cover what `convert` makes of a TriggerAuthentication's `env` entries.

The server cannot read such an entry. The ScaledJob must still get the token that KEDA used.
"""

import pytest

from tests.support.convert_inputs import (
    DOCKER,
    agent,
    other_object,
    scaled_job_in,
    scaled_object,
    target,
)

IDENTITY = {"podIdentity": {"provider": "azure-workload", "identityId": "abc"}}
TRIGGER = {
    "type": "azure-pipelines",
    "metadata": {"poolName": "builders"},
    "authenticationRef": {"name": "azure"},
}


def authentication(container="", token_variable="AZP_TOKEN", **more_spec):
    entries = [
        {"parameter": "personalAccessToken", "name": token_variable, "containerName": container},
        {"parameter": "organizationURL", "name": "AZP_URL", "containerName": container},
    ]
    return other_object("TriggerAuthentication", "azure", {"env": entries} | more_spec)


@pytest.mark.parametrize("more_spec", [{}, IDENTITY], ids=["alone", "beside an identity"])
def test_env_entries_become_from_env_keys(convert, more_spec):
    triggers = [{"type": "cpu", "metadata": {"value": "50"}}, TRIGGER]

    result = convert(target(), scaled_object(triggers=triggers), authentication(**more_spec))

    [trigger] = scaled_job_in(result)["spec"]["triggers"]
    assert trigger["metadata"]["personalAccessTokenFromEnv"] == "AZP_TOKEN"
    assert trigger["metadata"]["organizationURLFromEnv"] == "AZP_URL"
    assert "personalAccessTokenFromEnv is now AZP_TOKEN" in result.stderr
    assert "workloadIdentity" not in result.stderr


REFUSED = {
    "set envSourceContainerName": authentication(container="docker"),
    "the container has no such variable": authentication(token_variable="REMOVED"),
}


@pytest.mark.parametrize("expected_words", REFUSED)
def test_an_entry_that_the_agent_does_not_have_is_refused(convert, expected_words):
    deployment = target(agent(), DOCKER)

    result = convert(deployment, scaled_object(triggers=[TRIGGER]), REFUSED[expected_words])

    assert result.exit_code == 1
    assert result.stdout == ""
    assert expected_words in result.stderr
