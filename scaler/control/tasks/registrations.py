"""Looks after the agent registrations in the pools of triggers that have `manageAgents`.

Azure fails a build at once if its pool has no agent that could run it, so a ScaledJob at zero Jobs
needs a placeholder. And a pod that is killed leaves its registration behind for ever. This task adds
the placeholders and deletes the dead registrations. `plan/registrations.py` says which those are.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from scaler.clock import Clock
from scaler.cluster.watcher import ClusterWatcher
from scaler.config.keys import Signature
from scaler.config.trigger import Trigger
from scaler.control.calls import Calls
from scaler.control.planner import Planner
from scaler.control.reader import Reader, TriggerId
from scaler.control.record import ScaledJobRecord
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
"""The limit for one ScaledJob in one check. Azure throttles the token, which the scaling needs too."""
_RIGHTS = "; this needs Agent Pools: Read & manage, and the role Administrator on the pool"

log = structlog.get_logger()


class _Managed(NamedTuple):
    """One ScaledJob's use of `manageAgents` in one pool."""

    record: ScaledJobRecord
    pool: PoolId
    needs: PlaceholderNeeds
    trigger_id: TriggerId
    trigger: Trigger
    """The trigger whose credential is used."""


class _Check(NamedTuple):
    """The latest check of one pool."""

    task: asyncio.Task[None]
    started_at: float
    needs: list[PlaceholderNeeds]


class Registrations:
    def __init__(
        self,
        clock: Clock,
        planner: Planner,
        reader: Reader,
        watcher: ClusterWatcher,
        calls: Calls,
        installation: str,
        why_not_leading: Callable[[], str | None],
    ) -> None:
        """`installation` tells our placeholders from those of a scaler in another cluster."""
        self._clock = clock
        self._planner = planner
        self._reader = reader
        self._watcher = watcher
        self._calls = calls
        self._installation = installation
        self._why_not_leading = why_not_leading
        self._checks: dict[PoolId, _Check] = {}
        self._offline_since: dict[PoolId, dict[int, float]] = {}
        """When we first saw each agent offline, for agents of which Azure does not say."""

    async def run(self) -> None:
        """Each pool is checked in a task of its own, so that a slow pool holds up no other."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                plans_made = self._planner.plans_made
                by_pool: dict[PoolId, list[_Managed]] = defaultdict(list)
                for record in self._planner.records.values():
                    for managed in self._managed_pools(record):
                        by_pool[managed.pool].append(managed)

                for pool, users in by_pool.items():
                    needs = [managed.needs for managed in users]
                    if self._is_check_due(pool, needs):
                        check = partial(self._check_pool, pool, users)
                        task = tasks.create_task(supervise(self._clock, "check a pool", check))
                        self._checks[pool] = _Check(task, self._clock.now(), needs)

                for pool in self._offline_since.keys() - by_pool.keys():
                    del self._offline_since[pool]

                # A new plan may follow an edit, which may need another placeholder at once.
                await self._planner.wait_for_plan_after(plans_made, at_most=CHECK_SECONDS / 2)
                await self._clock.sleep(1)

    def _is_check_due(self, pool: PoolId, needs: list[PlaceholderNeeds]) -> bool:
        last_check = self._checks.get(pool)
        if last_check is None:
            return True
        if not last_check.task.done():
            return False
        is_old = self._clock.now() >= last_check.started_at + CHECK_SECONDS
        return is_old or needs != last_check.needs

    def _managed_pools(self, record: ScaledJobRecord) -> Iterator[_Managed]:
        by_pool: dict[PoolId, list[tuple[Signature, Trigger]]] = {}
        for trigger in record.triggers:
            if trigger.parsed is None or not trigger.parsed.source.settings.manage_agents:
                continue
            if trigger.reading and isinstance(trigger.reading.id, PoolId):
                entry = (trigger.declared.signature, trigger.parsed)
                by_pool.setdefault(trigger.reading.id, []).append(entry)

        for pool, triggers in by_pool.items():
            matchers = [parsed.source.settings.matcher for _, parsed in triggers]
            needs = registrations.placeholder_needs(
                record.key, self._installation, matchers, windows=record.spec.windows
            )
            signature, first = triggers[0]
            yield _Managed(record, pool, needs, TriggerId(record.key, signature), first)

    async def _check_pool(self, pool: PoolId, users: Sequence[_Managed]) -> None:
        # ScaledJobs with the same credential share one list of the pool's agents.
        agents_by_client: dict[PoolsClient, dict[str, Agent]] = {}
        for managed in users:
            try:
                azure = await self._reader.organization(managed.trigger_id, managed.trigger, pool)
                if azure is None:
                    continue
                client = azure.client
                if client not in agents_by_client:
                    agents_by_client[client] = await self._list_agents(client, pool)
                problem = await self._look_after(managed, client, agents_by_client[client])
            except Failure as failure:
                if failure.kind.is_transient:
                    continue
                problem = _describe(failure)
            warning = f"manageAgents: {problem}" if problem else None
            self._planner.set_registration_warning(managed.record, pool, warning)

    async def _list_agents(self, client: PoolsClient, pool: PoolId) -> dict[str, Agent]:
        """Return the pool's agents by name. Every offline one has a `status_since`."""
        agents = await client.agents(pool.number, with_builds=True)
        previous = self._offline_since.get(pool, {})
        offline_since = {}
        by_name = {}
        for agent in agents:
            by_name[agent.name] = agent
            if not agent.online and agent.status_since is None:
                offline_since[agent.id] = previous.get(agent.id, self._clock.now())
                by_name[agent.name] = replace(agent, status_since=offline_since[agent.id])
        self._offline_since[pool] = offline_since
        return by_name

    async def _look_after(
        self, managed: _Managed, client: PoolsClient, agents: Mapping[str, Agent]
    ) -> str | None:
        """Add placeholders, then delete what is not needed. Return a problem to warn of, if any."""
        key = managed.record.key
        for placeholder in registrations.missing(managed.needs, agents):
            self._check_may_write(managed)
            await client.add_placeholder(managed.pool.number, placeholder)
            log.info("added a placeholder", scaled_job=str(key), agent=placeholder.name)

        # Without its parent, an old registration may be all that keeps builds from failing.
        for parent in managed.needs.parents:
            if parent not in agents:
                return f"the pool has no agent {quoted(parent)}, so at zero Jobs builds fail"

        unwanted = []
        # A trigger that has a mistake, or has not read yet, may need one of the old placeholders.
        if _are_all_triggers_settled(managed.record):
            unwanted += registrations.outdated(managed.needs, agents.values())

        # Pods are named after their ScaledJob, so one of the same name may own the registrations.
        # It may also be in a namespace that cannot be watched right now.
        same_name = self._scaled_job_with_same_name(key, managed.pool)
        if same_name is None and not self._watcher.problems:
            all_names = {other.name for other in self._watcher.view.scaled_jobs}
            unwanted += registrations.dead(key.name, agents.values(), all_names, self._clock.now())

        if unwanted:
            await self._delete(managed, client, unwanted)
        if same_name:
            return (
                f"dead registrations are kept, because {same_name} has the same name and they may "
                "be its own; rename one of the two ScaledJobs"
            )
        return None

    async def _delete(self, managed: _Managed, client: PoolsClient, agents: list[Agent]) -> None:
        parents = self._planner.registry.parent_agents()
        deleted = 0
        for agent in agents:
            if deleted == DELETIONS_AT_ONCE:
                return
            has_pod = self._watcher.view.has_pod(agent.name)
            if registrations.may_delete(replace(agent, is_named_like_a_pod=has_pod), parents):
                self._check_may_write(managed)
                await client.delete(managed.pool.number, agent.id)
                scaled_job = str(managed.record.key)
                log.info("deleted a registration", scaled_job=scaled_job, agent=agent.name)
                deleted += 1

    def _scaled_job_with_same_name(self, key: Key, pool: PoolId) -> Key | None:
        """Return a ScaledJob of the same name in another namespace, unless it uses other pools."""
        # A namespace that is not watched shows only through its calls.
        for call in self._calls:
            has_same_name = call.key.name == key.name and call.key != key
            may_use_pool = call.reading is None or call.reading.id == pool
            if has_same_name and may_use_pool and not call.has_scaled_job:
                return call.key

        for other, spec in self._watcher.view.scaled_jobs.items():
            if other.name != key.name or other == key:
                continue
            record = self._planner.records.get(other)
            if record is None or spec.has_built_in_trigger:
                # We do not know which pools KEDA's built-in triggers read.
                return other
            for trigger in record.triggers:
                if trigger.reading is None or trigger.reading.id == pool:
                    return other
        return None

    def _check_may_write(self, managed: _Managed) -> None:
        """Raise a `Failure` unless we still lead, see the namespace, and the spec is unchanged."""
        key = managed.record.key
        record = self._planner.records.get(key)
        current_needs = [entry.needs for entry in self._managed_pools(record)] if record else []
        can_see_cluster = (
            not self._why_not_leading() and key.namespace not in self._watcher.problems
        )
        if not can_see_cluster or managed.needs not in current_needs:
            raise Failure(ErrorKind.UNAVAILABLE, "the cluster has changed")


def _are_all_triggers_settled(record: ScaledJobRecord) -> bool:
    return all(
        trigger.parsed and not trigger.parsed.optional_key_problems and trigger.reading
        for trigger in record.triggers
    )


def _describe(failure: Failure) -> str:
    problem = f"the pool cannot be looked after: {failure.message}"
    if failure.kind in (ErrorKind.UNAUTHENTICATED, ErrorKind.FORBIDDEN):
        # The advice after the semicolon is about reading a pool. Changing one takes more rights.
        return problem.partition("; ")[0] + _RIGHTS
    return problem
