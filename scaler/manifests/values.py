"""The chart's values and the config file, as far as manifests depend on them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from scaler.config.fields import nearest
from scaler.config.file import Config, InvalidConfig, parse_config
from scaler.config.yaml_text import Tree
from scaler.text import printable

_TOP = """global image imagePullSecrets replicaCount namespaces clusterName allowJobDeletion
refreshSeconds maxStaleSeconds logLevel config secrets triggerAuthentication workloadIdentity keda tls
networkPolicy statusFrom monitoring resources env podAnnotations podLabels priorityClassName nodeSelector
tolerations affinity podSecurityContext"""
CHART_KEYS = {
    "": _TOP.split(),
    "image": ["repository", "tag", "pullPolicy"],
    "triggerAuthentication": ["enabled", "clusterWide"],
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
"""By the path of their parent, as in the chart's schema."""

_TRUE = ("true", "yes", "on", "y")


class Values:
    """A value that is not set is off or empty, as in the chart."""

    def __init__(self, tree: Tree, file: str) -> None:
        self._tree = tree
        self.file = file

    def get(self, path: str) -> Tree:
        found = self._tree
        for key in path.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def is_on(self, path: str) -> bool:
        return str(self.get(path)).lower() in _TRUE

    def entries(self, path: str) -> list[str]:
        found = self.get(path)
        return list(map(str, found)) if isinstance(found, list) else []


class Installation(NamedTuple):
    """What is known of the server. Either part may not be among the files."""

    config: Config | None = None
    values: Values | None = None


def read_values(tree: Tree, file: str) -> Installation:
    values = Values(tree, file)
    if problems := list(_mistakes(tree, "")):
        raise InvalidConfig(problems)
    given = values.get("config")
    return Installation(None if given is None else parse_config(given), values)


def _mistakes(tree: Tree, path: str) -> Iterator[str]:
    if path not in CHART_KEYS or tree is None:
        return
    if not isinstance(tree, Mapping):
        yield f"{path}: must be a mapping, with keys such as {CHART_KEYS[path][0]}"
        return
    for key, value in tree.items():
        whole = f"{path}.{key}".lstrip(".")
        if key not in CHART_KEYS[path]:
            meant = nearest(key, CHART_KEYS[path])
            hint = f"; did you mean {meant}?" if meant else ""
            yield f"{printable(whole)}: the chart has no such value{hint}"
        elif whole in ("namespaces", "secrets", "statusFrom") and not isinstance(
            value, list | None
        ):
            yield f"{whole}: must be a list"
        yield from _mistakes(value, whole)
