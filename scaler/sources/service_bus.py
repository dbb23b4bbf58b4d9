"""This module makes the requests to one Service Bus namespace, with one credential.

For message counts, the SDK supplies the routes, the API version and the paging. The SDK's parser is
not used, because it drops an entity's status, fails on real lists and blocks the event loop for
100 ms a page. Instead, a policy in the SDK's HTTP pipeline parses each reply, and hands the SDK only
what it needs to find the next page.
"""

import asyncio
import ssl
from contextlib import suppress
from typing import Any, cast
from xml.etree.ElementTree import Element, SubElement

import aiohttp
from azure.core.async_paging import AsyncItemPaged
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
from scaler.sources.bodies import BodyReader
from scaler.sources.bus_credential import BusCredential
from scaler.sources.sessions import count_sessions
from scaler.sources.upstream import RequestMetrics, Upstream

SERVICE_NAME = "Service Bus"
MAX_PAGE_BYTES = 8 * 2**20
MAX_PAGES = 200

_EMULATOR_MESSAGE = (
    "the connection string is for the Service Bus emulator (UseDevelopmentEmulator), whose "
    "management API has no TLS; the scaler reads counts only over https"
)


class ServiceBusHttpClient:
    """The real `BusClient`."""

    def __init__(
        self,
        access: BusAccess,
        clock: Clock,
        traffic: RequestMetrics,
        tls: ssl.SSLContext,
        large_bodies: asyncio.Semaphore,
    ) -> None:
        proxy = proxy_for(f"https://{access.host}")
        self._upstream = Upstream(SERVICE_NAME, clock, traffic)
        self._access = access
        self._tls = tls
        self._credential = BusCredential(access.credential, clock)
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=proxy,
        )
        body_reader = BodyReader(self._upstream, large_bodies)
        self._sdk = ServiceBusAdministrationClient(
            access.host,
            # The SDK requires a credential, but does not use it when `policies` is given.
            cast("AsyncTokenCredential", self._credential),
            policies=[_SignAndParsePolicy(self._credential, self._upstream, body_reader)],
            transport=AioHttpTransport(session=self._http, session_owner=False),
        )

    @property
    def throttled(self) -> bool:
        return self._upstream.throttled

    async def close(self) -> None:
        await self._http.close()
        await self._credential.close()

    async def sessions(self, requested: Entities) -> int:
        """Return the number of sessions in one queue or subscription."""
        with self._upstream.request():
            return await count_sessions(self._access.host, requested, self._credential, self._tls)

    async def entities(self, requested: Entities) -> tuple[atom.Entity, ...]:
        """Return the requested queues or subscriptions, with their message counts."""
        try:
            if requested.name:
                pages = await self._get_entity(requested, requested.name)
            else:
                pages = await self._list_entities(requested)
        except Failure as failure:
            if self._access.emulator and failure.kind is ErrorKind.UNAVAILABLE:
                raise Failure(ErrorKind.MISCONFIGURED, _EMULATOR_MESSAGE) from None
            raise

        # A name shows on two pages when an entity is created between the requests for those pages.
        entities_by_name = {entity.name: entity for page in pages for entity in page.entities}
        return tuple(entities_by_name.values())

    async def _get_entity(self, requested: Entities, name: str) -> list[atom.Page]:
        pages: list[atom.Page] = []
        options = _policy_options(requested, pages)
        with suppress(_EntityWasRead):
            if requested.topic:
                await self._sdk.get_subscription(requested.topic, name, **options)
            else:
                await self._sdk.get_queue(name, **options)
        return pages

    async def _list_entities(self, requested: Entities) -> list[atom.Page]:
        pages: list[atom.Page] = []
        options = _policy_options(requested, pages)
        listing: AsyncItemPaged[Any]
        if requested.topic:
            listing = self._sdk.list_subscriptions(requested.topic, **options)
        else:
            listing = self._sdk.list_queues(**options)

        # The SDK's own pages are empty. Each step makes the policy append a page to `pages`.
        async for _ in listing.by_page():
            if len(pages) >= MAX_PAGES and pages[-1].next_link:
                raise Failure(ErrorKind.TOO_LARGE, f"{requested} has more than {MAX_PAGES} pages")
        return pages


def _policy_options(requested: Entities, pages: list[atom.Page]) -> dict[str, Any]:
    """Return the keyword arguments that an SDK call passes through to `_SignAndParsePolicy`."""
    return {"requested": requested, "pages": pages}


class _EntityWasRead(Exception):
    """Ends the SDK's call for a single entity, so that the SDK does not parse the reply."""


class _SignAndParsePolicy(AsyncHTTPPolicy[Any, Any]):
    """Signs each request of the SDK, and appends the parsed reply to the call's `pages`."""

    def __init__(
        self, credential: BusCredential, upstream: Upstream, body_reader: BodyReader
    ) -> None:
        self._credential = credential
        self._upstream = upstream
        self._body_reader = body_reader

    async def send(self, request: PipelineRequest[Any]) -> PipelineResponse[Any, Any]:
        options = request.context.options
        requested: Entities = options.pop("requested")
        pages: list[atom.Page] = options.pop("pages")
        # Without streaming, the SDK would read the whole body, however large it is.
        options["stream"] = True
        await self._sign(request)

        with self._upstream.request(AzureError, aiohttp.ClientError):
            response = await self.next.send(request)
            async with response.http_response.internal_response as reply:
                self._check_reply(reply, requested)
                page = await self._body_reader.read(
                    request_key=(requested, len(pages)),
                    chunks=reply.content.iter_any(),
                    max_bytes=MAX_PAGE_BYTES,
                    parse=lambda body: atom.parse_page(bytes(body), requested),
                )
        pages.append(page)

        if requested.name:
            raise _EntityWasRead
        response.context[ContentDecodePolicy.CONTEXT_NAME] = _empty_feed(page.next_link)
        return response

    async def _sign(self, request: PipelineRequest[Any]) -> None:
        http_request = request.http_request
        # The SDK escapes the slashes in a name such as "shop/orders", but they are part of the path.
        http_request.url = http_request.url.replace("%2F", "/")
        url_without_query = http_request.url.partition("?")[0]
        http_request.headers["Authorization"] = await self._credential.header(url_without_query)

    def _check_reply(self, reply: aiohttp.ClientResponse, requested: Entities) -> None:
        """Raise Failure if the status is an error or the body is announced as too large."""
        status = reply.status
        self._upstream.check_reply(status, reply.headers.get("Retry-After"))
        if status in (401, 403):
            raise Failure(
                ErrorKind.UNAUTHENTICATED if status == 401 else ErrorKind.FORBIDDEN,
                f"Service Bus refused the credential (HTTP {status}): it is wrong or has expired; "
                "it lacks the Manage right, which an identity gets with the role Azure Service Bus "
                "Data Owner; or the namespace's firewall does not admit this cluster",
            )
        if status == 404:
            raise atom.not_found(requested)
        if 300 <= status < 400:
            raise Failure(
                ErrorKind.MISCONFIGURED,
                f"Service Bus answered with a redirect (HTTP {status}), which the scaler does not "
                "follow; check the namespace's address",
            )
        if status != 200:
            raise Failure(
                ErrorKind.MISCONFIGURED, f"Service Bus rejected the request (HTTP {status})"
            )
        self._upstream.check_size(reply.content_length or 0, MAX_PAGE_BYTES)


def _empty_feed(next_link: str | None) -> Element:
    """Return the smallest document from which the SDK can tell whether another page follows."""
    feed = Element(f"{atom.ATOM}feed")
    if next_link:
        # The SDK looks for the next page only in a feed that has two links.
        for relation in ("self", "next"):
            SubElement(feed, f"{atom.ATOM}link", rel=relation, href=next_link)
    return feed
