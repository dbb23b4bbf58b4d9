"""The administrator's config file: connections, allowed hosts, and who may use what."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from scaler.config import yaml_text
from scaler.config.access import Address, Identity, bus_host, entra_id, organization_url
from scaler.config.capacity import (
    Namespaces,
    read_backoff,
    read_budgets,
    read_classes,
    read_namespaces,
    read_organizations,
)
from scaler.config.fields import Problem, nearest
from scaler.config.section import Section
from scaler.config.yaml_nodes import YamlError, no_break_space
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
_CONNECTION_VALUES = (
    "organizationURL",
    "personalAccessTokenFile",
    "connectionStringFile",
    "serviceBusNamespace",
)
_CONNECTION_FORMS = (
    ("organizationURL", "personalAccessTokenFile"),
    ("organizationURL", "workloadIdentity"),
    ("connectionStringFile",),
    ("serviceBusNamespace", "workloadIdentity"),
)


class Connection(Struct, frozen=True):
    """Azure Pipelines when it has a URL, and Service Bus otherwise."""

    url: str | None
    host: str | None
    credential: Path | Identity


class Config(Struct, frozen=True):
    connections: Mapping[str, Connection] = {}
    allowed_hosts: tuple[str, ...] | None = None
    policy: Policy = Policy()
    users: Mapping[str, Mapping[str, Namespaces]] = {}
    """By trigger key, then by entry: the namespaces that may name it."""

    def refusal(self, key: str, name: str, namespace: str | None) -> Failure | None:
        """Why a trigger may not name this entry. An unknown namespace is not held against it."""
        entries = self.users.get(key, {})
        usable = [
            entry
            for entry, users in entries.items()
            if users is None or namespace is None or namespace in users
        ]
        if name in usable:
            return None
        if name in entries:
            why = f"{quoted(name)} does not admit the namespace {quoted(namespace or '')}"
            return Failure(ErrorKind.FORBIDDEN, f"{key}: {why}")
        meant = nearest(name, usable)
        hint = (
            f"did you mean {meant}?" if meant else f"valid here: {', '.join(usable[:20]) or 'none'}"
        )
        # People paste the credential itself into connectionRef.
        shown = "this name" if key == "connectionRef" else quoted(name)
        return Failure(
            ErrorKind.INVALID, f"{key}: {shown} is not in the server's config file; {hint}"
        )


class InvalidConfig(Exception):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


def load_config(path: Path) -> Config:
    try:
        text = yaml_text.decode(path.read_bytes())
        trees = map(yaml_text.plain, yaml_text.documents(text))
        tree, *more = [tree for tree in trees if tree is not None] or [None]
    except OSError as error:
        raise InvalidConfig([f"cannot be read: {error.strerror}"]) from None
    except YamlError as error:
        raise InvalidConfig([str(error)]) from None
    if more:
        raise InvalidConfig([f"holds {len(more) + 1} YAML documents; a config file is one"])
    try:
        return parse_config(tree)
    except InvalidConfig as error:
        raise InvalidConfig([*error.problems, *filter(None, [no_break_space(text)])]) from None


def parse_config(tree: yaml_text.Tree) -> Config:
    top = Section(tree, "", [], SECTIONS)
    users: dict[str, dict[str, Namespaces]] = {
        "connectionRef": {},
        "share": {},
        "priorityClass": {},
    }
    connections = {}
    known = (*_CONNECTION_VALUES, "workloadIdentity", "namespaces")
    for name, entry in top.named("connections", known):
        connections[name] = _connection(entry)
        users["connectionRef"][name] = read_namespaces(entry)
    top.scalars("startDeadlineSeconds")
    policy = Policy(
        read_budgets(top, users["share"]),
        read_classes(top, users["priorityClass"]),
        read_backoff(top),
        organizations=read_organizations(top),
        start_deadline_seconds=top.optional_whole("startDeadlineSeconds", least=1),
    )
    config = Config(connections, _allowed_hosts(top), policy, users)
    if top.problems:
        raise InvalidConfig([str(problem) for problem in top.problems])
    return config


def _connection(entry: Section) -> Connection:
    given = {key for key in _CONNECTION_VALUES if key in entry}
    given |= {"workloadIdentity"} & entry.trees.keys()
    if given not in map(set, _CONNECTION_FORMS):
        forms = "; ".join(" with ".join(form) for form in _CONNECTION_FORMS)
        entry.problems.append(Problem(entry.path, f"give exactly one of: {forms}"))
    if entry.trees.get("namespaces") is None:
        entry.reject("namespaces", 'missing; list those that may use it, or ["*"] for all')
    ids = entry.section("workloadIdentity", ("clientId", "tenantId"))
    ids.scalars("clientId", "tenantId")
    identity = Identity(ids.parsed("clientId", entra_id), ids.parsed("tenantId", entra_id))
    file = entry.text("personalAccessTokenFile") or entry.text("connectionStringFile")
    return Connection(
        url=entry.parsed("organizationURL", organization_url),
        host=entry.parsed("serviceBusNamespace", bus_host),
        credential=Path(file) if file else identity,
    )


def _allowed_hosts(top: Section) -> tuple[str, ...] | None:
    hosts = top.strings("allowedHosts")
    for host in hosts or ():
        try:
            Address.of(host.removeprefix("*."))
        except ValueError:
            top.reject("allowedHosts", f"{quoted(host)} is not HOST, HOST:PORT or *.DOMAIN")
    return hosts
