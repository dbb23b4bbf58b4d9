"""Pairs a trigger's credential with an address, and refuses addresses that are not allowed.

A credential can come from a connection in the server's config file, from a TriggerAuthentication,
or from a `FromEnv` key of the trigger. The author of a trigger chooses its address, but may have no
right to see the first two kinds of credential. Those must therefore never be sent to an address
that the author made up. docs/concepts/security.md lists where each kind may go.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeVar
from urllib.parse import urlsplit

from msgspec import Struct

from scaler.config.access import (
    AZURE_HOSTS,
    Address,
    AzureCliLogin,
    BusAccess,
    Identity,
    PipelinesAccess,
    Secret,
    SecretBytes,
    ServicePrincipal,
    connection_string,
    is_azure_devops_services,
    organization_url,
    token,
)
from scaler.config.bus_trigger import BusSource, Entities
from scaler.config.file import Config, Connection, ServicePrincipalSettings
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.trigger import Trigger
from scaler.failure import ErrorKind, Failure
from scaler.text import quoted

Parsed = TypeVar("Parsed")

PARAMETERS = ("connection", "organizationURL", "personalAccessToken")
"""The parameters of a TriggerAuthentication that the scaler uses."""


class AuthenticationValues(Struct, frozen=True):
    """The values that were read from a trigger's TriggerAuthentication, if it has one."""

    parameters: Mapping[str, Secret] = {}
    identity: Identity | None = None
    read_error: Failure | None = None
    """The reason why some values could not be read, such as a Secret that does not exist."""
    unreadable: Mapping[str, str] = {}
    """For each parameter whose Secret or ConfigMap could not be read, the message that says why."""
    use_azure_cli: bool = False
    """Whether the Azure CLI's login replaces a missing token. Only `check --live` sets this."""


def config_reference_errors(
    trigger: Trigger, namespace: str | None, config: Config
) -> list[Failure]:
    """Return an error for each connection, share or priority class that the trigger may not use."""
    names_by_key = {
        "connectionRef": trigger.connection,
        "share": trigger.scaled_job_settings.share,
        "priorityClass": trigger.scaled_job_settings.priority_class,
    }
    failures = []
    for key, name in names_by_key.items():
        if not name:
            continue
        failure = config.reference_error(key, name, namespace)
        if failure is not None:
            failures.append(failure)
    return failures


def check_connection(source: BusSource | PipelinesSource, connection: Connection) -> None:
    """Raise a Failure if the connection is for another service or address than the trigger."""
    if isinstance(source, PipelinesSource):
        if connection.url is None:
            raise Failure(
                ErrorKind.INVALID,
                "connectionRef: is a Service Bus connection, but the trigger is for Azure Pipelines",
            )
        if source.url is not None and source.url != connection.url:
            raise _address_mismatch("organizationURL")
        return

    if connection.url is not None:
        raise Failure(
            ErrorKind.INVALID,
            "connectionRef: is an Azure Pipelines connection, but the trigger is for Service Bus",
        )
    if connection.host and source.host is not None and source.host != connection.host:
        raise _address_mismatch("namespace")


@lru_cache(maxsize=1024)
def check_address(url: str, allowed_hosts: tuple[str, ...] | None, *, granted: bool) -> None:
    """Raise a Failure if a trigger may not send its credential to this URL.

    `granted` means that the credential comes from a TriggerAuthentication. The server reads such a
    credential with its own rights, so stricter rules apply than for a `FromEnv` credential.
    """
    address = Address.parse(urlsplit(url).netloc)
    shown_host = quoted(address.host)
    if allowed_hosts is not None and not address.matches_any(allowed_hosts):
        raise Failure(ErrorKind.FORBIDDEN, f"{shown_host} is not in the server's allowedHosts")
    if not granted:
        return

    if address.matches_any(AZURE_HOSTS):
        if address.port or not url.startswith("https:"):
            raise Failure(
                ErrorKind.FORBIDDEN, "a credential goes to Azure only over https, on port 443"
            )
    elif allowed_hosts is None:
        raise Failure(
            ErrorKind.FORBIDDEN,
            "a TriggerAuthentication's credential goes only to Azure's own domains; "
            f"add {shown_host} to the server's allowedHosts",
        )


def url_in_trigger(source: BusSource | PipelinesSource) -> str | None:
    """Return the URL that the trigger's own keys give, or None if they give no address."""
    if isinstance(source, PipelinesSource):
        return source.url
    if source.host is None:
        return None
    return f"https://{source.host}"


def access_from_connection(
    source: BusSource | PipelinesSource, connection: Connection, content: SecretBytes | None
) -> BusAccess | PipelinesAccess:
    """Return the address and the credential for a trigger with a `connectionRef`.

    `content` is the content of the connection's credential file, or None for a workload identity.
    """
    check_connection(source, connection)
    identity = _identity_of(connection, content)
    text = content.as_text() if content and not identity else None
    file_label = "connectionRef: its file"

    if isinstance(source, PipelinesSource):
        credential = identity or _parse_secret(file_label, token, text)
        return PipelinesAccess(connection.url or "", credential)

    if identity and connection.host:
        access = BusAccess(connection.host, identity)
    else:
        access = _parse_secret(file_label, connection_string, text)

    # The host of a connection string is in the file, which `check_connection` does not see.
    if source.host is not None and source.host != access.host:
        raise _address_mismatch("namespace")
    if source.access and source.access.host != access.host:
        raise _address_mismatch("connectionFromEnv")
    _check_entity_path(access, source.entities)
    return access


def _identity_of(
    connection: Connection, content: SecretBytes | None
) -> Identity | ServicePrincipal | None:
    """Return the identity that the connection signs in with, or None if it uses no identity."""
    credential = connection.credential
    if isinstance(credential, Identity):
        return credential
    if not isinstance(credential, ServicePrincipalSettings) or content is None:
        return None
    if credential.uses_certificate:
        return ServicePrincipal(credential.tenant_id, credential.client_id, content)
    secret = _parse_secret("connectionRef: its clientSecretFile", token, content.as_text())
    return ServicePrincipal(credential.tenant_id, credential.client_id, secret)


def access_from_azure_cli(url: str) -> PipelinesAccess:
    """Pair the URL with the Azure CLI's login, or raise a Failure if the login may not go there.

    The login's token has all of its user's rights, in every organization of the tenant. Not even
    `allowedHosts` can send it elsewhere, because `check` reads that key from the files it is given.
    """
    if not is_azure_devops_services(url):
        raise Failure(
            ErrorKind.FORBIDDEN,
            f"set AZP_TOKEN for {quoted(urlsplit(url).netloc)}, because the Azure CLI's login goes "
            "only to https://dev.azure.com and https://ORGANIZATION.visualstudio.com",
        )
    return PipelinesAccess(url, AzureCliLogin())


def access_from_authentication(
    source: BusSource | PipelinesSource,
    grant: AuthenticationValues,
    allowed_hosts: tuple[str, ...] | None,
) -> BusAccess | PipelinesAccess | None:
    """Return the address with the TriggerAuthentication's credential, or None if none applies."""
    if isinstance(source, BusSource):
        return _granted_bus_access(source, grant, allowed_hosts)
    return _granted_pipelines_access(source, grant, allowed_hosts)


def _granted_bus_access(
    source: BusSource, grant: AuthenticationValues, allowed_hosts: tuple[str, ...] | None
) -> BusAccess | None:
    # As in KEDA, a workload identity wins over a connection string.
    if grant.identity:
        if not source.host:
            raise Failure(ErrorKind.INVALID, "namespace: missing; workload identity needs it")
        access = BusAccess(source.host, grant.identity)
    elif "connection" in grant.parameters:
        access = _parse_parameter(grant, "connection", connection_string)
    else:
        return None
    check_address(f"https://{access.host}", allowed_hosts, granted=True)
    _check_entity_path(access, source.entities)
    return access


def _granted_pipelines_access(
    source: PipelinesSource, grant: AuthenticationValues, allowed_hosts: tuple[str, ...] | None
) -> PipelinesAccess | None:
    # As in KEDA, a token wins over a workload identity, even a token from a FromEnv key.
    credential: Secret | Identity
    if "personalAccessToken" in grant.parameters:
        credential = _parse_parameter(grant, "personalAccessToken", token)
    elif grant.identity and source.token is None:
        credential = grant.identity
    elif grant.use_azure_cli:
        access = access_from_azure_cli(_choose_organization_url(source, grant))
        check_address(access.url, allowed_hosts, granted=True)
        return access
    else:
        return None
    url = _choose_organization_url(source, grant)
    check_address(url, allowed_hosts, granted=True)
    return PipelinesAccess(url, credential)


def replaced_value_notes(
    source: BusSource | PipelinesSource, grant: AuthenticationValues
) -> list[str]:
    """Return a note for each preferred value that could not be read, and that another one replaces.

    KEDA also carries on in this case, and people delete a token's Secret once they have an identity.
    But the cause may be a name missing from `secretNames`, so the user has to be told.
    """
    if not isinstance(source, PipelinesSource):
        return []

    notes = []
    token_problem = grant.unreadable.get("personalAccessToken")
    if token_problem and grant.identity and source.token is None:
        notes.append(
            "the workload identity is used in place of the TriggerAuthentication's "
            f"personalAccessToken, because {token_problem}"
        )
    url_problem = grant.unreadable.get("organizationURL")
    if url_problem and source.url and not source.url_is_from_env:
        notes.append(
            "the trigger's organizationURL is used in place of the TriggerAuthentication's, "
            f"because {url_problem}"
        )
    return notes


def access_from_env(
    source: BusSource | PipelinesSource,
    grant: AuthenticationValues,
    allowed_hosts: tuple[str, ...] | None,
) -> BusAccess | PipelinesAccess | None:
    """Return the address with the credential of a `FromEnv` key, or None if KEDA sent none."""
    if isinstance(source, PipelinesSource):
        if source.token is None:
            return None
        url = _choose_organization_url(source, grant)
        check_address(url, allowed_hosts, granted=False)
        return PipelinesAccess(url, source.token)

    if source.access is None:
        return None
    check_address(f"https://{source.access.host}", allowed_hosts, granted=False)
    _check_entity_path(source.access, source.entities)
    return source.access


def credential_parameter(source: BusSource | PipelinesSource) -> str:
    """Return the name of the TriggerAuthentication parameter that holds the source's credential."""
    return "connection" if isinstance(source, BusSource) else "personalAccessToken"


def no_credential(source: BusSource | PipelinesSource) -> Failure:
    """Return the error for a trigger without a credential. It lists the three ways to give one."""
    parameter = credential_parameter(source)
    return Failure(
        ErrorKind.UNAUTHENTICATED,
        "no credential: KEDA does not forward a TriggerAuthentication to an external scaler. Give "
        f"connectionRef; or {parameter}FromEnv, with a variable that the workload has; or run the "
        f"scaler with --trigger-authentication and an authenticationRef that gives {parameter}",
    )


def _choose_organization_url(source: PipelinesSource, grant: AuthenticationValues) -> str:
    """Return the organization's URL from the first place that has one, in KEDA's order."""
    if source.url and source.url_is_from_env:
        return source.url
    if "organizationURL" in grant.parameters:
        return _parse_parameter(grant, "organizationURL", organization_url)
    if source.url:
        return source.url

    # The URL may be in the part of the TriggerAuthentication that could not be read.
    if grant.read_error:
        raise grant.read_error.copy()
    raise Failure(
        ErrorKind.INVALID,
        "organizationURL: missing; give it, or organizationURLFromEnv with a variable that the "
        "workload has, or connectionRef",
    )


def _check_entity_path(access: BusAccess, entities: Entities) -> None:
    """Raise a Failure if the connection string is limited to an entity that is not the trigger's."""
    entity_path = (access.entity_path or "").lower().strip("/")
    if not entity_path:
        return
    if entities.topic:
        subscription_path = f"{entities.topic}/subscriptions/{entities.name}"
        is_same_entity = entity_path in (entities.topic, subscription_path)
    else:
        is_same_entity = entity_path == entities.name
    if not is_same_entity:
        raise Failure(
            ErrorKind.INVALID,
            f"the connection string's EntityPath names another entity, so it cannot read {entities}",
        )


def _parse_parameter(
    grant: AuthenticationValues, parameter: str, parse: Callable[[str], Parsed]
) -> Parsed:
    label = f"the TriggerAuthentication's {parameter}"
    return _parse_secret(label, parse, grant.parameters[parameter])


def _parse_secret(label: str, parse: Callable[[str], Parsed], secret: Secret | None) -> Parsed:
    """Parse a secret. If it is malformed, raise a Failure whose message starts with `label`."""
    try:
        return parse(secret.value if secret else "")
    except ValueError as error:
        raise Failure(ErrorKind.MISCONFIGURED, f"{label} {error}") from None


def _address_mismatch(key: str) -> Failure:
    return Failure(
        ErrorKind.FORBIDDEN,
        f"{key}: is not the address of the connectionRef, and a connection's credential is sent "
        "only to its own address; correct or remove this key",
    )
