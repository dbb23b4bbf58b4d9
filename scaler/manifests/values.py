"""This module reads the Helm chart's values, which say how the scaler is installed.

Whether a trigger works depends on the installation, for example on the namespaces that the server
watches. Only the names and the structure of the values are validated here. The value `config` holds
the server's config file, and is parsed in full.
"""

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from scaler.config.fields import nearest
from scaler.config.file import Config, InvalidConfig, parse_config
from scaler.config.yaml_text import Tree
from scaler.text import printable

TOP_LEVEL_KEYS = [
    "global",
    "image",
    "imagePullSecrets",
    "commonLabels",
    "serviceAccount",
    "replicaCount",
    "namespaces",
    "clusterName",
    "allowJobDeletion",
    "refreshSeconds",
    "maxStaleSeconds",
    "logLevel",
    "config",
    "secrets",
    "extraVolumes",
    "extraVolumeMounts",
    "triggerAuthentication",
    "workloadIdentity",
    "keda",
    "tls",
    "networkPolicy",
    "statusFrom",
    "monitoring",
    "resources",
    "env",
    "envFrom",
    "podAnnotations",
    "podLabels",
    "priorityClassName",
    "nodeSelector",
    "tolerations",
    "affinity",
    "podSecurityContext",
]
CHART_KEYS = {
    "": TOP_LEVEL_KEYS,
    "image": ["repository", "tag", "digest", "pullPolicy"],
    "serviceAccount": ["name"],
    "triggerAuthentication": ["enabled", "clusterWide", "secretNames"],
    "workloadIdentity": ["enabled", "clientId", "tenantId"],
    "keda": ["namespace", "podLabels"],
    "tls": ["enabled", "secretName", "mutual", "certManager"],
    "tls.certManager": ["enabled", "clientDuration", "issuerRef"],
    "tls.certManager.issuerRef": ["name", "kind", "group"],
    "networkPolicy": ["enabled", "httpFrom"],
    "monitoring": [
        "serviceMonitor",
        "alerts",
        "labels",
        "buildWaitSeconds",
        "backlogSeconds",
        "dashboard",
    ],
}
"""The allowed keys, by the path of their parent. A test compares them with the chart's schema."""

SECRET_NAMES = "triggerAuthentication.secretNames"  # noqa: S105

_LIST_VALUES = (
    "namespaces",
    "secrets",
    "statusFrom",
    "extraVolumes",
    "extraVolumeMounts",
    "envFrom",
    SECRET_NAMES,
)
_YAML_WORDS_FOR_TRUE = ("true", "yes", "on", "y")


class Values:
    """The chart's values from one file. A value that is not set is off or empty, as in the chart."""

    def __init__(self, tree: Tree, file_label: str) -> None:
        self._tree = tree
        self.file_label = file_label

    def get(self, path: str) -> Tree:
        """Return the value at a path such as "tls.enabled", or None if the value is not set."""
        value = self._tree
        for key in path.split("."):
            if not isinstance(value, dict):
                return None
            value = value.get(key)
        return value

    def is_on(self, path: str) -> bool:
        return str(self.get(path)).lower() in _YAML_WORDS_FOR_TRUE

    def entries(self, path: str) -> list[str]:
        """Return the entries of the list at a path, or no entries if the value is not a list."""
        value = self.get(path)
        if not isinstance(value, list):
            return []
        return [str(entry) for entry in value]

    def extra_mount_paths(self) -> list[PurePosixPath]:
        mounts = self.get("extraVolumeMounts") or []
        return [
            PurePosixPath(str(mount["mountPath"]))
            for mount in mounts
            if isinstance(mount, dict) and "mountPath" in mount
        ]


class Installation(NamedTuple):
    """What the files say about the server. A part is None if it is not among the files."""

    config: Config | None = None
    values: Values | None = None


def read_values(tree: Tree, file_label: str) -> Installation:
    """Return the installation that some values describe. Raise InvalidConfig if they have mistakes."""
    problems = list(_structure_problems(tree, path=""))
    if problems:
        raise InvalidConfig(problems)

    values = Values(tree, file_label)
    config_tree = values.get("config")
    config = None if config_tree is None else parse_config(config_tree)
    return Installation(config, values)


def _structure_problems(tree: Tree, path: str) -> Iterator[str]:
    """Yield the unknown keys and the values of a wrong type, at `path` and below."""
    if path not in CHART_KEYS or tree is None:
        return
    allowed_keys = CHART_KEYS[path]
    if not isinstance(tree, Mapping):
        yield f"{path}: must be a mapping, with keys such as {allowed_keys[0]}"
        return

    for key, value in tree.items():
        key_path = f"{path}.{key}".lstrip(".")
        if key not in allowed_keys:
            suggestion = nearest(key, allowed_keys)
            hint = f"; did you mean {suggestion}?" if suggestion else ""
            yield f"{printable(key_path)}: the chart has no such value{hint}"
        elif key_path in _LIST_VALUES and not isinstance(value, list | None):
            yield f"{key_path}: must be a list"
        yield from _structure_problems(value, key_path)
