"""Chooses a trigger's credential, and decides where it may be sent.

A credential that the server holds or reads must never reach an address that a caller made up.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeVar
from urllib.parse import urlsplit

from msgspec import Struct

from scaler.config.access import (
    AZURE_HOSTS,
    Address,
    BusAccess,
    Identity,
    PipelinesAccess,
    Secret,
    connection_string,
    organization_url,
    token,
)
from scaler.config.bus_trigger import BusSource, Entities
from scaler.config.file import Config, Connection
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.trigger import Trigger
from scaler.failure import ErrorKind, Failure
from scaler.text import quoted

T = TypeVar("T")

PARAMETERS = ("connection", "organizationURL", "personalAccessToken")


class Grant(Struct, frozen=True):
    """What a TriggerAuthentication gives."""

    parameters: Mapping[str, Secret] = {}
    identity: Identity | None = None
    gap: Failure | None = None
    """Why it gives less than it names."""


def entry_refusals(trigger: Trigger, namespace: str | None, config: Config) -> list[Failure]:
    """Why the trigger may not use the entries of the config file that it names."""
    named = {
        "connectionRef": trigger.connection,
        "share": trigger.scaled_job_settings.share,
        "priorityClass": trigger.scaled_job_settings.priority_class,
    }
    refusals = (config.refusal(key, name, namespace) for key, name in named.items() if name)
    return [refusal for refusal in refusals if refusal]


def check_connection(source: BusSource | PipelinesSource, connection: Connection) -> None:
    """Refuse a connection to the other service, or to another address than the trigger gives."""
    if isinstance(source, PipelinesSource):
        if connection.url is None:
            raise Failure(ErrorKind.INVALID, "connectionRef: is a Service Bus connection")
        if source.url not in (None, connection.url):
            raise _other_address("organizationURL")
    elif connection.url is not None:
        raise Failure(ErrorKind.INVALID, "connectionRef: is an Azure Pipelines connection")
    elif connection.host and source.host not in (None, connection.host):
        raise _other_address("namespace")


@lru_cache(maxsize=1024)
def check_address(url: str, allowed_hosts: tuple[str, ...] | None, *, granted: bool) -> None:
    """Refuse an address that a trigger may not give, above all for a credential that we read."""
    address = Address.of(urlsplit(url).netloc)
    host, is_azure = quoted(address.host), address.among(AZURE_HOSTS)
    if allowed_hosts is not None and not address.among(allowed_hosts):
        raise Failure(ErrorKind.FORBIDDEN, f"{host} is not in the server's allowedHosts")
    if granted and is_azure and (address.port or not url.startswith("https:")):
        raise Failure(
            ErrorKind.FORBIDDEN, "a credential goes to Azure only over https, on port 443"
        )
    if granted and allowed_hosts is None and not is_azure:
        raise Failure(
            ErrorKind.FORBIDDEN,
            "a TriggerAuthentication's credential goes only to Azure's own domains; "
            f"add {host} to the server's allowedHosts",
        )


def stated_url(source: BusSource | PipelinesSource) -> str | None:
    """The address in the trigger's own keys."""
    if isinstance(source, PipelinesSource):
        return source.url
    return source.host and f"https://{source.host}"


def connection_access(
    source: BusSource | PipelinesSource, connection: Connection, content: Secret | None
) -> BusAccess | PipelinesAccess:
    """The access of a `connectionRef`. `content` is that of the connection's file, if any."""
    check_connection(source, connection)
    identity = connection.credential if isinstance(connection.credential, Identity) else None
    label = "connectionRef: its file"
    if isinstance(source, PipelinesSource):
        return PipelinesAccess(connection.url or "", identity or _parse(label, token, content))
    if identity and connection.host:
        access = BusAccess(connection.host, identity)
    else:
        access = _parse(label, connection_string, content)
    if source.host not in (None, access.host):
        raise _other_address("namespace")
    if source.access and source.access.host != access.host:
        raise _other_address("connectionFromEnv")
    return _within_entity_path(access, source.entities)


def granted_access(
    source: BusSource | PipelinesSource, grant: Grant, allowed_hosts: tuple[str, ...] | None
) -> BusAccess | PipelinesAccess | None:
    """The access with the TriggerAuthentication's credential, chosen as KEDA does. None if it has none."""
    if isinstance(source, BusSource):
        if grant.identity and source.host:
            bus = BusAccess(source.host, grant.identity)
        elif grant.identity:
            raise Failure(ErrorKind.INVALID, "namespace: missing; workload identity needs it")
        elif "connection" in grant.parameters:
            bus = _granted(grant, "connection", connection_string)
        else:
            return None
        check_address(f"https://{bus.host}", allowed_hosts, granted=True)
        return _within_entity_path(bus, source.entities)
    credential: Secret | Identity
    if "personalAccessToken" in grant.parameters:
        credential = _granted(grant, "personalAccessToken", token)
    elif grant.identity and source.token is None:
        credential = grant.identity
    else:
        return None
    url = _url(source, grant)
    check_address(url, allowed_hosts, granted=True)
    return PipelinesAccess(url, credential)


def own_access(
    source: BusSource | PipelinesSource, grant: Grant, allowed_hosts: tuple[str, ...] | None
) -> BusAccess | PipelinesAccess | None:
    """The access with the credential of a `FromEnv` key. None if the call brought none."""
    if isinstance(source, PipelinesSource):
        if source.token is None:
            return None
        url = _url(source, grant)
        check_address(url, allowed_hosts, granted=False)
        return PipelinesAccess(url, source.token)
    if source.access is None:
        return None
    check_address(f"https://{source.access.host}", allowed_hosts, granted=False)
    return _within_entity_path(source.access, source.entities)


def credential_parameter(source: BusSource | PipelinesSource) -> str:
    return "connection" if isinstance(source, BusSource) else "personalAccessToken"


def no_credential(source: BusSource | PipelinesSource) -> Failure:
    parameter = credential_parameter(source)
    return Failure(
        ErrorKind.UNAUTHENTICATED,
        "no credential: KEDA does not forward a TriggerAuthentication to an external scaler. Give "
        f"connectionRef; or {parameter}FromEnv, with a variable that the workload has; or run the "
        f"scaler with --trigger-authentication and an authenticationRef that gives {parameter}",
    )


def _url(source: PipelinesSource, grant: Grant) -> str:
    """In KEDA's order: from the environment, from the TriggerAuthentication, or as stated."""
    is_granted = "organizationURL" in grant.parameters
    if source.url and (source.url_is_from_env or not is_granted):
        return source.url
    if is_granted:
        return _granted(grant, "organizationURL", organization_url)
    if grant.gap:
        raise grant.gap.copy()
    raise Failure(
        ErrorKind.INVALID,
        "organizationURL: missing; give it, or organizationURLFromEnv with a variable that the "
        "workload has, or connectionRef",
    )


def _within_entity_path(access: BusAccess, entities: Entities) -> BusAccess:
    own = (entities.topic, f"{entities.topic}/subscriptions/{entities.name}")
    path = (access.entity_path or "").lower().strip("/")
    if path and path not in (own if entities.topic else (entities.name,)):
        raise Failure(
            ErrorKind.INVALID,
            f"the connection string's EntityPath names another entity, so it cannot read {entities}",
        )
    return access


def _granted(grant: Grant, parameter: str, parse: Callable[[str], T]) -> T:
    return _parse(f"the TriggerAuthentication's {parameter}", parse, grant.parameters[parameter])


def _parse(label: str, parse: Callable[[str], T], secret: Secret | None) -> T:
    try:
        return parse(secret.value if secret else "")
    except ValueError as error:
        raise Failure(ErrorKind.UNFIT, f"{label} {error}") from None


def _other_address(key: str) -> Failure:
    return Failure(
        ErrorKind.FORBIDDEN,
        f"{key}: is not the address of the connectionRef, whose credential goes nowhere else",
    )
