"""What a trigger needs of the installation. `check` holds it against the values; `migrate` lists it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from scaler.config.access import AZURE_HOSTS, Identity, organization_url
from scaler.config.authentication import CLUSTER_WIDE, Authentication, read_authentication
from scaler.config.bus_trigger import BusSource
from scaler.config.credentials import check_address, credential_parameter, stated_url
from scaler.config.file import Config, Connection
from scaler.config.keys import FROM_ENV
from scaler.config.yaml_text import plain
from scaler.failure import Failure
from scaler.manifests.blanks import has_blank
from scaler.manifests.findings import Checked, Finding, skipped, warning
from scaler.manifests.objects import Object, child, text_at
from scaler.text import quoted

_ADDRESS_KEYS = ("organizationURL", "namespace", "endpointSuffix")


class Need(NamedTuple):
    """A chart value, and what to say if the values lack it."""

    value: str
    entry: str | None
    """What a list must have, or "" for any text. None for a switch."""
    finding: Finding


class Reference(NamedTuple):
    """A trigger's `authenticationRef`."""

    label: str
    cluster_wide: bool
    found: Authentication | str | None
    """What it names, or why the server would refuse that. None if the files do not show it."""


def reference(checked: Checked, authentications: Mapping[str, list[Object]]) -> Reference | None:
    """`authentications` are by name."""
    if not (node := child(checked.node, "authenticationRef")):
        return None
    kind, name = text_at(node, "kind") or "TriggerAuthentication", text_at(node, "name")
    namespace = None if kind == CLUSTER_WIDE else checked.scaled.namespace
    fitting = [
        each
        for each in authentications.get(name, ())
        if each.kind == kind and (namespace is None or each.namespace in (None, namespace))
    ]

    def nearness(each: Object) -> tuple[bool, int]:
        """Of two overlays, the ScaledJob's own has the one that it will be applied with."""
        shared = set(Path(each.file).parents) & set(Path(checked.scaled.file).parents)
        return each.namespace == namespace, len(shared) + (each.file == checked.scaled.file)

    best = max(map(nearness, fitting), default=None)
    first, *others = [_read(each) for each in fitting if nearness(each) == best] or [None]
    found = first if all(other == first for other in others) else None
    return Reference(f"{kind} {quoted(name)}", kind == CLUSTER_WIDE, found)


def _read(found: Object) -> Authentication | str | None:
    spec = plain(node) if (node := child(found.node, "spec")) else None
    spec = {key: it for key, it in spec.items() if it} if isinstance(spec, dict) else {}
    if isinstance(identity := spec.get("podIdentity"), dict):
        for key, value in list(identity.items()):
            if not value:
                del identity[key]
            elif has_blank(str(value)):
                if not key.endswith("Id"):
                    return None
                identity[key] = "unknown"
    try:
        return read_authentication(spec)
    except ValueError as error:
        return str(error)


def needs(
    checked: Checked, ref: Reference | None, config: Config | None
) -> Iterator[Need | Finding]:
    """A finding is of something that no value can mend."""
    where, trigger = checked.where, checked.trigger
    if trigger.scaled_job_settings.idle_timeout_seconds:
        why = "idleTimeoutSeconds: has no effect, as the server may delete no Job"
        yield Need("allowJobDeletion", None, warning(where, why))
    if not trigger.connection:
        yield from _of_credential(checked, ref, config)
    elif connection := (config.connections.get(trigger.connection) if config else None):
        yield from _of_connection(where, connection)


def _of_connection(where: str, connection: Connection) -> Iterator[Need]:
    if isinstance(credential := connection.credential, Identity):
        yield from _of_identity(credential, Finding(where, "connectionRef: uses an identity"))
    elif credential.parts[:2] == ("/", "secrets") and len(credential.parts) > 3:
        why = "connectionRef: its file is in a Secret that is not mounted"
        yield Need("secrets", credential.parts[2], Finding(where, why))


def _of_identity(identity: Identity, finding: Finding) -> Iterator[Need]:
    yield Need("workloadIdentity.enabled", None, finding)
    if identity.client_id is None:
        yield Need("workloadIdentity.clientId", "", finding)


def _of_credential(
    checked: Checked, ref: Reference | None, config: Config | None
) -> Iterator[Need | Finding]:
    where, trigger = checked.where, checked.trigger
    parameter = credential_parameter(trigger.source)
    has_secret = parameter + FROM_ENV in trigger.keys
    has_url = isinstance(trigger.source, BusSource) or bool(
        {"organizationURL", "organizationURLFromEnv"} & trigger.keys
    )
    yield from _of_address(checked, config, granted=bool(ref) and not has_secret)
    if ref is None:
        if not has_secret:
            yield Finding(
                where, "no credential: give connectionRef, a FromEnv key or authenticationRef"
            )
        elif not has_url:
            yield Finding(where, "organizationURL: missing; give it, or organizationURLFromEnv")
        return
    can_do_without = has_secret and has_url

    def trouble(why: str) -> Finding:
        if can_do_without:
            return warning(where, f"authenticationRef: {why}, so its FromEnv credential is used")
        return Finding(where, f"authenticationRef: {why}")

    found = ref.found
    if isinstance(found, str):
        yield trouble(f"the server refuses {ref.label} ({found})")
        return
    if found is None:
        yield skipped(
            where,
            f"authenticationRef: {ref.label} is not among the files, or in more than one form",
        )
    else:
        # As in KEDA, an identity comes before a connection string, and after any token.
        is_bus = isinstance(trigger.source, BusSource)
        identity = found.identity if is_bus or not (has_secret or found.gives(parameter)) else None
        has_credential = bool(identity or found.gives(parameter))
        if not has_url and not found.gives("organizationURL"):
            yield trouble(f"{ref.label} {found.unsupported or 'gives no organizationURL'}")
        elif not has_credential and (found.unsupported or not has_secret):
            yield trouble(f"{ref.label} {found.unsupported or f'gives no {parameter}'}")
        elif identity and is_bus and "namespace" not in trigger.keys:
            yield trouble("an identity needs the trigger key namespace")
        if identity:
            yield from _of_identity(identity, trouble(f"{ref.label} uses an identity"))
        if not has_credential and (can_do_without or not has_secret):
            return
    yield Need("triggerAuthentication.enabled", None, trouble("the server does not read it"))
    if ref.cluster_wide:
        why = "the server does not read cluster-wide ones"
        yield Need("triggerAuthentication.clusterWide", None, trouble(why))


def _of_address(
    checked: Checked, config: Config | None, *, granted: bool
) -> Iterator[Need | Finding]:
    url = stated_url(checked.trigger.source)
    if variable := text_at(checked.node, "metadata", "organizationURLFromEnv"):
        with suppress(ValueError):
            url = organization_url((checked.scaled.variables or {}).get(variable, ""))
    if url is None or any(key in checked.unjudged for key in _ADDRESS_KEYS):
        if granted and not isinstance(checked.trigger.source, BusSource):
            why = (
                "its URL is not in the files; a server outside Azure must be in config.allowedHosts"
            )
            yield skipped(checked.where, why)
        return
    host = urlsplit(url).netloc
    try:
        check_address(url, (host, *AZURE_HOSTS), granted=granted)
    except Failure as failure:
        yield Finding(checked.where, failure.message)
        return
    try:
        check_address(url, config.allowed_hosts if config else None, granted=granted)
    except Failure as failure:
        refusal = Finding(checked.where, failure.message)
        yield refusal if config else Need("config.allowedHosts", host, refusal)
