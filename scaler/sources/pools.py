"""This module makes the requests to one Azure DevOps organization, with one credential.

Requests for pools and single agents go through the azure-devops SDK, which negotiates the API
version with on-premises servers. The SDK has no call for job requests and is too slow for a long
list of agents, so those two are read directly with httpx.
"""

import asyncio
import base64
import ssl
from collections.abc import Callable, Container
from contextlib import aclosing, suppress
from functools import lru_cache
from typing import TypeVar

import httpx

from scaler.clock import Clock
from scaler.config.access import EntraIdentity, PipelinesAccess, Secret
from scaler.failure import ErrorKind, Failure
from scaler.plan.reading import Agent, FinishedBuild
from scaler.plan.registrations import VERSION, Placeholder
from scaler.proxy import proxy_for
from scaler.sources.agent_list import parse_agents
from scaler.sources.bodies import LARGE_BYTES, BodyReader
from scaler.sources.build_history import AssignedBuild, parse_assigned_builds
from scaler.sources.devops_sdk import SdkRunner, TaskAgent, TaskAgentClient
from scaler.sources.identity import EntraTokens
from scaler.sources.job_requests import (
    REFUSAL_BYTES,
    REFUSAL_STATUSES,
    Builds,
    check_status,
    parse_finished_builds,
    parse_job_requests,
)
from scaler.sources.upstream import RequestMetrics, Upstream
from scaler.text import quoted

SERVICE_NAME = "Azure Pipelines"
MAX_REPLY_BYTES = 64 * 2**20
REQUEST_SECONDS = 40
"""The time limit of a request. It is longer than the 30 s by which Azure delays a throttled caller."""
ENTRA_SCOPE = "499b84ac-1321-427f-aa17-267ca6975798/.default"
"""The application id of Azure DevOps, which is the same in every tenant."""

_OLDEST_API_VERSION = "5.0"
_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "gzip",
    "User-Agent": "keda-azure-scaler",
    # This asks for HTTP 401 in place of a redirect to the sign-in page.
    "X-TFS-FedAuthRedirect": "Suppress",
}
_TIMEOUTS = {"timeout": httpx.Timeout(REQUEST_SECONDS).as_dict()}
_MAX_PARALLELISM = 1
"""Sent with every write to an agent. Without it a server may store 0, and give the agent no builds."""

_parse_url_cached = lru_cache(maxsize=1024)(httpx.URL)

T = TypeVar("T")


class Pools:
    """The real `PoolsClient`. A numeric `pool` or `agent` is an id."""

    def __init__(
        self,
        access: PipelinesAccess,
        clock: Clock,
        traffic: RequestMetrics,
        tls: ssl.SSLContext,
        large_bodies: asyncio.Semaphore,
    ) -> None:
        self._url = access.url
        self._credential: EntraTokens | Secret
        if isinstance(access.credential, EntraIdentity):
            self._credential = EntraTokens(access.credential, ENTRA_SCOPE, clock)
        else:
            self._credential = access.credential

        self._upstream = Upstream(SERVICE_NAME, clock, traffic)
        # A Retry-After on a request that the scaling can do without holds back only such requests.
        self._optional_upstream = Upstream(SERVICE_NAME, clock, traffic)

        # httpx's transport is used directly. Its client would add only cookies and redirects, and
        # costs CPU.
        self._http = httpx.AsyncHTTPTransport(verify=tls, proxy=proxy_for(access.url))
        self._body_reader = BodyReader(self._upstream, large_bodies)
        self._sdk_runner = SdkRunner(access.url, self._upstream, REQUEST_SECONDS, MAX_REPLY_BYTES)
        self._sdk: TaskAgentClient = self._sdk_runner.client

    @property
    def throttled(self) -> bool:
        return self._upstream.throttled

    async def find(self, pool: str | int) -> tuple[int, str]:
        """Return the id and the name of the pool that has this name or id.

        A pool that is given by id is looked up too, because Azure answers a request for the builds
        of a missing pool with an empty list.
        """
        if isinstance(pool, int):
            description = f"id {pool}"
            pools = await self._call_sdk(lambda: [self._sdk.get_agent_pool(pool)], if_missing=[])
        else:
            description = f"the name {quoted(pool)}"
            pools = await self._call_sdk(lambda: list(self._sdk.get_agent_pools(pool_name=pool)))

        matches = [entry for entry in pools if entry and entry.id]
        if not matches:
            raise Failure(
                ErrorKind.NOT_FOUND, f"no agent pool has {description}, or the token cannot see it"
            )
        if len(matches) > 1:
            raise Failure(
                ErrorKind.INVALID, f"{len(matches)} agent pools have {description}; give poolID"
            )
        return matches[0].id, matches[0].name or ""

    async def builds(self, pool: int) -> Builds:
        """Return the builds that are waiting or running."""
        # Without `completedRequestCount=0`, Azure sends the pool's history too. `$top` is no
        # alternative, because with it Azure leaves out `matchedAgents`.
        return await self._get(f"{pool}/jobrequests?completedRequestCount=0", parse_job_requests)

    async def assigned_builds(self, pool: int, finished: int) -> list[AssignedBuild]:
        """Return the running builds, and up to `finished` builds that have finished."""
        path = f"{pool}/jobrequests?completedRequestCount={finished}"
        return await self._get(path, parse_assigned_builds)

    async def finished_builds(self, pool: int, count: int) -> tuple[FinishedBuild, ...]:
        """Return up to `count` finished builds, without getting in the way of the readings."""
        self._upstream.check_not_throttled()
        return await self._get(
            f"{pool}/jobrequests?completedRequestCount={count}",
            parse_finished_builds,
            upstream=self._optional_upstream,
            # Only a few large replies are read at a time, and a reading must not wait for this one.
            max_bytes=LARGE_BYTES,
        )

    async def agents(self, pool: int, *, with_builds: bool) -> tuple[Agent, ...]:
        """Return all agents, without their `host`. `busy` is filled in only if `with_builds`."""
        path = f"{pool}/agents?api-version={_OLDEST_API_VERSION}"
        if with_builds:
            path += "&includeAssignedRequest=true"
        return await self._get(path, parse_agents)

    async def agent(self, pool: int, agent: int) -> Agent | None:
        """Return one agent with its `host` and `busy`, or None if the agent is gone."""

        def get_agent() -> list[Agent]:
            sdk_agent = self._sdk.get_agent(
                pool, agent, include_capabilities=True, include_assigned_request=True
            )
            return [_agent_from_sdk(sdk_agent)]

        agents: list[Agent] = await self._call_sdk(get_agent, if_missing=[])
        return agents[0] if agents else None

    async def capabilities(
        self, pool: int, names: Container[str]
    ) -> dict[str, dict[str, str] | None]:
        """Return the capabilities of each agent that could be a placeholder, by agent name.

        An agent that is online or disabled maps to None. Only the capabilities in `names` are
        returned, because the others can hold secrets.
        """

        def get_capabilities() -> dict[str, dict[str, str] | None]:
            agents = self._sdk.get_agents(pool, include_capabilities=True)
            return {agent.name.casefold(): _offline_capabilities(agent, names) for agent in agents}

        return await self._call_sdk(get_capabilities)

    async def add_placeholder(self, pool: int, placeholder: Placeholder) -> None:
        agent = TaskAgent(
            name=placeholder.name,
            version=VERSION,
            os_description="A placeholder of keda-azure-scaler",
            enabled=True,
            max_parallelism=_MAX_PARALLELISM,
            status="offline",
            provisioning_state="Provisioned",
            system_capabilities=dict(placeholder.capabilities),
        )
        await self._call_sdk(lambda: self._sdk.add_agent(agent, pool))

    async def set_enabled(self, pool: int, agent: int, *, enabled: bool) -> None:
        """Enable or disable an agent.

        Enabling an agent that is gone succeeds, because there is nothing left to do. Disabling it
        raises Failure, so that the caller does not rely on the agent being disabled.
        """
        change = TaskAgent(id=agent, enabled=enabled, max_parallelism=_MAX_PARALLELISM)
        if_missing = () if enabled else None
        await self._call_sdk(lambda: self._sdk.update_agent(change, pool, agent), if_missing)

    async def delete(self, pool: int, agent: int) -> None:
        """Delete an agent's registration, if it still exists."""
        await self._call_sdk(lambda: self._sdk.delete_agent(pool, agent), if_missing=())

    async def close(self) -> None:
        self._sdk_runner.close()
        await self._http.aclose()
        if isinstance(self._credential, EntraTokens):
            await self._credential.close()

    async def _authorization_header(self) -> str:
        if isinstance(self._credential, EntraTokens):
            return await self._credential.header()
        # A personal access token is sent as the password of a user with an empty name.
        user_and_password = f":{self._credential.value}".encode()
        return f"Basic {base64.b64encode(user_and_password).decode()}"

    async def _get(
        self,
        path: str,
        parse: Callable[[bytearray], T],
        *,
        upstream: Upstream | None = None,
        max_bytes: int | None = None,
    ) -> T:
        """Read a path below the organization's pools with httpx, and return the parsed reply."""
        upstream = upstream or self._upstream
        max_bytes = max_bytes or MAX_REPLY_BYTES
        url = _parse_url_cached(f"{self._url}/_apis/distributedtask/pools/{path}")
        headers = _HEADERS | {"Authorization": await self._authorization_header()}
        request = httpx.Request("GET", url, headers=headers, extensions=_TIMEOUTS)

        with upstream.request(httpx.HTTPError):
            reply = await self._http.handle_async_request(request)
            async with aclosing(reply):
                upstream.check_reply(reply.status_code, reply.headers.get("Retry-After"))
                content_type = reply.headers.get("Content-Type", "")
                check_status(reply.status_code, content_type, await _refusal_body(reply))
                return await self._body_reader.read(path, reply.aiter_bytes(), max_bytes, parse)

    async def _call_sdk(self, call: Callable[[], T], if_missing: T | None = None) -> T:
        """Return the result of an SDK call. On HTTP 404, return `if_missing` or raise Failure."""
        authorization = await self._authorization_header()
        return await self._sdk_runner.run(call, authorization, if_missing)


async def _refusal_body(reply: httpx.Response) -> bytes:
    """Return the start of the body if the reply is a refusal. One that is cut off still counts."""
    if reply.status_code in REFUSAL_STATUSES:
        with suppress(httpx.HTTPError):
            async for chunk in reply.aiter_bytes(REFUSAL_BYTES):
                return chunk
    return b""


def _agent_from_sdk(agent: TaskAgent) -> Agent:
    """Convert the SDK's agent. Only its host is kept of the capabilities, which can hold secrets."""
    capabilities = agent.system_capabilities or {}
    host = capabilities.get("Agent.ComputerName") or ""
    return Agent(
        id=agent.id,
        name=agent.name.casefold(),
        host=host.casefold(),
        online=agent.status == "online",
        enabled=bool(agent.enabled),
        busy=agent.assigned_request is not None,
        status_since=agent.status_changed_on.timestamp() if agent.status_changed_on else None,
    )


def _offline_capabilities(agent: TaskAgent, names: Container[str]) -> dict[str, str] | None:
    """Return the named capabilities in folded case, or None if the agent is online or disabled."""
    if agent.status == "online" or not agent.enabled:
        return None
    capabilities = {**(agent.system_capabilities or {}), **(agent.user_capabilities or {})}
    return {
        name.casefold(): (value or "").casefold()
        for name, value in capabilities.items()
        if name.casefold() in names
    }
