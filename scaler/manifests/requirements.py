"""This module works out which chart values a trigger requires, mostly because of its credential.

For example, a trigger with an `authenticationRef` requires `triggerAuthentication.enabled`. `check`
compares the requirements with the actual values, and `migrate` prints the values that meet them.
A problem that no chart value can fix, such as a missing credential, is a Finding instead.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import urlsplit

from scaler.config.access import AZURE_HOSTS, Identity, organization_url
from scaler.config.authentication import Authentication
from scaler.config.bus_trigger import BusSource
from scaler.config.credentials import check_address, credential_parameter, url_in_trigger
from scaler.config.file import Config, Connection
from scaler.config.keys import FROM_ENV, from_env_hints
from scaler.failure import Failure
from scaler.manifests.authentication_refs import AuthenticationRef
from scaler.manifests.findings import Finding, ParsedTrigger
from scaler.manifests.objects import text_at
from scaler.manifests.values import SECRET_NAMES

UNKNOWN_SECRET = "SECRET-NAME"  # noqa: S105
"""Stands for the Secrets of a TriggerAuthentication that is not among the files.

No Secret can have this name, so Helm refuses the values until the user has replaced it.
"""

_ADDRESS_KEYS = ("organizationURL", "namespace", "endpointSuffix")


class Must(Enum):
    """What a requirement asks of a chart value."""

    BE_TRUE = auto()
    BE_SET = auto()
    CONTAIN = auto()


class Requirement(NamedTuple):
    """Something that a chart value must satisfy for a trigger to work."""

    path: str
    """This names the chart value, as in "workloadIdentity.enabled"."""
    must: Must
    finding: Finding
    """This is reported if the values do not meet the requirement."""
    entry: str = ""
    """With `Must.CONTAIN`, this is the entry that the list must have."""


def trigger_requirements(
    parsed: ParsedTrigger, ref: AuthenticationRef | None, config: Config | None
) -> Iterator[Requirement | Finding]:
    """Yield what the trigger requires of the values, and the problems that no value can fix.

    Each Finding that is an error means that the server would have no credential that it can use.
    """
    results = list(_requirements(parsed, ref, config))
    dropped_key_warnings = check_dropped_keys(parsed)
    for index, result in enumerate(results):
        if isinstance(result, Finding) and result.level == "error":
            # A dropped key is probably the cause of the error, so the two make a single finding.
            messages = [result.message, *(warning.message for warning in dropped_key_warnings)]
            results[index] = result._replace(message=". ".join(messages))
            dropped_key_warnings = []
    yield from results
    yield from dropped_key_warnings


def check_dropped_keys(parsed: ParsedTrigger) -> list[Finding]:
    """Return a warning for each `FromEnv` key whose variable does not exist.

    That alone is no error. The key is often left over from before the move to an identity.
    """
    return [
        Finding.warning(
            parsed.where,
            f"{key}: the container has no such variable, so KEDA drops the key; add the variable, "
            "or remove the key if an identity or another key has replaced it",
        )
        for key in parsed.dropped_keys
    ]


def _requirements(
    parsed: ParsedTrigger, ref: AuthenticationRef | None, config: Config | None
) -> Iterator[Requirement | Finding]:
    trigger = parsed.trigger
    if trigger.scaled_job_settings.idle_timeout_seconds:
        message = "idleTimeoutSeconds: has no effect, as the server is not allowed to delete Jobs"
        yield Requirement("allowJobDeletion", Must.BE_TRUE, Finding.warning(parsed.where, message))

    if trigger.connection:
        if config and trigger.connection in config.connections:
            yield from _connection_requirements(
                parsed.where, config.connections[trigger.connection]
            )
        return

    server_reads_credential = ref is not None and not _has_from_env_credential(parsed)
    yield from _address_requirements(
        parsed, config, server_reads_credential=server_reads_credential
    )
    if ref is None:
        yield from _from_env_problems(parsed)
    else:
        yield from _authentication_ref_requirements(parsed, ref)


def _connection_requirements(where: str, connection: Connection) -> Iterator[Requirement]:
    """Yield what a connection from the config file requires in order to get its credential."""
    credential = connection.credential
    if isinstance(credential, Identity):
        finding = Finding.error(where, "connectionRef: uses a workload identity")
        yield from _identity_requirements(credential, finding)
        return

    # The chart mounts each Secret that is listed in `secrets` as the folder /secrets/NAME.
    path = connection.credential_file
    match path.parts if path else ():
        case ("/", "secrets", secret_name, _, *_):
            message = "connectionRef: its credential file is in a Secret that is not mounted"
            yield Requirement("secrets", Must.CONTAIN, Finding.error(where, message), secret_name)


def _identity_requirements(identity: Identity, finding: Finding) -> Iterator[Requirement]:
    yield Requirement("workloadIdentity.enabled", Must.BE_TRUE, finding)
    if identity.client_id is None:
        yield Requirement("workloadIdentity.clientId", Must.BE_SET, finding)


def _from_env_problems(parsed: ParsedTrigger) -> Iterator[Finding]:
    """Yield what is missing from a trigger that has no `connectionRef` and no `authenticationRef`."""
    if not _has_from_env_credential(parsed):
        message = "no credential: give connectionRef, a FromEnv key or authenticationRef"
        yield Finding.error(parsed.where, message)
    elif _lacks_organization_url(parsed):
        message = "organizationURL: missing; give it, or organizationURLFromEnv"
        yield Finding.error(parsed.where, message)


def _authentication_ref_requirements(
    parsed: ParsedTrigger, ref: AuthenticationRef
) -> Iterator[Requirement | Finding]:
    if ref.refusal is not None:
        yield _ref_finding(parsed, f"the server refuses {ref.label} ({ref.refusal})")
        return

    if ref.authentication is None:
        yield Finding.skipped(
            parsed.where,
            f"authenticationRef: {ref.label} is not among the files, or is there in several versions",
        )
    else:
        problem = _missing_part(parsed, ref.label, ref.authentication)
        if problem:
            yield _ref_finding(parsed, problem)
        identity = _identity_in_use(parsed, ref.authentication)
        if identity:
            finding = _ref_finding(parsed, f"{ref.label} uses a workload identity")
            yield from _identity_requirements(identity, finding)
        if not _server_needs_to_read(parsed, ref.authentication):
            return

    finding = _ref_finding(parsed, "the server does not read TriggerAuthentications")
    yield Requirement("triggerAuthentication.enabled", Must.BE_TRUE, finding)
    if ref.cluster_wide:
        finding = _ref_finding(parsed, "the server does not read ClusterTriggerAuthentications")
        yield Requirement("triggerAuthentication.clusterWide", Must.BE_TRUE, finding)
    yield from _secret_requirements(parsed, ref)


def _secret_requirements(parsed: ParsedTrigger, ref: AuthenticationRef) -> Iterator[Requirement]:
    """Yield a requirement for each Secret that the server must read for this trigger."""
    authentication = ref.authentication
    if authentication is None:
        message = f"authenticationRef: the Secrets of {ref.label} are not known"
        finding = Finding.skipped(parsed.where, message)
        yield Requirement(SECRET_NAMES, Must.CONTAIN, finding, UNKNOWN_SECRET)
        return

    # The other parameters, such as the certificates for TLS, are read by KEDA and not by the server.
    parameters = []
    if not _is_service_bus(parsed):
        parameters.append("organizationURL")
    if not _identity_in_use(parsed, authentication):
        parameters.append(credential_parameter(parsed.trigger.source))

    refs = authentication.in_secrets
    for name in sorted({refs[parameter].name for parameter in parameters if parameter in refs}):
        finding = _ref_finding(parsed, f"the server may not read a Secret of {ref.label}")
        yield Requirement(SECRET_NAMES, Must.CONTAIN, finding, name)


def _missing_part(parsed: ParsedTrigger, label: str, authentication: Authentication) -> str | None:
    """Return what the trigger and its TriggerAuthentication together lack, if anything."""
    # A source that the server does not support, such as a Key Vault, may hold the missing part.
    unsupported = authentication.unsupported
    if _lacks_organization_url(parsed) and not authentication.gives("organizationURL"):
        return f"{label} {unsupported or 'gives no organizationURL'}"

    # A FromEnv key is the replacement for a credential in `env`, so nothing is missing then.
    is_in_env = credential_parameter(parsed.trigger.source) in authentication.in_env
    is_replaced = is_in_env and _has_from_env_credential(parsed)
    if not _gives_credential(parsed, authentication) and not is_replaced:
        if unsupported:
            return f"{label} {unsupported}"
        if not _has_from_env_credential(parsed):
            return f"{label} gives no {credential_parameter(parsed.trigger.source)}"

    uses_identity = _identity_in_use(parsed, authentication) is not None
    if uses_identity and _is_service_bus(parsed) and "namespace" not in parsed.trigger.keys:
        hints = from_env_hints(parsed.trigger.unknown_keys)
        return f"a workload identity needs the trigger key namespace{hints}"
    return None


def _identity_in_use(parsed: ParsedTrigger, authentication: Authentication) -> Identity | None:
    """Return the TriggerAuthentication's workload identity, unless another credential wins.

    As in KEDA, an identity wins over a Service Bus connection string, and a personal access token
    wins over an identity.
    """
    if _is_service_bus(parsed):
        return authentication.identity
    token_parameter = credential_parameter(parsed.trigger.source)
    if _has_from_env_credential(parsed) or authentication.gives(token_parameter):
        return None
    return authentication.identity


def _gives_credential(parsed: ParsedTrigger, authentication: Authentication) -> bool:
    if _identity_in_use(parsed, authentication):
        return True
    return authentication.gives(credential_parameter(parsed.trigger.source))


def _server_needs_to_read(parsed: ParsedTrigger, authentication: Authentication) -> bool:
    """Return whether the server gets the credential or the URL from the TriggerAuthentication.

    A TriggerAuthentication may also hold nothing but certificates, which KEDA reads by itself.
    """
    if _gives_credential(parsed, authentication):
        return True
    return _has_from_env_credential(parsed) and _lacks_organization_url(parsed)


def _ref_finding(parsed: ParsedTrigger, problem: str) -> Finding:
    """Return an error, or only a warning if the trigger also works without its `authenticationRef`."""
    message = f"authenticationRef: {problem}"
    if _has_from_env_credential(parsed) and not _lacks_organization_url(parsed):
        return Finding.warning(parsed.where, f"{message}, so the FromEnv credential is used")
    return Finding.error(parsed.where, message)


def _address_requirements(
    parsed: ParsedTrigger, config: Config | None, *, server_reads_credential: bool
) -> Iterator[Requirement | Finding]:
    """Yield what it takes for the server to be allowed to call the trigger's address.

    The rules are stricter for a credential that the server reads from a TriggerAuthentication.
    """
    url = known_url(parsed)
    if url is None:
        if server_reads_credential and not _is_service_bus(parsed):
            yield Finding.skipped(
                parsed.where,
                "the organization's URL is not in the files; "
                "a server outside Azure must be in config.allowedHosts",
            )
        return

    # An address that is refused even when its host is allowed cannot be fixed by any value.
    host = urlsplit(url).netloc
    try:
        check_address(url, (host, *AZURE_HOSTS), granted=server_reads_credential)
    except Failure as failure:
        yield Finding.error(parsed.where, failure.message)
        return

    allowed_hosts = config.allowed_hosts if config else None
    try:
        check_address(url, allowed_hosts, granted=server_reads_credential)
    except Failure as failure:
        finding = Finding.error(parsed.where, failure.message)
        if config:
            yield finding
        else:
            yield Requirement("config.allowedHosts", Must.CONTAIN, finding, host)


def known_url(parsed: ParsedTrigger) -> str | None:
    """Return the URL that the trigger reads from, or None if the manifest does not show the URL."""
    if any(key in parsed.templated_keys for key in _ADDRESS_KEYS):
        return None

    variable = text_at(parsed.node, "metadata", "organizationURLFromEnv")
    if not variable:
        return url_in_trigger(parsed.trigger.source)
    environment = parsed.owner.environment or {}
    try:
        return organization_url(environment.get(variable, ""))
    except ValueError:
        return url_in_trigger(parsed.trigger.source)


def _is_service_bus(parsed: ParsedTrigger) -> bool:
    return isinstance(parsed.trigger.source, BusSource)


def _has_from_env_credential(parsed: ParsedTrigger) -> bool:
    return credential_parameter(parsed.trigger.source) + FROM_ENV in parsed.trigger.keys


def _lacks_organization_url(parsed: ParsedTrigger) -> bool:
    """Return whether this is an Azure Pipelines trigger whose own keys give no URL."""
    if _is_service_bus(parsed):
        return False
    return parsed.trigger.keys.isdisjoint({"organizationURL", "organizationURLFromEnv"})
