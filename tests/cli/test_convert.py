"""The command `convert`: the ScaledJob that it prints, what it warns of, and what it refuses."""

import io
import json

import pytest
import yaml

AGENT_VARIABLES = [
    {"name": "AZP_URL", "value": "https://dev.azure.com/contoso"},
    {"name": "AZP_TOKEN", "valueFrom": {"secretKeyRef": {"name": "devops", "key": "pat"}}},
]
TRIGGER_KEYS = {
    "poolName": "builders",
    "organizationURLFromEnv": "AZP_URL",
    "personalAccessTokenFromEnv": "AZP_TOKEN",
}
DOCKER = {"name": "docker", "image": "docker:dind"}


def agent(*variables, **fields):
    return {"name": "agent", "image": "agent:2", "env": [*AGENT_VARIABLES, *variables]} | fields


def from_field(name, path):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def agent_name(value):
    return {"name": "AZP_AGENT_NAME", "value": value}


def other_object(kind, name, spec, namespace="build"):
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"kind": kind, "metadata": metadata, "spec": spec}


def target(*containers, kind="Deployment", name="linux", namespace="build", pod=None, **spec):
    template = {
        "metadata": {"labels": {"app": "linux"}},
        "spec": {"containers": list(containers) or [agent()]} | (pod or {}),
    }
    return other_object(kind, name, spec | {"template": template}, namespace)


def scaled_object(reference=None, name="linux-scaler", namespace="build", **spec):
    defaults = {
        "scaleTargetRef": {"name": "linux"} | (reference or {}),
        "triggers": [{"type": "azure-pipelines", "metadata": TRIGGER_KEYS}],
    }
    return other_object("ScaledObject", name, defaults | spec, namespace)


def scaled_job_in(result):
    assert result.exit_code == 0, result.stderr
    [scaled_job] = [
        each for each in yaml.safe_load_all(result.stdout) if each["kind"] == "ScaledJob"
    ]
    return scaled_job


def pod_in(result):
    return scaled_job_in(result)["spec"]["jobTargetRef"]["template"]["spec"]


@pytest.fixture
def convert(command):
    """Return a function that saves each argument in a file of its own, and converts the files."""

    def run_convert(*manifests):
        files = {
            f"{index}.yaml": manifest if isinstance(manifest, str) else yaml.safe_dump(manifest)
            for index, manifest in enumerate(manifests)
        }
        return command("convert", *files, files=files)

    return run_convert


# The result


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


# The messages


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
