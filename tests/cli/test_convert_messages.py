"""What the command `convert` advises, what it warns of, and what it refuses."""

import json

import pytest
import yaml

from tests.support.convert_inputs import (
    TRIGGER_KEYS,
    agent,
    agent_name,
    from_field,
    other_object,
    scaled_object,
    target,
)

# Advice and warnings


def test_it_gives_the_safe_order_and_what_the_result_needs(convert):
    result = convert(target(), scaled_object())

    steps = [line for line in result.stderr.splitlines() if line.startswith("  ")]
    assert [step.split()[1] for step in steps] == ["Apply", "Pause", "Disable", "Wait", "Delete"]
    assert steps[1].endswith("scaledobject/linux-scaler autoscaling.keda.sh/paused=true")
    assert steps[4].endswith("kubectl -n build delete scaledobject/linux-scaler deployment/linux")
    assert "Deleting Deployment build/linux ends the builds" in result.stderr
    assert "Agent Pools: Read & manage" in result.stderr
    assert "allowJobDeletion: true" in result.stderr


@pytest.mark.parametrize(("arguments", "is_mentioned"), [([], True), (["--once"], False)])
def test_it_says_when_the_image_decides_on_once(convert, arguments, is_mentioned):
    result = convert(target(agent(args=arguments)), scaled_object())

    assert ("the image decides on --once" in result.stderr) == is_mentioned
    assert "the image decides on the agent's name" in result.stderr


PAUSED = {"name": "a", "annotations": {"autoscaling.keda.sh/paused": "true"}}
WITH_PATTERN = {"type": "azure-pipelines", "metadata": TRIGGER_KEYS | {"agentNamePattern": "a.*"}}
WARNINGS = {
    "no Job starts while the trigger fails": [target(), scaled_object(fallback={"replicas": 1})],
    'goes without "scalingModifiers"': [
        target(),
        scaled_object(advanced={"scalingModifiers": {"formula": "a"}}),
    ],
    "deleted, which ends every old agent": [
        target(replicas=0),
        scaled_object(advanced={"restoreToOriginalReplicaCount": True}),
    ],
    "is paused, but the ScaledJob is not": [target(), scaled_object() | {"metadata": PAUSED}],
    "annotations are not copied": [target(), scaled_object() | {"metadata": PAUSED}],
    "agentNamePattern: must now fit": [target(), scaled_object(triggers=[WITH_PATTERN])],
    "hostNetwork: gives the agent": [target(pod={"hostNetwork": True}), scaled_object()],
    "VerticalPodAutoscaler build/sizes: refers to Deployment build/linux": [
        target(),
        scaled_object(),
        other_object("VerticalPodAutoscaler", "sizes", {"targetRef": {"name": "linux"}}),
    ],
    "Service build/metrics: also selects": [
        target(),
        scaled_object(),
        other_object("Service", "metrics", {"selector": {"app": "linux"}}),
    ],
    "PodDisruptionBudget build/keep: also selects": [
        target(),
        scaled_object(),
        other_object(
            "PodDisruptionBudget", "keep", {"selector": {"matchLabels": {"app": "linux"}}}
        ),
    ],
    "Service build/peers: is the headless Service": [
        target(kind="StatefulSet", serviceName="peers"),
        scaled_object({"kind": "StatefulSet"}),
        other_object("Service", "peers", {"clusterIP": "None"}),
    ],
}


@pytest.mark.parametrize("warning", WARNINGS)
def test_it_warns_of_what_the_scaled_job_does_not_cover(convert, warning):
    result = convert(*WARNINGS[warning])
    plain_result = convert(target(), scaled_object())

    assert result.exit_code == 0
    assert warning in result.stderr
    assert warning not in plain_result.stderr


def test_objects_that_refer_to_something_else_are_not_mentioned(convert):
    result = convert(
        target(),
        scaled_object(),
        other_object("Service", "web", {"selector": {"app": "web"}}),
        other_object("Service", "elsewhere", {"selector": {"app": "linux"}}, namespace="other"),
        other_object("VerticalPodAutoscaler", "web", {"targetRef": {"name": "web"}}),
    )

    assert result.stderr == convert(target(), scaled_object()).stderr


# Refusals

FIXED_NAME = "AZP_AGENT_NAME: would give the agents of several Jobs the same name"
BUS_TRIGGER = {"type": "azure-servicebus", "metadata": {"queueName": "orders"}}
LONG_NAME = "a" * 64
REFUSALS = {
    "fixed name": (FIXED_NAME, [target(agent(agent_name("builder"))), scaled_object()]),
    "name from a variable that comes later": (
        FIXED_NAME,
        [target(agent(agent_name("$(POD)"), from_field("POD", "metadata.name"))), scaled_object()],
    ),
    "name of the node": (
        FIXED_NAME,
        [target(agent(from_field("AZP_AGENT_NAME", "spec.nodeName"))), scaled_object()],
    ),
    "fixed name in a flag": (
        '--agent "builder": would give the agents of several Jobs the same name',
        [target(agent(args=["--agent", "builder"])), scaled_object()],
    ),
    "fixed name in the command": (
        "AZP_AGENT_NAME in the command: would give",
        [target(agent(args=["AZP_AGENT_NAME=builder ./start.sh"])), scaled_object()],
    ),
    "emoji as JSON escapes it": (
        "write the character itself",
        [json.dumps(target(agent(args=["echo \N{ROCKET}"]))), scaled_object()],
    ),
    "fixed host name": (
        "hostname: would give the agents of several Jobs the same name",
        [target(pod={"hostname": "builder"}), scaled_object()],
    ),
    "claims": (
        'replace "cache" by an ephemeral volume or an emptyDir',
        [
            target(kind="StatefulSet", volumeClaimTemplates=[{"metadata": {"name": "cache"}}]),
            scaled_object({"kind": "StatefulSet"}),
        ],
    ),
    "two possible agents": (
        'envSourceContainerName to one of "agent", "second"',
        [target(agent(), agent(name="second")), scaled_object()],
    ),
    "no such container": (
        "it is unclear which container",
        [target(), scaled_object({"envSourceContainerName": "main"})],
    ),
    "workers": (
        "has no Azure Pipelines trigger",
        [target(), scaled_object(triggers=[BUS_TRIGGER])],
    ),
    "no target": ("is not in the files", [scaled_object()]),
    "target in another namespace": (
        "is not in the files",
        [target(namespace="a"), scaled_object()],
    ),
    "target of another kind": (
        "is not in the files",
        [target(kind="StatefulSet"), scaled_object()],
    ),
    "two targets": ("in several versions", [target(), target(replicas=2), scaled_object()]),
    "custom resource": ("only a Deployment or a StatefulSet", [scaled_object({"kind": "Rollout"})]),
    "no ScaledObject": ("there is no ScaledObject", [target()]),
    "two ScaledObjects": ("one at a time", [target(), scaled_object(), scaled_object(name="b")]),
    "name taken": (
        "already have a ScaledJob of this name",
        [target(), scaled_object(), other_object("ScaledJob", "linux", {})],
    ),
    "long name": ("is too long", [target(name=LONG_NAME), scaled_object({"name": LONG_NAME})]),
    "Helm template": (
        "is a template; render it",
        ["kind: Deployment\nspec:\n  replicas: {{ .Values.count }}\n", scaled_object()],
    ),
    "Helm value in quotes": (
        "is a template; render it",
        [target(agent(args=["{{ .Values.flag }}"])), scaled_object()],
    ),
    "variable in the image": (
        "holds a template variable",
        [target(agent(image="agent:${TAG}")), scaled_object()],
    ),
    "variable in the ScaledObject": (
        "holds a template variable",
        [target(), scaled_object(maxReplicaCount="$(MAX)")],
    ),
    "variable that looks like a comment": (
        "has template variables",
        [yaml.safe_dump(target()).replace("app: linux", "app: #{APP}#"), scaled_object()],
    ),
    "broken YAML": ("is not valid YAML", ["kind: [", target(), scaled_object()]),
    "no credential": ("personalAccessTokenFromEnv", [target(agent(env=[])), scaled_object()]),
    "mount without a volume": (
        "the pod has no such volume",
        [target(agent(volumeMounts=[{"name": "cache", "mountPath": "/cache"}])), scaled_object()],
    ),
}


@pytest.mark.parametrize(("reason", "manifests"), REFUSALS.values(), ids=REFUSALS)
def test_it_refuses_with_the_reason_and_prints_no_manifest(convert, reason, manifests):
    result = convert(*manifests)

    assert result.exit_code == 1
    assert result.stdout == ""
    assert reason in result.stderr


def test_a_value_with_a_template_variable_is_named_by_its_line_and_not_printed(convert):
    workers = """kind: ScaledObject
spec:
  triggers:
    - type: azure-servicebus
      metadata:
        connection: Endpoint=sb://${NAMESPACE}/;SharedAccessKey=hunter2
"""
    result = convert(workers)

    assert "line 6 of 0.yaml holds a template variable" in result.stderr
    assert "hunter2" not in result.output


def test_one_refusal_stops_the_whole_conversion(convert):
    result = convert(target(), scaled_object(), scaled_object({"name": "windows"}, name="other"))

    assert result.exit_code == 1
    assert result.stdout == ""


def test_a_folder_is_refused_with_what_to_give_instead(command):
    result = command("convert", "agents", files={"agents/a.yaml": yaml.safe_dump(target())})

    assert result.exit_code == 1
    assert "agents/*.yaml" in result.stderr
