"""Carries the scaler's requests to a simulated organization, in place of the HTTP client.

Every request has a name, such as `builds` or `disable`. Tests use these names to count requests in
`Organization.requests`, and to delay or refuse them with `Organization.delay`.
"""

from collections.abc import Callable
from typing import TypeVar

from scaler.failure import ErrorKind, Failure
from scaler.plan.reading import Agent, FinishedBuild
from scaler.plan.registrations import Placeholder
from scaler.sources.job_requests import Builds, check_status
from tests.simulation.pipelines import Organization
from tests.simulation.stand_ins import agent_pool
from tests.simulation.stand_ins.agent_pool import AgentPool

T = TypeVar("T")


class PoolsClient:
    """Every request fails with HTTP 401 if the token is not `accepted`, or the client is closed."""

    throttled = False

    def __init__(
        self, organization: Organization, check_available: Callable[[], None], *, accepted: bool
    ) -> None:
        self._check_available = check_available
        self._organization = organization
        self._accepted = accepted

    async def find(self, pool: str | int) -> tuple[int, str]:
        """Return the id and the name of a pool, given either of them."""
        match = self._pool(pool) if isinstance(pool, int) else self._organization.named(pool)
        return await self._request("pool", lambda: (match.id, match.name))

    async def builds(self, pool: int) -> Builds:
        return await self._request("builds", lambda: self._organization.builds(self._pool(pool)))

    async def finished_builds(self, pool: int, count: int) -> tuple[FinishedBuild, ...]:
        return await self._request(
            "finished builds", lambda: self._organization.finished_builds(self._pool(pool), count)
        )

    async def agents(self, pool: int, *, with_builds: bool) -> tuple[Agent, ...]:
        """Return all agents of a pool. Only `agent` returns the name of an agent's host."""
        agents = self._pool(pool).agents.values()

        def read() -> tuple[Agent, ...]:
            return tuple(self._describe(agent, with_build=with_builds) for agent in agents)

        return await self._request("agents with builds" if with_builds else "agents", read)

    async def agent(self, pool: int, agent: int) -> Agent | None:
        def read() -> Agent | None:
            registration = self._pool(pool).agents.get(agent)
            if registration is None:
                return None
            return self._describe(registration, registration.host, with_build=True)

        return await self._request("agent", read)

    async def set_enabled(self, pool: int, agent: int, *, enabled: bool) -> None:
        def change() -> None:
            registration = self._pool(pool).agents.get(agent)
            if registration is not None:
                registration.enabled = enabled
                self._organization.dispatch()
            elif not enabled:
                raise Failure(ErrorKind.NOT_FOUND, "the agent or its pool is gone")

        await self._request("enable" if enabled else "disable", change)

    async def add_placeholder(self, pool: int, placeholder: Placeholder) -> None:
        await self._request("add", lambda: self._pool(pool).register(*placeholder, online=False))

    async def delete(self, pool: int, agent: int) -> None:
        await self._request("delete", lambda: self._pool(pool).agents.pop(agent, None))

    async def close(self) -> None:
        self._accepted = False

    async def _request(self, name: str, apply: Callable[[], T]) -> T:
        self._check_available()
        check_status(200 if self._accepted else 401, "")
        return await self._organization.answer(name, apply)

    def _pool(self, pool_id: int) -> AgentPool:
        return next(pool for pool in self._organization.pools.values() if pool.id == pool_id)

    def _describe(self, agent: agent_pool.Agent, host: str = "", *, with_build: bool) -> Agent:
        """Return what the scaler learns about a simulated agent."""
        return Agent(
            id=agent.id,
            name=agent.name.lower(),
            host=host.lower(),
            online=agent.online,
            enabled=agent.enabled,
            busy=with_build and agent.request is not None,
            status_since=agent.status_since if self._organization.shows_status_times else None,
        )
