"""Message counts from one Service Bus namespace, with one credential.

The SDK supplies the routes, the API version and the paging. Its own parser drops an entity's
status, fails on real lists and holds the event loop for 100 ms a page, so one pipeline policy
reads each reply itself and hands the SDK only what paging needs.
"""

import asyncio
import base64
import hmac
import ssl
from typing import Any, cast
from urllib.parse import quote_plus, urlencode
from xml.etree.ElementTree import Element, SubElement

import aiohttp
from azure.core.credentials_async import AsyncTokenCredential
from azure.core.exceptions import AzureError
from azure.core.pipeline import PipelineRequest, PipelineResponse
from azure.core.pipeline.policies import AsyncHTTPPolicy, ContentDecodePolicy
from azure.core.pipeline.transport import AioHttpTransport
from azure.servicebus.aio.management import ServiceBusAdministrationClient

from scaler.clock import Clock
from scaler.config.access import BusAccess, Identity, Secret, SharedKey
from scaler.config.bus_trigger import Entities
from scaler.failure import Cause, Failure
from scaler.sources import atom
from scaler.sources.bodies import Bodies
from scaler.sources.identity import Tokens
from scaler.sources.upstream import Traffic, Upstream

MAX_PAGE_BYTES = 8 * 2**20
MAX_PAGES = 200

NAME = "Service Bus"
_SCOPE = "https://servicebus.azure.net/.default"
_SIGNATURE_SECONDS = 3600


class Bus:
    def __init__(
        self,
        access: BusAccess,
        clock: Clock,
        traffic: Traffic,
        tls: ssl.SSLContext,
        large: asyncio.Semaphore,
    ) -> None:
        self._upstream = Upstream(NAME, clock, traffic)
        self._policy = _ReadReplies(access, clock, self._upstream, Bodies(self._upstream, large))
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=True,
        )
        self._sdk = ServiceBusAdministrationClient(
            access.host,
            cast("AsyncTokenCredential", self._policy),  # Required, but unused beside `policies`.
            policies=[self._policy],
            transport=AioHttpTransport(session=self._session, session_owner=False),
        )

    @property
    def throttled(self) -> bool:
        return self._upstream.throttled

    async def close(self) -> None:
        await self._session.close()
        await self._policy.close()

    async def entities(self, asked: Entities) -> tuple[atom.Entity, ...]:
        pages: list[atom.Page] = []
        options: dict[str, Any] = {"asked": asked, "pages": pages}
        if asked.name and asked.topic:
            await self._sdk.get_subscription(asked.topic, asked.name, **options)
        elif asked.name:
            await self._sdk.get_queue(asked.name, **options)
        else:
            listing = (
                self._sdk.list_subscriptions(asked.topic, **options)
                if asked.topic
                else self._sdk.list_queues(**options)
            )
            async for _ in listing.by_page():
                if len(pages) >= MAX_PAGES and pages[-1].next_link:
                    raise Failure(Cause.TOO_LARGE, f"{asked} has more than {MAX_PAGES} pages")
        # A name shows on two pages when an entity is created between their requests.
        return tuple({entity.name: entity for page in pages for entity in page.entities}.values())


class _ReadReplies(AsyncHTTPPolicy[Any, Any]):
    def __init__(self, access: BusAccess, clock: Clock, upstream: Upstream, bodies: Bodies) -> None:
        self._bodies = bodies
        self._host = access.host
        self._clock = clock
        self._upstream = upstream
        given = access.credential
        self._credential = Tokens(given, _SCOPE, clock) if isinstance(given, Identity) else given

    async def close(self) -> None:
        if isinstance(self._credential, Tokens):
            await self._credential.close()

    async def send(self, request: PipelineRequest[Any]) -> PipelineResponse[Any, Any]:
        options = request.context.options
        asked, pages = options.pop("asked"), options.pop("pages")
        options["stream"] = True
        request.http_request.url = request.http_request.url.replace("%2F", "/")
        request.http_request.headers["Authorization"] = await self._authorization()
        with self._upstream.exchange(AzureError, aiohttp.ClientError):
            response = await self.next.send(request)
            async with response.http_response.internal_response as reply:
                self._check(reply, asked)
                page = await self._bodies.parse(
                    (asked, len(pages)),
                    reply.content.iter_any(),
                    MAX_PAGE_BYTES,
                    lambda body: atom.parse_page(bytes(body), asked),
                )
        pages.append(page)
        response.context[ContentDecodePolicy.CONTEXT_NAME] = _husk(asked, page)
        return response

    async def _authorization(self) -> str:
        match self._credential:
            case Tokens() as tokens:
                return await tokens.header()
            case Secret(signature):
                return signature
            case SharedKey(name, key):
                resource = f"https://{self._host}"
                expiry = int(self._clock.now()) + _SIGNATURE_SECONDS
                signed = f"{quote_plus(resource)}\n{expiry}".encode()
                digest = base64.b64encode(hmac.digest(key.value.encode(), signed, "sha256"))
                parts = {"sr": resource, "sig": digest, "se": expiry, "skn": name}
                return f"SharedAccessSignature {urlencode(parts)}"

    def _check(self, reply: aiohttp.ClientResponse, asked: Entities) -> None:
        status = reply.status
        self._upstream.replied(status, reply.headers.get("Retry-After"))
        if status in (401, 403):
            raise Failure(
                Cause.UNAUTHENTICATED if status == 401 else Cause.FORBIDDEN,
                f"Service Bus refused the credential (HTTP {status}): it is wrong, has expired, or "
                "lacks the Manage right, which counting messages needs",
            )
        if status == 404:
            raise atom.missing(asked)
        if status != 200:
            kind = "a redirect, which is never followed" if 300 <= status < 400 else "a refusal"
            raise Failure(Cause.UNFIT, f"Service Bus answered with {kind} (HTTP {status})")
        self._upstream.check_size(reply.content_length or 0, MAX_PAGE_BYTES)


def _husk(asked: Entities, page: atom.Page) -> Element:
    """The least document that the SDK accepts."""
    if asked.name:
        entry = Element(f"{atom.ATOM}entry")
        kind = "SubscriptionDescription" if asked.topic else "QueueDescription"
        SubElement(SubElement(entry, f"{atom.ATOM}content"), atom.BUS + kind)
        return entry
    feed = Element(f"{atom.ATOM}feed")
    if page.next_link:
        for relation in ("self", "next"):
            SubElement(feed, f"{atom.ATOM}link", rel=relation, href=page.next_link)
    return feed
