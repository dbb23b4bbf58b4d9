"""A stand-in for the management API of a Service Bus namespace."""

import base64
import hmac
import ssl
from dataclasses import dataclass
from urllib.parse import quote_plus, unquote, unquote_plus, urlsplit
from xml.sax.saxutils import escape

from aiohttp import web

from scaler.clock import Clock
from scaler.demo.stand_in import StandIn, TokenIssuer, azure_time

KEYS = {
    "manage": "bWFuYWdlLWtleS1vZi10aGUtc3RhbmQtaW4=",
    "listen": "bGlzdGVuLWtleS1vZi10aGUtc3RhbmQtaW4=",
    "own": "b3duLWtleS1vZi1vbmUtZW50aXR5LW9ubHk=",
}
"""By policy. `listen` lacks the Manage right, and `own` is a policy of one entity."""

_ATOM = 'xmlns="http://www.w3.org/2005/Atom"'
_CONNECT = 'xmlns="http://schemas.microsoft.com/netservices/2010/10/servicebus/connect"'
_COUNTS = 'xmlns:c="http://schemas.microsoft.com/netservices/2011/06/servicebus"'
_READ_CREDITS = 10
_PAGE = 100


@dataclass
class Entity:
    waiting: int = 0
    locked: int = 0
    deferred: int = 0
    scheduled: int = 0
    dead_lettered: int = 0
    status: str = "Active"
    sessions: dict[str, int] | None = None
    """If it requires them: by id, their further messages. One with none has only stored state."""


class ServiceBus(StandIn):
    def __init__(self, clock: Clock, tls: ssl.SSLContext, entra: TokenIssuer | None = None) -> None:
        super().__init__(clock, tls)
        self._entra = entra
        self.queues: dict[str, Entity] = {}
        self.topics: dict[str, dict[str, Entity]] = {}
        self.own_key_of = "orders"
        self.credits_per_second: int | None = None
        self.repeats_elements = False
        """As real lists can. The official SDK cannot parse such a reply."""
        self.throttles_with = 429
        """Or 503, or 200 for a reply without counts."""

    @property
    def host(self) -> str:
        return f"127.0.0.1:{self.port}"

    def connection_string(self, policy: str = "manage") -> str:
        return f"Endpoint=sb://{self.host}/;SharedAccessKeyName={policy};SharedAccessKey={KEYS[policy]}"

    def signature(self, seconds: int = 3600) -> str:
        resource, expiry = quote_plus(f"sb://{self.host}/"), str(int(self.clock.now()) + seconds)
        signed = quote_plus(_sign(KEYS["manage"], resource, expiry))
        return f"SharedAccessSignature sr={resource}&sig={signed}&se={expiry}&skn=manage"

    async def reply(self, request: web.BaseRequest) -> web.Response:
        if not self.allows(request.headers.get("Authorization", ""), request.path, "Manage"):
            return _error(401, "Manage,EntityRead claims required for this operation.")
        limit = self.credits_per_second
        throttled = limit is not None and self.spend(1) * _READ_CREDITS > limit
        if throttled and self.throttles_with != 200:
            return _error(self.throttles_with, "The request was terminated because of throttling.")
        path = request.path.strip("/").lower()
        topic, word, name = f"{path}/".partition("/subscriptions/")
        if path == "$resources/queues":
            return self._feed(request, "Queue", self.queues, counts=not throttled)
        if word and topic in self.topics:
            if not name:
                return self._feed(request, "Subscription", self.topics[topic], counts=not throttled)
            if (name := name.rstrip("/")) not in self.topics[topic]:
                return _error(404, f"Entity '{topic}|{name}' was not found.")
            return _xml(
                self._entry("Subscription", name, self.topics[topic][name], counts=not throttled)
            )
        if path in self.queues:
            return _xml(self._entry("Queue", path, self.queues[path], counts=not throttled))
        if path in self.topics:
            return _xml(self._entry("Topic", path, Entity(), counts=True))
        return _xml(f'<feed {_ATOM}><title type="text">Publicly Listed Services</title></feed>')

    def allows(self, authorization: str, path: str, right: str) -> bool:
        """Whether a token or a signature gives the right, "Manage" or "Listen", to this path."""
        scheme, _, rest = authorization.partition(" ")
        if scheme != "SharedAccessSignature":
            scope = "https://servicebus.azure.net/.default"
            return self._entra is not None and self._entra.accepts(authorization, scope)
        parts = dict(part.partition("=")[::2] for part in rest.split("&"))
        policy, resource, expiry = (parts.get(key, "") for key in ("skn", "sr", "se"))
        signed_for = urlsplit(unquote_plus(resource))
        return (
            policy in KEYS
            and (policy != "listen" or right == "Listen")
            and unquote_plus(parts.get("sig", "")) == _sign(KEYS[policy], resource, expiry)
            and signed_for.hostname == "127.0.0.1"
            and _is_within(path, unquote(signed_for.path))
            and _is_within(unquote(signed_for.path), self.own_key_of if policy == "own" else "")
            and int(expiry) > self.clock.now()
        )

    def _feed(
        self, request: web.BaseRequest, kind: str, entities: dict[str, Entity], *, counts: bool
    ) -> web.Response:
        skip, top = (
            int(request.query.get("$skip", 0)),
            min(_PAGE, int(request.query.get("$top", _PAGE))),
        )
        names = sorted(entities)[skip : skip + top]
        links = {"self": skip, "next": skip + top} if len(names) == top else {"self": skip}
        url = f"https://{self.host}{request.path}"
        return _xml(
            f'<feed {_ATOM}><title type="text">{kind}s</title>'
            + "".join(
                f'<link rel="{rel}" href="{url}?%24skip={at}&amp;%24top={top}"/>'
                for rel, at in links.items()
            )
            + "".join(self._entry(kind, name, entities[name], counts=counts) for name in names)
            + "</feed>"
        )

    def _entry(self, kind: str, name: str, entity: Entity, *, counts: bool) -> str:
        now, in_sessions = azure_time(self.clock.now()), sum((entity.sessions or {}).values())
        active = entity.waiting + entity.locked + entity.deferred + in_sessions
        details = _elements(
            "c:",
            ActiveMessageCount=active,
            DeadLetterMessageCount=entity.dead_lettered,
            ScheduledMessageCount=entity.scheduled,
            TransferMessageCount=0,
            TransferDeadLetterMessageCount=0,
        )
        # Real replies show keys.
        rule = _elements(AuthorizationRule=_elements(PrimaryKey=KEYS["listen"]))
        rules = _elements(AuthorizationRules=rule)
        twice = _elements(SupportOrdering="true") * (2 if self.repeats_elements else 1)
        fields = _elements(
            LockDuration="PT1M",
            RequiresSession=str(entity.sessions is not None).lower(),
            MaxDeliveryCount=10,
            SizeInBytes=148 * active,
            MessageCount=active + entity.scheduled + entity.dead_lettered,
            Status=entity.status,
            CreatedAt=now,
            UpdatedAt=now,
            AccessedAt=now,
        )
        return (
            f"<entry {_ATOM}><id>https://{self.host}/{escape(name)}</id>"
            f'<title type="text">{escape(name)}</title>'
            f'<content type="application/xml"><{kind}Description {_CONNECT}>{fields}{rules}{twice}'
            + (f"<CountDetails {_COUNTS}>{details}</CountDetails>" if counts else "")
            + f"</{kind}Description></content></entry>"
        )


def _is_within(path: str, parent: str) -> bool:
    steps, above = ([step for step in each.lower().split("/") if step] for each in (path, parent))
    return steps[: len(above)] == above


def _sign(key: str, resource: str, expiry: str) -> str:
    return base64.b64encode(
        hmac.digest(key.encode(), f"{resource}\n{expiry}".encode(), "sha256")
    ).decode()


def _elements(prefix: str = "", /, **values: object) -> str:
    return "".join(f"<{prefix}{name}>{value}</{prefix}{name}>" for name, value in values.items())


def _xml(text: str) -> web.Response:
    return web.Response(text=text, content_type="application/atom+xml")


def _error(status: int, detail: str) -> web.Response:
    text = f"<Error>{_elements(Code=status, Detail=escape(detail))}</Error>"
    return web.Response(status=status, text=text, content_type="application/xml")
