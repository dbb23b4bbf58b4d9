"""Parses the addresses of Azure services and the credentials for them.

Users write the same address in many ways, so the parsers return a single normalized spelling that
can be compared. A parser raises a ValueError whose text is meant to follow the name of a key, as in
"organizationURL: is not a URL". No error repeats the input, because the input may be a secret.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias
from urllib.parse import quote, unquote, urlsplit

from msgspec import Struct

BUS_SUFFIXES = {
    "AzurePublicCloud": "servicebus.windows.net",
    "AzureUSGovernmentCloud": "servicebus.usgovcloudapi.net",
    "AzureChinaCloud": "servicebus.chinacloudapi.cn",
    "AzureGermanCloud": "servicebus.cloudapi.de",
}
"""The domain of the Service Bus namespaces in each Azure cloud."""

_AZURE_DEVOPS_HOSTS = ("dev.azure.com", "*.visualstudio.com")
AZURE_HOSTS = (*_AZURE_DEVOPS_HOSTS, *(f"*.{suffix}" for suffix in BUS_SUFFIXES.values()))
"""Patterns for the hosts that belong to Azure itself."""

_HOST_AND_PORT = re.compile(
    r"(?P<host>[a-z0-9_][a-z0-9_.-]{0,252}|\[[0-9a-f:]+\])(?P<port>:[0-9]{1,5})?"
)
_MAX_PORT = 65_535
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_PRINTABLE_ASCII = re.compile(r"[ -~]+")
_ENTRA_ID = re.compile(r"[0-9A-Za-z][0-9A-Za-z.-]{0,252}")
_NOT_AN_ORGANIZATION_URL = (
    "is not a URL such as https://dev.azure.com/ORGANIZATION or https://SERVER/tfs/COLLECTION"
)


@dataclass(frozen=True)
class Secret:
    """A secret text. Its `repr` hides the value, so that the value cannot end up in a log."""

    value: str = field(repr=False)


@dataclass(frozen=True)
class SecretBytes:
    """The content of a credential's file, which need not be text. Its `repr` hides the content."""

    data: bytes = field(repr=False)

    def as_text(self) -> Secret:
        return Secret(self.data.decode("utf-8-sig", "replace"))


class SharedKey(Struct, frozen=True):
    """A shared access key of Service Bus, with the name of its policy."""

    name: str
    key: Secret


class Identity(Struct, frozen=True):
    """An Azure workload identity. A field that is None is taken from the pod's environment."""

    client_id: str | None = None
    tenant_id: str | None = None
    login_host: str | None = None
    """The Microsoft Entra host that issues tokens, such as login.microsoftonline.com."""


class ServicePrincipal(Struct, frozen=True):
    """An application of Microsoft Entra, with the secret that it signs in with."""

    tenant_id: str
    client_id: str
    secret: Secret | SecretBytes
    """A Secret is a client secret. Bytes are a certificate with its private key."""


class AzureCliLogin(Struct, frozen=True):
    """Whoever has run `az login` on this machine. The commands use it, and the server never does."""


EntraIdentity: TypeAlias = Identity | ServicePrincipal | AzureCliLogin
"""A credential that is not sent to Azure itself, but gets access tokens from Microsoft Entra."""


class PipelinesAccess(Struct, frozen=True):
    """The URL of an Azure DevOps organization, and the credential to send there."""

    url: str
    credential: Secret | EntraIdentity
    """A Secret is a personal access token."""


class BusAccess(Struct, frozen=True):
    """The host of a Service Bus namespace, and the credential to send there."""

    host: str
    credential: SharedKey | Secret | EntraIdentity
    """A Secret is a ready-made shared access signature."""
    entity_path: str | None = None
    """The queue or topic to which the connection string is limited, if any."""
    emulator: bool = False
    """The connection string has UseDevelopmentEmulator=true."""


class Address(NamedTuple):
    host: str
    port: str
    """The port with its colon, such as ":8443", or "" if no port is given."""

    @classmethod
    def parse(cls, netloc: str) -> "Address":
        """Parse a lower-case HOST or HOST:PORT, and raise ValueError if it is malformed."""
        match = _HOST_AND_PORT.fullmatch(netloc)
        if match is None:
            raise ValueError("does not contain a valid host name")
        port = match["port"] or ""
        if port and not 1 <= int(port.removeprefix(":")) <= _MAX_PORT:
            raise ValueError(f"has a port that is not between 1 and {_MAX_PORT}")
        return cls(match["host"], port)

    def matches_any(self, patterns: tuple[str, ...]) -> bool:
        """Return whether the address matches a pattern such as `tfs.example` or `*.example`.

        A pattern without a port matches every port. `tfs.example:8443` matches only port 8443.
        """
        for pattern in patterns:
            for spelling in (self.host, self.host + self.port):
                if spelling == pattern:
                    return True
                if pattern.startswith("*") and spelling.endswith(pattern.removeprefix("*")):
                    return True
        return False


def organization_url(text: str) -> str:
    """Return the normalized URL of an organization, or of a collection on Azure DevOps Server.

    For example, `https://me@Dev.Azure.com:443/Acme/` becomes `https://dev.azure.com/acme`. The user
    name is accepted and dropped, because people copy it along from a Git clone URL.
    """
    try:
        url = urlsplit(text.strip())
        without_user = url.netloc.rpartition("@")[2]
        host, port = Address.parse(without_user.lower())
    except ValueError:
        raise ValueError(_NOT_AN_ORGANIZATION_URL) from None

    segments = [unquote(segment) for segment in url.path.split("/") if segment]
    if url.scheme not in ("http", "https") or url.query or url.fragment or ".." in segments:
        raise ValueError(_NOT_AN_ORGANIZATION_URL)
    if url.password:
        raise ValueError("contains a password; remove it, and give the token as a credential")
    if host == "dev.azure.com" and len(segments) != 1:
        raise ValueError(
            "must name the organization and nothing else, not even a project: "
            "https://dev.azure.com/ORGANIZATION"
        )

    if port == _DEFAULT_PORTS[url.scheme]:
        port = ""
    path = "".join("/" + quote(segment.lower(), safe="") for segment in segments)
    return f"{url.scheme}://{host}{port}{path}"


def canonical_organization_url(url: str) -> str:
    """Return the URL that identifies an organization, whichever of its two addresses is given.

    `https://acme.visualstudio.com` is the older address of `https://dev.azure.com/acme`, so both
    give the latter. Every other URL is returned unchanged.
    """
    host = urlsplit(url).netloc
    if not host.endswith(".visualstudio.com"):
        return url
    organization = host.removesuffix(".visualstudio.com")
    return f"https://dev.azure.com/{organization}"


def is_azure_devops_services(url: str) -> bool:
    """Return whether a normalized URL leads to Microsoft's own service, over https on port 443."""
    parts = urlsplit(url)
    address = Address.parse(parts.netloc)
    return parts.scheme == "https" and not address.port and address.matches_any(_AZURE_DEVOPS_HOSTS)


def bus_host(text: str, suffix: str | None = BUS_SUFFIXES["AzurePublicCloud"]) -> str:
    """Return the host of a Service Bus namespace that is given by its name, host or URL.

    A bare name gets the suffix, so `shop` becomes `shop.servicebus.windows.net`.
    """
    without_scheme = text.strip().lower().rpartition("://")[2]
    netloc = without_scheme.rstrip("/")
    is_bare_name = "." not in netloc and ":" not in netloc
    if suffix and is_bare_name:
        netloc = f"{netloc}.{suffix}"
    host, port = Address.parse(netloc)
    return host if port == _DEFAULT_PORTS["https"] else host + port


def token(text: str) -> Secret:
    """Parse a token. It is sent in an HTTP header, so only printable ASCII is allowed."""
    value = text.strip()
    if not _PRINTABLE_ASCII.fullmatch(value):
        raise ValueError("is empty, or contains characters that cannot be part of a token")
    return Secret(value)


def entra_id(text: str) -> str:
    """Return the text if it can be a client ID or a tenant ID of Microsoft Entra."""
    if not _ENTRA_ID.fullmatch(text):
        raise ValueError("is not an id such as 00000000-0000-0000-0000-000000000000")
    return text


def connection_string(text: str) -> BusAccess:
    """Parse a Service Bus connection string. The case and the order of its keys do not matter."""
    settings = _split_connection_string(text)
    endpoint = settings.get("endpoint") or settings.get("hostname")
    if not endpoint:
        raise ValueError("is not a connection string: it has no Endpoint=sb://HOST/")
    credential = _connection_string_credential(settings)

    # The emulator's host, such as localhost, must not be taken for the bare name of a namespace.
    is_emulator = settings.get("usedevelopmentemulator", "").lower() == "true"
    host = bus_host(endpoint, suffix=None) if is_emulator else bus_host(endpoint)
    return BusAccess(host, credential, settings.get("entitypath"), is_emulator)


def _split_connection_string(text: str) -> dict[str, str]:
    """Return the non-empty values of `Key=Value;Key=Value` by their lower-case keys."""
    without_quotes = text.strip().strip("\"'")
    settings = {}
    for part in without_quotes.split(";"):
        key, _, value = part.partition("=")
        if value.strip():
            settings[key.strip().lower()] = value.strip()
    return settings


def _connection_string_credential(settings: dict[str, str]) -> SharedKey | Secret:
    key_name = settings.get("sharedaccesskeyname")
    key = settings.get("sharedaccesskey")
    signature = settings.get("sharedaccesssignature")
    if key_name and key and not signature:
        return SharedKey(key_name, Secret(key))
    if signature and not key:
        return token(signature)
    raise ValueError(
        "needs either SharedAccessKeyName with SharedAccessKey, or SharedAccessSignature"
    )
