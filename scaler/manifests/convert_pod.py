"""This module turns the pod template of a Deployment or a StatefulSet into that of a Job.

A Job finishes only when all of its ordinary containers have exited. So the agent must be the only
one, and the others become native sidecars, which Kubernetes stops once the agent has exited. Some
pods cannot work as a Job at all, and `pod_problems` says why.
"""

import re
from collections.abc import Iterator

import yaml

from scaler.failure import ErrorKind, Failure
from scaler.manifests.convert_targets import KubernetesObject
from scaler.manifests.convert_yaml import Manifest, copy_of
from scaler.manifests.objects import KedaObject, child, items_at, text_at
from scaler.manifests.pods import command_line
from scaler.text import listed, quoted

EVICTION_ANNOTATIONS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}

_NAME_VARIABLE = "AZP_AGENT_NAME"
_FIELDS_THAT_DIFFER_BY_POD = ("metadata.name", "metadata.uid", "status.podIP", "status.podIPs")
_VARIABLE_REFERENCE = re.compile(r"\$\(([\w.-]+)\)")
_NAME_FLAG = re.compile(r"(?<!\S)--agent[\s=]+(\S+)")
_NAME_AFTER_THE_POD = "take the name from the pod, with valueFrom.fieldRef.fieldPath: metadata.name"


def find_agent(scaled_object: KedaObject, target: KubernetesObject) -> yaml.Node:
    """Return the container that runs the agent, or raise a Failure if that is unclear."""
    containers = items_at(target.pod_spec, "containers")
    if not containers:
        raise Failure(
            ErrorKind.INVALID,
            f"{target} has no containers; if it is a patch, give the rendered result",
        )

    stated_name = text_at(scaled_object.node, "spec", "scaleTargetRef", "envSourceContainerName")
    if stated_name:
        candidates = [node for node in containers if text_at(node, "name") == stated_name]
    elif len(containers) == 1:
        candidates = containers
    else:
        candidates = [node for node in containers if _has_agent_variables(node)]
    if len(candidates) == 1:
        return candidates[0]

    names = listed([text_at(node, "name") for node in containers], most=10)
    raise Failure(
        ErrorKind.INVALID,
        f"it is unclear which container of {target} is the agent; "
        f"set scaleTargetRef.envSourceContainerName to one of {names}",
    )


def _has_agent_variables(container: yaml.Node) -> bool:
    return any(text_at(node, "name").startswith("AZP_") for node in items_at(container, "env"))


def pod_problems(target: KubernetesObject, agent: yaml.Node) -> Iterator[str]:
    """Yield each reason why the target's pods cannot run as Jobs."""
    claims = items_at(target.node, "spec", "volumeClaimTemplates")
    if claims:
        names = listed([text_at(claim, "metadata", "name") for claim in claims], most=10)
        yield (
            f"volumeClaimTemplates: a Job has no claim that outlives it; replace {names} by an "
            "ephemeral volume or an emptyDir under the pod's volumes"
        )

    source = _source_of_fixed_name(target, agent)
    if source:
        yield (
            f"{source}: gives every agent the same name, so only one could work at a time; "
            f"{_NAME_AFTER_THE_POD}"
        )


def _source_of_fixed_name(target: KubernetesObject, agent: yaml.Node) -> str | None:
    """Return the setting that gives the agents of all pods the same name, if there is one."""
    flag = _NAME_FLAG.search(command_line(agent))
    # A shell may compute the flag's value, as in `--agent "$POD"` or `--agent %COMPUTERNAME%`.
    if flag and not any(character in flag[1] for character in "$%`("):
        return f"--agent {quoted(flag[1])}"

    differs_by_pod = _variables_that_differ_by_pod(agent)
    if _NAME_VARIABLE in differs_by_pod:
        return None if differs_by_pod[_NAME_VARIABLE] else _NAME_VARIABLE
    # Without a name of its own, an agent takes that of its host.
    if not flag and text_at(target.pod_spec, "hostname"):
        return "hostname"
    return None


def _variables_that_differ_by_pod(container: yaml.Node) -> dict[str, bool]:
    """Return, for each variable that has a value, whether no two pods get the same value.

    Kubernetes replaces `$(NAME)` in a value only if NAME is defined earlier in the list.
    """
    differs: dict[str, bool] = {}
    for variable in items_at(container, "env"):
        value = text_at(variable, "value")
        if not value and child(variable, "valueFrom") is None:
            continue
        field = text_at(variable, "valueFrom", "fieldRef", "fieldPath")
        refers_to_one = any(differs.get(name) for name in _VARIABLE_REFERENCE.findall(value))
        differs[text_at(variable, "name")] = field in _FIELDS_THAT_DIFFER_BY_POD or refers_to_one
    return differs


def shows_once_flag(agent: yaml.Node) -> bool:
    """Return whether the manifest starts the agent with `--once`."""
    return bool(re.search(r"--once\b", command_line(agent)))


def shows_agent_name(agent: yaml.Node) -> bool:
    """Return whether the manifest gives the agent a name."""
    has_variable = _NAME_VARIABLE in _variables_that_differ_by_pod(agent)
    return has_variable or bool(_NAME_FLAG.search(command_line(agent)))


def sidecars(target: KubernetesObject, agent: yaml.Node) -> list[yaml.Node]:
    """Return the containers that become native sidecars."""
    return [node for node in items_at(target.pod_spec, "containers") if node is not agent]


def job_template(target: KubernetesObject, agent: yaml.Node) -> Manifest:
    """Return the pod template for the Jobs."""
    old_metadata = child(target.node, "spec", "template", "metadata")
    labels = _mapping_at(old_metadata, "labels")
    metadata = {"labels": labels} if labels else {}
    metadata["annotations"] = _mapping_at(old_metadata, "annotations") | EVICTION_ANNOTATIONS

    spec = _mapping_at(target.node, "spec", "template", "spec")
    spec["restartPolicy"] = "Never"
    spec["containers"] = [_mapping_at(agent)]
    # The sidecars come last, because they used to start after the init containers had finished.
    init_containers = [copy_of(node) for node in items_at(target.pod_spec, "initContainers")]
    init_containers += [_native_sidecar(node) for node in sidecars(target, agent)]
    if init_containers:
        spec["initContainers"] = init_containers
    return {"metadata": metadata, "spec": spec}


def _native_sidecar(container: yaml.Node) -> Manifest:
    return _mapping_at(container) | {"restartPolicy": "Always"}


def _mapping_at(node: yaml.Node | None, *path: str) -> Manifest:
    """Return a copy of the mapping at `path`, or an empty one if there is none."""
    mapping = child(node, *path)
    copied: Manifest = copy_of(mapping) if isinstance(mapping, yaml.MappingNode) else {}
    return copied
