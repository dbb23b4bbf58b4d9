"""A stand-in for the management API of a Service Bus namespace.

The scaler learns how many messages a queue holds from this API, which answers in ATOM XML. The
stand-in serves single queues and the list of all queues. It accepts requests that are signed with
one made-up shared access key.
"""

import base64
import hmac
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote_plus
from xml.sax.saxutils import escape

from aiohttp import web

from scaler.clock import Clock
from scaler.demo.stand_in import StandIn

MANAGE_KEY = "bWFuYWdlLWtleS1vZi10aGUtc3RhbmQtaW4="
"""The made-up key of the shared access policy `manage`."""

_ATOM_XMLNS = 'xmlns="http://www.w3.org/2005/Atom"'
_DESCRIPTION_XMLNS = 'xmlns="http://schemas.microsoft.com/netservices/2010/10/servicebus/connect"'
_COUNTS_XMLNS = 'xmlns:c="http://schemas.microsoft.com/netservices/2011/06/servicebus"'
_MAX_PAGE_SIZE = 100


@dataclass
class Entity:
    """A queue, with the number of messages that wait in it."""

    waiting: int = 0


class SharedAccessSignature(NamedTuple):
    """The fields of an Authorization header, still URL-encoded."""

    policy: str
    resource: str
    expiry: str
    signature: str

    @classmethod
    def parse(cls, authorization: str) -> "SharedAccessSignature | None":
        """Return the fields of the header, or None if the header is of another scheme."""
        scheme, _, parameters = authorization.partition(" ")
        if scheme != "SharedAccessSignature":
            return None
        fields = {}
        for parameter in parameters.split("&"):
            name, _, value = parameter.partition("=")
            fields[name] = value
        return cls(
            policy=fields.get("skn", ""),
            resource=fields.get("sr", ""),
            expiry=fields.get("se", ""),
            signature=fields.get("sig", ""),
        )

    def is_valid(self, key: str, now: float) -> bool:
        """Return whether the signature was made with this key and has not expired."""
        if unquote_plus(self.signature) != sign(key, self.resource, self.expiry):
            return False
        return int(self.expiry) > now


class ServiceBus(StandIn):
    def __init__(self, clock: Clock, tls: ssl.SSLContext) -> None:
        super().__init__(clock, tls)
        self.queues: dict[str, Entity] = {}

    @property
    def host(self) -> str:
        return f"127.0.0.1:{self.port}"

    def connection_string(self) -> str:
        return f"Endpoint=sb://{self.host}/;SharedAccessKeyName=manage;SharedAccessKey={MANAGE_KEY}"

    async def reply(self, request: web.BaseRequest) -> web.Response:
        if not self._is_authorized(request):
            return error_response(401, "Manage,EntityRead claims required for this operation.")
        return self._route(request)

    def _is_authorized(self, request: web.BaseRequest) -> bool:
        signature = SharedAccessSignature.parse(request.headers.get("Authorization", ""))
        if signature is None or signature.policy != "manage":
            return False
        return signature.is_valid(MANAGE_KEY, self.clock.now())

    def _route(self, request: web.BaseRequest) -> web.Response:
        path = request.path.strip("/").lower()
        if path == "$resources/queues":
            return self._list_entities(request, "Queue", self.queues)
        if path in self.queues:
            return xml_response(self._entry("Queue", path, self.queues[path]))
        # For a queue that does not exist, Azure answers with this feed and not with 404.
        return xml_response(_feed("Publicly Listed Services", ""))

    def _list_entities(
        self, request: web.BaseRequest, kind: str, entities: Mapping[str, Entity]
    ) -> web.Response:
        """Return one page of the entities. A full page has a link to the next page."""
        skip = int(request.query.get("$skip", 0))
        page_size = min(_MAX_PAGE_SIZE, int(request.query.get("$top", _MAX_PAGE_SIZE)))
        names = sorted(entities)[skip : skip + page_size]

        def link(relation: str, start: int) -> str:
            url = f"https://{self.host}{request.path}?%24skip={start}&amp;%24top={page_size}"
            return f'<link rel="{relation}" href="{url}"/>'

        links = link("self", skip)
        if len(names) == page_size:
            links += link("next", skip + page_size)
        entries = "".join(self._entry(kind, name, entities[name]) for name in names)
        return xml_response(_feed(f"{kind}s", links + entries))

    def _entry(self, kind: str, name: str, entity: Entity) -> str:
        """Return the ATOM entry of an entity. `kind` is Azure's name for its type, such as Queue."""
        return (
            f"<entry {_ATOM_XMLNS}><id>https://{self.host}/{escape(name)}</id>"
            f'<title type="text">{escape(name)}</title>'
            f'<content type="application/xml"><{kind}Description {_DESCRIPTION_XMLNS}>'
            f"{self._description(entity)}"
            f"</{kind}Description></content></entry>"
        )

    def _description(self, entity: Entity) -> str:
        settings = xml_elements(RequiresSession="false", Status="Active")
        return settings + count_details(ActiveMessageCount=entity.waiting)


def sign(key: str, resource: str, expiry: str) -> str:
    """Return the `sig` field of a shared access signature, before URL encoding."""
    digest = hmac.digest(key.encode(), f"{resource}\n{expiry}".encode(), "sha256")
    return base64.b64encode(digest).decode()


def xml_elements(prefix: str = "", /, **values: object) -> str:
    """Return one element for each keyword: `Code=401` gives `<Code>401</Code>`."""
    return "".join(f"<{prefix}{name}>{value}</{prefix}{name}>" for name, value in values.items())


def count_details(**counts: int) -> str:
    return f"<CountDetails {_COUNTS_XMLNS}>{xml_elements('c:', **counts)}</CountDetails>"


def xml_response(text: str) -> web.Response:
    return web.Response(text=text, content_type="application/atom+xml")


def error_response(status: int, detail: str) -> web.Response:
    text = f"<Error>{xml_elements(Code=status, Detail=escape(detail))}</Error>"
    return web.Response(status=status, text=text, content_type="application/xml")


def _feed(title: str, content: str) -> str:
    return f'<feed {_ATOM_XMLNS}><title type="text">{title}</title>{content}</feed>'
