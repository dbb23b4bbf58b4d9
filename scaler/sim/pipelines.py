"""An Azure DevOps organization with one pool: it hands out builds, and answers the scaler."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from matchers import Needs, parse_demands
from scaler.demo import agent_pool
from scaler.demo.agent_pool import AgentPool, Request
from scaler.failure import Cause, Failure
from scaler.plan.backlog import Agent, Running, Waiting, classify
from scaler.sim.clock import SimClock
from scaler.sources.job_requests import Builds
from scaler.sources.pools import REQUEST_SECONDS

LOST_BUILD_SECONDS = 300
"""How long Azure goes on showing the build of an agent that was killed."""

T = TypeVar("T")


class Organization:
    def __init__(self, clock: SimClock) -> None:
        self._clock = clock
        self.pool = AgentPool(1, "builds", clock)
        self.pool.register("placeholder", online=False)
        self.parallel_jobs: int | None = None
        self.assign_seconds = 0.0
        """An assignment that has begun is completed, even if the agent is disabled meanwhile."""
        self.listing_seconds = 5.0
        """How long a new agent takes to show in `matchedAgents`."""
        self.delay: Callable[[str], float] = lambda _: 0
        """How long a request takes, by its name. It may also raise a `Failure`, to refuse it."""
        self.requests: Counter[str] = Counter()
        self.seconds: dict[int, float] = {}
        """How long each build runs, by its id, where that was stated."""
        self._asking: dict[agent_pool.Agent, asyncio.Future[Request]] = {}
        self._assigning: set[Request | agent_pool.Agent] = set()

    def queue(self, *demands: str, seconds: float | None = None) -> Request:
        build = self.pool.queue(*demands)
        if seconds is not None:
            self.seconds[build.id] = seconds
        self.dispatch()
        return build

    async def next_build(self, agent: agent_pool.Agent) -> Request:
        self._asking[agent] = self._clock.loop.create_future()
        self.dispatch()
        try:
            return await self._asking[agent]
        finally:
            del self._asking[agent]

    def finish(self, build: Request, result: str = "succeeded") -> None:
        self.pool.finish(build, result)
        self.dispatch()

    def lose(self, agent: agent_pool.Agent) -> None:
        agent.online = False
        if agent.request:
            self._clock.loop.call_later(LOST_BUILD_SECONDS, self.finish, agent.request, "failed")

    def dispatch(self) -> None:
        """Give the oldest builds to free agents, while parallel jobs are left."""
        free = [a for a in self._asking if a.online and a.enabled and not a.request]
        if not free:
            return
        free.sort(key=lambda agent: agent.id)
        waiting = [build for build in self.pool.waiting if build not in self._assigning]
        used = len(self.pool.requests) - len(waiting)
        for build in waiting:
            if self.parallel_jobs is not None and used >= self.parallel_jobs:
                return
            able = (a for a in free if a not in self._assigning and a.can_run(build.demands))
            if agent := next(able, None):
                used += 1
                self._assigning |= {build, agent}
                self._clock.loop.call_later(self.assign_seconds, self._assign, build, agent)

    def _assign(self, build: Request, agent: agent_pool.Agent) -> None:
        self._assigning -= {build, agent}
        if agent in self._asking and not self._asking[agent].done() and build.result is None:
            self._asking[agent].set_result(self.pool.start(build, agent))
        self.dispatch()

    async def answer(self, name: str, apply: Callable[[], T]) -> T:
        self.requests[name] += 1
        try:
            return await self._clock.request(self.delay(name), REQUEST_SECONDS, apply)
        except TimeoutError:
            raise Failure(Cause.UNAVAILABLE, "Azure Pipelines did not answer") from None

    def builds(self) -> Builds:
        listed_by = self._clock.now() - self.listing_seconds
        listed = [agent for agent in self.pool.agents.values() if agent.created_at <= listed_by]
        known: dict[object, Needs] = {}
        waiting, running = [], []
        for build in self.pool.requests.values():
            if build.agent:
                needs, at = Needs(parse_demands(build.demands)), build.assigned_at or 0
                running.append(
                    Running(
                        build.id,
                        needs,
                        build.agent.name.lower(),
                        "",
                        build.queued_at,
                        at,
                        build.agent.id,
                    )
                )
                continue
            if build.demands not in known:
                demands = parse_demands(build.demands)
                able = (
                    agent.name.lower()
                    for agent in listed
                    if demands and agent.can_run(build.demands)
                )
                known[build.demands] = Needs(demands, frozenset(able), any_agent=not demands)
            waiting.append((known[build.demands], Waiting(build.queued_at, build.id)))
        return Builds(classify(waiting), tuple(running))


class PoolsClient:
    throttled = False

    def __init__(self, organization: Organization, *, accepted: bool) -> None:
        self._organization = organization
        self._pool = organization.pool
        self._accepted = accepted

    async def find(self, pool: str | int) -> tuple[int, str]:
        return await self._ask("pool", lambda: (self._pool.id, self._pool.name))

    async def builds(self, pool: int) -> Builds:
        return await self._ask("builds", self._organization.builds)

    async def agents(self, pool: int, *, with_builds: bool) -> tuple[Agent, ...]:
        return await self._ask(
            "agents with builds" if with_builds else "agents",
            lambda: tuple(_shown(a, with_build=with_builds) for a in self._pool.agents.values()),
        )

    async def agent(self, pool: int, agent: int) -> Agent | None:
        def read() -> Agent | None:
            found = self._pool.agents.get(agent)
            return _shown(found, found.host, with_build=True) if found else None

        return await self._ask("agent", read)

    async def set_enabled(self, pool: int, agent: int, *, enabled: bool) -> None:
        def change() -> None:
            if agent in self._pool.agents:
                self._pool.agents[agent].enabled = enabled
                self._organization.dispatch()
            elif not enabled:
                raise Failure(Cause.NOT_FOUND, "the agent or its pool is gone")

        await self._ask("enable" if enabled else "disable", change)

    async def delete(self, pool: int, agent: int) -> None:
        await self._ask("delete", lambda: self._pool.agents.pop(agent, None))

    async def close(self) -> None:
        self._accepted = False

    async def _ask(self, name: str, apply: Callable[[], T]) -> T:
        if not self._accepted:
            raise Failure(Cause.UNAUTHENTICATED, "Azure Pipelines refused the credential")
        return await self._organization.answer(name, apply)


def _shown(agent: agent_pool.Agent, host: str = "", *, with_build: bool) -> Agent:
    name, busy = agent.name.lower(), with_build and agent.request is not None
    return Agent(agent.id, name, host.lower(), agent.online, agent.enabled, busy, agent.created_at)
