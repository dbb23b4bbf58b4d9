"""These tests cover the checks that keep a ScaledObject from losing its busy pods.

A server that does not watch a namespace cannot tell a ScaledObject from a ScaledJob. `check` must
reject the keys with which such a server would ask for fewer replicas than there are busy agents.
"""

import pytest
import yaml

ADDRESS = {"scalerAddress": "keda-azure-scaler.keda-azure-scaler.svc:9090"}
POOL = {
    "poolName": "linux",
    "organizationURL": "https://dev.azure.com/acme",
    "personalAccessTokenFromEnv": "TOKEN",
}
QUEUE = {"queueName": "orders", "connectionFromEnv": "CONNECTION"}
VALUES = "image: {repository: scaler}\n"

UNSAFE_KEYS = [
    (POOL, "activationTargetPipelinesQueueLength", "1"),
    (POOL, "targetPipelinesQueueLength", "2"),
    (POOL, "minReplicaCount", "1"),
    (QUEUE, "minReplicaCount", "1"),
]


@pytest.fixture
def check(check):
    """Leave out the warning that all agents under a ScaledObject get, which has its own tests."""

    def run_check(*contents):
        result = check(*contents)
        findings = [finding for finding in result.findings if "scaling in can end" not in finding]
        return result._replace(findings=findings)

    return run_check


def manifest(metadata, kind="ScaledObject", trigger_type="external"):
    spec = {"triggers": [{"type": trigger_type, "metadata": metadata}]}
    if kind == "ScaledJob":
        spec["rollout"] = {"strategy": "gradual"}
    return yaml.safe_dump({"kind": kind, "metadata": {"name": "agents"}, "spec": spec})


@pytest.mark.parametrize(("source", "key", "value"), UNSAFE_KEYS)
def test_an_unsafe_key_is_an_error_on_a_scaled_object(check, source, key, value):
    result = check(manifest(ADDRESS | source | {key: value}))

    assert result.exit_code == 1
    finding = result.only_finding
    assert finding.startswith(f"error: 0.yaml: ScaledObject agents: triggers[0]: {key}: ")
    assert "remove" in finding


@pytest.mark.parametrize(("source", "key", "value"), UNSAFE_KEYS)
def test_the_same_key_is_fine_on_a_scaled_job(check, source, key, value):
    result = check(manifest(ADDRESS | source | {key: value}, kind="ScaledJob"))

    assert result.exit_code == 0
    assert result.findings == []


@pytest.mark.parametrize(
    "metadata",
    [
        POOL | {"activationTargetPipelinesQueueLength": "0", "targetPipelinesQueueLength": "1"},
        POOL | {"activationTargetPipelinesQueueLength": "-1", "minReplicaCount": "0"},
        POOL | {"targetPipelinesQueueLength": "${PER_AGENT}"},
        QUEUE | {"activationMessageCount": "10", "messageCount": "20"},
    ],
)
def test_harmless_values_pass_on_a_scaled_object(check, metadata):
    result = check(manifest(ADDRESS | metadata))

    assert result.exit_code == 0
    assert result.findings == []


def test_migrate_lists_an_unsafe_key_as_something_to_do(command):
    built_in = manifest(POOL | {"targetPipelinesQueueLength": "2"}, trigger_type="azure-pipelines")

    result = command("migrate", "agents.yaml", files={"agents.yaml": built_in})

    expected = "to do: agents.yaml: ScaledObject agents: triggers[0]: targetPipelinesQueueLength"
    assert expected in result.stderr


def test_demands_need_an_agent_name_pattern_unless_the_server_is_known_to_see_the_cluster(check):
    with_demands = ADDRESS | POOL | {"demands": "gpu"}

    without_a_pattern = check(manifest(with_demands))
    with_a_pattern = check(manifest(with_demands | {"agentNamePattern": "agents-.*"}))
    with_the_chart = check(manifest(with_demands), VALUES)

    expected = "warning: 0.yaml: ScaledObject agents: triggers[0]: agentNamePattern"
    assert without_a_pattern.only_finding.startswith(expected)
    assert with_a_pattern.findings == []
    assert with_the_chart.findings == []


def test_a_scaled_job_with_the_same_name_and_trigger_is_an_error(check):
    scaled_job = manifest(ADDRESS | POOL, kind="ScaledJob")

    result = check(manifest(ADDRESS | POOL), scaled_job)

    assert result.exit_code == 1
    assert any("give the ScaledJob another name" in finding for finding in result.findings)


def test_a_scaled_job_with_the_same_name_passes_if_its_trigger_has_a_label(check):
    scaled_job = manifest(ADDRESS | POOL | {"triggerLabel": "jobs"}, kind="ScaledJob")

    result = check(manifest(ADDRESS | POOL), scaled_job)

    assert result.exit_code == 0
    assert not any("give the ScaledJob another name" in finding for finding in result.findings)
