"""Reads the credentials that a trigger's `authenticationRef` points to.

KEDA resolves a TriggerAuthentication for its built-in triggers, but does not forward the values to
an external scaler. So the scaler itself reads the TriggerAuthentication, and then the Secrets and
ConfigMaps that it names.
"""

from http import HTTPStatus

from scaler.cluster import wire
from scaler.cluster.kube import (
    AUTHENTICATIONS,
    CLUSTER_AUTHENTICATIONS,
    CONFIG_MAPS,
    SECRETS,
    KubeClient,
    KubeError,
)
from scaler.config.access import Secret
from scaler.config.authentication import CLUSTER_WIDE, ValueRef, read_authentication
from scaler.config.credentials import PARAMETERS, AuthenticationValues
from scaler.failure import ErrorKind, Failure
from scaler.text import quoted


class _TriggerAuthentication(wire.Object, frozen=True):
    spec: dict[str, object] = {}


class _Secret(wire.Object, frozen=True):
    data: dict[str, bytes] = {}


async def resolve(
    kube: KubeClient, ref: wire.AuthenticationRef, namespace: str, keda_namespace: str
) -> AuthenticationValues:
    """Return the credentials that the TriggerAuthentication provides.

    Raise a Failure if the TriggerAuthentication does not exist or cannot be used at all, or if the
    API server is unavailable. A single value that cannot be read is only noted in the result,
    because the trigger may not need that value.
    """
    display_name = f"{ref.kind or 'TriggerAuthentication'} {quoted(ref.name)}"
    if ref.kind == CLUSTER_WIDE:
        path = CLUSTER_AUTHENTICATIONS.path(None, ref.name)
        # As in KEDA, a ClusterTriggerAuthentication takes its values from KEDA's own namespace.
        values_namespace = keda_namespace
    else:
        path = AUTHENTICATIONS.path(namespace, ref.name)
        values_namespace = namespace

    manifest = await kube.get(path, _TriggerAuthentication)
    if manifest is None:
        raise Failure(ErrorKind.NOT_FOUND, f"{display_name} does not exist")
    try:
        authentication = read_authentication(manifest.spec)
    except ValueError as error:
        raise Failure(ErrorKind.MISCONFIGURED, f"{display_name}: {error}") from None

    parameters = {}
    failures = []
    unreadable = {}
    for name in PARAMETERS:
        secret_ref = authentication.in_secrets.get(name)
        config_map_ref = authentication.in_config_maps.get(name)
        try:
            if secret_ref:
                parameters[name] = await _read_secret(kube, values_namespace, secret_ref)
            elif config_map_ref:
                parameters[name] = await _read_config_map(kube, values_namespace, config_map_ref)
        except Failure as failure:
            if failure.kind.is_transient:
                raise
            failures.append(failure)
            unreadable[name] = failure.message

    problem = None
    if failures:
        # It is not known here which value the trigger needs, so each distinct failure is named.
        messages = dict.fromkeys(failure.message for failure in failures)
        problem = Failure(failures[-1].kind, f"{display_name}: {'. Also, '.join(messages)}")
    elif authentication.unsupported:
        problem = Failure(ErrorKind.MISCONFIGURED, f"{display_name} {authentication.unsupported}")
    return AuthenticationValues(parameters, authentication.identity, problem, unreadable)


async def _read_secret(kube: KubeClient, namespace: str, ref: ValueRef) -> Secret:
    display_name = f"the Secret {namespace}/{ref.name}"
    try:
        secret = await kube.get(SECRETS.path(namespace, ref.name), _Secret)
    except KubeError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        message = (
            f"the scaler's service account may not read {display_name} (HTTP 403); "
            f"add {quoted(ref.name)} to the chart value triggerAuthentication.secretNames"
        )
        raise Failure(error.kind, message) from None
    if secret is None:
        raise Failure(ErrorKind.NOT_FOUND, f"{display_name} does not exist")
    if ref.key not in secret.data:
        raise Failure(ErrorKind.NOT_FOUND, f"{display_name} has no key {quoted(ref.key)}")
    # A value that came from a file may start with a byte order mark, which "utf-8-sig" drops.
    return Secret(secret.data[ref.key].decode("utf-8-sig", "replace"))


async def _read_config_map(kube: KubeClient, namespace: str, ref: ValueRef) -> Secret:
    display_name = f"the ConfigMap {namespace}/{ref.name}"
    config_map = await kube.get(CONFIG_MAPS.path(namespace, ref.name), wire.ConfigMap)
    if config_map is None:
        raise Failure(ErrorKind.NOT_FOUND, f"{display_name} does not exist")
    if ref.key not in config_map.data:
        raise Failure(ErrorKind.NOT_FOUND, f"{display_name} has no key {quoted(ref.key)}")
    return Secret(config_map.data[ref.key])
