"""This module turns the pod template of a Deployment or a StatefulSet into that of a Job.

A Job finishes only when all of its ordinary containers have exited. So the agent must be the only
one, and the others become native sidecars, which Kubernetes stops once the agent has exited. Some
pods cannot work as a Job at all, and `pod_problems` says why.
"""

import re
from collections.abc import Iterator

import yaml

from scaler.failure import ErrorKind, Failure
from scaler.manifests.agent_name import USE_THE_POD_NAME, source_of_shared_name
from scaler.manifests.convert_targets import KubernetesObject
from scaler.manifests.convert_yaml import Manifest, copy_of
from scaler.manifests.objects import KedaObject, child, items_at, text_at
from scaler.manifests.pods import command_line
from scaler.text import listed

EVICTION_ANNOTATIONS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


def find_agent(scaled_object: KedaObject, target: KubernetesObject) -> yaml.Node:
    """Return the container that runs the agent, or raise a Failure if that is unclear."""
    containers = items_at(target.pod_spec, "containers")
    if not containers:
        raise Failure(
            ErrorKind.INVALID,
            f"{target} has no containers; if it is a patch, give the rendered result",
        )

    stated_name = scaled_object.env_source_name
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

    source = source_of_shared_name(target.pod_spec, agent)
    if source:
        yield (
            f"{source}: would give the agents of several Jobs the same name, so only one of them "
            f"could work at a time; instead, {USE_THE_POD_NAME}"
        )


def shows_once_flag(agent: yaml.Node) -> bool:
    """Return whether the manifest starts the agent with `--once`."""
    return bool(re.search(r"--once\b", command_line(agent)))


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
