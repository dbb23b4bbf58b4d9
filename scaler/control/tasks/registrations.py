"""Keeps the placeholders of triggers with `manageAgents`, and deletes their dead registrations."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from scaler.clock import Clock
from scaler.cluster.watched import Watched
from scaler.config.trigger import Trigger
from scaler.control.calls import Calls
from scaler.control.groups import Groups
from scaler.control.reader import Reader, TriggerId
from scaler.control.registry import KnownScaledJob
from scaler.failure import ErrorKind, Failure
from scaler.plan import registrations
from scaler.plan.reading import Agent, PoolId
from scaler.plan.registrations import PlaceholderNeeds
from scaler.plan.scaled_job import Key
from scaler.sources.clients import PoolsClient
from scaler.supervise import supervise
from scaler.text import quoted

CHECK_SECONDS = 30
DELETIONS_AT_ONCE = 20
"""For one ScaledJob in one check. Azure throttles the token that the scaling needs."""
_RIGHTS = "; this needs Agent Pools: Read & manage, and the role Administrator on the pool"

log = structlog.get_logger()


class _Managed(NamedTuple):
    known: KnownScaledJob
    caller: TriggerId
    trigger: Trigger
    """The one whose credential is used."""
    upkeep: PlaceholderNeeds


class Registrations:
    def __init__(
        self,
        clock: Clock,
        groups: Groups,
        reader: Reader,
        watched: Watched,
        calls: Calls,
        installation: str,
        problem: Callable[[], str | None],
    ) -> None:
        self._clock = clock
        self._groups = groups
        self._reader = reader
        self._watched = watched
        self._calls = calls
        self._installation = installation
        self._problem = problem
        self._checks: dict[PoolId, tuple[asyncio.Task[None], float, list[PlaceholderNeeds]]] = {}
        self._offline_since: dict[PoolId, dict[int, float]] = {}

    async def run(self) -> None:
        """Each pool is checked in a task of its own, so that a slow one holds up no other."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                plans, now = self._groups.plans, self._clock.now()
                pools: dict[PoolId, list[_Managed]] = defaultdict(list)
                for known in self._groups.registry.scaled_jobs.values():
                    for pool, managed in self._managed(known) if known.manages_agents else ():
                        pools[pool].append(managed)
                for pool, own in pools.items():
                    upkeeps = [each.upkeep for each in own]
                    task, due, before = self._checks.get(pool, (None, now, []))
                    if (task is None or task.done()) and (now >= due or upkeeps != before):
                        check = supervise(self._clock, "upkeep", partial(self._check, pool, own))
                        self._checks[pool] = tasks.create_task(check), now + CHECK_SECONDS, upkeeps
                self._offline_since = {p: v for p, v in self._offline_since.items() if p in pools}
                await self._groups.plan_after(plans, at_most=CHECK_SECONDS / 2)
                await self._clock.sleep(1)

    def _managed(self, known: KnownScaledJob) -> Iterator[tuple[PoolId, _Managed]]:
        key, triggers = known.spec.key, defaultdict(list)
        for each in known.triggers:
            if each.parsed and each.parsed.source.settings.manage_agents and each.reading:
                triggers[each.reading.id].append((each.declared.signature, each.parsed))
        for pool, own in triggers.items():
            matchers = [trigger.source.settings.matcher for _, trigger in own]
            upkeep = registrations.placeholder_needs(
                key, self._installation, matchers, windows=known.spec.windows
            )
            if isinstance(pool, PoolId):
                yield pool, _Managed(known, TriggerId(key, own[0][0]), own[0][1], upkeep)

    async def _check(self, pool: PoolId, managed: Sequence[_Managed]) -> None:
        lists: dict[PoolsClient, dict[str, Agent]] = {}
        for each in managed:
            warning = None
            try:
                azure = await self._reader.organization(each.caller, each.trigger, pool)
                if azure is None:
                    continue
                if azure.client not in lists:
                    lists[azure.client] = await self._list(azure.client, pool)
                warning = await self._look_after(each, azure.client, pool, lists[azure.client])
            except Failure as failure:
                if failure.kind.is_transient:
                    continue
                is_refused = failure.kind in (ErrorKind.UNAUTHENTICATED, ErrorKind.FORBIDDEN)
                warning = f"the pool cannot be looked after: {failure.message}"
                warning = warning.partition("; ")[0] + _RIGHTS if is_refused else warning
            self._groups.warn_of_upkeep(each.known, pool, warning and f"manageAgents: {warning}")

    async def _list(self, client: PoolsClient, pool: PoolId) -> dict[str, Agent]:
        """By name. Where Azure does not say since when one is offline, our own sight of it does."""
        agents, now = await client.agents(pool.number, with_builds=True), self._clock.now()
        before = self._offline_since.get(pool, {})
        since = self._offline_since[pool] = {
            a.id: before.get(a.id, now) for a in agents if not a.online and a.status_since is None
        }
        return {
            a.name: replace(a, status_since=since[a.id]) if a.id in since else a for a in agents
        }

    async def _look_after(
        self, managed: _Managed, client: PoolsClient, pool: PoolId, agents: dict[str, Agent]
    ) -> str | None:
        """Returns a warning. Nothing is deleted until every placeholder is there."""
        upkeep, known = managed.upkeep, managed.known
        for placeholder in registrations.missing(upkeep, agents):
            self._check_may_write(managed)
            await client.add_placeholder(pool.number, placeholder)
            log.info("added a placeholder", scaled_job=str(upkeep.key), agent=placeholder.name)
        if lacking := [name for name in upkeep.parents if name not in agents]:
            return f"the pool has no agent {quoted(lacking[0])}, so at zero Jobs builds fail"
        names = {key.name for key in self._watched.view.scaled_jobs}
        namesake = self._namesake(upkeep.key, pool)
        unwanted = []
        # While a namespace cannot be watched, it may hold a ScaledJob of the same name.
        if namesake is None and not self._watched.problems:
            unwanted = registrations.dead(
                upkeep.key.name, agents.values(), names, self._clock.now()
            )
        # A trigger that is wrong, or has yet to read its pool, may need one of the old placeholders.
        if all(
            t.parsed and not t.parsed.optional_key_problems and t.reading for t in known.triggers
        ):
            unwanted = registrations.outdated(upkeep, agents.values()) + unwanted
        parents, left = self._groups.registry.parents() if unwanted else (), DELETIONS_AT_ONCE
        for agent in unwanted:
            of_a_pod = self._watched.view.has_pod(agent.name)
            if left and registrations.may_delete(replace(agent, of_a_pod=of_a_pod), parents):
                self._check_may_write(managed)
                await client.delete(pool.number, agent.id)
                log.info("deleted a registration", scaled_job=str(upkeep.key), agent=agent.name)
                left -= 1
        if namesake:
            return (
                f"dead registrations are kept, because {namesake} has the same name and they may be "
                "its own; rename one of the two ScaledJobs"
            )
        return None

    def _namesake(self, key: Key, pool: PoolId) -> Key | None:
        """Return a ScaledJob of the same name in another namespace, unless it uses other pools."""
        # A namespace that is not watched shows only through its calls.
        for call in self._calls:
            is_namesake = call.key.name == key.name and call.key != key and not call.in_cluster
            if is_namesake and (call.alone is None or call.alone[1].id == pool):
                return call.key
        for other, spec in self._watched.view.scaled_jobs.items():
            if other.name != key.name or other == key:
                continue
            known = self._groups.registry.scaled_jobs.get(other)
            if known is None or spec.has_built_in_trigger:
                return other
            if any(each.reading is None or each.reading.id == pool for each in known.triggers):
                return other
        return None

    def _check_may_write(self, managed: _Managed) -> None:
        """Only as the holder of the Lease, with a current view, and for the present spec."""
        key = managed.upkeep.key
        known = self._groups.registry.scaled_jobs.get(key)
        upkeeps = [each.upkeep for _, each in self._managed(known)] if known else []
        if (
            self._problem()
            or key.namespace in self._watched.problems
            or managed.upkeep not in upkeeps
        ):
            raise Failure(ErrorKind.UNAVAILABLE, "the cluster has changed")
