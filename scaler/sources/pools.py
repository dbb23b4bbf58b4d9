"""Requests to one Azure DevOps organization, with one credential.

Pools and agents go through azure-devops, which negotiates API versions with on-premises servers.
It blocks, so each call runs in a thread. It lacks job requests, and is too slow for a long list of
agents, so httpx reads those.
"""

import asyncio
import base64
import os
import ssl
from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import lru_cache
from typing import Any, TypeVar

import httpx
import requests
from msrest.authentication import Authentication
from msrest.exceptions import ClientException, ClientRequestError

from scaler.clock import Clock
from scaler.config.access import Identity, PipelinesAccess
from scaler.failure import ErrorKind, Failure
from scaler.plan.reading import Agent, FinishedBuild
from scaler.plan.registrations import VERSION, Placeholder
from scaler.proxy import proxy_for
from scaler.sources.agent_list import parse_agents
from scaler.sources.bodies import LARGE_BYTES, Bodies
from scaler.sources.finished import Run, parse_runs
from scaler.sources.identity import Tokens
from scaler.sources.job_requests import (
    Builds,
    check_status,
    cut_off,
    parse_finished_builds,
    parse_job_requests,
)
from scaler.sources.upstream import Traffic, Upstream
from scaler.text import quoted

# The SDK makes a cache folder when it is imported, which fails on a read-only root. It is shown a
# folder that exists, and then told to keep its cache in memory.
os.environ["AZURE_DEVOPS_CACHE_DIR"] = os.sep
from azure.devops.client import OPTIONS_FILE_CACHE
from azure.devops.v7_1.task_agent import TaskAgent, TaskAgentClient

OPTIONS_FILE_CACHE.file_name = ""

NAME = "Azure Pipelines"
MAX_REPLY_BYTES = 64 * 2**20
REQUEST_SECONDS = 40
"""Longer than the 30 s for which Azure delays a throttled caller."""

_THREADS = 8
_OLDEST_VERSION = "5.0"
_SCOPE = "499b84ac-1321-427f-aa17-267ca6975798/.default"
_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "gzip",
    "User-Agent": "keda-azure-scaler",
    "X-TFS-FedAuthRedirect": "Suppress",
}
_TIMEOUTS = {"timeout": httpx.Timeout(REQUEST_SECONDS).as_dict()}
_IN_FULL = {"include_capabilities": True, "include_assigned_request": True}
_MAX_PARALLELISM = 1
"""Sent with every write to an agent. Without it a server may store 0, and give the agent no builds."""

_parsed = lru_cache(maxsize=1024)(httpx.URL)

T = TypeVar("T")


class Pools:
    def __init__(
        self,
        access: PipelinesAccess,
        clock: Clock,
        traffic: Traffic,
        tls: ssl.SSLContext,
        large: asyncio.Semaphore,
    ) -> None:
        self._url, given = access.url, access.credential
        self._credential = Tokens(given, _SCOPE, clock) if isinstance(given, Identity) else given
        self._upstream = Upstream(NAME, clock, traffic)
        # A Retry-After on a request that the scaling can do without holds back only such requests.
        self._optional_upstream = Upstream(NAME, clock, traffic)
        # httpx's client would add only cookies and redirects, and costs CPU.
        self._http = httpx.AsyncHTTPTransport(verify=tls, proxy=proxy_for(access.url))
        self._bodies = Bodies(self._upstream, large)
        # Its own threads, so that an organization that hangs holds up no other.
        self._threads = ThreadPoolExecutor(_THREADS, "azure-devops")
        self._header = _Header()
        self._sdk = TaskAgentClient(access.url, self._header)
        config = self._sdk.config
        config.connection.timeout = REQUEST_SECONDS
        config.connection.verify = ssl.get_default_verify_paths().cafile or True
        config.redirect_policy.allow = False
        config.retry_policy.retries = 0
        config.retry_policy.policy.status_forcelist = []
        config.retry_policy.policy.respect_retry_after_header = False
        config.hooks.append(self._inspect)

    @property
    def throttled(self) -> bool:
        return self._upstream.throttled

    async def find(self, pool: str | int) -> tuple[int, str]:
        """The id and name of a pool. Job requests alone would not show that it is missing."""
        if isinstance(pool, int):
            found = await self._call(lambda: [self._sdk.get_agent_pool(pool)], if_missing=[])
        else:
            found = await self._call(lambda: list(self._sdk.get_agent_pools(pool_name=pool)))
        found = [entry for entry in found if entry and entry.id]
        label = f"id {pool}" if isinstance(pool, int) else f"the name {quoted(pool)}"
        if not found:
            raise Failure(
                ErrorKind.NOT_FOUND, f"no agent pool has {label}, or the token cannot see it"
            )
        if len(found) > 1:
            raise Failure(ErrorKind.INVALID, f"{len(found)} agent pools have {label}; give poolID")
        return found[0].id, found[0].name or ""

    async def builds(self, pool: int) -> Builds:
        # Without this parameter the pool's history comes too. `$top` would drop `matchedAgents`.
        return await self._get(f"{pool}/jobrequests?completedRequestCount=0", parse_job_requests)

    async def runs(self, pool: int, finished: int) -> list[Run]:
        """The builds in progress, and up to so many that have finished."""
        return await self._get(f"{pool}/jobrequests?completedRequestCount={finished}", parse_runs)

    async def finished_builds(self, pool: int, count: int) -> tuple[FinishedBuild, ...]:
        self._upstream.check_not_throttled()
        return await self._get(
            f"{pool}/jobrequests?completedRequestCount={count}",
            parse_finished_builds,
            upstream=self._optional_upstream,
            # Only a few larger replies are read at a time, and a reading must not wait for this one.
            max_bytes=LARGE_BYTES,
        )

    async def agents(self, pool: int, *, with_builds: bool) -> tuple[Agent, ...]:
        more = "&includeAssignedRequest=true" if with_builds else ""
        return await self._get(f"{pool}/agents?api-version={_OLDEST_VERSION}{more}", parse_agents)

    async def agent(self, pool: int, agent: int) -> Agent | None:
        def read() -> list[Agent]:
            return [_agent(self._sdk.get_agent(pool, agent, **_IN_FULL))]

        found: list[Agent] = await self._call(read, if_missing=[])
        return found[0] if found else None

    async def capabilities(
        self, pool: int, names: Container[str]
    ) -> dict[str, dict[str, str] | None]:
        """By agent, those with these names, as others can hold secrets. None if online or disabled."""

        def own(agent: TaskAgent) -> dict[str, str] | None:
            has = {**(agent.system_capabilities or {}), **(agent.user_capabilities or {})}
            folded = {name.casefold(): (value or "").casefold() for name, value in has.items()}
            return (
                None
                if agent.status == "online" or not agent.enabled
                else {k: v for k, v in folded.items() if k in names}
            )

        return await self._call(
            lambda: {
                a.name.casefold(): own(a)
                for a in self._sdk.get_agents(pool, include_capabilities=True)
            }
        )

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
        await self._call(lambda: self._sdk.add_agent(agent, pool))

    async def set_enabled(self, pool: int, agent: int, *, enabled: bool) -> None:
        """An agent that is gone needs no enabling, but cannot count as disabled."""
        change = TaskAgent(id=agent, enabled=enabled, max_parallelism=_MAX_PARALLELISM)
        await self._call(
            lambda: self._sdk.update_agent(change, pool, agent), if_missing=() if enabled else None
        )

    async def delete(self, pool: int, agent: int) -> None:
        await self._call(lambda: self._sdk.delete_agent(pool, agent), if_missing=())

    async def close(self) -> None:
        self._threads.shutdown(wait=False)
        await self._http.aclose()
        if isinstance(self._credential, Tokens):
            await self._credential.close()

    async def _authorization(self) -> str:
        if isinstance(self._credential, Tokens):
            return await self._credential.header()
        return f"Basic {base64.b64encode(f':{self._credential.value}'.encode()).decode()}"

    async def _get(
        self,
        path: str,
        parse: Callable[[bytearray], T],
        *,
        upstream: Upstream | None = None,
        max_bytes: int | None = None,
    ) -> T:
        upstream = upstream or self._upstream
        max_bytes = max_bytes or MAX_REPLY_BYTES
        url = _parsed(f"{self._url}/_apis/distributedtask/pools/{path}")
        headers = _HEADERS | {"Authorization": await self._authorization()}
        request = httpx.Request("GET", url, headers=headers, extensions=_TIMEOUTS)
        with upstream.exchange(httpx.HTTPError):
            async with aclosing(await self._http.handle_async_request(request)) as reply:
                upstream.replied(reply.status_code, reply.headers.get("Retry-After"))
                check_status(reply.status_code, reply.headers.get("Content-Type", ""))
                return await self._bodies.parse(path, reply.aiter_bytes(), max_bytes, parse)

    async def _call(self, call: Callable[[], T], if_missing: T | None = None) -> T:
        self._header.value = await self._authorization()
        with self._upstream.exchange(ClientRequestError, requests.RequestException):
            try:
                return await asyncio.get_running_loop().run_in_executor(self._threads, call)
            except _Missing:
                if if_missing is None:
                    raise Failure(ErrorKind.NOT_FOUND, "the agent or its pool is gone") from None
                return if_missing
            except ClientRequestError:
                raise
            except (ClientException, ValueError, TypeError, AttributeError):
                raise cut_off() from None

    def _inspect(self, response: requests.Response, **_: object) -> None:
        """Judge a reply before the SDK does, whose errors repeat the body."""
        status, headers = response.status_code, response.headers
        try:
            self._upstream.replied(status, headers.get("Retry-After"))
            if status == 404 and response.request.method != "OPTIONS":
                raise _Missing
            check_status(status, headers.get("Content-Type", ""))
            self._upstream.check_size(int(headers.get("Content-Length", 0)), MAX_REPLY_BYTES)
        except Exception:
            response.close()
            raise
        response.raw = _Bounded(response.raw, self._upstream)


class _Missing(Exception):
    pass


class _Header(Authentication):
    value = ""

    def signed_session(self, session: requests.Session | None = None) -> requests.Session:
        session = session or requests.Session()
        session.auth = self._sign
        return session

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = self.value
        return request


class _Bounded:
    """A response's stream, which fails once it has given more than the limit."""

    def __init__(self, raw: Any, upstream: Upstream) -> None:
        self._raw = raw
        self._upstream = upstream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)

    def stream(self, *args: object, **kwargs: object) -> Any:
        size = 0
        for chunk in self._raw.stream(*args, **kwargs):
            size += len(chunk)
            self._upstream.check_size(size, MAX_REPLY_BYTES)
            yield chunk


def _agent(agent: TaskAgent) -> Agent:
    """Its other capabilities can hold secrets, and are dropped."""
    host = (agent.system_capabilities or {}).get("Agent.ComputerName") or ""
    return Agent(
        id=agent.id,
        name=agent.name.casefold(),
        host=host.casefold(),
        online=agent.status == "online",
        enabled=bool(agent.enabled),
        busy=agent.assigned_request is not None,
        status_since=agent.status_changed_on.timestamp() if agent.status_changed_on else None,
    )
