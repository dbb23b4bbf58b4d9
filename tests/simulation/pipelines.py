"""An Azure DevOps organization with its pools: it hands out builds, and answers the scaler."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from matchers import Needs, parse_agent_version, parse_demands
from scaler.failure import ErrorKind, Failure
from scaler.plan.reading import FinishedBuild, RunningBuild, WaitingBuild, group_by_needs
from scaler.sources.job_requests import Builds
from scaler.sources.pools import REQUEST_SECONDS
from tests.simulation.clock import SimClock
from tests.simulation.stand_ins import agent_pool
from tests.simulation.stand_ins.agent_pool import AgentPool, Request

LOST_BUILD_SECONDS = 300
"""How long Azure goes on showing the build of an agent that was killed."""

T = TypeVar("T")


class Organization:
    def __init__(self, clock: SimClock) -> None:
        self._clock = clock
        self.pool = AgentPool(1, "builds", clock)
        self.pool.register("placeholder", online=False)
        self.pools = {"builds": self.pool}
        self.parallel_jobs: int | None = None
        self.assign_seconds = 0.0
        """An assignment that has begun is completed, even if the agent is disabled meanwhile."""
        self.listing_seconds = 5.0
        """How long a new agent takes to show in `matchedAgents`."""
        self.shows_status_times = True
        self.delay: Callable[[str], float] = lambda _: 0
        """How long a request takes, by its name. It may also raise a `Failure`, to refuse it."""
        self.requests: Counter[str] = Counter()
        self.seconds: dict[int, float] = {}
        """How long each build runs, by its id, where that was stated."""
        self._asking: dict[agent_pool.Agent, asyncio.Future[Request]] = {}
        self._assigning: set[Request | agent_pool.Agent] = set()

    def named(self, name: str) -> AgentPool:
        if name not in self.pools:
            # Requests and agents are numbered across the organization.
            self.pools[name] = replace(
                self.pool, id=len(self.pools) + 1, name=name, agents={}, requests={}, history=[]
            )
            self.pools[name].register("placeholder", online=False)
        return self.pools[name]

    def queue(
        self, *demands: str, seconds: float | None = None, pool: str = "builds", **about: Any
    ) -> Request:
        build = self.named(pool).queue(*demands, **about)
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
        self._pool_of(build).finish(build, result)
        self.dispatch()

    def lose(self, agent: agent_pool.Agent) -> None:
        agent.online, agent.offline_at = False, self._clock.now()
        if agent.request:
            self._clock.loop.call_later(LOST_BUILD_SECONDS, self.finish, agent.request, "failed")

    def dispatch(self) -> None:
        """Give the oldest builds to free agents, while parallel jobs are left."""
        free = [agent for agent in self._asking if agent.is_free]
        if not free:
            return
        free.sort(key=lambda agent: agent.id)
        builds = [(b, pool) for pool in self.pools.values() for b in pool.requests.values()]
        waiting = [(b, pool) for b, pool in builds if not b.agent and b not in self._assigning]
        used = sum(not b.public for b, _ in builds) - sum(not b.public for b, _ in waiting)
        for build, pool in sorted(waiting, key=lambda pair: pair[0].id):
            if self.parallel_jobs is not None and used >= self.parallel_jobs and not build.public:
                continue
            own = (a for a in free if a.id in pool.agents and a not in self._assigning)
            if agent := next((a for a in own if a.can_run(build.demands)), None):
                used += not build.public
                self._assigning |= {build, agent}
                self._clock.loop.call_later(self.assign_seconds, self._assign, build, agent)

    def _assign(self, build: Request, agent: agent_pool.Agent) -> None:
        self._assigning -= {build, agent}
        if agent in self._asking and not self._asking[agent].done() and build.result is None:
            self._asking[agent].set_result(self._pool_of(build).start(build, agent))
        self.dispatch()

    def _pool_of(self, build: Request) -> AgentPool:
        return next(pool for pool in self.pools.values() if build.id in pool.requests)

    async def answer(self, name: str, apply: Callable[[], T]) -> T:
        self.requests[name] += 1
        try:
            return await self._clock.request(self.delay(name), REQUEST_SECONDS, apply)
        except TimeoutError:
            raise Failure(ErrorKind.UNAVAILABLE, "Azure Pipelines did not answer") from None

    def builds(self, pool: AgentPool) -> Builds:
        listed_by = self._clock.now() - self.listing_seconds
        listed = [agent for agent in pool.agents.values() if agent.created_at <= listed_by]
        known: dict[object, Needs] = {}
        waiting, running = [], []
        for build in pool.requests.values():
            name = f"{build.pipeline} #{build.run}" if build.pipeline else ""
            if build.agent:
                running.append(
                    RunningBuild(
                        id=build.id,
                        needs=_needs_of(build),
                        agent=build.agent.name.lower(),
                        queued_at=build.queued_at,
                        assigned_at=build.assigned_at or 0,
                        agent_id=build.agent.id,
                        agent_offline=not build.agent.online,
                        name=name,
                        public=build.public,
                        run_id=build.run_id,
                    )
                )
                continue
            if build.demands not in known:
                able = [agent.name.lower() for agent in listed if agent.can_run(build.demands)]
                needs = _needs_of(build)
                if not needs.demands and len(able) == len(listed):
                    known[build.demands] = needs._replace(any_agent=True)
                else:
                    known[build.demands] = needs._replace(agents=frozenset(able))
            waiting.append(
                (
                    known[build.demands],
                    WaitingBuild(build.queued_at, build.id, name, build.public, build.run_id),
                )
            )
        return Builds(group_by_needs(waiting), tuple(running))

    def finished_builds(self, pool: AgentPool, count: int) -> tuple[FinishedBuild, ...]:
        return tuple(
            FinishedBuild(
                id=build.id,
                needs=_needs_of(build),
                queued_at=build.queued_at,
                finished_at=build.finished_at,
                assigned_at=build.assigned_at,
                agent=build.agent.name.lower() if build.agent else "",
            )
            for build in pool.history[-count:]
        )


def _needs_of(build: Request) -> Needs:
    return Needs(parse_demands(build.demands), agent_version=parse_agent_version(build.demands))
