"""Resolves an `authenticationRef`, which KEDA does not forward to an external scaler."""

import msgspec

from scaler.cluster import wire
from scaler.cluster.kube import AUTHENTICATIONS, CLUSTER_AUTHENTICATIONS, SECRETS, Kube
from scaler.config.access import Identity, Secret, entra_id
from scaler.config.credentials import PARAMETERS, Grant
from scaler.failure import Cause, Failure
from scaler.text import quoted

# The pod's own federated token is sent to the authority, so a manifest cannot name just any.
_AUTHORITIES = (
    "login.microsoftonline.com",
    "login.microsoftonline.us",
    "login.chinacloudapi.cn",
    "login.partner.microsoftonline.cn",
)
_USE_CONNECTION = "put the credential in the server's config file and give connectionRef"


class _SecretRef(wire.Wire, frozen=True):
    parameter: str
    name: str
    key: str


class _PodIdentity(wire.Wire, frozen=True):
    provider: str = "none"
    identity_id: str = ""
    identity_tenant_id: str = ""
    identity_authority_host: str = ""


class _Authentication(wire.Object, frozen=True):
    spec: dict[str, object] = {}


class _Secret(wire.Object, frozen=True):
    data: dict[str, bytes] = {}


async def resolve(
    kube: Kube, ref: wire.AuthenticationRef, namespace: str, keda_namespace: str
) -> Grant:
    """As in KEDA, a cluster-wide one reads its Secrets from KEDA's own namespace."""
    label = f"{ref.kind or 'TriggerAuthentication'} {quoted(ref.name)}"
    if ref.kind == "ClusterTriggerAuthentication":
        path, namespace = CLUSTER_AUTHENTICATIONS.path(None, ref.name), keda_namespace
    else:
        path = AUTHENTICATIONS.path(namespace, ref.name)
    found = await kube.get(path, _Authentication)
    if found is None:
        raise Failure(Cause.NOT_FOUND, f"{label} does not exist")
    try:
        refs = msgspec.convert(found.spec.get("secretTargetRef") or [], list[_SecretRef])
        identity = _identity(msgspec.convert(found.spec.get("podIdentity") or {}, _PodIdentity))
    except ValueError as error:
        raise Failure(Cause.UNFIT, f"{label}: {error}") from None
    parameters = {
        entry.parameter: await _secret(kube, namespace, entry, label)
        for entry in refs
        if entry.parameter in PARAMETERS
    }
    others = sorted(found.spec.keys() - {"secretTargetRef", "podIdentity"})
    if others and identity is None and parameters.keys() <= {"organizationURL"}:
        raise Failure(
            Cause.UNFIT, f"{label} uses {others[0]}, which is not supported; {_USE_CONNECTION}"
        )
    return Grant(parameters, identity)


def _identity(given: _PodIdentity) -> Identity | None:
    if given.provider in ("", "none"):
        return None
    if given.provider != "azure-workload":
        raise ValueError(
            f"the provider {quoted(given.provider)} is not supported; {_USE_CONNECTION}"
        )
    authority = given.identity_authority_host.lower().removeprefix("https://").rstrip("/")
    if authority and authority not in _AUTHORITIES:
        raise ValueError(f"identityAuthorityHost is not one of {', '.join(_AUTHORITIES)}")
    try:
        client, tenant = (
            entra_id(id_) if id_ else None for id_ in (given.identity_id, given.identity_tenant_id)
        )
    except ValueError as error:
        raise ValueError(f"identityId or identityTenantId {error}") from None
    return Identity(client, tenant, authority or None)


async def _secret(kube: Kube, namespace: str, ref: _SecretRef, label: str) -> Secret:
    secret = await kube.get(SECRETS.path(namespace, ref.name), _Secret)
    if secret is None or ref.key not in secret.data:
        what = "does not exist" if secret is None else f"has no key {quoted(ref.key)}"
        raise Failure(Cause.NOT_FOUND, f"{label}: the Secret {namespace}/{ref.name} {what}")
    return Secret(secret.data[ref.key].decode("utf-8-sig", "replace"))
