"""Parses the spec of a KEDA TriggerAuthentication.

KEDA does not forward a TriggerAuthentication to an external scaler, so the scaler reads the object
itself. This module works out which Secrets, ConfigMaps and workload identity the spec refers to,
but does not fetch them. The server and the `check` command both use it.
"""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from scaler.config.access import Identity, entra_id
from scaler.text import printable, quoted

CLUSTER_WIDE = "ClusterTriggerAuthentication"
KINDS = ("TriggerAuthentication", CLUSTER_WIDE)

# The scaler sends its pod's federated token to the identityAuthorityHost. If a manifest could name
# any host, its author could steal that token.
_ENTRA_LOGIN_HOSTS = (
    "login.microsoftonline.com",
    "login.microsoftonline.us",
    "login.chinacloudapi.cn",
    "login.partner.microsoftonline.cn",
)
_SUPPORTED_SPEC_KEYS = ("secretTargetRef", "configMapTargetRef", "podIdentity")
_USE_A_CONNECTION = "put the credential in the server's config file and give connectionRef"
_ADVICE_BY_SPEC_KEY = {
    "azureKeyVault": (
        "mount the vault's secret with the Secrets Store CSI driver and the chart values "
        "extraVolumes and extraVolumeMounts, and give connectionRef; or have External Secrets copy "
        "it to a Secret, and use secretTargetRef (see docs/tasks/key-vault.md)"
    ),
    "env": (
        "name the variable in the trigger instead, in personalAccessTokenFromEnv, "
        "organizationURLFromEnv or connectionFromEnv"
    ),
}
# KEDA's Azure triggers have no common name for a service principal's secret. Examples are
# clientSecret, azureClientSecret and activeDirectoryClientPassword.
_SERVICE_PRINCIPAL_ENDINGS = ("clientsecret", "clientpassword", "clientcertificate")


class ValueRef(Struct, frozen=True):
    """Says that a parameter's value is under `key` in the Secret or ConfigMap called `name`."""

    parameter: str
    name: str
    key: str


class VariableRef(Struct, frozen=True, rename="camel"):
    """Says that a parameter's value is in the workload's environment variable called `name`."""

    parameter: str = ""
    name: str = ""
    container_name: str = ""
    """If this is empty, KEDA looks in the pod's first container."""


class _PodIdentity(Struct, frozen=True, rename="camel"):
    provider: str = "none"
    identity_id: str = ""
    identity_tenant_id: str = ""
    identity_authority_host: str = ""


class Authentication(Struct, frozen=True):
    """Where a TriggerAuthentication keeps its parameters, and which identity it names."""

    in_secrets: Mapping[str, ValueRef]
    """The parameters that are in Secrets, by name."""
    in_config_maps: Mapping[str, ValueRef]
    """The parameters that are in ConfigMaps. As in KEDA, a Secret wins if both have a parameter."""
    in_env: Mapping[str, VariableRef]
    """The parameters that are in variables. The server cannot read these, but `migrate` moves them."""
    identity: Identity | None
    unsupported: str | None
    """A message, if the spec also uses something unsupported such as `azureKeyVault`.

    This matters only when a parameter is missing, because the parameter may be kept there.
    """

    def gives(self, parameter: str) -> bool:
        """Return whether the spec names a Secret or a ConfigMap for the parameter."""
        return parameter in self.in_secrets or parameter in self.in_config_maps


def read_authentication(spec: Mapping[str, object]) -> Authentication:
    """Parse the spec, and raise ValueError if it cannot be used at all."""
    in_secrets = _refs_by_parameter(spec.get("secretTargetRef"))
    in_config_maps = _refs_by_parameter(spec.get("configMapTargetRef"))
    variables = msgspec.convert(spec.get("env") or [], list[VariableRef])
    in_env = {variable.parameter: variable for variable in variables if variable.name}
    pod_identity = msgspec.convert(spec.get("podIdentity") or {}, _PodIdentity)
    return Authentication(
        in_secrets=in_secrets,
        in_config_maps=in_config_maps,
        in_env=in_env,
        identity=_workload_identity(pod_identity),
        unsupported=_unsupported_message(spec, [*in_secrets, *in_config_maps, *in_env]),
    )


def _refs_by_parameter(raw_refs: object) -> dict[str, ValueRef]:
    refs = msgspec.convert(raw_refs or [], list[ValueRef])
    return {ref.parameter: ref for ref in refs}


def _unsupported_message(spec: Mapping[str, object], parameters: Sequence[str]) -> str | None:
    has_client_secret = any(
        parameter.lower().endswith(_SERVICE_PRINCIPAL_ENDINGS) for parameter in parameters
    )
    if "azureServicePrincipal" in spec or has_client_secret:
        return (
            "holds a service principal, which the server does not read; add a connection with "
            "servicePrincipal: {tenantId, clientId, clientSecretFile or certificateFile} to the "
            "server's config file, and give connectionRef"
        )

    unsupported_keys = [key for key in spec if key not in _SUPPORTED_SPEC_KEYS]
    first_key = min(unsupported_keys, default=None)
    if not first_key:
        return None
    advice = _ADVICE_BY_SPEC_KEY.get(first_key, _USE_A_CONNECTION)
    return f"uses {printable(first_key)}, which is not supported; {advice}"


def _workload_identity(pod_identity: _PodIdentity) -> Identity | None:
    provider = pod_identity.provider
    if provider in ("", "none"):
        return None
    if provider != "azure-workload":
        raise ValueError(f"the provider {quoted(provider)} is not supported; {_USE_A_CONNECTION}")

    login_host = pod_identity.identity_authority_host.lower().removeprefix("https://").rstrip("/")
    if login_host and login_host not in _ENTRA_LOGIN_HOSTS:
        raise ValueError(f"identityAuthorityHost is not one of {', '.join(_ENTRA_LOGIN_HOSTS)}")

    try:
        client_id = _optional_entra_id(pod_identity.identity_id)
        tenant_id = _optional_entra_id(pod_identity.identity_tenant_id)
    except ValueError as error:
        raise ValueError(f"identityId or identityTenantId {error}") from None
    return Identity(client_id, tenant_id, login_host or None)


def _optional_entra_id(text: str) -> str | None:
    return entra_id(text) if text else None
