"""Builds the manifests that the tests give to `convert`, and picks the ScaledJob out of its output."""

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
        document
        for document in yaml.safe_load_all(result.stdout)
        if document["kind"] == "ScaledJob"
    ]
    return scaled_job


def pod_in(result):
    return scaled_job_in(result)["spec"]["jobTargetRef"]["template"]["spec"]
