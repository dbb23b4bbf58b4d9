"""`check` rejects what would take a ScaledObject below its busy agents on a server that cannot tell."""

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

UNSAFE = [
    (POOL, "activationTargetPipelinesQueueLength", "1"),
    (POOL, "targetPipelinesQueueLength", "2"),
    (POOL, "minReplicaCount", "1"),
    (QUEUE, "minReplicaCount", "1"),
]


def manifest(metadata, kind="ScaledObject", trigger_type="external"):
    spec = {"triggers": [{"type": trigger_type, "metadata": metadata}]}
    if kind == "ScaledJob":
        spec["rollout"] = {"strategy": "gradual"}
    return yaml.safe_dump({"kind": kind, "metadata": {"name": "agents"}, "spec": spec})


@pytest.mark.parametrize(("source", "key", "value"), UNSAFE)
def test_an_unsafe_key_is_an_error_on_a_scaled_object(check, source, key, value):
    code, (finding, _) = check(manifest(ADDRESS | source | {key: value}))

    assert code == 1
    assert finding.startswith(f"error: 0.yaml: ScaledObject agents: triggers[0]: {key}: ")
    assert "remove" in finding


@pytest.mark.parametrize(("source", "key", "value"), UNSAFE)
def test_the_same_key_is_fine_on_a_scaled_job(check, source, key, value):
    code, findings = check(manifest(ADDRESS | source | {key: value}, kind="ScaledJob"))

    assert (code, findings[:-1]) == (0, [])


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
    code, findings = check(manifest(ADDRESS | metadata))

    assert (code, findings[:-1]) == (0, [])


def test_migrate_lists_an_unsafe_key_as_something_to_do(command):
    built_in = manifest(POOL | {"targetPipelinesQueueLength": "2"}, trigger_type="azure-pipelines")

    said = command("migrate", "agents.yaml", files={"agents.yaml": built_in}).said

    assert (
        "to do: agents.yaml: ScaledObject agents: triggers[0]: targetPipelinesQueueLength" in said
    )


def test_demands_need_an_agent_name_pattern_unless_the_server_is_known_to_see_the_cluster(check):
    with_demands = ADDRESS | POOL | {"demands": "gpu"}

    _, (finding, _) = check(manifest(with_demands))
    _, with_a_pattern = check(manifest(with_demands | {"agentNamePattern": "agents-.*"}))
    _, with_the_chart = check(manifest(with_demands), VALUES)

    assert finding.startswith("warning: 0.yaml: ScaledObject agents: triggers[0]: agentNamePattern")
    assert with_a_pattern[:-1] == []
    assert with_the_chart[:-1] == []


@pytest.mark.parametrize(("label", "code"), [({}, 1), ({"triggerLabel": "jobs"}, 0)])
def test_a_scaled_job_with_the_same_name_and_trigger_is_an_error(check, label, code):
    scaled_job = manifest(ADDRESS | POOL | label, kind="ScaledJob")

    exit_code, findings = check(manifest(ADDRESS | POOL), scaled_job)

    assert exit_code == code
    assert any("give the ScaledJob another name" in line for line in findings) == bool(code)
