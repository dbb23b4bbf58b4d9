"""This module finds KEDA's objects in YAML documents, and tells which scaler a trigger is for.

The objects stay YAML nodes, because `migrate` needs the position of each value in the text. The
functions `child`, `text_at` and `items_at` read such nodes, and accept a missing key or a value of
the wrong type, because a manifest may hold any mistake.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import yaml

from scaler.config import authentication, yaml_text
from scaler.config.fields import nearest
from scaler.config.keys import LABEL, SOURCE_KEYS, read_keys
from scaler.config.yaml_text import pairs
from scaler.manifests.template_variables import has_template_variable
from scaler.text import printable, quoted

SCALER_NAME = "keda-azure-scaler"
SCALED_KINDS = ("ScaledJob", "ScaledObject")
SCALER_ADDRESS = re.compile(r"(dns:///)?([\w.-]+|\[[0-9A-Fa-f:]+\]):[0-9]{1,5}", re.ASCII)

_BUILT_IN_TYPES = ("azure-pipelines", "azure-servicebus")
_EXTERNAL_TYPES = ("external", "external-push")
_CHECKED_KINDS = (*SCALED_KINDS, *authentication.KINDS)
_IGNORED_KEDA_KINDS = ("CloudEventSource", "ClusterCloudEventSource", "HTTPScaledObject")
_CORE_KUBERNETES_KINDS = (
    "ConfigMap",
    "Secret",
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "CronJob",
    "Pod",
)

Location: TypeAlias = tuple[str | int, ...]
"""The index of a document in its file, then the keys and list indexes that lead to a value.

For example, `(0, "spec", "triggers", 1)` is the second trigger in the first document.
"""


def child(node: yaml.Node | None, *path: str) -> yaml.Node | None:
    """Return the node that the keys of `path` lead to, or None if a key is missing."""
    for key in path:
        entries = pairs(node)
        if key not in entries:
            return None
        _, node = entries[key]
    return node


def text_at(node: yaml.Node | None, *path: str) -> str:
    """Return the scalar at `path`, or "" if the value is missing, null or not a scalar."""
    value = child(node, *path)
    if not isinstance(value, yaml.ScalarNode):
        return ""
    return yaml_text.plain(value) or ""


def items_at(node: yaml.Node | None, *path: str) -> list[yaml.Node]:
    """Return the items of the list at `path`, or no items if the value is missing or not a list."""
    value = child(node, *path)
    return value.value if isinstance(value, yaml.SequenceNode) else []


def is_null(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")


@dataclass(frozen=True)
class KedaObject:
    """A KEDA object in a manifest. Most properties apply only to a ScaledJob or a ScaledObject."""

    node: yaml.Node
    file_label: str
    location: Location
    kind: str
    stated_namespace: str
    """This is `metadata.namespace` as written, so it may be empty or hold a template variable."""
    name: str
    target_pod_spec: yaml.Node | None = None
    """For a ScaledObject, this is the spec of its target's pods, if that is known for certain."""

    @property
    def namespace(self) -> str | None:
        """Return the namespace, or None if it is chosen only when the manifest is applied."""
        if not self.stated_namespace or has_template_variable(self.stated_namespace):
            return None
        return self.stated_namespace

    @property
    def is_scaled_job(self) -> bool:
        return self.kind == "ScaledJob"

    @property
    def triggers(self) -> list[yaml.Node]:
        return items_at(self.node, "spec", "triggers")

    @property
    def rollout_strategy(self) -> str:
        """Return the rollout strategy. As in KEDA, the deprecated field wins if both are set."""
        deprecated = text_at(self.node, "spec", "rolloutStrategy")
        return deprecated or text_at(self.node, "spec", "rollout", "strategy")

    @property
    def strategy(self) -> str:
        """Return the scaling strategy, or "" if none is set."""
        return text_at(self.node, "spec", "scalingStrategy", "strategy")

    @property
    def has_minimum(self) -> bool:
        """Return whether `minReplicaCount` is above 0, or is a template variable that may be."""
        return text_at(self.node, "spec", "minReplicaCount") not in ("", "0")

    @property
    def pod_spec(self) -> yaml.Node | None:
        """Return the spec of the pods that the object scales, or None if it is not known."""
        if not self.is_scaled_job:
            return self.target_pod_spec
        return child(self.node, "spec", "jobTargetRef", "template", "spec")

    @property
    def env_source_name(self) -> str:
        """Return `envSourceContainerName`, which the two kinds keep in different places."""
        if self.is_scaled_job:
            return text_at(self.node, "spec", "envSourceContainerName")
        return text_at(self.node, "spec", "scaleTargetRef", "envSourceContainerName")

    @property
    def environment(self) -> dict[str, str] | None:
        """Return the environment variables from which KEDA resolves the `FromEnv` keys.

        A variable's value is "" unless the manifest states it. Return None if the manifest does not
        show which variables exist, because it has no such container or uses `envFrom`.
        """
        container = env_source_container(self.pod_spec, self.env_source_name)
        if container is None or child(container, "envFrom"):
            return None
        variables = items_at(container, "env")
        return {text_at(variable, "name"): text_at(variable, "value") for variable in variables}

    @property
    def where(self) -> str:
        """Return the name of the object in findings, such as "a.yaml: ScaledJob ci/linux"."""
        return f"{self.file_label}: {self}"

    def where_trigger(self, index: int) -> str:
        """Return the name of one of the object's triggers in findings."""
        return f"{self.where}: triggers[{index}]"

    def __str__(self) -> str:
        namespace = f"{self.stated_namespace}/" if self.stated_namespace else ""
        return printable(f"{self.kind} {namespace}{self.name}".strip())


def env_source_container(pod_spec: yaml.Node | None, name: str) -> yaml.Node | None:
    """Return the container with the name from `envSourceContainerName`, or else the first one."""
    for container in items_at(pod_spec, "containers"):
        if name in ("", text_at(container, "name")):
            return container
    return None


def keda_objects(documents: Sequence[yaml.Node], file_label: str) -> Iterator[KedaObject]:
    """Yield the KEDA objects among the documents, including those whose kind is misspelt.

    Raise YamlError if such an object is malformed.
    """
    for location, node in top_level_objects(documents):
        kind = text_at(node, "kind")
        is_unknown_keda_kind = _has_keda_api_version(node) and kind not in _IGNORED_KEDA_KINDS
        if not nearest(kind, _CHECKED_KINDS) and not is_unknown_keda_kind:
            continue
        # Reading the whole object raises any YamlError here, and not in the middle of a check.
        yaml_text.plain(node)
        namespace = text_at(node, "metadata", "namespace")
        name = text_at(node, "metadata", "name")
        yield KedaObject(node, file_label, location, kind, namespace, name)


def top_level_objects(documents: Sequence[yaml.Node]) -> Iterator[tuple[Location, yaml.Node]]:
    """Yield each document or, for a Kubernetes List, each of its items."""
    for document_index, document in enumerate(documents):
        if text_at(document, "kind").endswith("List"):
            for item_index, item in enumerate(items_at(document, "items")):
                yield (document_index, "items", item_index), item
        else:
            yield (document_index,), document


def _has_keda_api_version(node: yaml.Node) -> bool:
    return text_at(node, "apiVersion").startswith("keda.")


def is_core_kubernetes_object(document: yaml.Node) -> bool:
    """Return whether the document is a common object of Kubernetes itself, such as a ConfigMap."""
    if _has_keda_api_version(document):
        return False
    return text_at(document, "kind") in _CORE_KUBERNETES_KINDS


def misspellings(keda_object: KedaObject) -> Iterator[str]:
    """Yield the mistakes in `kind` and `type` that would hide a trigger from `check` and `migrate`."""
    kind = keda_object.kind
    if not kind:
        yield "the object has no kind"
    elif kind not in _CHECKED_KINDS:
        suggestion = nearest(kind, _CHECKED_KINDS) or " or ".join(SCALED_KINDS)
        yield f"kind: KEDA has no {quoted(kind)}; did you mean {suggestion}?"

    for index, trigger in enumerate(keda_object.triggers):
        trigger_type = text_at(trigger, "type")
        if not trigger_type:
            yield f"triggers[{index}]: type: missing"
            continue
        similar_type = nearest(trigger_type, _BUILT_IN_TYPES + _EXTERNAL_TYPES)
        if similar_type not in (None, trigger_type):
            yield (
                f"triggers[{index}]: type: KEDA has no {quoted(trigger_type)}; "
                f"did you mean {similar_type}?"
            )


def trigger_metadata(trigger: yaml.Node) -> dict[str, str]:
    metadata = child(trigger, "metadata")
    return {key: text_at(metadata, key) for key in pairs(metadata)}


def is_built_in(trigger: yaml.Node) -> bool:
    """Return whether the trigger uses KEDA's own scaler for Azure Pipelines or Service Bus."""
    return text_at(trigger, "type") in _BUILT_IN_TYPES


def is_for_this_scaler(trigger: yaml.Node) -> bool:
    """Return whether the trigger is an external trigger that is meant for this scaler."""
    is_external = text_at(trigger, "type") in _EXTERNAL_TYPES
    return is_external and metadata_identifies_this_scaler(trigger_metadata(trigger))


def metadata_identifies_this_scaler(metadata: Mapping[str, str]) -> bool:
    """Return whether an external trigger's metadata sets it apart from other vendors' triggers."""
    fields, unknown_keys = read_keys(metadata)
    if SCALER_NAME in fields.values.get("scalerAddress", "") or LABEL in fields:
        return True
    if any(key in fields for key in SOURCE_KEYS):
        return True
    # Other vendors' scalers have a queueName too, but beside keys that this scaler does not know.
    names_a_queue = "queueName" in fields or "topicName" in fields
    return names_a_queue and not unknown_keys
