"""Simulates an Azure DevOps organization, which gives the builds of its pools to agents.

Tests queue builds here, and the agents of simulated pods wait here for their next build. The scaler
reads the organization through `PoolsClient`. A test can limit the parallel jobs, and can make Azure
slow to assign a build, to list an agent or to answer a request.
"""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from matchers import Needs, parse_agent_version, parse_demands
from scaler.failure import ErrorKind, Failure
from scaler.plan.reading import FinishedBuild, Origin, RunningBuild, WaitingBuild, group_by_needs
from scaler.sources.job_requests import Builds
from scaler.sources.pools import REQUEST_SECONDS
from tests.simulation.clock import SimClock
from tests.simulation.stand_ins.agent_pool import Agent, AgentPool, Request

LOST_BUILD_SECONDS = 300
"""How long Azure goes on showing the build of an agent that was killed."""

T = TypeVar("T")


class Organization:
    def __init__(self, clock: SimClock) -> None:
        self._clock = clock
        self.pool = AgentPool(1, "builds", clock)
        """The pool that builds and ScaledJobs use unless they name another."""
        self.pool.register("placeholder", online=False)
        self.pools = {"builds": self.pool}
        self.parallel_jobs: int | None = None
        """How many builds of private projects may run at a time, or None for no limit."""
        self.assign_seconds = 0.0
        """How long giving a build to an agent takes. Disabling the agent meanwhile does not stop it."""
        self.listing_seconds = 5.0
        """How long a new agent takes to appear in the `matchedAgents` of waiting builds."""
        self.shows_status_times = True
        """Whether Azure reports when an agent last went online or offline."""
        self.delay: Callable[[str], float] = lambda _request_name: 0
        """Returns how many seconds a request takes, or raises a `Failure` to refuse the request.

        The argument is the name that `PoolsClient` gives the request, such as `builds` or `disable`.
        """
        self.requests: Counter[str] = Counter()
        """How many requests of each name the scaler has sent."""
        self.seconds: dict[int, float] = {}
        """How long a build runs, by its id, for the builds that were queued with a duration."""
        self.run_ids = itertools.count(1)
        """Numbers the runs of all pipelines."""
        self._failing_builds: set[Request] = set()
        self._listening_agents: dict[Agent, asyncio.Future[Request]] = {}
        self._being_assigned: set[Request | Agent] = set()

    def named(self, name: str) -> AgentPool:
        """Return the pool with this name. A missing pool is created, with a placeholder."""
        if name not in self.pools:
            # Builds and agents are numbered across the organization. A copy of the first pool
            # shares that pool's counters.
            self.pools[name] = replace(
                self.pool, id=len(self.pools) + 1, name=name, agents={}, requests={}, history=[]
            )
            self.pools[name].register("placeholder", online=False)
        return self.pools[name]

    def queue(
        self,
        *demands: str,
        seconds: float | None = None,
        fails: bool = False,
        pool: str = "builds",
        **details: Any,
    ) -> Request:
        """Add a build that runs for `seconds`, or else for its agent's `work_seconds`.

        With `fails`, the build ends with the result `failed`.
        The `details` are those of `AgentPool.queue`, such as `pipeline` and `public`.
        """
        build = self.named(pool).queue(*demands, **details)
        if seconds is not None:
            self.seconds[build.id] = seconds
        if fails:
            self._failing_builds.add(build)
        self.dispatch()
        return build

    async def next_build(self, agent: Agent) -> Request:
        """Wait until the agent is given a build, and return the build."""
        self._listening_agents[agent] = self._clock.loop.create_future()
        self.dispatch()
        try:
            return await self._listening_agents[agent]
        finally:
            del self._listening_agents[agent]

    async def run_build(self, build: Request, seconds: float) -> None:
        """Finish a running build after `seconds`. Return earlier if the build is cancelled."""
        try:
            async with self._clock.timeout(seconds):
                await build.has_finished.wait()
        except TimeoutError:
            self.finish(build, "failed" if build in self._failing_builds else "succeeded")

    def finish(self, build: Request, result: str = "succeeded") -> None:
        self._pool_of(build).finish(build, result)
        self.dispatch()

    def lose(self, agent: Agent) -> None:
        """Take an agent offline because its process has died. Its build fails some minutes later."""
        agent.online = False
        agent.offline_at = self._clock.now()
        if agent.request:
            self._clock.loop.call_later(LOST_BUILD_SECONDS, self.finish, agent.request, "failed")

    def dispatch(self) -> None:
        """Give the oldest builds to free agents, while parallel jobs are left."""
        free_agents = [agent for agent in self._listening_agents if agent.is_free]
        if not free_agents:
            return
        free_agents.sort(key=lambda agent: agent.id)

        waiting: list[tuple[Request, AgentPool]] = []
        parallel_jobs_in_use = 0
        for pool in self.pools.values():
            for build in pool.requests.values():
                if not build.agent and build not in self._being_assigned:
                    waiting.append((build, pool))
                elif not build.public:
                    parallel_jobs_in_use += 1
        waiting.sort(key=lambda build_and_pool: build_and_pool[0].id)

        limit = self.parallel_jobs
        for build, pool in waiting:
            if limit is not None and parallel_jobs_in_use >= limit and not build.public:
                continue
            agent = self._choose_agent(build, pool, free_agents)
            if agent is None:
                continue
            if not build.public:
                parallel_jobs_in_use += 1
            self._being_assigned |= {build, agent}
            self._clock.loop.call_later(self.assign_seconds, self._finish_assignment, build, agent)

    async def answer(self, name: str, apply: Callable[[], T]) -> T:
        """Count a request of the scaler, and return the result of `apply` after the request's delay."""
        self.requests[name] += 1
        try:
            return await self._clock.request(self.delay(name), REQUEST_SECONDS, apply)
        except TimeoutError:
            raise Failure(ErrorKind.UNAVAILABLE, "Azure Pipelines did not answer") from None

    def builds(self, pool: AgentPool) -> Builds:
        """Return the pool's waiting and running builds, as the scaler's real client would."""
        listing_cutoff = self._clock.now() - self.listing_seconds
        listed_agents = [
            agent for agent in pool.agents.values() if agent.created_at <= listing_cutoff
        ]
        needs_by_demands: dict[object, Needs] = {}
        waiting = []
        running = []
        for build in pool.requests.values():
            if build.agent:
                running.append(_as_running_build(build))
                continue
            if build.demands not in needs_by_demands:
                needs_by_demands[build.demands] = _needs_with_matched_agents(build, listed_agents)
            waiting.append((needs_by_demands[build.demands], _as_waiting_build(build)))
        return Builds(group_by_needs(waiting), tuple(running))

    def finished_builds(self, pool: AgentPool, count: int) -> tuple[FinishedBuild, ...]:
        """Return the `count` builds of the pool that finished last."""
        return tuple(_as_finished_build(build) for build in pool.history[-count:])

    def _choose_agent(
        self, build: Request, pool: AgentPool, free_agents: list[Agent]
    ) -> Agent | None:
        for agent in free_agents:
            is_available = agent.id in pool.agents and agent not in self._being_assigned
            if is_available and agent.can_run(build.demands):
                return agent
        return None

    def _finish_assignment(self, build: Request, agent: Agent) -> None:
        self._being_assigned -= {build, agent}
        # Meanwhile the agent's pod may have been killed, or the build may have been cancelled.
        next_build = self._listening_agents.get(agent)
        if next_build is not None and not next_build.done() and build.result is None:
            next_build.set_result(self._pool_of(build).start(build, agent))
        self.dispatch()

    def _pool_of(self, build: Request) -> AgentPool:
        return next(pool for pool in self.pools.values() if build.id in pool.requests)


def _needs_of(build: Request) -> Needs:
    return Needs(parse_demands(build.demands), agent_version=parse_agent_version(build.demands))


def _needs_with_matched_agents(build: Request, agents: list[Agent]) -> Needs:
    """Return a waiting build's needs, including which of the agents can run the build."""
    needs = _needs_of(build)
    matched_names = [agent.name.lower() for agent in agents if agent.can_run(build.demands)]
    if not needs.demands and len(matched_names) == len(agents):
        return needs._replace(any_agent=True)
    return needs._replace(agents=frozenset(matched_names))


def _display_name(build: Request) -> str:
    return f"{build.pipeline} #{build.run}" if build.pipeline else ""


def _origin(build: Request) -> Origin | None:
    ids = build.ids
    if ids is None:
        return None
    return Origin(f"{ids.scope_id}/{ids.plan_type}/{ids.definition_id}", ids.plan_id, ids.job_id)


def _as_waiting_build(build: Request) -> WaitingBuild:
    return WaitingBuild(
        queued_at=build.queued_at,
        id=build.id,
        name=_display_name(build),
        public=build.public,
        run_id=build.run_id,
        origin=_origin(build),
    )


def _as_running_build(build: Request) -> RunningBuild:
    return RunningBuild(
        id=build.id,
        needs=_needs_of(build),
        agent=build.agent.name.lower(),
        queued_at=build.queued_at,
        assigned_at=build.assigned_at or 0,
        agent_id=build.agent.id,
        agent_offline=not build.agent.online,
        name=_display_name(build),
        public=build.public,
        run_id=build.run_id,
        origin=_origin(build),
    )


def _as_finished_build(build: Request) -> FinishedBuild:
    return FinishedBuild(
        id=build.id,
        needs=_needs_of(build),
        queued_at=build.queued_at,
        finished_at=build.finished_at,
        assigned_at=build.assigned_at,
        agent=build.agent.name.lower() if build.agent else "",
        origin=_origin(build),
    )
