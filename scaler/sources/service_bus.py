"""Requests to one Service Bus namespace, with one credential.

For message counts the SDK supplies the routes, the API version and the paging. Its own parser drops
an entity's status, fails on real lists and holds the event loop for 100 ms a page, so one pipeline
policy reads each reply itself and hands the SDK only what paging needs.
"""

import asyncio
import ssl
from contextlib import suppress
from typing import Any, cast
from xml.etree.ElementTree import Element, SubElement

import aiohttp
from azure.core.credentials_async import AsyncTokenCredential
from azure.core.exceptions import AzureError
from azure.core.pipeline import PipelineRequest, PipelineResponse
from azure.core.pipeline.policies import AsyncHTTPPolicy, ContentDecodePolicy
from azure.core.pipeline.transport import AioHttpTransport
from azure.servicebus.aio.management import ServiceBusAdministrationClient

from scaler.clock import Clock
from scaler.config.access import BusAccess
from scaler.config.bus_trigger import Entities
from scaler.failure import ErrorKind, Failure
from scaler.proxy import proxy_for
from scaler.sources import atom
from scaler.sources.bodies import Bodies
from scaler.sources.bus_credential import BusCredential
from scaler.sources.sessions import count_sessions
from scaler.sources.upstream import Traffic, Upstream

MAX_PAGE_BYTES = 8 * 2**20
MAX_PAGES = 200

NAME = "Service Bus"
_EMULATOR = (
    "the connection string is for the Service Bus emulator (UseDevelopmentEmulator), whose "
    "management API has no TLS; the scaler reads counts only over https"
)


class Bus:
    def __init__(
        self,
        access: BusAccess,
        clock: Clock,
        traffic: Traffic,
        tls: ssl.SSLContext,
        large: asyncio.Semaphore,
    ) -> None:
        proxy = proxy_for(f"https://{access.host}")
        self._upstream = Upstream(NAME, clock, traffic)
        self._access = access
        self._tls = tls
        self._credential = BusCredential(access.credential, clock)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=proxy,
        )
        self._sdk = ServiceBusAdministrationClient(
            access.host,
            cast(
                "AsyncTokenCredential", self._credential
            ),  # Required, but unused beside `policies`.
            policies=[
                _ReadReplies(self._credential, self._upstream, Bodies(self._upstream, large))
            ],
            transport=AioHttpTransport(session=self._session, session_owner=False),
        )

    @property
    def throttled(self) -> bool:
        return self._upstream.throttled

    async def close(self) -> None:
        await self._session.close()
        await self._credential.close()

    async def sessions(self, asked: Entities) -> int:
        with self._upstream.exchange():
            return await count_sessions(self._access.host, asked, self._credential, self._tls)

    async def entities(self, asked: Entities) -> tuple[atom.Entity, ...]:
        try:
            return await self._entities(asked)
        except Failure as failure:
            if self._access.emulator and failure.kind is ErrorKind.UNAVAILABLE:
                raise Failure(ErrorKind.UNFIT, _EMULATOR) from None
            raise

    async def _entities(self, asked: Entities) -> tuple[atom.Entity, ...]:
        pages: list[atom.Page] = []
        options: dict[str, Any] = {"asked": asked, "pages": pages}
        if asked.name:
            with suppress(_NothingToPage):
                if asked.topic:
                    await self._sdk.get_subscription(asked.topic, asked.name, **options)
                else:
                    await self._sdk.get_queue(asked.name, **options)
        else:
            listing = (
                self._sdk.list_subscriptions(asked.topic, **options)
                if asked.topic
                else self._sdk.list_queues(**options)
            )
            async for _ in listing.by_page():
                if len(pages) >= MAX_PAGES and pages[-1].next_link:
                    raise Failure(ErrorKind.TOO_LARGE, f"{asked} has more than {MAX_PAGES} pages")
        # A name shows on two pages when an entity is created between their requests.
        return tuple({entity.name: entity for page in pages for entity in page.entities}.values())


class _NothingToPage(Exception):
    """Ends the SDK's call for a single entity, once its reply has been read."""


class _ReadReplies(AsyncHTTPPolicy[Any, Any]):
    def __init__(self, credential: BusCredential, upstream: Upstream, bodies: Bodies) -> None:
        self._credential = credential
        self._upstream = upstream
        self._bodies = bodies

    async def send(self, request: PipelineRequest[Any]) -> PipelineResponse[Any, Any]:
        options = request.context.options
        asked, pages = options.pop("asked"), options.pop("pages")
        options["stream"] = True
        url = request.http_request.url = request.http_request.url.replace("%2F", "/")
        request.http_request.headers["Authorization"] = await self._credential.header(
            url.partition("?")[0]
        )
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
        if asked.name:
            raise _NothingToPage
        response.context[ContentDecodePolicy.CONTEXT_NAME] = _husk(page)
        return response

    def _check(self, reply: aiohttp.ClientResponse, asked: Entities) -> None:
        status = reply.status
        self._upstream.replied(status, reply.headers.get("Retry-After"))
        if status in (401, 403):
            raise Failure(
                ErrorKind.UNAUTHENTICATED if status == 401 else ErrorKind.FORBIDDEN,
                f"Service Bus refused the credential (HTTP {status}): it is wrong or has expired; "
                "it lacks the Manage right, which an identity gets with the role Azure Service Bus "
                "Data Owner; or the namespace's firewall does not admit this cluster",
            )
        if status == 404:
            raise atom.missing(asked)
        if status != 200:
            kind = "a redirect, which is never followed" if 300 <= status < 400 else "a refusal"
            raise Failure(ErrorKind.UNFIT, f"Service Bus answered with {kind} (HTTP {status})")
        self._upstream.check_size(reply.content_length or 0, MAX_PAGE_BYTES)


def _husk(page: atom.Page) -> Element:
    """The least document that the SDK accepts."""
    feed = Element(f"{atom.ATOM}feed")
    if page.next_link:
        for relation in ("self", "next"):
            SubElement(feed, f"{atom.ATOM}link", rel=relation, href=page.next_link)
    return feed
