"""Pools and agents through azure-devops, which negotiates API versions with on-premises servers.

The SDK blocks, so each call runs in a thread.
"""

import asyncio
import os
import ssl
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import requests
from msrest.authentication import Authentication
from msrest.exceptions import ClientException, ClientRequestError

from matchers import Capability, Matcher, Mode
from scaler.failure import Cause, Failure
from scaler.sources.job_requests import check_status, cut_off
from scaler.sources.shared import WAIT_SECONDS
from scaler.sources.upstream import Upstream
from scaler.text import quoted

# The SDK makes a cache folder when it is imported, which fails on a read-only root. It is shown a
# folder that exists, and then told to keep its cache in memory.
os.environ["AZURE_DEVOPS_CACHE_DIR"] = os.sep
from azure.devops.client import OPTIONS_FILE_CACHE
from azure.devops.v7_1.task_agent import TaskAgent, TaskAgentClient

OPTIONS_FILE_CACHE.file_name = ""

MAX_REPLY_BYTES = 64 * 2**20

T = TypeVar("T")

# Not asyncio's default pool, which a few hanging calls would fill.
_THREADS = ThreadPoolExecutor(32, "azure-devops")


class Agent(NamedTuple):
    """Names are in folded case. The other capabilities can hold secrets, and are dropped."""

    id: int
    name: str
    host: str
    enabled: bool
    busy: bool


class Pools:
    def __init__(
        self, url: str, upstream: Upstream, authorize: Callable[[], Awaitable[str]]
    ) -> None:
        self._upstream = upstream
        self._authorize = authorize
        self._header = _Header()
        self._sdk = TaskAgentClient(url, self._header)
        config = self._sdk.config
        config.connection.timeout = WAIT_SECONDS
        config.connection.verify = ssl.get_default_verify_paths().cafile or True
        config.redirect_policy.allow = False
        config.retry_policy.retries = 0
        config.retry_policy.policy.status_forcelist = []
        config.retry_policy.policy.respect_retry_after_header = False
        config.hooks.append(self._inspect)

    async def find(self, pool: str | int) -> tuple[int, str]:
        """The id and name of a pool. Job requests alone would not show that it is missing."""
        if isinstance(pool, int):
            found = await self._call(lambda: [self._sdk.get_agent_pool(pool)], if_missing=[])
        else:
            found = await self._call(lambda: list(self._sdk.get_agent_pools(pool_name=pool)))
        found = [entry for entry in found if entry and entry.id]
        label = f"id {pool}" if isinstance(pool, int) else f"the name {quoted(pool)}"
        if not found:
            raise Failure(Cause.NOT_FOUND, f"no agent pool has {label}, or the token cannot see it")
        if len(found) > 1:
            raise Failure(Cause.INVALID, f"{len(found)} agent pools have {label}; give poolID")
        return found[0].id, found[0].name or ""

    async def agents(self, pool: int) -> list[Agent]:
        details = {"include_capabilities": True, "include_assigned_request": True}
        return await self._call(lambda: list(map(_agent, self._sdk.get_agents(pool, **details))))

    async def has_placeholder(self, pool: int, matcher: Matcher) -> bool:
        """Whether an offline agent stands in for the trigger's. Without one, its jobs fail at zero Jobs."""

        def stands_in(agent: TaskAgent) -> bool:
            if matcher.mode is Mode.PARENT:
                return bool(agent.name.casefold() == matcher.parent)
            has = {**(agent.system_capabilities or {}), **(agent.user_capabilities or {})}
            folded = {name.casefold(): (value or "").casefold() for name, value in has.items()}
            return agent.status == "offline" and all(
                entry.name in folded and Capability(entry.name, folded[entry.name]).covers(entry)
                for entry in matcher.demands | matcher.capabilities
            )

        return await self._call(
            lambda: any(map(stands_in, self._sdk.get_agents(pool, include_capabilities=True)))
        )

    async def is_busy(self, pool: int, agent: int) -> bool:
        def read() -> bool:
            return _agent(self._sdk.get_agent(pool, agent, include_assigned_request=True)).busy

        return await self._call(read)

    async def set_enabled(self, pool: int, agent: int, *, enabled: bool) -> None:
        """An agent that is gone needs no enabling, but cannot count as disabled."""
        change = TaskAgent(id=agent, enabled=enabled)
        await self._call(
            lambda: self._sdk.update_agent(change, pool, agent), if_missing=() if enabled else None
        )

    async def delete(self, pool: int, agent: int) -> None:
        await self._call(lambda: self._sdk.delete_agent(pool, agent), if_missing=())

    async def _call(self, call: Callable[[], T], if_missing: T | None = None) -> T:
        self._header.value = await self._authorize()
        with self._upstream.exchange(ClientRequestError, requests.RequestException):
            try:
                return await asyncio.get_running_loop().run_in_executor(_THREADS, call)
            except _Missing:
                if if_missing is None:
                    raise Failure(Cause.NOT_FOUND, "the agent or its pool is gone") from None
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
    host = (agent.system_capabilities or {}).get("Agent.ComputerName") or ""
    busy = agent.assigned_request is not None
    return Agent(agent.id, agent.name.casefold(), host.casefold(), bool(agent.enabled), busy)
