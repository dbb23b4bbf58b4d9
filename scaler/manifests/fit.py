"""Whether the chart's values fit a trigger, and which values some triggers need."""

from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from scaler.config.access import AZURE_HOSTS
from scaler.config.authentication import Authentication
from scaler.manifests.blanks import has_blank
from scaler.manifests.findings import Checked, Finding, skipped
from scaler.manifests.needs import Need, Reference
from scaler.manifests.objects import trigger_metadata
from scaler.manifests.values import Values
from scaler.text import quoted


def unmet(need: Need, values: Values) -> Finding | None:
    """It names the value to set."""
    given = values.get(need.value)
    if need.entry is None:
        # A server that watches every namespace reads cluster-wide objects anyway.
        is_implied = need.value.endswith("clusterWide") and not values.entries("namespaces")
        is_met, remedy = is_implied or values.is_on(need.value), f"set {need.value}: true"
    elif need.entry:
        is_met = need.entry in values.entries(need.value)
        remedy = f"add {quoted(need.entry)} to {need.value}"
    else:
        is_met, remedy = bool(given), f"set {need.value}"
    if is_met:
        return None
    if has_blank(str(given)):
        return skipped(need.finding.where, f"{need.value}: a value to be filled in is not judged")
    return need.finding._replace(message=f"{need.finding.message}; in {values.file}, {remedy}")


def misfits(checked: Checked, ref: Reference | None, values: Values) -> Iterator[Finding]:
    """Where values that are set shut the trigger out."""
    where, namespace = checked.where, checked.scaled.namespace
    if values.entries("namespaces"):
        if namespace is None:
            yield skipped(where, "it states no namespace; the chart's namespaces must list its own")
        elif found := unmet(
            Need("namespaces", namespace, Finding(where, "its namespace is not watched")), values
        ):
            yield found
    clusters, name = checked.trigger.source.settings.clusters, str(values.get("clusterName") or "")
    is_known = "clusters" not in checked.unjudged and not has_blank(name)
    if clusters and is_known and name.casefold() not in clusters:
        yield Finding(
            where, f"clusters: set the chart's clusterName to one of {', '.join(clusters)}"
        )
    if ref is None or ref.found is not None:
        yield from _of_tls(checked, ref.found if ref else None, values)


def _of_tls(checked: Checked, found: object, values: Values) -> Iterator[Finding]:
    def gives(parameter: str) -> bool:
        return isinstance(found, Authentication) and found.gives(parameter)

    # KEDA reads the certificates itself, also from sources that the server does not know.
    if isinstance(found, str) or (isinstance(found, Authentication) and found.unsupported):
        return
    metadata = trigger_metadata(checked.node)
    is_asked = metadata.get("enableTLS", "").lower() in ("true", "t", "1")
    uses_tls = is_asked or "tlsCertFile" in metadata or gives("caCert") or gives("tlsClientCert")
    if uses_tls and not values.is_on("tls.enabled"):
        why = f"KEDA would call with TLS; in {values.file}, set tls.enabled: true"
    elif values.is_on("tls.mutual") and not gives("tlsClientCert"):
        why = "tls.mutual is on; give an authenticationRef with tlsClientCert and tlsClientKey"
    elif values.is_on("tls.enabled") and not uses_tls:
        why = 'tls.enabled is on; give an authenticationRef with caCert, or enableTLS: "true"'
    else:
        return
    yield Finding(checked.where, why)


def as_values(needs: Iterable[Need]) -> str:
    """The values that meet them, as YAML."""
    tree: dict[str, Any] = {}
    for value, entry in sorted({(need.value, need.entry or "") for need in needs}):
        *parents, key = value.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        if entry:
            # Once there is a list of hosts, it holds for Azure's own too.
            node.setdefault(key, [*AZURE_HOSTS] if key == "allowedHosts" else []).append(entry)
        else:
            node[key] = "CLIENT-ID" if key == "clientId" else True
    return yaml.safe_dump(tree) if tree else ""
