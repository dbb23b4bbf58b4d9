"""This module finds the TriggerAuthentication that a trigger's `authenticationRef` names.

A repository may hold several objects with that name, for example one in each Kustomize overlay.
The object that is closest to the trigger's own file is the one that the trigger will be applied
with. If the files leave any doubt, the TriggerAuthentication counts as unknown.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from scaler.config.authentication import CLUSTER_WIDE, KINDS, Authentication, read_authentication
from scaler.config.yaml_text import Tree, plain
from scaler.manifests.files import File
from scaler.manifests.findings import ParsedTrigger
from scaler.manifests.objects import KedaObject, child, text_at
from scaler.manifests.template_variables import has_template_variable
from scaler.text import quoted


class AuthenticationRef(NamedTuple):
    """A trigger's `authenticationRef`, and what the files show about the object that it names.

    If both `authentication` and `refusal` are None, the files do not show what the object holds.
    """

    label: str
    """This names the object in messages, as in `TriggerAuthentication "azure"`."""
    cluster_wide: bool
    authentication: Authentication | None = None
    refusal: str | None = None
    """This says why the server would refuse to use the object."""


def authentications_by_name(files: Sequence[File]) -> dict[str, list[KedaObject]]:
    """Return the TriggerAuthentications and ClusterTriggerAuthentications in the files."""
    objects_by_name = defaultdict(list)
    for file in files:
        for keda_object in file.objects:
            if keda_object.kind in KINDS:
                objects_by_name[keda_object.name].append(keda_object)
    return dict(objects_by_name)


def resolve_authentication_ref(
    parsed: ParsedTrigger, authentications: Mapping[str, list[KedaObject]]
) -> AuthenticationRef | None:
    """Look up the trigger's `authenticationRef`. Return None if the trigger has none."""
    node = child(parsed.node, "authenticationRef")
    if node is None:
        return None
    kind = text_at(node, "kind") or "TriggerAuthentication"
    name = text_at(node, "name")
    unknown = AuthenticationRef(f"{kind} {quoted(name)}", cluster_wide=kind == CLUSTER_WIDE)

    candidates = _closest_candidates(parsed.owner, kind, authentications.get(name, []))
    readings = [_with_content(unknown, candidate) for candidate in candidates]
    if readings and all(reading == readings[0] for reading in readings):
        return readings[0]
    return unknown


def _closest_candidates(
    owner: KedaObject, kind: str, same_name: Sequence[KedaObject]
) -> list[KedaObject]:
    """Return the objects that the ScaledJob or ScaledObject is most likely to be applied with."""
    namespace = None if kind == CLUSTER_WIDE else owner.namespace

    def is_possible(candidate: KedaObject) -> bool:
        may_share_namespace = namespace is None or candidate.namespace in (None, namespace)
        return candidate.kind == kind and may_share_namespace

    def closeness(candidate: KedaObject) -> tuple[bool, int, bool]:
        """Rank first by the namespace, then by the shared folders, and then by the file."""
        owner_folders = set(Path(owner.file_label).parents)
        candidate_folders = set(Path(candidate.file_label).parents)
        return (
            candidate.namespace == namespace,
            len(owner_folders & candidate_folders),
            candidate.file_label == owner.file_label,
        )

    candidates = [candidate for candidate in same_name if is_possible(candidate)]
    best = max(map(closeness, candidates), default=None)
    return [candidate for candidate in candidates if closeness(candidate) == best]


def _with_content(ref: AuthenticationRef, keda_object: KedaObject) -> AuthenticationRef:
    """Return the reference together with what the server would make of the object."""
    spec_node = child(keda_object.node, "spec")
    spec = _without_empty_values(plain(spec_node) if spec_node else None)

    if isinstance(spec.get("podIdentity"), dict):
        identity = _without_empty_values(spec["podIdentity"])
        templated_keys = [key for key in identity if has_template_variable(str(identity[key]))]
        for key in templated_keys:
            # No check depends on the value of an ID, but the checks do depend on the other keys.
            if not key.endswith("Id"):
                return ref
            identity[key] = "unknown"
        spec["podIdentity"] = identity

    try:
        return ref._replace(authentication=read_authentication(spec))
    except ValueError as error:
        return ref._replace(refusal=str(error))


def _without_empty_values(tree: Tree) -> dict[str, Tree]:
    if not isinstance(tree, dict):
        return {}
    return {key: value for key, value in tree.items() if value}
