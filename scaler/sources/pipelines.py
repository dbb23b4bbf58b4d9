"""The jobs of the pools of one Azure DevOps organization, with one credential."""

import asyncio
import base64
import ssl
from collections.abc import Callable

import httpx
from msgspec.structs import replace

from scaler.clock import Clock
from scaler.config.access import Identity, PipelinesAccess, organization_of
from scaler.plan.work import Pool, PoolId, Running
from scaler.recent import Recent
from scaler.sources.identity import Tokens
from scaler.sources.job_requests import check_status, parse_job_requests
from scaler.sources.pools import MAX_REPLY_BYTES, Pools
from scaler.sources.shared import Freshness, Reading, Shared
from scaler.sources.upstream import Traffic, Upstream

POOL_CHECK_SECONDS = 60

_NAME = "Azure Pipelines"
_SCOPE = "499b84ac-1321-427f-aa17-267ca6975798/.default"
_HEADERS = {"Accept": "application/json", "X-TFS-FedAuthRedirect": "Suppress"}


class Organization:
    def __init__(
        self,
        access: PipelinesAccess,
        clock: Clock,
        freshness: Freshness,
        traffic: Traffic,
        tls: ssl.SSLContext,
        needs_host: Callable[[str], bool],
    ) -> None:
        """`needs_host` says of an agent's name whether to look up the machine that it runs on."""
        self._url = access.url
        given = access.credential
        self._credential = Tokens(given, _SCOPE, clock) if isinstance(given, Identity) else given
        self._needs_host = needs_host
        self.upstream = Upstream(_NAME, clock, traffic)
        self._http = httpx.AsyncClient(verify=tls, headers=_HEADERS, timeout=None)  # noqa: S113 - see Shared
        self.pools = Pools(access.url, self.upstream, self._authorization)
        # A pool's id hardly ever changes, so it is checked again without holding up a caller.
        rarely = Freshness(POOL_CHECK_SECONDS, freshness.retry, max_stale=float("inf"), patience=0)
        self._ids = Shared(clock, rarely, _NAME, self.pools.find)
        self.readings = Shared(clock, freshness, _NAME, self._fetch)
        self._hosts: Recent[int, dict[int, str]] = Recent(clock)

    async def read(self, pool: str | int, had: float | None) -> Reading[Pool]:
        return await self.readings.get((await self._ids.get(pool)).value, had)

    def sweep(self) -> None:
        self._ids.sweep()
        self.readings.sweep()
        self._hosts.sweep()

    async def close(self) -> None:
        await self._ids.close()
        await self.readings.close()
        await self._http.aclose()
        if isinstance(self._credential, Tokens):
            await self._credential.close()

    async def _authorization(self) -> str:
        if isinstance(self._credential, Tokens):
            return await self._credential.header()
        return f"Basic {base64.b64encode(f':{self._credential.value}'.encode()).decode()}"

    async def _fetch(self, pool: tuple[int, str]) -> Pool:
        number, name = pool
        # Without this parameter the pool's history comes too. `$top` would drop `matchedAgents`.
        url = (
            f"{self._url}/_apis/distributedtask/pools/{number}/jobrequests?completedRequestCount=0"
        )
        headers = {"Authorization": await self._authorization()}
        with self.upstream.exchange(httpx.HTTPError):
            async with self._http.stream("GET", url, headers=headers) as reply:
                self.upstream.replied(reply.status_code, reply.headers.get("Retry-After"))
                check_status(reply.status_code, reply.headers.get("Content-Type", ""))
                body = await self.upstream.body(reply.aiter_bytes(), MAX_REPLY_BYTES)
            waiting, running = await asyncio.to_thread(parse_job_requests, body)
        running = await self._with_hosts(number, running)
        return Pool(PoolId(organization_of(self._url), number), name, waiting, running)

    async def _with_hosts(self, pool: int, running: tuple[Running, ...]) -> tuple[Running, ...]:
        """Hosts are remembered by job, as an agent keeps its name and id when a new pod replaces it."""
        hosts = self._hosts.use(pool, lambda _: {})
        if any(job.id not in hosts and self._needs_host(job.agent) for job in running):
            by_name = {agent.name: agent.host for agent in await self.pools.agents(pool)}
            hosts.update((job.id, by_name.get(job.agent, "")) for job in running)
        current = {job.id: hosts.get(job.id, "") for job in running}
        hosts.clear()
        hosts.update(current)
        return tuple(replace(job, host=hosts[job.id]) if hosts[job.id] else job for job in running)
