"""This module compares triggers with the chart's values.

A valid trigger still fails if the server was installed without something that the trigger requires,
or with a setting that shuts the trigger out, such as TLS. Each finding names the value to change.
For `migrate`, the module also writes the values that meet a list of requirements.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import yaml

from scaler.config.access import AZURE_HOSTS
from scaler.config.authentication import Authentication
from scaler.manifests.authentication_refs import AuthenticationRef
from scaler.manifests.findings import Finding, ParsedTrigger, skipped_template_variables
from scaler.manifests.objects import trigger_metadata
from scaler.manifests.requirements import UNKNOWN_SECRET, Must, Requirement
from scaler.manifests.template_variables import has_template_variable
from scaler.manifests.values import SECRET_NAMES, Values
from scaler.text import quoted


def check_requirement(requirement: Requirement, values: Values) -> Iterator[Finding]:
    """Yield a finding that names the value to set, unless the values meet the requirement."""
    if _is_met(requirement, values):
        return
    finding = requirement.finding
    compared_texts = (str(values.get(requirement.path)), requirement.entry)
    if any(has_template_variable(text) for text in compared_texts):
        yield skipped_template_variables(finding.where, [requirement.path])
    else:
        message = f"{finding.message}; in {values.file_label}, {_how_to_meet(requirement)}"
        yield finding._replace(message=message)


def _is_met(requirement: Requirement, values: Values) -> bool:
    path = requirement.path
    # Without the list, the server may read every Secret.
    if path == SECRET_NAMES and values.get(path) is None:
        return True
    if path == "secrets" and _has_extra_mount(requirement.entry, values):
        return True
    if requirement.must is Must.CONTAIN:
        return requirement.entry in values.entries(path)
    if requirement.must is Must.BE_SET:
        return bool(values.get(path))
    # A server that watches every namespace reads cluster-wide objects anyway.
    if path == "triggerAuthentication.clusterWide" and not values.entries("namespaces"):
        return True
    return values.is_on(path)


def _has_extra_mount(secret_name: str, values: Values) -> bool:
    """Return whether `extraVolumeMounts` brings files to the folder that the Secret would have."""
    folder = PurePosixPath("/secrets", secret_name)
    return any(
        folder.is_relative_to(mount_path) or mount_path.is_relative_to(folder)
        for mount_path in values.extra_mount_paths()
    )


def _how_to_meet(requirement: Requirement) -> str:
    if requirement.entry == UNKNOWN_SECRET:
        return f"{requirement.path} must list them"
    if requirement.must is Must.CONTAIN:
        return f"add {quoted(requirement.entry)} to {requirement.path}"
    if requirement.must is Must.BE_SET:
        return f"set {requirement.path}"
    return f"set {requirement.path}: true"


def check_trigger_against_values(
    parsed: ParsedTrigger, ref: AuthenticationRef | None, values: Values
) -> Iterator[Finding]:
    """Yield a finding for each setting of the installation that shuts the trigger out."""
    yield from _check_namespace(parsed, values)
    yield from _check_cluster_name(parsed, values)

    # KEDA reads the certificates itself, also from sources that the server does not support. TLS
    # can therefore be checked only if all that the TriggerAuthentication gives is known.
    if ref is None:
        yield from _check_tls(parsed, None, values)
    elif ref.authentication is not None and not ref.authentication.unsupported:
        yield from _check_tls(parsed, ref.authentication, values)


def _check_namespace(parsed: ParsedTrigger, values: Values) -> Iterator[Finding]:
    watches_all_namespaces = not values.entries("namespaces")
    if watches_all_namespaces:
        return
    namespace = parsed.owner.namespace
    if namespace is None:
        yield Finding.skipped(
            parsed.where,
            "the manifest states no namespace; the chart's namespaces must list the one that you use",
        )
        return
    finding = Finding.error(parsed.where, "the server does not watch this namespace")
    yield from check_requirement(
        Requirement("namespaces", Must.CONTAIN, finding, namespace), values
    )


def _check_cluster_name(parsed: ParsedTrigger, values: Values) -> Iterator[Finding]:
    clusters = parsed.trigger.source.settings.clusters
    cluster_name = str(values.get("clusterName") or "")
    if "clusters" in parsed.templated_keys or has_template_variable(cluster_name):
        return
    if clusters and cluster_name.casefold() not in clusters:
        message = f"clusters: set the chart's clusterName to one of {', '.join(clusters)}"
        yield Finding.error(parsed.where, message)


def _check_tls(
    parsed: ParsedTrigger, authentication: Authentication | None, values: Values
) -> Iterator[Finding]:
    """Yield an error if KEDA and the server would disagree about TLS."""
    metadata = trigger_metadata(parsed.node)
    has_ca_certificate = authentication is not None and authentication.gives("caCert")
    has_client_certificate = authentication is not None and authentication.gives("tlsClientCert")
    keda_uses_tls = (
        metadata.get("enableTLS", "").lower() in ("true", "t", "1")
        or "tlsCertFile" in metadata
        or has_ca_certificate
        or has_client_certificate
    )
    server_uses_tls = values.is_on("tls.enabled")

    if keda_uses_tls and not server_uses_tls:
        message = f"KEDA would call with TLS; in {values.file_label}, set tls.enabled: true"
    elif values.is_on("tls.mutual") and not has_client_certificate:
        message = "tls.mutual is on; give an authenticationRef with tlsClientCert and tlsClientKey"
    elif server_uses_tls and not keda_uses_tls:
        message = 'tls.enabled is on; give an authenticationRef with caCert, or enableTLS: "true"'
    else:
        return
    yield Finding.error(parsed.where, message)


def values_that_meet(requirements: Iterable[Requirement]) -> str:
    """Return chart values that meet the requirements as YAML, or "" if there are no requirements."""
    tree: dict[str, Any] = {}
    # Many triggers have the same requirement, and a list must get each entry only once.
    distinct = {(requirement.path, requirement.entry) for requirement in requirements}
    for path, entry in sorted(distinct):
        *parent_keys, key = path.split(".")
        parent = tree
        for parent_key in parent_keys:
            parent = parent.setdefault(parent_key, {})

        if entry:
            # Once allowedHosts is set it applies to Azure's own hosts too, so they must be listed.
            initial_entries = list(AZURE_HOSTS) if key == "allowedHosts" else []
            parent.setdefault(key, initial_entries).append(entry)
        elif key == "clientId":
            parent[key] = "CLIENT-ID"
        else:
            parent[key] = True

    # Leaving the list out would let the server read every Secret.
    if "triggerAuthentication" in tree:
        tree["triggerAuthentication"].setdefault("secretNames", [])
    return yaml.safe_dump(tree) if tree else ""


def secret_names_advice(requirements: Sequence[Requirement]) -> Iterator[str]:
    """Yield what a user must know before applying the `secretNames` of `values_that_meet`."""
    if any(requirement.entry == UNKNOWN_SECRET for requirement in requirements):
        yield (
            f"Replace {UNKNOWN_SECRET} below by the Secrets of each TriggerAuthentication that is "
            "not among the files, or delete that line if they name no Secret."
        )
    if any(requirement.path == "triggerAuthentication.enabled" for requirement in requirements):
        yield (
            "The server can read only the Secrets in secretNames. If it already serves other "
            "triggers with an authenticationRef, list their Secrets too."
        )
