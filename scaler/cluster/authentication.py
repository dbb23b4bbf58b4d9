"""Resolves an `authenticationRef`, which KEDA does not forward to an external scaler."""

from scaler.cluster import wire
from scaler.cluster.kube import AUTHENTICATIONS, CLUSTER_AUTHENTICATIONS, CONFIG_MAPS, SECRETS, Kube
from scaler.config.access import Secret
from scaler.config.authentication import CLUSTER_WIDE, ValueRef, read_authentication
from scaler.config.credentials import PARAMETERS, Grant
from scaler.failure import ErrorKind, Failure
from scaler.text import quoted


class _Authentication(wire.Object, frozen=True):
    spec: dict[str, object] = {}


class _Secret(wire.Object, frozen=True):
    data: dict[str, bytes] = {}


class _ConfigMap(wire.Object, frozen=True):
    data: dict[str, str] = {}


async def resolve(
    kube: Kube, ref: wire.AuthenticationRef, namespace: str, keda_namespace: str
) -> Grant:
    """As in KEDA, a cluster-wide one reads its values from KEDA's own namespace."""
    label = f"{ref.kind or 'TriggerAuthentication'} {quoted(ref.name)}"
    if ref.kind == CLUSTER_WIDE:
        path, namespace = CLUSTER_AUTHENTICATIONS.path(None, ref.name), keda_namespace
    else:
        path = AUTHENTICATIONS.path(namespace, ref.name)
    found = await kube.get(path, _Authentication)
    if found is None:
        raise Failure(ErrorKind.NOT_FOUND, f"{label} does not exist")
    try:
        given = read_authentication(found.spec)
    except ValueError as error:
        raise Failure(ErrorKind.UNFIT, f"{label}: {error}") from None
    parameters = {}
    gap = Failure(ErrorKind.UNFIT, f"{label} {given.unsupported}") if given.unsupported else None
    for name in PARAMETERS:
        try:
            if name in given.in_secrets:
                parameters[name] = await _from_secret(kube, namespace, given.in_secrets[name])
            elif name in given.in_config_maps:
                parameters[name] = await _from_config_map(
                    kube, namespace, given.in_config_maps[name]
                )
        except Failure as failure:
            if failure.kind.is_transient:
                raise
            gap = Failure(failure.kind, f"{label}: {failure.message}")
    return Grant(parameters, given.identity, gap)


async def _from_secret(kube: Kube, namespace: str, ref: ValueRef) -> Secret:
    found = await kube.get(SECRETS.path(namespace, ref.name), _Secret)
    if found is None or ref.key not in found.data:
        raise _missing(f"Secret {namespace}/{ref.name}", ref.key if found else None)
    return Secret(found.data[ref.key].decode("utf-8-sig", "replace"))


async def _from_config_map(kube: Kube, namespace: str, ref: ValueRef) -> Secret:
    found = await kube.get(CONFIG_MAPS.path(namespace, ref.name), _ConfigMap)
    if found is None or ref.key not in found.data:
        raise _missing(f"ConfigMap {namespace}/{ref.name}", ref.key if found else None)
    return Secret(found.data[ref.key])


def _missing(holder: str, key: str | None) -> Failure:
    what = "does not exist" if key is None else f"has no key {quoted(key)}"
    return Failure(ErrorKind.NOT_FOUND, f"the {holder} {what}")
