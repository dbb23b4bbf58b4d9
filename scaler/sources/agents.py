"""Adds a pool's online agents to its reading, for as few requests as will do.

The list has no capabilities, so it does not say on which host an agent runs. An agent that is not
named after a pod is looked up once. Whatever fails here, the builds still count.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

import structlog
from msgspec.structs import replace

from scaler.clock import Clock
from scaler.failure import Failure
from scaler.plan.reading import Agent, Reading
from scaler.recent import Recent
from scaler.sources.clients import PoolsClient
from scaler.sources.pools import NAME
from scaler.sources.shared import Caller, Freshness, Shared

LIST_SECONDS = 5
LOOKUPS_AT_ONCE = 16
_WAIT_SECONDS = 2
_CLOCK_SLACK_SECONDS = 300
_FRESHNESS = Freshness(LIST_SECONDS, LIST_SECONDS, max_stale=45, patience=_WAIT_SECONDS - 0.5)

log = structlog.get_logger()


class Pods(Protocol):
    """What the cluster view knows."""

    def oldest_without_build(self, pool: Reading) -> float | None:
        """When the oldest Job of the pool was created that runs without a build."""

    def needs_finished_builds(self, pool: Reading) -> bool:
        """Whether some ScaledJob learns from the pool's builds."""

    def has_pod(self, name: str) -> bool: ...

    def runs_pod(self, name: str) -> bool: ...


class _Host(NamedTuple):
    name: str
    status_since: float | None
    was_a_pod: bool


class _Listed(NamedTuple):
    agents: tuple[Agent, ...]
    all_looked_up: bool
    named_like_pods: frozenset[str]


class _Pool:
    def __init__(self) -> None:
        self.hosts: dict[str, _Host] = {}
        """By the agent's name."""
        self.oldest_job = 0.0
        self.caller = Caller()
        self.complaint: str | None = None


class Agents:
    def __init__(self, client: PoolsClient, clock: Clock, pods: Pods) -> None:
        self._client = client
        self._clock = clock
        self._pods = pods
        self._lists = Shared(clock, _FRESHNESS, NAME, self._list)
        self._pools: Recent[int, _Pool] = Recent(clock)

    async def add_to(self, backlog: Reading, number: int) -> Reading:
        pool = self._pools.use(number, lambda _: _Pool())
        oldest = self._pods.oldest_without_build(_with_hosts(backlog, pool))
        if oldest is None:
            return _with_hosts(backlog, pool)
        pool.oldest_job, began = oldest, self._clock.now()
        try:
            async with self._clock.timeout(_WAIT_SECONDS):
                listed = await self._lists.get(number, pool.caller)
        except (Failure, TimeoutError) as error:
            why = error.message if isinstance(error, Failure) else f"{NAME} did not answer in time"
            if why != pool.complaint:
                log.warning("cannot list the agents", pool=backlog.name, why=why)
            pool.complaint = why
            note = f"its agents cannot be listed, so startupSeconds says which are idle: {why}"
            return replace(_with_hosts(backlog, pool), notes=(*backlog.notes, note))
        with suppress(TimeoutError):
            async with self._clock.timeout(began + _WAIT_SECONDS - self._clock.now()):
                await self._look_up_busy(number, backlog, pool, listed.value)
        pool.complaint, (agents, all_looked_up, _) = None, listed.value
        if all_looked_up:
            return replace(_with_hosts(backlog, pool), agents=agents, agents_at=listed.at)
        note = "some agents have not been looked up yet, so startupSeconds says which Jobs are idle"
        return replace(_with_hosts(backlog, pool), agents=agents, notes=(*backlog.notes, note))

    async def now(self, number: int) -> list[Agent]:
        """A fresh list with the builds, for a removal. A host that may have changed is left out."""
        pool = self._pools.use(number, lambda _: _Pool())
        listed = await self._client.agents(number, with_builds=True)
        active = [
            each for each in listed if each.online or each.busy or self._pods.has_pod(each.name)
        ]
        ours = [each for each in active if self._may_be_ours(each, pool)]
        agents, unsure = await self._with_their_hosts(number, pool, ours)
        known = {agent.id: agent for agent in agents if agent.name not in unsure}
        return [known.get(agent.id, agent) for agent in active]

    def sweep(self) -> None:
        self._lists.sweep()
        self._pools.sweep()

    async def close(self) -> None:
        await self._lists.close()

    async def _list(self, number: int) -> _Listed:
        pool = self._pools.use(number, lambda _: _Pool())
        listed = await self._client.agents(number, with_builds=False)
        online = [each for each in listed if each.online and self._may_be_ours(each, pool)]
        agents, unsure = await self._with_their_hosts(number, pool, online)
        of_pods = frozenset(each.name for each in agents if each.of_a_pod and not each.host)
        return _Listed(agents, all(name in pool.hosts for name in unsure), of_pods)

    async def _with_their_hosts(
        self, number: int, pool: _Pool, agents: Sequence[Agent]
    ) -> tuple[tuple[Agent, ...], set[str]]:
        """Also gives the names of those whose host is unknown, or may have changed."""
        # An agent with a fixed name keeps its id when a new pod takes it over.
        hosts = pool.hosts = {
            agent.name: host
            for agent in agents
            if (host := pool.hosts.get(agent.name)) and host.status_since == agent.status_since
        }
        unknown = [a for a in agents if a.name not in hosts and not self._pods.has_pod(a.name)]
        unknown.sort(key=lambda agent: agent.id, reverse=True)
        unsure = unknown + [each for each in agents if self._may_have_moved(hosts.get(each.name))]
        lookups = (self._look_up(number, agent.id, hosts) for agent in unsure[:LOOKUPS_AT_ONCE])
        found = await asyncio.gather(*lookups)
        return tuple(self._placed(agent, hosts.get(agent.name)) for agent in agents), {
            agent.name for agent in unsure
        }.difference(found)

    def _placed(self, agent: Agent, host: _Host | None) -> Agent:
        name = host.name if host else ""
        return replace(agent, host=name, of_a_pod=any(map(self._pods.has_pod, (agent.name, name))))

    def _may_be_ours(self, agent: Agent, pool: _Pool) -> bool:
        """One that was online long before any Job that lacks a build, such as a VM, is not."""
        since = agent.status_since
        is_old = since is not None and since < pool.oldest_job - _CLOCK_SLACK_SECONDS
        return not is_old or agent.name in pool.hosts or self._pods.has_pod(agent.name)

    def _may_have_moved(self, host: _Host | None) -> bool:
        return host is not None and host.was_a_pod and not self._pods.runs_pod(host.name)

    async def _look_up_busy(
        self, number: int, backlog: Reading, pool: _Pool, listed: _Listed
    ) -> None:
        """An agent that has registered and taken a build since the last list need not wait for the next."""
        unknown = [
            build.agent_id
            for build in backlog.running
            if build.agent not in listed.named_like_pods
            and build.assigned_at >= pool.oldest_job
            and not (build.agent in pool.hosts or self._pods.has_pod(build.agent))
        ]
        chosen = sorted(unknown, reverse=True)[:LOOKUPS_AT_ONCE]
        await asyncio.gather(*(self._look_up(number, agent, pool.hosts) for agent in chosen))

    async def _look_up(self, number: int, agent: int, hosts: dict[str, _Host]) -> str | None:
        """Returns its name, if it was found."""
        with suppress(Failure):
            if found := await self._client.agent(number, agent):
                had_a_pod = self._may_have_moved(hosts.get(found.name))
                was_a_pod = had_a_pod or self._pods.has_pod(found.host)
                hosts[found.name] = _Host(found.host, found.status_since, was_a_pod)
                return found.name
        return None


def _with_hosts(backlog: Reading, pool: _Pool) -> Reading:
    if not pool.hosts:
        return backlog
    running = (
        replace(build, host=pool.hosts[build.agent].name) if build.agent in pool.hosts else build
        for build in backlog.running
    )
    return replace(backlog, running=tuple(running))
