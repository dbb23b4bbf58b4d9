"""This module finds the container that a check is about, and reads its settings.

A ScaledJob holds its own pod. A ScaledObject only names a Deployment or a StatefulSet, which may be
in another file or not among the files at all.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import yaml

from scaler.config.yaml_nodes import YamlError
from scaler.config.yaml_text import plain
from scaler.manifests.files import File
from scaler.manifests.objects import (
    KedaObject,
    child,
    env_source_container,
    items_at,
    text_at,
    top_level_objects,
)

Workloads: TypeAlias = Mapping[tuple[str, str], list[yaml.Node]]
"""Deployments and StatefulSets, by their lower-case kind and their name."""


def main_container(scaled_job: KedaObject) -> yaml.Node | None:
    """Return the container that runs the agent or the worker, or None if the pod shows none."""
    name = scaled_job.env_source_name
    if not name:
        for container in items_at(scaled_job.pod_spec, "containers"):
            if any(variable.startswith("AZP_") for variable in stated_values(container)):
                return container
    return env_source_container(scaled_job.pod_spec, name)


def stated_values(container: yaml.Node | None) -> dict[str, str]:
    """Return the container's environment variables. A value from a Secret or the like is ""."""
    variables = items_at(container, "env")
    return {text_at(variable, "name"): text_at(variable, "value") for variable in variables}


def command_line(container: yaml.Node) -> str:
    """Return the container's command and arguments as one text, or "" if the image decides."""
    words = items_at(container, "command") + items_at(container, "args")
    return " ".join(text_at(word) for word in words)


def find_workloads(files: Sequence[File]) -> Workloads:
    workloads = defaultdict(list)
    for file in files:
        for _, node in top_level_objects(file.documents):
            kind = text_at(node, "kind").lower()
            if kind not in ("deployment", "statefulset"):
                continue
            try:
                plain(node)
            except YamlError:
                # A template, or a workload with a mistake, shows nothing that can be relied on.
                continue
            workloads[kind, text_at(node, "metadata", "name")].append(node)
    return dict(workloads)


def pod_spec_of(scaled: KedaObject, workloads: Workloads) -> yaml.Node | None:
    """Return the spec of the pods that the object scales, or None if the files leave any doubt."""
    if scaled.is_scaled_job:
        return scaled.pod_spec

    target = child(scaled.node, "spec", "scaleTargetRef")
    kind = text_at(target, "kind").lower() or "deployment"
    candidates = [
        node
        for node in workloads.get((kind, text_at(target, "name")), [])
        if not scaled.stated_namespace
        or text_at(node, "metadata", "namespace") in ("", scaled.stated_namespace)
    ]
    if len(candidates) != 1:
        return None
    return child(candidates[0], "spec", "template", "spec")
