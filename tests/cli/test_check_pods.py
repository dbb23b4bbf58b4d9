"""These tests cover what `check` finds in the pod of a ScaledJob.

A finding is an error only if the Job is sure not to work. Each test also shows the nearest setup
that does work, which must get no finding.
"""

import pytest
import yaml

from tests.cli.manifests import POOL_WITH_ENV_TOKEN, scaled_job

QUEUE = {"queueName": "orders", "connectionFromEnv": "TOKEN"}
POD_NAME = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
WINDOWS = {"nodeSelector": {"kubernetes.io/os": "windows"}}
MOUNT = {"volumeMounts": [{"name": "work", "mountPath": "/work"}]}
DEADLINE = {"activeDeadlineSeconds": 3600}
IDLE_TIMEOUT = {"idleTimeoutSeconds": "300"}


def manifest(keys=POOL_WITH_ENV_TOKEN, *, name="agents", env=(), **parts):
    """Return a valid ScaledJob. `spec`, `job`, `pod`, `container` and `trigger` are merged into it."""
    tree = yaml.safe_load(scaled_job(keys, name=name))
    job = tree["spec"]["jobTargetRef"]
    pod = job["template"]["spec"]
    container = pod["containers"][0]
    container["env"] += env
    trigger = tree["spec"]["triggers"][0]
    targets = {"spec": tree["spec"], "job": job, "pod": pod, "container": container}
    for part, values in parts.items():
        (targets | {"trigger": trigger})[part].update(values)
    return yaml.safe_dump(tree)


def assert_only_finding(result, level, *parts):
    assert result.exit_code == (1 if level == "error" else 0)
    assert result.only_finding.startswith(f"{level}: ")
    for part in parts:
        assert part in result.only_finding


def test_restart_policy_always_is_an_error(check):
    result = check(manifest(pod={"restartPolicy": "Always"}))

    assert_only_finding(result, "error", "restartPolicy: ", "set Never")


def test_the_pod_of_a_built_in_trigger_is_checked_but_not_that_of_another_scaler(check):
    always = {"restartPolicy": "Always"}

    built_in = check(manifest(pod=always, trigger={"type": "azure-pipelines"}))
    foreign = check(manifest(pod=always, trigger={"type": "rabbitmq"}))

    assert built_in.exit_code == 1
    assert "set Never" in built_in.findings[-1]
    assert foreign.exit_code == 0


@pytest.mark.parametrize(
    "parts",
    [
        {"container": MOUNT},
        {"container": MOUNT, "pod": {"volumes": [{"name": "wrok"}]}},
        {"container": {"volumeDevices": [{"name": "work"}]}},
        {"pod": {"initContainers": [{"name": "setup"} | MOUNT]}},
    ],
)
def test_a_mount_without_a_volume_is_an_error(check, parts):
    result = check(manifest(**parts))

    assert_only_finding(result, "error", 'mounts "work"', "add it to volumes")


def test_a_missing_volume_is_only_a_warning_if_kustomize_may_add_it(check, command):
    files = {
        "base/agents.yaml": manifest(container=MOUNT),
        "prod/kustomization.yaml": "resources: [../base]\npatches: [{path: volume.yaml}]\n",
    }

    result = command("check", ".", files=files)

    assert result.exit_code == 0
    assert "unless a Kustomize patch does that" in result.stdout


@pytest.mark.parametrize("keys", [POOL_WITH_ENV_TOKEN, QUEUE], ids=["agent", "worker"])
def test_a_sidecar_that_is_not_native_gets_a_warning(check, keys):
    containers = [{"name": "main", "env": [{"name": "TOKEN"}]}, {"name": "docker"}]

    result = check(manifest(keys, pod={"containers": containers}))

    assert_only_finding(result, "warning", 'all of "main", "docker"', "to initContainers")


def test_the_agent_is_not_taken_for_the_sidecar_when_it_comes_second(check):
    containers = [
        {"name": "docker", "env": [{"name": "TOKEN"}]},
        {"name": "agent", "env": [{"name": "AZP_AGENT_NAME", "value": "kiln"}]},
    ]

    result = check(manifest(pod={"containers": containers}))

    assert "only one agent can work" in result.findings[-1]


def from_field(name, path):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def os_affinity(operator):
    expression = {"key": "kubernetes.io/os", "operator": operator, "values": ["windows"]}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


FIXED_NAMES = {
    "text": [{"name": "AZP_AGENT_NAME", "value": "kiln"}],
    "Secret": [{"name": "AZP_AGENT_NAME", "valueFrom": {"secretKeyRef": {"name": "a"}}}],
    "variable that Kubernetes does not know": [{"name": "AZP_AGENT_NAME", "value": "$(HOSTNAME)"}],
    "variable that comes too late": [
        {"name": "AZP_AGENT_NAME", "value": "$(POD)"},
        {"name": "POD"} | POD_NAME,
    ],
    "namespace": [from_field("AZP_AGENT_NAME", "metadata.namespace")],
    "node": [from_field("AZP_AGENT_NAME", "spec.nodeName")],
    "label": [from_field("AZP_AGENT_NAME", "metadata.labels['app']")],
}


@pytest.mark.parametrize("case", FIXED_NAMES)
def test_a_fixed_agent_name_gets_a_warning(check, case):
    result = check(manifest(env=FIXED_NAMES[case]))

    assert_only_finding(result, "warning", "only one agent can work", "fieldPath: metadata.name")


@pytest.mark.parametrize(
    ("parts", "source"),
    [
        ({"container": {"args": ["--agent", "kiln"]}}, '--agent "kiln": '),
        ({"container": {"args": ["AZP_AGENT_NAME=kiln ./start.sh"]}}, "in the command: "),
        ({"pod": {"hostname": "kiln"}}, "hostname: "),
    ],
)
def test_a_name_that_is_fixed_outside_the_variables_gets_a_warning(check, parts, source):
    result = check(manifest(**parts))

    assert_only_finding(result, "warning", source, "only one agent can work")


def test_the_name_of_its_node_does_not_give_a_windows_agent_a_name_of_its_own(check):
    result = check(manifest(pod=WINDOWS, env=[from_field("NODE", "spec.nodeName")]))

    assert_only_finding(result, "warning", "Windows cuts the default name")


@pytest.mark.parametrize(
    ("name", "pod", "expected"),
    [
        ("windows-agents", WINDOWS, '("windows-agents-"), so every agent gets the same name'),
        ("agents", os_affinity("In"), "Windows cuts the default name"),
        ("agents", {"os": {"name": "windows"}}, '("agents-xxxxx-xx"), so agents can get the same'),
    ],
)
def test_a_name_that_windows_cuts_gets_a_warning(check, name, pod, expected):
    result = check(manifest(name=name, pod=pod))

    assert_only_finding(result, "warning", expected, "fieldPath: metadata.name")


@pytest.mark.parametrize(
    ("keys", "parts", "expected"),
    [
        ({"warmJobs": "1"}, {"job": DEADLINE}, "a warm agent's idle time"),
        ({"targetWaitSeconds": "20"}, {"pod": DEADLINE}, "a warm agent's idle time"),
        ({}, {"job": DEADLINE, "spec": {"minReplicaCount": 1}}, "a warm agent's idle time"),
        ({}, {"job": DEADLINE}, "an agent that is reused"),
    ],
)
def test_a_deadline_beside_warm_or_reused_agents_gets_a_warning(check, keys, parts, expected):
    result = check(manifest(POOL_WITH_ENV_TOKEN | IDLE_TIMEOUT | keys, **parts))

    assert_only_finding(result, "warning", expected, "at least twice your longest build")


def test_an_agent_that_is_started_without_once_counts_as_reused(check):
    result = check(manifest(job=DEADLINE, container={"command": ["./run-docker.sh"]}))

    assert_only_finding(result, "warning", "an agent that is reused", "set idleTimeoutSeconds")


WORKING_PODS = {
    "OnFailure": manifest(pod={"restartPolicy": "OnFailure"}),
    "mount with its volume": manifest(container=MOUNT, pod={"volumes": [{"name": "work"}]}),
    "volume with a template variable": manifest(
        container=MOUNT, pod={"volumes": [{"name": "${VOLUME}"}]}
    ),
    "native sidecar": manifest(pod={"initContainers": [{"name": "d", "restartPolicy": "Always"}]}),
    "pod's name": manifest(env=[{"name": "AZP_AGENT_NAME"} | POD_NAME]),
    "pod's name with a prefix": manifest(
        env=[{"name": "POD"} | POD_NAME, {"name": "AZP_AGENT_NAME", "value": "east-$(POD)"}]
    ),
    "Job's name": manifest(env=[from_field("AZP_AGENT_NAME", "metadata.labels['job-name']")]),
    "any system but Windows": manifest(pod=os_affinity("NotIn")),
    "empty name": manifest(env=[{"name": "AZP_AGENT_NAME", "value": ""}]),
    "name that the command changes": manifest(
        env=FIXED_NAMES["text"], container={"args": ["AZP_AGENT_NAME=$(hostname) ./start.sh"]}
    ),
    "fixed name for one agent": manifest(env=FIXED_NAMES["text"], spec={"maxReplicaCount": 1}),
    "Windows with the pod's name": manifest(pod=WINDOWS, env=[{"name": "POD_NAME"} | POD_NAME]),
    "Windows with a name that fits": manifest(pod=WINDOWS, name="win"),
    "Windows worker": manifest(QUEUE, pod=WINDOWS),
    "deadline for one build": manifest(job=DEADLINE),
    "deadline with --once": manifest(
        POOL_WITH_ENV_TOKEN | IDLE_TIMEOUT, job=DEADLINE, container={"args": ["--once"]}
    ),
}


@pytest.mark.parametrize("case", WORKING_PODS)
def test_a_pod_that_works_gets_no_finding(check, case):
    result = check(WORKING_PODS[case])

    assert result.exit_code == 0
    assert result.findings == []


def with_url_variable(url):
    keys = {"poolName": "a", "organizationURLFromEnv": "URL", "personalAccessTokenFromEnv": "TOKEN"}
    return manifest(keys, env=[{"name": "URL", "value": url}])


def with_url_key(url):
    return manifest(POOL_WITH_ENV_TOKEN | {"organizationURL": url})


both_places = pytest.mark.parametrize("with_url", [with_url_key, with_url_variable])


@both_places
def test_a_project_that_the_server_refuses_is_an_error(check, with_url):
    result = check(with_url("https://dev.azure.com/acme/shop"))

    assert_only_finding(result, "error", "project: https://dev.azure.com/ORGANIZATION")


@both_places
@pytest.mark.parametrize(
    "organization",
    [
        "https://acme.visualstudio.com",
        "https://acme.visualstudio.com/defaultcollection",
        "https://server.example/tfs/main",
        "https://server.example/defaultcollection",
    ],
)
def test_a_project_in_another_form_of_url_gets_a_warning(check, with_url, organization):
    with_project = check(with_url(f"{organization}/Shop/"))
    without_project = check(with_url(f"{organization}/"))

    assert_only_finding(with_project, "warning", "seems to include a project")
    assert with_project.only_finding.endswith(f"use {organization}")
    assert without_project.findings == []


def test_a_project_in_the_agents_own_url_gets_a_warning(check):
    result = check(manifest(env=[{"name": "AZP_URL", "value": "https://dev.azure.com/acme/shop"}]))

    assert_only_finding(result, "warning", "AZP_URL: ", "not even a project")


@pytest.mark.parametrize("value", ["https://dev.azure.com/${ORGANIZATION}", "$(BASE)/acme", ""])
def test_a_url_that_the_manifest_does_not_show_is_not_judged(check, value):
    assert check(with_url_variable(value)).findings == []


def test_a_password_in_a_url_is_not_printed(check):
    result = check(with_url_variable("https://me:hunter2@dev.azure.com/acme"))

    assert_only_finding(result, "error", "contains a password")
    assert "hunter2" not in result.only_finding
