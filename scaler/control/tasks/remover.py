"""Removes Jobs, and never one that has work.

Azure can give an agent a build at any moment. So an idle agent is removed in steps:

1. Disable the agent, so that Azure gives it no more builds.
2. Wait a moment, and list the agents again.
3. If the agent still has no build, delete its Job. Otherwise enable the agent again.
4. Once the Job is gone, delete the agent's registration.

Each step is written to the stored state, as a `Removal`, before its request is sent. If this replica
dies halfway, the next leader finishes or undoes the removal, and no agent stays disabled.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

import structlog
from msgspec.structs import replace

from scaler.clock import Clock
from scaler.cluster import actions
from scaler.cluster.kube import KubeClient, KubeError
from scaler.cluster.store import Removal, StateStore, StoredState
from scaler.failure import Failure
from scaler.plan.reading import Agent, PoolId
from scaler.plan.removal.removable import Removable, find_agents_of_job, has_no_work, is_unchanged
from scaler.plan.removal.steps import NextAction, Step, next_action
from scaler.plan.scaled_job import Key
from scaler.sources.clients import PoolsClient
from scaler.sources.pipelines import Organization
from scaler.sources.recently_finished import FINISHED_BUILD_COUNT

SETTLE_SECONDS = 2
"""Azure may have begun to assign a build before the agent was disabled. This lets that show."""
ABANDON_SECONDS = 86_400

RemovableNow: TypeAlias = Callable[[], Mapping[str, Removable]]
"""Returns the Jobs that a current plan would remove, by uid. It is asked again before a deletion."""

log = structlog.get_logger()


class Remover:
    """The caller must run only one operation at a time for each namespace and pool."""

    def __init__(
        self, clock: Clock, kube: KubeClient, store: StateStore, *, may_delete: bool
    ) -> None:
        self._clock = clock
        self._kube = kube
        self._store = store
        self._may_delete = may_delete
        self._unknown_to_azure: dict[tuple[str, PoolId], set[str]] = defaultdict(set)
        """The uids of Jobs of whose agents Azure has no record. They stay, so we ask only once."""

    def pools_with_stored_removals(self) -> set[tuple[str, PoolId]]:
        return {(removal.namespace, _pool_of(removal)) for removal in self._store.state.removals}

    async def remove_pending(self, namespace: str, removable_now: RemovableNow) -> bool:
        """Delete Jobs whose pods have not started. Return whether any Job was deleted."""
        removed_any = False
        for removable in removable_now().values():
            live = await self._read_if_unchanged(namespace, removable, removable_now)
            if live is None:
                continue
            # The pod may start while the request is on its way. Kubernetes then counts it as ready
            # in the Job's status, which changes the version and so refuses the deletion.
            job = Key(namespace, removable.job.name)
            if await actions.delete_job(self._kube, job, removable.job.uid, live.resource_version):
                event = "removed a stuck Job" if removable.is_stuck else "removed a pending Job"
                log.info(event, job=str(job))
                removed_any = True
        return removed_any

    async def remove_agents(
        self,
        namespace: str,
        pool: PoolId,
        azure: Organization,
        removable_now: RemovableNow,
        *,
        may_start: bool,
    ) -> bool:
        """Remove Jobs that run, in the four steps above. Return whether any Job was deleted.

        Unless it `may_start`, this only goes on with the removals that are stored.
        """
        ready = []
        if may_start:
            ready += await self._disable_agents(namespace, pool, azure, removable_now)
        ready += await self._continue_removals(namespace, pool, azure.client, removable_now)
        if not ready:
            return False

        await self._clock.sleep(SETTLE_SECONDS)
        agents = await azure.list_agents_now(pool)
        removed_any = False
        for removable in ready:
            if await self._delete_if_idle(namespace, removable, agents, removable_now):
                removed_any = True

        # No further Job may go in this round, so each agent is now deleted or enabled again.
        await self._continue_removals(namespace, pool, azure.client, removable_now=dict)
        return removed_any

    async def abandon_old_removals(self) -> None:
        """Drop old removals whose Job is gone. They stay when no trigger reads their pool any more."""
        for removal in self._store.state.removals:
            is_old = self._clock.now() - removal.since > ABANDON_SECONDS
            if is_old and not await self._job_exists(removal):
                await self._store_removals(remove=[removal])

    async def _disable_agents(
        self, namespace: str, pool: PoolId, azure: Organization, removable_now: RemovableNow
    ) -> list[Removable]:
        """Begin new removals. Return the Jobs that have no agent left to disable."""
        candidates = removable_now()
        unknown_to_azure = self._unknown_to_azure[namespace, pool] & candidates.keys()
        self._unknown_to_azure[namespace, pool] = unknown_to_azure
        to_start = [
            removable
            for uid, removable in candidates.items()
            if not self._stored_removals_of(uid)
            and (removable.agent_was_seen or uid not in unknown_to_azure)
        ]
        if not to_start:
            return []

        agents = await azure.list_agents_now(pool)
        to_start = await self._look_in_finished_builds(
            to_start, agents, azure.client, pool, unknown_to_azure
        )

        without_agent = []
        for removable in to_start:
            agents_of_job = find_agents_of_job(removable.job, agents)
            # Somebody who disabled an agent by hand wants it kept.
            is_disabled_by_hand = not all(agent.enabled for agent in agents_of_job)
            if is_disabled_by_hand or not has_no_work(removable, agents):
                continue
            if not agents_of_job:
                without_agent.append(removable)
            for agent in agents_of_job:
                await self._disable(namespace, pool, azure.client, removable, agent)
        return without_agent

    async def _disable(
        self, namespace: str, pool: PoolId, client: PoolsClient, removable: Removable, agent: Agent
    ) -> None:
        removal = Removal(
            namespace=namespace,
            job=removable.job.name,
            job_uid=removable.job.uid,
            organization=pool.organization,
            pool=pool.number,
            agent=agent.id,
            since=self._clock.now(),
            step=Step.DISABLING,
        )
        await self._store_removals(add=[removal])
        try:
            await client.set_enabled(pool.number, agent.id, enabled=False)
        except Failure as failure:
            # After a timeout the request may still take effect, so the removal stays stored.
            if not failure.kind.is_transient:
                await self._store_removals(remove=[removal])
            raise

    async def _look_in_finished_builds(
        self,
        removables: Sequence[Removable],
        agents: Sequence[Agent],
        client: PoolsClient,
        pool: PoolId,
        unknown_to_azure: set[str],
    ) -> list[Removable]:
        """Return the Jobs, with `was_seen` set for those whose agent has run a finished build.

        A Job whose agent was never seen in this pool may be working in another one, so it stays.
        But its agent may also have come and gone between two readings, which a finished build
        proves. The Jobs without such proof are added to `unknown_to_azure`.
        """
        never_seen = [
            removable.job
            for removable in removables
            if not removable.agent_was_seen and not find_agents_of_job(removable.job, agents)
        ]
        if not never_seen:
            return list(removables)
        try:
            finished = await client.finished_builds(pool.number, FINISHED_BUILD_COUNT)
        except Failure as failure:
            event = "cannot read the finished builds"
            log.warning(event, pool=str(pool.number), why=failure.message)
            return list(removables)

        agent_names = {build.agent for build in finished}
        unknown_to_azure.update(job.uid for job in never_seen if agent_names.isdisjoint(job.pods))
        updated = []
        for removable in removables:
            has_run_build = not agent_names.isdisjoint(removable.job.pods)
            updated.append(replace(removable, agent_was_seen=True) if has_run_build else removable)
        return updated

    async def _continue_removals(
        self, namespace: str, pool: PoolId, client: PoolsClient, removable_now: RemovableNow
    ) -> list[Removable]:
        """Take each stored removal one step on. Return the Jobs whose agents are all disabled."""
        steps_by_job: dict[str, set[NextAction]] = defaultdict(set)
        failures = []
        for removal in self._store.state.removals:
            if removal.namespace != namespace or _pool_of(removal) != pool:
                continue
            try:
                step = await self._take_next_step(removal, client, removable_now)
            except Failure as failure:
                # The other agents must not stay disabled because of this one.
                failures.append(failure)
            else:
                steps_by_job[removal.job_uid].add(step)
        if failures:
            raise failures[0]
        return [
            removable
            for uid, removable in removable_now().items()
            if steps_by_job.get(uid) == {NextAction.DELETE_JOB}
        ]

    async def _take_next_step(
        self, removal: Removal, client: PoolsClient, removable_now: RemovableNow
    ) -> NextAction:
        age = self._clock.now() - removal.since
        # A server that may not delete Jobs has no right to read one, and only undoes removals.
        job_exists = not self._may_delete or await self._job_exists(removal)
        agent = await client.agent(removal.pool, removal.agent)
        is_removable = removal.job_uid in removable_now()
        step = next_action(removal.step, age, agent, job_exists=job_exists, removable=is_removable)

        self._kube.check_may_write()
        if step is NextAction.ENABLE:
            (removal,) = await self._store_step([removal], Step.ENABLING)
            await client.set_enabled(removal.pool, removal.agent, enabled=True)
        elif step is NextAction.DELETE_AGENT:
            await client.delete(removal.pool, removal.agent)

        is_over = step not in (NextAction.WAIT, NextAction.DELETE_JOB)
        if is_over:
            await self._store_removals(remove=[removal])
        return step

    async def _delete_if_idle(
        self,
        namespace: str,
        removable: Removable,
        agents: Sequence[Agent],
        removable_now: RemovableNow,
    ) -> bool:
        """Delete the Job, or mark its agents to be enabled again. Return whether the Job is gone.

        `agents` must have been listed after the Job's agents were disabled.
        """
        removals = self._stored_removals_of(removable.job.uid)
        is_any_enabled = any(agent.enabled for agent in find_agents_of_job(removable.job, agents))
        if is_any_enabled or not has_no_work(removable, agents):
            await self._store_step(removals, Step.ENABLING)
            return False

        removals = await self._store_step(removals, Step.DELETING)
        if await self._read_if_unchanged(namespace, removable, removable_now) is None:
            await self._store_step(removals, Step.ENABLING)
            return False

        job = Key(namespace, removable.job.name)
        try:
            was_deleted = await actions.delete_job(self._kube, job, removable.job.uid)
        except KubeError as error:
            # Only a refusal proves that the Job stays. After a timeout it may still be deleted.
            if 400 <= error.status < 500:
                await self._store_step(removals, Step.ENABLING)
            raise
        if was_deleted:
            log.info("removed an idle Job", job=str(job))
        return True

    async def _read_if_unchanged(
        self, namespace: str, removable: Removable, removable_now: RemovableNow
    ) -> actions.LiveJob | None:
        """Read the Job from the API server, and return it if the plan would still remove it."""
        job = Key(namespace, removable.job.name)
        live = await actions.read_job_with_pods(
            self._kube, job, removable.job.uid, self._clock.now()
        )
        if live is None or not is_unchanged(removable, live.job):
            return None
        return live if removable.job.uid in removable_now() else None

    async def _job_exists(self, removal: Removal) -> bool:
        job = Key(removal.namespace, removal.job)
        return await actions.job_exists(self._kube, job, removal.job_uid)

    def _stored_removals_of(self, job_uid: str) -> list[Removal]:
        return [removal for removal in self._store.state.removals if removal.job_uid == job_uid]

    async def _store_step(self, removals: Sequence[Removal], step: Step) -> list[Removal]:
        """Store that the removals have reached this step, and return them as they are now stored."""
        now = self._clock.now()
        updated = [
            removal if removal.step is step else replace(removal, step=step, since=now)
            for removal in removals
        ]
        await self._store_removals(remove=removals, add=updated)
        return updated

    async def _store_removals(
        self, *, remove: Collection[Removal] = (), add: Sequence[Removal] = ()
    ) -> None:
        def change(state: StoredState) -> StoredState:
            kept = [removal for removal in state.removals if removal not in remove]
            return replace(state, removals=(*kept, *add))

        if remove or add:
            await self._store.update(change)


def _pool_of(removal: Removal) -> PoolId:
    return PoolId(removal.organization, removal.pool)
