"""A stand-in for a Service Bus namespace, with everything that the tests need from one.

The demo's stand-in has only queues and one key. This one adds topics, sessions, keys with fewer
rights, Entra ID tokens and throttling. Its replies are complete enough for Microsoft's SDK.
"""

import ssl
from dataclasses import dataclass
from urllib.parse import quote_plus, unquote, unquote_plus, urlsplit

from aiohttp import web

from scaler.clock import Clock
from scaler.demo import service_bus as demo
from scaler.demo.service_bus import count_details, error_response, xml_elements, xml_response
from scaler.demo.stand_in import azure_time
from tests.simulation.stand_ins.stand_in import StandIn, TokenIssuer

KEYS = {
    "manage": demo.MANAGE_KEY,
    "listen": "bGlzdGVuLWtleS1vZi10aGUtc3RhbmQtaW4=",
    "own": "b3duLWtleS1vZi1vbmUtZW50aXR5LW9ubHk=",
}
"""The keys, by policy. `listen` lacks the Manage right, and `own` is the policy of one entity."""

_ENTRA_SCOPE = "https://servicebus.azure.net/.default"
_CREDITS_PER_READ = 10
_BYTES_PER_MESSAGE = 148


@dataclass
class Entity(demo.Entity):
    """A queue or a subscription, with the number of messages in each state."""

    locked: int = 0
    deferred: int = 0
    scheduled: int = 0
    dead_lettered: int = 0
    status: str = "Active"
    sessions: dict[str, int] | None = None
    """The further messages in each session, by its id, or None if sessions are not required.

    A session with no messages has only stored state.
    """


class ServiceBus(StandIn, demo.ServiceBus):
    def __init__(self, clock: Clock, tls: ssl.SSLContext, entra: TokenIssuer | None = None) -> None:
        super().__init__(clock, tls)
        self._entra = entra
        self.topics: dict[str, dict[str, Entity]] = {}
        """The subscriptions of each topic, by name."""
        self.own_key_of = "orders"
        """The entity to which the policy `own` belongs."""
        self.credits_per_second: int | None = None
        """The limit beyond which requests are throttled. Each request costs 10 credits."""
        self.throttles_with = 429
        """The status of a throttled request: 429, 503, or 200 for a reply without counts."""
        self.repeats_elements = False
        """Whether an element appears twice, as it can in real lists. The SDK cannot parse that."""
        self._is_throttled = False

    def connection_string(self, policy: str = "manage") -> str:
        endpoint = f"sb://{self.host}/"
        return f"Endpoint={endpoint};SharedAccessKeyName={policy};SharedAccessKey={KEYS[policy]}"

    def signature(self, seconds: int = 3600) -> str:
        """Return a signature for the whole namespace that expires after so many seconds."""
        resource = quote_plus(f"sb://{self.host}/")
        expiry = str(int(self.clock.now()) + seconds)
        signature = quote_plus(demo.sign(KEYS["manage"], resource, expiry))
        return f"SharedAccessSignature sr={resource}&sig={signature}&se={expiry}&skn=manage"

    def allows(self, authorization: str, path: str, right: str) -> bool:
        """Return whether a token or signature gives the right, "Manage" or "Listen", to a path."""
        signature = demo.SharedAccessSignature.parse(authorization)
        if signature is None:
            return self._entra is not None and self._entra.accepts(authorization, _ENTRA_SCOPE)
        if signature.policy not in KEYS:
            return False
        if signature.policy == "listen" and right != "Listen":
            return False

        resource = urlsplit(unquote_plus(signature.resource))
        signed_path = unquote(resource.path)
        if resource.hostname != "127.0.0.1" or not _is_within(path, signed_path):
            return False
        if signature.policy == "own" and not _is_within(signed_path, self.own_key_of):
            return False
        return signature.is_valid(KEYS[signature.policy], self.clock.now())

    def _is_authorized(self, request: web.BaseRequest) -> bool:
        return self.allows(request.headers.get("Authorization", ""), request.path, "Manage")

    def _route(self, request: web.BaseRequest) -> web.Response:
        self._is_throttled = self._spend_credits()
        if self._is_throttled and self.throttles_with != 200:
            message = "The request was terminated because of throttling."
            return error_response(self.throttles_with, message)

        path = request.path.strip("/").lower()
        topic, separator, subscription = f"{path}/".partition("/subscriptions/")
        if separator and topic in self.topics:
            return self._subscriptions(request, topic, subscription.rstrip("/"))
        if path in self.topics and path not in self.queues:
            return xml_response(self._entry("Topic", path, Entity()))
        return super()._route(request)

    def _spend_credits(self) -> bool:
        """Charge for one request, and return whether the credits of this second are overdrawn."""
        if self.credits_per_second is None:
            return False
        spent = self._count_against_quota(window_seconds=1) * _CREDITS_PER_READ
        return spent > self.credits_per_second

    def _subscriptions(self, request: web.BaseRequest, topic: str, name: str) -> web.Response:
        """Return the named subscription of the topic, or the list of all if the name is empty."""
        subscriptions = self.topics[topic]
        if not name:
            return self._list_entities(request, "Subscription", subscriptions)
        if name not in subscriptions:
            return error_response(404, f"Entity '{topic}|{name}' was not found.")
        return xml_response(self._entry("Subscription", name, subscriptions[name]))

    def _description(self, entity: Entity) -> str:
        now = azure_time(self.clock.now())
        in_sessions = sum((entity.sessions or {}).values())
        active = entity.waiting + entity.locked + entity.deferred + in_sessions
        description = xml_elements(
            LockDuration="PT1M",
            RequiresSession=str(entity.sessions is not None).lower(),
            MaxDeliveryCount=10,
            SizeInBytes=_BYTES_PER_MESSAGE * active,
            MessageCount=active + entity.scheduled + entity.dead_lettered,
            Status=entity.status,
            CreatedAt=now,
            UpdatedAt=now,
            AccessedAt=now,
        )

        # Real replies show keys, and the scaler must never repeat them.
        rule = xml_elements(AuthorizationRule=xml_elements(PrimaryKey=KEYS["listen"]))
        description += xml_elements(AuthorizationRules=rule)

        description += xml_elements(SupportOrdering="true")
        if self.repeats_elements:
            description += xml_elements(SupportOrdering="true")

        if self._is_throttled:
            return description
        return description + count_details(
            ActiveMessageCount=active,
            DeadLetterMessageCount=entity.dead_lettered,
            ScheduledMessageCount=entity.scheduled,
            TransferMessageCount=0,
            TransferDeadLetterMessageCount=0,
        )


def _is_within(path: str, parent: str) -> bool:
    """Return whether the path is the parent or lies below it, whatever the case of the letters."""
    parent_segments = _segments(parent)
    return _segments(path)[: len(parent_segments)] == parent_segments


def _segments(path: str) -> list[str]:
    return [segment for segment in path.lower().split("/") if segment]
