"""These tests cover what `check` says about the key `prewarmNextStage`."""

import pytest
import yaml

from tests.cli.manifests import POOL_WITH_ENV_TOKEN, scaled_job

PREWARM = POOL_WITH_ENV_TOKEN | {"prewarmNextStage": "true"}
IDLE_TIMEOUT = {"idleTimeoutSeconds": "300"}


@pytest.mark.parametrize("more_keys", [{}, {"maxWarmJobs": "5"}, {"targetWaitSeconds": "20"}])
def test_the_key_with_an_idle_timeout_has_no_finding(check, more_keys):
    result = check(scaled_job(PREWARM | IDLE_TIMEOUT | more_keys))

    assert result.findings == []


def test_the_key_without_an_idle_timeout_gets_a_warning(check):
    result = check(scaled_job(PREWARM))

    assert result.exit_code == 0
    assert "idleTimeoutSeconds: is not set" in result.only_finding


def test_the_value_false_needs_no_idle_timeout(check):
    result = check(scaled_job(PREWARM | {"prewarmNextStage": "false"}))

    assert result.findings == []


def test_the_key_is_an_error_on_a_scaled_object(check):
    manifest = yaml.safe_load(scaled_job(PREWARM))
    manifest["kind"] = "ScaledObject"
    manifest["spec"] = {"triggers": manifest["spec"]["triggers"]}

    result = check(yaml.safe_dump(manifest))

    (error,) = [finding for finding in result.findings if finding.startswith("error")]
    assert "prewarmNextStage" in error
    assert "ScaledJob" in error


def test_the_key_is_an_error_in_a_service_bus_trigger(check):
    queue = {"queueName": "orders", "connectionFromEnv": "TOKEN", "prewarmNextStage": "true"}

    result = check(scaled_job(queue))

    assert result.exit_code == 1
    assert "prewarmNextStage" in result.only_finding


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"prewarmNextStage": "ture"}, 'prewarmNextStage: "ture"'),
        ({"prewarmNextStages": "true"}, "did you mean prewarmNextStage?"),
    ],
)
def test_a_typo_is_reported(check, keys, expected):
    result = check(scaled_job(POOL_WITH_ENV_TOKEN | IDLE_TIMEOUT | keys))

    assert expected in result.only_finding
