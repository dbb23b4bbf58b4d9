"""Finds ScaledJobs and ScaledObjects in YAML, for `check` and `migrate`."""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from scaler.config import yaml_text
from scaler.config.yaml_text import YamlError, pairs
from scaler.text import printable

BUILT_IN = ("azure-pipelines", "azure-servicebus")
STDIN = "-"
SCALER_ADDRESS = re.compile(r"(dns:///)?([\w.-]+|\[[0-9A-Fa-f:]+\]):[0-9]{1,5}", re.ASCII)


def read_file(name: str) -> bytes:
    try:
        if name == STDIN:
            return sys.stdin.buffer.read(yaml_text.MAX_BYTES + 1)
        with Path(name).open("rb") as file:
            return file.read(yaml_text.MAX_BYTES + 1)
    except OSError as error:
        raise YamlError(f"cannot be read: {error.strerror}") from None


def child(node: yaml.Node | None, *path: str) -> yaml.Node | None:
    for key in path:
        node = pairs(node).get(key, (None, None))[1]
    return node


def text_at(node: yaml.Node | None, *path: str) -> str:
    found = child(node, *path)
    return (yaml_text.plain(found) or "") if isinstance(found, yaml.ScalarNode) else ""


def items_at(node: yaml.Node | None, *path: str) -> list[yaml.Node]:
    found = child(node, *path)
    return found.value if isinstance(found, yaml.SequenceNode) else []


@dataclass(frozen=True)
class Scaled:
    """A ScaledJob or a ScaledObject."""

    node: yaml.Node
    kind: str
    namespace: str | None
    name: str

    @property
    def is_job(self) -> bool:
        return self.kind == "ScaledJob"

    @property
    def triggers(self) -> list[yaml.Node]:
        return items_at(self.node, "spec", "triggers")

    @property
    def rollout(self) -> str:
        """KEDA prefers the deprecated field."""
        return text_at(self.node, "spec", "rolloutStrategy") or text_at(
            self.node, "spec", "rollout", "strategy"
        )

    def __str__(self) -> str:
        return printable(f"{self.kind} {f'{self.namespace}/' if self.namespace else ''}{self.name}")


def scaled_objects(documents: Iterable[yaml.Node]) -> Iterator[Scaled]:
    for document in documents:
        listed = text_at(document, "kind").endswith("List")
        for node in items_at(document, "items") if listed else [document]:
            if (kind := text_at(node, "kind")) in ("ScaledJob", "ScaledObject"):
                yaml_text.plain(
                    node
                )  # Refuses what is too large or malformed, before anything is used.
                namespace = text_at(node, "metadata", "namespace") or None
                yield Scaled(node, kind, namespace, text_at(node, "metadata", "name"))


def trigger_metadata(trigger: yaml.Node) -> dict[str, str]:
    node = child(trigger, "metadata")
    return {key: text_at(node, key) for key in pairs(node)}
