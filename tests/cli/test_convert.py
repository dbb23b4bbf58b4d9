"""The ScaledJob that the command `convert` prints."""

import io
import json

import pytest
import yaml

from tests.support.convert_inputs import (
    AGENT_VARIABLES,
    DOCKER,
    TRIGGER_KEYS,
    agent,
    agent_name,
    from_field,
    other_object,
    pod_in,
    scaled_job_in,
    scaled_object,
    target,
)


def test_a_deployment_and_its_scaled_object_become_a_scaled_job(convert, check):
    result = convert(
        target(replicas=3, pod={"restartPolicy": "Always", "nodeSelector": {"pool": "ci"}}),
        scaled_object(minReplicaCount=2, maxReplicaCount=8, pollingInterval=15, cooldownPeriod=120),
    )

    annotations = {
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
    }
    template = {
        "metadata": {"labels": {"app": "linux"}, "annotations": annotations},
        "spec": {"containers": [agent()], "nodeSelector": {"pool": "ci"}, "restartPolicy": "Never"},
    }
    new_keys = {
        "scalerAddress": "keda-azure-scaler.keda-azure-scaler.svc:9090",
        "warmJobs": "2",
        "warmStrategy": "absorb",
        "idleTimeoutSeconds": "120",
        "manageAgents": "true",
    }
    assert scaled_job_in(result) == {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledJob",
        "metadata": {"name": "linux", "namespace": "build"},
        "spec": {
            "pollingInterval": 15,
            "maxReplicaCount": 8,
            "rollout": {"strategy": "gradual"},
            "jobTargetRef": {"backoffLimit": 0, "template": template},
            "triggers": [{"type": "external", "metadata": TRIGGER_KEYS | new_keys}],
        },
    }
    assert check(result.stdout).findings == []


def test_it_reads_a_list_from_standard_input(command, monkeypatch):
    exported = json.dumps({"kind": "List", "items": [scaled_object(), target()]})
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(exported.encode())))

    result = command("convert", "--scaler-address", "scaler.tools:9090")

    [trigger] = scaled_job_in(result)["spec"]["triggers"]
    assert trigger["metadata"]["scalerAddress"] == "scaler.tools:9090"


def test_the_case_of_a_kind_does_not_matter(convert):
    result = convert(
        target(kind="statefulSet"),
        scaled_object({"kind": "STATEFULSET"}) | {"kind": "scaledobject"},
    )

    assert pod_in(result)["containers"] == [agent()]


def test_each_scaled_object_gets_the_target_in_its_own_namespace(convert):
    result = convert(
        target(agent(image="red"), namespace="red"),
        target(agent(image="blue"), namespace="blue"),
        scaled_object(namespace="blue"),
        scaled_object(namespace="red"),
    )

    images = {}
    for scaled_job in yaml.safe_load_all(result.stdout):
        [container] = scaled_job["spec"]["jobTargetRef"]["template"]["spec"]["containers"]
        images[scaled_job["metadata"]["namespace"]] = container["image"]
    assert images == {"red": "red", "blue": "blue"}


@pytest.mark.parametrize(("of_target", "of_scaler"), [("", "build"), ("build", "")])
def test_one_of_the_two_may_leave_out_the_namespace(convert, of_target, of_scaler):
    result = convert(target(namespace=of_target), scaled_object(namespace=of_scaler))

    assert scaled_job_in(result)["metadata"]["namespace"] == "build"


@pytest.mark.parametrize(
    ("sidecar", "reference"),
    [(DOCKER, {}), (DOCKER | {"env": AGENT_VARIABLES}, {"envSourceContainerName": "agent"})],
)
def test_other_containers_become_sidecars_after_the_init_containers(
    convert, check, sidecar, reference
):
    setup = {"name": "setup", "image": "busybox"}
    result = convert(
        target(sidecar, agent(), pod={"initContainers": [setup]}), scaled_object(reference)
    )

    assert pod_in(result)["containers"] == [agent()]
    assert pod_in(result)["initContainers"] == [setup, sidecar | {"restartPolicy": "Always"}]
    assert "Kubernetes 1.29" in result.stderr
    assert check(result.stdout).findings == []


def test_values_keep_the_meaning_that_they_have_for_kubectl(convert):
    deployment = """
kind: Deployment
metadata: {name: linux}
spec:
  template:
    spec:
      volumes: [{name: keys, secret: {secretName: keys, defaultMode: 0440, optional: true}}]
      containers:
        - name: agent
          image: agent:2
          envFrom: [{secretRef: {name: devops}}]
          args: ["y", "1e3", "no", "0o17", "echo ${HOME} größe\\n  indented\\n"]
"""
    result = convert(deployment, scaled_object())

    lines = [line.strip() for line in result.stdout.splitlines()]
    assert {"defaultMode: 0440", "optional: true", '- "y"', '- "1e3"', '- "0o17"'} <= set(lines)
    assert (
        pod_in(result)["containers"]
        == (yaml.safe_load(deployment)["spec"]["template"]["spec"]["containers"])
    )


def test_the_trigger_authentication_is_kept_and_a_secret_is_not_printed(convert, check):
    secret_reference = {"parameter": "personalAccessToken", "name": "devops", "key": "pat"}
    authentication = other_object(
        "TriggerAuthentication", "devops", {"secretTargetRef": [secret_reference]}
    )
    exported = authentication | {"status": {"scaledobjects": "linux-scaler"}}
    exported["metadata"] = authentication["metadata"] | {"resourceVersion": "41"}
    secret = {"kind": "Secret", "metadata": {"name": "devops"}, "stringData": {"pat": "hunter2"}}
    trigger = {
        "type": "azure-pipelines",
        "metricType": "AverageValue",
        "metadata": {"poolID": 12, "organizationURLFromEnv": "AZP_URL"},
        "authenticationRef": {"name": "devops"},
    }

    result = convert(target(), exported, secret, scaled_object(triggers=[trigger]))

    printed_authentication, scaled_job = yaml.safe_load_all(result.stdout)
    [new_trigger] = scaled_job["spec"]["triggers"]
    assert printed_authentication == authentication
    assert new_trigger["authenticationRef"] == {"name": "devops"}
    assert "metricType" not in new_trigger
    assert "hunter2" not in result.output
    assert "allowJobDeletion: true\ntriggerAuthentication:\n  enabled: true" in result.stderr
    assert check(result.stdout).findings == []


@pytest.mark.parametrize("keys", [{}, {"idleTimeoutSeconds": "300", "manageAgents": "true"}])
def test_the_result_can_run_beside_a_scaled_object_of_the_same_name(convert, check, keys):
    metadata = {"scalerAddress": "keda-azure-scaler:9090"} | TRIGGER_KEYS | keys
    old = scaled_object(name="linux", triggers=[{"type": "external", "metadata": metadata}])

    result = convert(target(), old)

    findings = check(yaml.safe_dump(old), result.stdout).findings
    assert scaled_job_in(result)["metadata"]["name"] == "linux"
    assert [finding for finding in findings if "same name and trigger" in finding] == []


@pytest.mark.parametrize(
    "container",
    [
        agent(from_field("AZP_AGENT_NAME", "metadata.name")),
        agent(from_field("POD", "metadata.name"), agent_name("west-$(POD)")),
        agent(args=["./config.sh --agent $(hostname)"]),
        agent(agent_name("west"), args=['AZP_AGENT_NAME="$AZP_AGENT_NAME-$(hostname)" ./start.sh']),
    ],
)
def test_a_name_that_differs_for_each_pod_is_accepted(convert, container):
    result = convert(target(container), scaled_object())

    assert pod_in(result)["containers"] == [container]
    assert "the image decides on the agent's name" not in result.stderr
