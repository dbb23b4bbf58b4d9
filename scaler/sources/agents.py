"""This module adds a pool's online agents to its reading, with as few requests as possible.

To know whether a Job is idle or still starting, the scaler must find the Job's agent. An agent
belongs to a Job if the agent's name or its host is the name of the Job's pod. The list of agents
has no capabilities and so no hosts, which is why an agent that is not named after a pod is looked
up once, in a request of its own. If any of these requests fails, the reading still has its builds.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import structlog
from msgspec.structs import replace

from scaler.clock import Clock
from scaler.expiring_cache import ExpiringCache
from scaler.failure import Failure
from scaler.plan.reading import Agent, Reading
from scaler.sources.clients import PoolsClient
from scaler.sources.pools import SERVICE_NAME
from scaler.sources.shared import Caller, Freshness, SharedFetcher

_LIST_SECONDS = 5
"""A pool's agents are listed at most this often."""
_LOOKUPS_AT_ONCE = 16
"""The most hosts that are looked up in one go. Further agents wait for a later reading."""
_WAIT_SECONDS = 2
"""The longest that a reading waits for the list and the lookups together."""
_CLOCK_SKEW_SECONDS = 300
"""How far Azure's clock may differ from the cluster's."""
_FRESHNESS = Freshness(
    refresh_seconds=_LIST_SECONDS,
    retry_seconds=_LIST_SECONDS,
    max_stale_seconds=45,
    patience_seconds=_WAIT_SECONDS - 0.5,
)

log = structlog.get_logger()


class Pods(Protocol):
    """What this package needs to know about the Jobs and pods in the cluster."""

    def oldest_job_without_build(self, pool: Reading) -> float | None:
        """Return when the pool's oldest Job that runs without a build was created, if any does."""

    def needs_finished_builds(self, pool: Reading) -> bool:
        """Return whether some ScaledJob learns from the pool's finished builds."""

    def has_pod(self, name: str) -> bool:
        """Return whether the scaler sees a pod with this name, in any phase."""

    def runs_pod(self, name: str) -> bool:
        """Return whether the pod with this name is still running."""


class _Host(NamedTuple):
    """The result of looking up one agent."""

    name: str
    status_since: float | None
    """When the agent last went online or offline. If this changes, the lookup is out of date."""
    was_a_pod: bool
    """Whether the agent has been seen to run in a pod of this cluster."""


class _AgentList(NamedTuple):
    agents: tuple[Agent, ...]
    all_looked_up: bool
    """Whether every agent is either named after a pod or has a known host."""
    named_after_pods: frozenset[str]
    """The names of the agents that need no lookup."""


@dataclass
class _PoolState:
    """What is remembered about one pool from one reading to the next."""

    hosts: dict[str, _Host] = field(default_factory=dict)
    """The hosts that were looked up, by agent name."""
    oldest_job_created_at: float = 0.0
    """When the oldest Job that runs without a build was created."""
    caller: Caller = field(default_factory=Caller)
    logged_error: str | None = None
    """The last error that was logged, so that every poll does not log it again."""


class AgentLister:
    """Lists the agents of the pools of one organization, and remembers their hosts."""

    def __init__(self, client: PoolsClient, clock: Clock, pods: Pods) -> None:
        self._client = client
        self._clock = clock
        self._pods = pods
        self._lists = SharedFetcher(clock, _FRESHNESS, SERVICE_NAME, self._fetch_list)
        self._states: ExpiringCache[int, _PoolState] = ExpiringCache(clock)

    async def add_to(self, reading: Reading, pool_id: int) -> Reading:
        """Return the reading with the pool's online agents and the hosts of its running builds."""
        state = self._state_of(pool_id)

        # While every running Job has a build, no Job can be idle and the list is not needed.
        oldest_job_created_at = self._pods.oldest_job_without_build(
            _with_build_hosts(reading, state)
        )
        if oldest_job_created_at is None:
            return _with_build_hosts(reading, state)
        state.oldest_job_created_at = oldest_job_created_at

        deadline = self._clock.now() + _WAIT_SECONDS
        try:
            async with self._clock.timeout(_WAIT_SECONDS):
                fetched = await self._lists.get(pool_id, state.caller)
        except Failure as failure:
            return _without_agents(reading, state, failure.message)
        except TimeoutError:
            return _without_agents(reading, state, f"{SERVICE_NAME} did not answer in time")
        agent_list = fetched.value

        with suppress(TimeoutError):
            async with self._clock.timeout(deadline - self._clock.now()):
                await self._look_up_busy_agents(pool_id, reading, state, agent_list)
        state.logged_error = None

        reading = _with_build_hosts(reading, state)
        if agent_list.all_looked_up:
            return replace(reading, agents=agent_list.agents, agents_at=fetched.at)
        # `agents_at` stays unset, because a Job's agent may be among those with an unknown host.
        note = "some agents have not been looked up yet, so startupSeconds says which Jobs are idle"
        return replace(reading, agents=agent_list.agents, notes=(*reading.notes, note))

    async def list_for_removal(self, pool_id: int) -> list[Agent]:
        """Return a fresh list of the agents that are online, busy or named after a pod.

        An agent whose host may have changed is returned without a host.
        """
        state = self._state_of(pool_id)
        all_agents = await self._client.agents(pool_id, with_builds=True)
        active = [
            agent
            for agent in all_agents
            if agent.online or agent.busy or self._pods.has_pod(agent.name)
        ]
        candidates = [agent for agent in active if self._may_belong_to_a_job(agent, state)]
        with_hosts, uncertain_names = await self._add_hosts(pool_id, state, candidates)
        certain = {agent.id: agent for agent in with_hosts if agent.name not in uncertain_names}
        return [certain.get(agent.id, agent) for agent in active]

    def sweep(self) -> None:
        self._lists.sweep()
        self._states.remove_unused()

    async def close(self) -> None:
        await self._lists.close()

    def _state_of(self, pool_id: int) -> _PoolState:
        return self._states.get_or_create(pool_id, lambda _: _PoolState())

    async def _fetch_list(self, pool_id: int) -> _AgentList:
        state = self._state_of(pool_id)
        all_agents = await self._client.agents(pool_id, with_builds=False)
        candidates = [
            agent
            for agent in all_agents
            if agent.online and self._may_belong_to_a_job(agent, state)
        ]
        agents, uncertain_names = await self._add_hosts(pool_id, state, candidates)
        return _AgentList(
            agents=agents,
            all_looked_up=all(name in state.hosts for name in uncertain_names),
            named_after_pods=frozenset(
                agent.name for agent in agents if agent.is_named_like_a_pod and not agent.host
            ),
        )

    async def _add_hosts(
        self, pool_id: int, state: _PoolState, agents: Sequence[Agent]
    ) -> tuple[tuple[Agent, ...], set[str]]:
        """Return the agents with their hosts, and the names of those whose host is uncertain.

        A host is uncertain if it is unknown or may have changed, and no lookup has settled that.
        """
        hosts = _hosts_still_valid(state.hosts, agents)
        state.hosts = hosts

        unknown = [agent for agent in agents if self._needs_first_lookup(agent.name, hosts)]
        # The newest agents have the highest ids, and are the most likely to belong to a new Job.
        unknown.sort(key=lambda agent: agent.id, reverse=True)
        possibly_moved = [agent for agent in agents if self._may_have_moved(hosts.get(agent.name))]
        uncertain = unknown + possibly_moved

        looked_up_names = await asyncio.gather(
            *(self._look_up(pool_id, agent.id, hosts) for agent in uncertain[:_LOOKUPS_AT_ONCE])
        )

        with_hosts = tuple(self._with_host(agent, hosts.get(agent.name)) for agent in agents)
        uncertain_names = {agent.name for agent in uncertain}.difference(looked_up_names)
        return with_hosts, uncertain_names

    def _with_host(self, agent: Agent, host: _Host | None) -> Agent:
        host_name = host.name if host else ""
        is_named_like_a_pod = self._pods.has_pod(agent.name) or self._pods.has_pod(host_name)
        return replace(agent, host=host_name, is_named_like_a_pod=is_named_like_a_pod)

    def _needs_first_lookup(self, agent_name: str, hosts: dict[str, _Host]) -> bool:
        return agent_name not in hosts and not self._pods.has_pod(agent_name)

    def _may_belong_to_a_job(self, agent: Agent, state: _PoolState) -> bool:
        """Return False for an agent that is too old to be a Job's, such as the agent of a VM.

        An agent that came online long before every Job that lacks a build belongs to none of those
        Jobs, so it is not worth a lookup.
        """
        if agent.status_since is None:
            return True
        if agent.status_since >= state.oldest_job_created_at - _CLOCK_SKEW_SECONDS:
            return True
        return agent.name in state.hosts or self._pods.has_pod(agent.name)

    def _may_have_moved(self, host: _Host | None) -> bool:
        """Return whether the agent's pod has stopped, so that another pod may use its name."""
        return host is not None and host.was_a_pod and not self._pods.runs_pod(host.name)

    async def _look_up_busy_agents(
        self, pool_id: int, reading: Reading, state: _PoolState, agent_list: _AgentList
    ) -> None:
        """Look up the unknown agents of running builds.

        An agent may have registered and taken a build since the last list. Looking it up here shows
        that its Job is busy without waiting for the next list.
        """
        agent_ids = [
            build.agent_id
            for build in reading.running
            if build.agent not in agent_list.named_after_pods
            and build.assigned_at >= state.oldest_job_created_at
            and self._needs_first_lookup(build.agent, state.hosts)
        ]
        newest_ids = sorted(agent_ids, reverse=True)[:_LOOKUPS_AT_ONCE]
        await asyncio.gather(
            *(self._look_up(pool_id, agent_id, state.hosts) for agent_id in newest_ids)
        )

    async def _look_up(self, pool_id: int, agent_id: int, hosts: dict[str, _Host]) -> str | None:
        """Store an agent's host in `hosts`. Return the agent's name, or None if that failed."""
        try:
            agent = await self._client.agent(pool_id, agent_id)
        except Failure:
            return None
        if agent is None:
            return None

        previous_pod_stopped = self._may_have_moved(hosts.get(agent.name))
        was_a_pod = previous_pod_stopped or self._pods.has_pod(agent.host)
        hosts[agent.name] = _Host(agent.host, agent.status_since, was_a_pod)
        return agent.name


def _hosts_still_valid(hosts: dict[str, _Host], agents: Sequence[Agent]) -> dict[str, _Host]:
    """Return the hosts of those agents whose status has not changed since their lookup.

    An agent with a fixed name keeps its id when a new pod takes it over, so the time of its last
    status change is what reveals the new host.
    """
    valid = {}
    for agent in agents:
        host = hosts.get(agent.name)
        if host is not None and host.status_since == agent.status_since:
            valid[agent.name] = host
    return valid


def _with_build_hosts(reading: Reading, state: _PoolState) -> Reading:
    """Return the reading with a host on each running build whose agent was looked up."""
    if not state.hosts:
        return reading
    running = []
    for build in reading.running:
        host = state.hosts.get(build.agent)
        running.append(build if host is None else replace(build, host=host.name))
    return replace(reading, running=tuple(running))


def _without_agents(reading: Reading, state: _PoolState, error: str) -> Reading:
    """Log why the agents cannot be listed, and return the reading with a note that says so."""
    if error != state.logged_error:
        log.warning("cannot list the agents", pool=reading.name, why=error)
    state.logged_error = error
    note = f"its agents cannot be listed, so startupSeconds says which are idle: {error}"
    return replace(_with_build_hosts(reading, state), notes=(*reading.notes, note))
