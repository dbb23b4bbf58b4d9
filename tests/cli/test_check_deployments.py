"""These tests cover what `check` says about agents in a Deployment, under a ScaledObject."""

import pytest
import yaml

from tests.cli.manifests import POOL_WITH_ENV_TOKEN, scaled_job

EXACT = {"demandsMatch": "exact"}
FROM_ENV = {"poolName": "linux", "organizationURLFromEnv": "URL", "personalAccessTokenFromEnv": "T"}


def scaled_object(keys, trigger_type="external", annotations=None, **reference):
    trigger = {"type": trigger_type, "metadata": {"scalerAddress": "scaler:9090"} | keys}
    metadata = {"name": "old", "namespace": "ci", "annotations": annotations}
    spec = {"scaleTargetRef": {"name": "kiln"} | reference, "triggers": [trigger]}
    return yaml.safe_dump({"kind": "ScaledObject", "metadata": metadata, "spec": spec})


def container(name, **variables):
    env = [{"name": variable, "value": value} for variable, value in variables.items()]
    return {"name": name, "env": env}


def deployment(*containers, namespace="ci"):
    metadata = {"name": "kiln", "namespace": namespace}
    spec = {"template": {"spec": {"containers": list(containers)}}}
    return yaml.safe_dump({"kind": "Deployment", "metadata": metadata, "spec": spec})


def findings_with(result, text):
    return [finding for finding in result.findings if text in finding]


@pytest.mark.parametrize("trigger_type", ["external", "azure-pipelines"])
def test_agents_under_a_scaled_object_get_a_warning_that_names_convert(check, trigger_type):
    result = check(scaled_object(POOL_WITH_ENV_TOKEN, trigger_type))

    (warning,) = findings_with(result, "scaling in can end a busy agent")
    assert result.exit_code == 0
    assert "keda-azure-scaler convert" in warning


def test_workers_under_a_scaled_object_get_no_warning(check):
    result = check(scaled_object({"queueName": "orders", "connectionFromEnv": "BUS"}))

    assert result.findings == []


@pytest.mark.parametrize("trigger_type", ["external", "azure-pipelines"])
@pytest.mark.parametrize(
    ("object_keys", "job_keys"),
    [
        ({}, {}),
        ({"poolName": "Linux", "organizationURL": "https://acme.visualstudio.com"}, {}),
        ({}, {"demands": "gpu"} | EXACT),
    ],
)
def test_builds_that_are_counted_twice_get_a_warning(check, trigger_type, object_keys, job_keys):
    old = scaled_object(POOL_WITH_ENV_TOKEN | object_keys, trigger_type)

    result = check(old, scaled_job(POOL_WITH_ENV_TOKEN | job_keys))

    (warning,) = findings_with(result, "counts the same builds as ScaledJob ci/agents")
    assert result.exit_code == 0
    assert "pause the ScaledObject" in warning


@pytest.mark.parametrize(
    ("keys", "annotations"),
    [
        ({"poolName": "windows"}, None),
        ({"organizationURL": "https://dev.azure.com/other"}, None),
        ({"demands": "java"} | EXACT, None),
        ({}, {"autoscaling.keda.sh/paused": "true"}),
        ({}, {"autoscaling.keda.sh/paused-replicas": "0"}),
    ],
)
def test_a_scaled_object_that_is_paused_or_has_other_builds_counts_none_twice(
    check, keys, annotations
):
    old = scaled_object(POOL_WITH_ENV_TOKEN | keys, annotations=annotations)

    result = check(old, scaled_job(POOL_WITH_ENV_TOKEN | {"demands": "gpu"} | EXACT))

    assert result.exit_code == 0
    assert findings_with(result, "counts the same builds") == []


@pytest.mark.parametrize(("namespace", "exit_code"), [("ci", 1), ("other", 0)])
def test_a_project_is_found_in_the_variable_of_the_target(command, namespace, exit_code):
    keys = {"poolName": "a", "organizationURLFromEnv": "AZP_URL", "personalAccessTokenFromEnv": "T"}
    agent = container("agent", AZP_URL="https://dev.azure.com/acme/shop", T="token")
    files = {
        "scaler.yaml": scaled_object(keys),
        "deployment.yaml": deployment(agent, namespace=namespace),
    }

    result = command("check", ".", files=files)

    assert result.exit_code == exit_code
    assert result.stdout.count("not even a project") == exit_code


@pytest.mark.parametrize(("source", "exit_code"), [("proxy", 1), ("agent", 0)])
def test_the_variables_are_read_from_the_container_that_the_scaled_object_names(
    check, source, exit_code
):
    proxy = container("proxy", URL="https://dev.azure.com/acme/shop", T="token")
    agent = container("agent", URL="https://dev.azure.com/acme", T="token")

    result = check(deployment(proxy, agent), scaled_object(FROM_ENV, envSourceContainerName=source))

    assert result.exit_code == exit_code


@pytest.mark.parametrize(("kustomization", "exit_code"), [("resources: []", 1), ("patches: []", 0)])
def test_a_token_that_the_target_lacks_is_an_error_unless_a_patch_may_add_it(
    command, kustomization, exit_code
):
    agent = container("agent", URL="https://dev.azure.com/acme")
    files = {
        "agents.yaml": f"{deployment(agent)}---\n{scaled_object(FROM_ENV)}",
        "kustomization.yaml": kustomization,
    }

    result = command("check", ".", files=files)

    assert result.exit_code == exit_code
    assert result.stdout.count("the container has no such variable") == exit_code


@pytest.mark.parametrize(("organization", "warnings"), [("acme", 1), ("other", 0)])
def test_the_organization_in_a_variable_decides_whether_builds_are_counted_twice(
    check, organization, warnings
):
    agent = container("agent", URL=f"https://dev.azure.com/{organization}", T="token")

    result = check(deployment(agent), scaled_object(FROM_ENV), scaled_job(POOL_WITH_ENV_TOKEN))

    assert len(findings_with(result, "counts the same builds")) == warnings
