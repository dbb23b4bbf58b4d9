"""This module finds the Deployment or StatefulSet that a ScaledObject scales.

The two are often in different files, and either may leave its namespace to `kubectl -n`. If the
files do not show exactly one target, the conversion is refused, because a guess could give the
agents another team's pod.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import yaml

from scaler.config.yaml_text import plain
from scaler.failure import ErrorKind, Failure
from scaler.manifests.files import File
from scaler.manifests.objects import KedaObject, child, text_at, top_level_objects
from scaler.text import listed, printable, quoted

_TARGET_KINDS = {"deployment": "Deployment", "statefulset": "StatefulSet"}


@dataclass(frozen=True)
class KubernetesObject:
    """Any object in the files."""

    node: yaml.Node
    file: File
    kind: str
    namespace: str
    """This is empty if the manifest does not state it."""
    name: str

    @property
    def pod_spec(self) -> yaml.Node | None:
        return child(self.node, "spec", "template", "spec")

    @property
    def where(self) -> str:
        """Return the name of the object in messages, such as "a.yaml: Deployment ci/linux"."""
        return f"{self.file.label}: {self}"

    def may_be_in(self, namespace: str) -> bool:
        return not namespace or self.namespace in ("", namespace)

    def __str__(self) -> str:
        namespace = f"{self.namespace}/" if self.namespace else ""
        return printable(f"{self.kind} {namespace}{self.name}")


class ObjectIndex:
    """The objects in some files, by their kind."""

    def __init__(self, files: Sequence[File]) -> None:
        self._by_kind: dict[str, list[KubernetesObject]] = defaultdict(list)
        self._by_kind_and_name: dict[tuple[str, str], list[KubernetesObject]] = defaultdict(list)
        for file in files:
            for found in objects_in(file):
                self._by_kind[found.kind].append(found)
                self._by_kind_and_name[found.kind, found.name].append(found)

    def of_kind(self, kind: str, namespace: str) -> list[KubernetesObject]:
        return [found for found in self._by_kind[kind] if found.may_be_in(namespace)]

    def named(self, kind: str, namespace: str, name: str) -> list[KubernetesObject]:
        """Return the different versions of an object. Those with the very same namespace win."""
        same_name = self._by_kind_and_name[kind, name]
        exact = [found for found in same_name if found.namespace == namespace]
        candidates = exact or [found for found in same_name if found.may_be_in(namespace)]
        return list({repr(plain(found.node)): found for found in candidates}.values())


def objects_in(file: File) -> Iterator[KubernetesObject]:
    """Yield each document of the file or, for a Kubernetes List, each of its items."""
    for _, node in top_level_objects(file.documents):
        kind = _standard_kind(text_at(node, "kind"))
        namespace = text_at(node, "metadata", "namespace")
        yield KubernetesObject(node, file, kind, namespace, text_at(node, "metadata", "name"))


def referenced_target(reference: yaml.Node | None) -> tuple[str, str]:
    """Return the kind and the name in a reference such as `scaleTargetRef`."""
    return _standard_kind(text_at(reference, "kind") or "Deployment"), text_at(reference, "name")


def find_target(scaled_object: KedaObject, index: ObjectIndex) -> KubernetesObject:
    """Return the object that a ScaledObject scales, or raise a Failure that says why it is unknown."""
    kind, name = referenced_target(child(scaled_object.node, "spec", "scaleTargetRef"))
    if not name:
        raise Failure(
            ErrorKind.INVALID, "scaleTargetRef.name: missing; name the agents' Deployment"
        )
    if kind not in _TARGET_KINDS.values():
        raise Failure(
            ErrorKind.INVALID,
            f"scaleTargetRef.kind: is {quoted(kind)}; only a Deployment or a StatefulSet can be converted",
        )

    targets = index.named(kind, scaled_object.stated_namespace, name)
    if not targets:
        raise Failure(
            ErrorKind.INVALID,
            f"its target, the {kind} {quoted(name)} in the same namespace, is not in the files; "
            "give its file too",
        )
    if len(targets) > 1:
        labels = listed([target.file.label for target in targets])
        raise Failure(
            ErrorKind.INVALID,
            f"its target, the {kind} {quoted(name)}, is there in several versions ({labels}); "
            "give only one, or the output of kustomize build",
        )
    return targets[0]


def _standard_kind(kind: str) -> str:
    return _TARGET_KINDS.get(kind.casefold(), kind)
