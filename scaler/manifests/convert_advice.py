"""This module tells the user what a converted ScaledJob does not cover, and how to switch over.

The manifest is the easy half of a conversion. Builds are lost in the other half: when the old
Deployment is deleted under its busy agents, or when a setting that somebody relied on is gone.
"""

import shlex
from collections.abc import Iterator

import yaml

from scaler.config.keys import read_keys
from scaler.config.yaml_text import pairs
from scaler.manifests import convert_pod
from scaler.manifests.agent_name import shows_agent_name
from scaler.manifests.convert_targets import KubernetesObject, ObjectIndex, referenced_target
from scaler.manifests.convert_triggers import ConvertedScaling
from scaler.manifests.objects import KedaObject, child, text_at
from scaler.text import listed, printable

_PAUSED = "autoscaling.keda.sh/paused"
_RESTORE = "restoreToOriginalReplicaCount"
_AUTOSCALER_REFERENCE_KEYS = {
    "VerticalPodAutoscaler": "targetRef",
    "HorizontalPodAutoscaler": "scaleTargetRef",
}


def scaled_object_warnings(scaled_object: KedaObject, target: KubernetesObject) -> Iterator[str]:
    """Yield a warning for each setting of the ScaledObject that a ScaledJob does not have."""
    spec = child(scaled_object.node, "spec")
    if pairs(child(spec, "fallback")):
        yield "fallback: has no counterpart, so no Job starts while the trigger fails"
    if text_at(spec, "initialCooldownPeriod"):
        yield "initialCooldownPeriod: has no counterpart, and is left out"

    advanced_keys = [key for key in pairs(child(spec, "advanced")) if key != _RESTORE]
    if advanced_keys:
        yield f"advanced: has no counterpart, so a ScaledJob goes without {listed(advanced_keys)}"
    if text_at(spec, "advanced", _RESTORE).lower() in ("true", "yes", "on"):
        replicas = text_at(target.node, "spec", "replicas") or "1"
        ended = "every old agent" if replicas == "0" else "the other old agents"
        yield (
            f"advanced.{_RESTORE}: takes {target} back to replicas: {replicas} as soon as the "
            f"ScaledObject is deleted, which ends {ended}, busy or not; delete it only in step 5"
        )

    metadata = child(scaled_object.node, "metadata")
    is_paused = text_at(metadata, "annotations", _PAUSED).lower() == "true"
    if is_paused or text_at(metadata, "annotations", f"{_PAUSED}-replicas"):
        yield "is paused, but the ScaledJob is not: it starts agents as soon as it is applied"
    if pairs(child(metadata, "labels")) or pairs(child(metadata, "annotations")):
        yield "its labels and annotations are not copied; add those that the ScaledJob needs"


def trigger_warnings(scaling: ConvertedScaling) -> Iterator[str]:
    """Yield a warning for each trigger key that means something else in the ScaledJob."""
    all_fields = [read_keys(trigger.metadata)[0] for trigger in scaling.triggers]
    if any("agentNamePattern" in fields for fields in all_fields):
        yield (
            "agentNamePattern: must now fit the new agents and not the old ones; remove it if the "
            "agents or their hosts are named after their pods"
        )
    if not all("parent" in fields for fields in all_fields):
        yield (
            "while no agent is registered, Azure fails a build that demands more than the trigger's "
            "demands and capabilities; list in capabilities what your builds demand, such as npm"
        )


def pod_warnings(target: KubernetesObject, agent: yaml.Node) -> Iterator[str]:
    """Yield a warning for each way in which the pod may behave differently in a Job."""
    annotations = child(target.node, "spec", "template", "metadata", "annotations")
    for key, value in convert_pod.EVICTION_ANNOTATIONS.items():
        if text_at(annotations, key) not in ("", value):
            yield f'{key}: is now "{value}", because evicting an agent fails its build'

    on_host_network = text_at(target.pod_spec, "hostNetwork").lower() == "true"
    if on_host_network and not shows_agent_name(agent):
        yield (
            "hostNetwork: gives the agent its node's name, so the scaler cannot tell which Job is "
            "busy; set AZP_AGENT_NAME from the field metadata.name"
        )


def pod_notes(target: KubernetesObject, agent: yaml.Node) -> Iterator[str]:
    """Yield what has changed in the pod, and what the manifest does not show about the agent."""
    sidecar_names = [text_at(node, "name") for node in convert_pod.sidecars(target, agent)]
    if sidecar_names:
        yield (
            f"the agent is the container {listed([text_at(agent, 'name')])}, and KEDA reads the "
            f"FromEnv keys there; the others ({listed(sidecar_names)}) are now native sidecars, "
            "which need Kubernetes 1.29 or later"
        )
    if not convert_pod.shows_once_flag(agent):
        yield (
            "the image decides on --once, which the manifest does not show; with it each build gets "
            "a new pod, and without it an agent takes builds until it has idled for idleTimeoutSeconds"
        )
    if not shows_agent_name(agent):
        yield (
            "the image decides on the agent's name, which the manifest does not show; "
            "it must differ for each pod, as the default, the host name, does"
        )


def reference_notes(
    target: KubernetesObject, namespace: str, index: ObjectIndex
) -> Iterator[tuple[KubernetesObject, str]]:
    """Yield the other objects that refer to the target or to its pods, each with a note."""
    for kind, reference_key in _AUTOSCALER_REFERENCE_KEYS.items():
        for autoscaler in index.of_kind(kind, namespace):
            reference = child(autoscaler.node, "spec", reference_key)
            if referenced_target(reference) == (target.kind, target.name):
                yield autoscaler, f"refers to {target} and will not act on the Jobs; delete it too"

    for service in index.of_kind("Service", namespace):
        if service.name == text_at(target.node, "spec", "serviceName"):
            yield service, f"is the headless Service of {target}, and is no longer needed after it"
        elif _selects_pods(child(service.node, "spec", "selector"), target):
            yield service, "also selects the Jobs' pods, which come and go; check that it is needed"

    for budget in index.of_kind("PodDisruptionBudget", namespace):
        if _selects_pods(child(budget.node, "spec", "selector", "matchLabels"), target):
            message = (
                "also selects the Jobs' pods, for which Kubernetes supports only a whole number in "
                "minAvailable; change it to that, or delete it"
            )
            yield budget, message


def _selects_pods(selector: yaml.Node | None, target: KubernetesObject) -> bool:
    labels = child(target.node, "spec", "template", "metadata", "labels")
    keys = pairs(selector)
    return bool(keys) and all(text_at(labels, key) == text_at(selector, key) for key in keys)


def switch_over_steps(scaled_object: KedaObject, target: KubernetesObject, namespace: str) -> str:
    """Return the order in which the old agents can be replaced without ending a build."""
    kubectl = f"kubectl -n {shlex.quote(namespace)}" if namespace else "kubectl"
    old_scaler = shlex.quote(f"scaledobject/{scaled_object.name}")
    old_target = shlex.quote(f"{target.kind.lower()}/{target.name}")
    lines = [
        f"Deleting {target} ends the builds that its agents are running. Drain it first:",
        "  1. Apply the ScaledJob, and leave the old objects in place.",
        f"  2. Pause the ScaledObject: {kubectl} annotate --overwrite {old_scaler} {_PAUSED}=true",
        "  3. Disable the old agents in the pool's settings in Azure DevOps.",
        "  4. Wait until their builds have finished, and check that all of them are still disabled.",
        f"  5. Delete the old objects: {kubectl} delete {old_scaler} {old_target}",
    ]
    return "\n".join(printable(line) for line in lines)
