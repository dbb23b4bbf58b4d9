"""The scaler's requests to a simulated organization."""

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
    throttled = False

    def __init__(
        self, organization: Organization, check_available: Callable[[], None], *, accepted: bool
    ) -> None:
        self._check_available = check_available
        self._organization = organization
        self._accepted = accepted

    async def find(self, pool: str | int) -> tuple[int, str]:
        found = self._pool(pool) if isinstance(pool, int) else self._organization.named(pool)
        return await self._ask("pool", lambda: (found.id, found.name))

    async def builds(self, pool: int) -> Builds:
        return await self._ask("builds", lambda: self._organization.builds(self._pool(pool)))

    async def finished_builds(self, pool: int, count: int) -> tuple[FinishedBuild, ...]:
        return await self._ask(
            "finished builds", lambda: self._organization.finished_builds(self._pool(pool), count)
        )

    async def agents(self, pool: int, *, with_builds: bool) -> tuple[Agent, ...]:
        agents = self._pool(pool).agents.values()
        return await self._ask(
            "agents with builds" if with_builds else "agents",
            lambda: tuple(self._shown(agent, with_build=with_builds) for agent in agents),
        )

    async def agent(self, pool: int, agent: int) -> Agent | None:
        def read() -> Agent | None:
            found = self._pool(pool).agents.get(agent)
            return self._shown(found, found.host, with_build=True) if found else None

        return await self._ask("agent", read)

    async def set_enabled(self, pool: int, agent: int, *, enabled: bool) -> None:
        def change() -> None:
            if found := self._pool(pool).agents.get(agent):
                found.enabled = enabled
                self._organization.dispatch()
            elif not enabled:
                raise Failure(ErrorKind.NOT_FOUND, "the agent or its pool is gone")

        await self._ask("enable" if enabled else "disable", change)

    async def add_placeholder(self, pool: int, placeholder: Placeholder) -> None:
        await self._ask("add", lambda: self._pool(pool).register(*placeholder, online=False))

    async def delete(self, pool: int, agent: int) -> None:
        await self._ask("delete", lambda: self._pool(pool).agents.pop(agent, None))

    async def close(self) -> None:
        self._accepted = False

    async def _ask(self, name: str, apply: Callable[[], T]) -> T:
        self._check_available()
        check_status(200 if self._accepted else 401, "")
        return await self._organization.answer(name, apply)

    def _pool(self, number: int) -> AgentPool:
        return next(pool for pool in self._organization.pools.values() if pool.id == number)

    def _shown(self, agent: agent_pool.Agent, host: str = "", *, with_build: bool) -> Agent:
        name, busy = agent.name.lower(), with_build and agent.request is not None
        since = agent.status_since if self._organization.shows_status_times else None
        return Agent(agent.id, name, host.lower(), agent.online, agent.enabled, busy, since)
