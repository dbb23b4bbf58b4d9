"""Loads the server's config file, which the cluster's administrator writes.

The file defines connections to Azure, the hosts that triggers may use, and the rules for limited
capacity. Triggers refer to its connections, shares and priority classes by name, and the file says
which Kubernetes namespaces may do so. A file with mistakes is refused as a whole, with every
mistake listed. `capacity.py` parses the sections about capacity.
"""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from scaler.config import yaml_text
from scaler.config.access import Address, Identity, bus_host, entra_id, organization_url
from scaler.config.capacity import (
    AllowedNamespaces,
    read_backoff,
    read_budgets,
    read_namespaces,
    read_organizations,
    read_priority_classes,
)
from scaler.config.fields import Problem, nearest
from scaler.config.section import Section
from scaler.config.yaml_nodes import YamlError, describe_no_break_space
from scaler.failure import ErrorKind, Failure
from scaler.plan.policy import Policy
from scaler.text import quoted

SECTIONS = (
    "connections",
    "allowedHosts",
    "budgets",
    "priorityClasses",
    "backoff",
    "organizations",
    "startDeadlineSeconds",
)
"""The keys at the top level of the file."""

_CONNECTION_TEXT_KEYS = (
    "organizationURL",
    "personalAccessTokenFile",
    "connectionStringFile",
    "serviceBusNamespace",
)
_CONNECTION_IDENTITY_KEYS = ("workloadIdentity", "servicePrincipal")
_CONNECTION_KEYS = (*_CONNECTION_TEXT_KEYS, *_CONNECTION_IDENTITY_KEYS, "namespaces")
_VALID_CONNECTION_FORMS = (
    ("organizationURL", "personalAccessTokenFile"),
    ("organizationURL", "workloadIdentity"),
    ("organizationURL", "servicePrincipal"),
    ("connectionStringFile",),
    ("serviceBusNamespace", "workloadIdentity"),
    ("serviceBusNamespace", "servicePrincipal"),
)
_SERVICE_PRINCIPAL_KEYS = ("tenantId", "clientId", "clientSecretFile", "certificateFile")
_MAX_NAMES_IN_HINT = 20


class ServicePrincipalSettings(Struct, frozen=True):
    """A connection's `servicePrincipal`, whose secret is in a file that can change at any time."""

    tenant_id: str
    client_id: str
    file: Path
    uses_certificate: bool
    """Whether the file holds a certificate with its private key, instead of a client secret."""


class Connection(Struct, frozen=True):
    """An address with its credential, which a trigger uses by giving `connectionRef`."""

    url: str | None
    """The organization's URL for Azure Pipelines, or None for Service Bus."""
    host: str | None
    """The host of a Service Bus namespace, unless the host is in a connection string."""
    credential: Path | Identity | ServicePrincipalSettings
    """A path leads to a file with a personal access token or a connection string."""

    @property
    def credential_file(self) -> Path | None:
        """The file that holds the connection's secret. A workload identity has none."""
        if isinstance(self.credential, ServicePrincipalSettings):
            return self.credential.file
        return self.credential if isinstance(self.credential, Path) else None


class Config(Struct, frozen=True):
    """The parsed config file. `Config()` stands for a server without a config file."""

    connections: Mapping[str, Connection] = {}
    allowed_hosts: tuple[str, ...] | None = None
    """The patterns of `allowedHosts`, or None if that key is not set."""
    policy: Policy = Policy()
    allowed_namespaces: Mapping[str, Mapping[str, AllowedNamespaces]] = {}
    """The namespaces that may use each entry, by trigger key and then by the entry's name.

    For example, `allowed_namespaces["share"]["root/dev"]` says who may set `share: root/dev`.
    """
    warnings: tuple[str, ...] = ()
    """A message for each value that is ignored, because the file is valid without it."""

    def reference_error(self, key: str, name: str, namespace: str | None) -> Failure | None:
        """Return the error for a trigger that sets `key: name`, or None if the trigger may do so.

        `key` is connectionRef, share or priorityClass. If the trigger's namespace is unknown (None),
        every entry that exists is allowed.
        """
        namespaces_by_name = self.allowed_namespaces.get(key, {})
        usable_names = [
            entry_name
            for entry_name, allowed in namespaces_by_name.items()
            if allowed is None or namespace is None or namespace in allowed
        ]
        if name in usable_names:
            return None
        if name in namespaces_by_name:
            return Failure(
                ErrorKind.FORBIDDEN,
                f"{key}: {quoted(name)} may not be used from the namespace {quoted(namespace or '')}; "
                f"choose another {key}, or allow this namespace under the key namespaces in the "
                "scaler's config file",
            )
        return _unknown_entry(key, name, usable_names)


def _unknown_entry(key: str, name: str, usable_names: list[str]) -> Failure:
    suggestion = nearest(name, usable_names)
    if suggestion:
        hint = f"did you mean {suggestion}?"
    else:
        valid_names = ", ".join(usable_names[:_MAX_NAMES_IN_HINT]) or "none"
        hint = f"valid here: {valid_names}"

    # People paste the credential itself into connectionRef, so its value is never repeated.
    shown_name = "this name" if key == "connectionRef" else quoted(name)
    return Failure(
        ErrorKind.INVALID, f"{key}: {shown_name} is not in the server's config file; {hint}"
    )


class InvalidConfig(Exception):
    """The config file cannot be used. `problems` has one message for each mistake."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


def load_config(path: Path) -> Config:
    """Read and parse the config file. Raise InvalidConfig if it is unreadable or has mistakes."""
    try:
        text = yaml_text.decode(path.read_bytes())
        tree = _only_document(text)
    except OSError as error:
        raise InvalidConfig([f"cannot be read: {error.strerror}"]) from None
    except YamlError as error:
        raise InvalidConfig([str(error)]) from None

    try:
        return parse_config(tree)
    except InvalidConfig as error:
        # A no-break space is invisible, and may well be the cause of the other mistakes.
        problems = list(error.problems)
        no_break_space = describe_no_break_space(text)
        if no_break_space:
            problems.append(no_break_space)
        raise InvalidConfig(problems) from None


def _only_document(text: str) -> yaml_text.Tree:
    """Return the content of the file's only non-empty YAML document, or None if there is none."""
    all_trees = [yaml_text.plain(document) for document in yaml_text.documents(text)]
    trees = [tree for tree in all_trees if tree is not None]
    if len(trees) > 1:
        raise InvalidConfig([f"holds {len(trees)} YAML documents; merge them into one"])
    return trees[0] if trees else None


def parse_config(tree: yaml_text.Tree) -> Config:
    """Parse the content of a config file. Raise InvalidConfig if it has mistakes."""
    root = Section(tree, path="", problems=[], known_keys=SECTIONS)

    connections = {}
    namespaces_by_connection = {}
    warnings = []
    for name, entry in root.named_sections("connections", _CONNECTION_KEYS):
        connections[name] = _read_connection(entry)
        namespaces_by_connection[name] = read_namespaces(entry)
        warnings += _ignored_value_warnings(entry)

    root.require_single_values("startDeadlineSeconds")
    budgets, namespaces_by_share = read_budgets(root)
    priority_classes, namespaces_by_class = read_priority_classes(root)
    policy = Policy(
        budgets=budgets,
        priority_classes=priority_classes,
        backoff=read_backoff(root),
        organizations=read_organizations(root),
        start_deadline_seconds=root.optional_whole_number("startDeadlineSeconds", least=1),
    )
    allowed_hosts = _read_allowed_hosts(root)

    if root.problems:
        raise InvalidConfig([str(problem) for problem in root.problems])
    allowed_namespaces = {
        "connectionRef": namespaces_by_connection,
        "share": namespaces_by_share,
        "priorityClass": namespaces_by_class,
    }
    return Config(connections, allowed_hosts, policy, allowed_namespaces, tuple(warnings))


def _read_connection(entry: Section) -> Connection:
    _check_connection_form(entry)
    if entry.raw_values.get("namespaces") is None:
        entry.reject(
            "namespaces",
            'missing; list the namespaces that may use this connection, or ["*"] for all',
        )

    identity = _read_service_principal(entry) or _read_workload_identity(entry)
    credential_file = entry.text("personalAccessTokenFile") or entry.text("connectionStringFile")
    return Connection(
        url=entry.parsed("organizationURL", organization_url),
        host=entry.parsed("serviceBusNamespace", bus_host),
        credential=Path(credential_file) if credential_file else identity,
    )


def _read_workload_identity(entry: Section) -> Identity:
    section = entry.section("workloadIdentity", ("clientId", "tenantId"))
    section.require_single_values("clientId", "tenantId")
    return Identity(
        client_id=section.parsed("clientId", entra_id),
        tenant_id=section.parsed("tenantId", entra_id),
    )


def _read_service_principal(entry: Section) -> ServicePrincipalSettings | None:
    if "servicePrincipal" not in entry.raw_values:
        return None
    section = entry.section("servicePrincipal", _SERVICE_PRINCIPAL_KEYS)
    section.require_single_values(*_SERVICE_PRINCIPAL_KEYS)
    for key in ("tenantId", "clientId"):
        if key not in section:
            section.reject(key, "missing; copy it from the application's page in Entra ID")

    secret_file = section.text("clientSecretFile")
    certificate_file = section.text("certificateFile")
    if bool(secret_file) == bool(certificate_file):
        entry.reject("servicePrincipal", "give exactly one of: clientSecretFile; certificateFile")

    # A value is empty only if a mistake was recorded, and then the whole file is refused.
    return ServicePrincipalSettings(
        tenant_id=section.parsed("tenantId", entra_id) or "",
        client_id=section.parsed("clientId", entra_id) or "",
        file=Path(secret_file or certificate_file or ""),
        uses_certificate=bool(certificate_file),
    )


def _check_connection_form(entry: Section) -> None:
    """Record a mistake unless the connection has exactly the keys of one of the valid forms."""
    given_keys = {key for key in _CONNECTION_TEXT_KEYS if key in entry}
    # An empty workloadIdentity counts too. It means the identity of the server's pod.
    given_keys |= {key for key in _CONNECTION_IDENTITY_KEYS if key in entry.raw_values}

    if not any(given_keys == set(form) for form in _VALID_CONNECTION_FORMS):
        forms = "; ".join(" with ".join(form) for form in _VALID_CONNECTION_FORMS)
        entry.problems.append(Problem(entry.path, f"give exactly one of: {forms}"))
        entry.require_single_values(*_CONNECTION_TEXT_KEYS)


def _ignored_value_warnings(entry: Section) -> list[str]:
    """Return a warning for each text key of a connection that holds a list or a mapping.

    If the other keys make a valid connection, that connection works, so the file is not refused.
    """
    return [
        f"{entry.path}.{key}: is ignored, because it is not a single value; correct or remove it"
        for key in _CONNECTION_TEXT_KEYS
        if isinstance(entry.raw_values.get(key), list | dict)
    ]


def _read_allowed_hosts(root: Section) -> tuple[str, ...] | None:
    patterns = root.lowercase_list("allowedHosts")
    for pattern in patterns or ():
        try:
            Address.parse(pattern.removeprefix("*."))
        except ValueError:
            root.reject("allowedHosts", f"{quoted(pattern)} is not HOST, HOST:PORT or *.DOMAIN")
    return patterns
