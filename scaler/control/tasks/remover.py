"""Removes Jobs, and never one that has work.

Azure can give an agent a build at any moment. So the agent is disabled first, and its Job is
deleted only if a read after that shows no build. Each write is stored as an intent before it is
sent, so that whoever holds the Lease next can finish or undo it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

import structlog
from msgspec.structs import replace

from scaler.clock import Clock
from scaler.cluster import actions
from scaler.cluster.kube import Kube, KubeError
from scaler.cluster.store import Removal, Store, StoredState
from scaler.failure import Failure
from scaler.plan.reading import Agent, PoolId
from scaler.plan.removal.removable import Removable, has_no_work, is_unchanged, own_agents
from scaler.plan.removal.steps import Next, Step, what_next
from scaler.plan.scaled_job import Key
from scaler.sources.clients import PoolsClient
from scaler.sources.pipelines import Organization
from scaler.sources.recently_finished import COUNT

SETTLE_SECONDS = 2
"""For an assignment that Azure had begun before the agent was disabled."""
ABANDON_SECONDS = 86_400

Removables: TypeAlias = Callable[[], Mapping[str, Removable]]
"""What the plan would remove now, by the Job's uid. It is asked again before each deletion."""

log = structlog.get_logger()


class Remover:
    """For each namespace and pool, its caller runs one operation at a time."""

    def __init__(self, clock: Clock, kube: Kube, store: Store, *, may_delete: bool) -> None:
        self._clock = clock
        self._kube = kube
        self._store = store
        self._may_delete = may_delete
        self._never_seen: dict[tuple[str, PoolId], set[str]] = defaultdict(set)
        """The uids of Jobs of whose agents Azure has no record. They stay, so we ask only once."""

    def unsettled(self) -> set[tuple[str, PoolId]]:
        """The namespaces and pools that have stored intents."""
        return {(r.namespace, PoolId(r.organization, r.pool)) for r in self._store.state.removals}

    async def remove_pending(self, namespace: str, removables: Removables) -> bool:
        """Returns whether any Job went."""
        removed = False
        for entry in removables().values():
            job = Key(namespace, entry.job.name)
            live = await self._if_unchanged(namespace, entry, removables)
            # The pod may start while the request is on its way. Kubernetes then counts it as ready
            # in the Job's status, which changes the version and so refuses the deletion.
            if live and await actions.delete_job(
                self._kube, job, entry.job.uid, live.resource_version
            ):
                event = "removed a stuck Job" if entry.is_stuck else "removed a pending Job"
                log.info(event, job=str(job))
                removed = True
        return removed

    async def remove_agents(
        self,
        namespace: str,
        pool: PoolId,
        azure: Organization,
        removables: Removables,
        *,
        may_start: bool,
    ) -> bool:
        """Returns whether any Job went."""
        client = azure.client
        ready = await self._disable(namespace, pool, azure, removables) if may_start else []
        ready += await self._settle(namespace, pool, client, removables)
        if not ready:
            return False
        await self._clock.sleep(SETTLE_SECONDS)
        agents = await azure.agents_now(pool)
        removed = [await self._delete(namespace, entry, agents, removables) for entry in ready]
        await self._settle(namespace, pool, client, dict)
        return any(removed)

    async def abandon_old(self) -> None:
        """Drop old intents whose Job is gone, and whose pool no trigger reads any more."""
        for removal in self._store.state.removals:
            is_old = self._clock.now() - removal.since > ABANDON_SECONDS
            if is_old and not await self._job_exists(removal):
                await self._replace([removal], [])

    async def _disable(
        self, namespace: str, pool: PoolId, azure: Organization, removables: Removables
    ) -> list[Removable]:
        """Begin new removals. Returns those that have no agent left to disable."""
        candidates = removables()
        never_seen = self._never_seen[namespace, pool] & candidates.keys()
        self._never_seen[namespace, pool] = never_seen
        entries = [
            entry
            for uid, entry in candidates.items()
            if not self._intents_of(uid) and (entry.was_seen or uid not in never_seen)
        ]
        agents = await azure.agents_now(pool) if entries else []
        entries = await self._with_finished_builds(entries, agents, azure.client, pool, never_seen)
        without_agent = []
        for entry in entries:
            job, own, now = entry.job, own_agents(entry.job, agents), self._clock.now()
            # Somebody who disabled an agent by hand wants it kept.
            if not has_no_work(entry, agents) or not all(agent.enabled for agent in own):
                continue
            if not own:
                without_agent.append(entry)
            for agent in own:
                intent = Removal(namespace, job.name, job.uid, *pool, agent.id, now, Step.DISABLING)
                await self._replace([], [intent])
                try:
                    await azure.client.set_enabled(pool.number, agent.id, enabled=False)
                except Failure as failure:
                    if not failure.kind.is_transient:
                        await self._replace([intent], [])
                    raise
        return without_agent

    async def _with_finished_builds(
        self,
        entries: Sequence[Removable],
        agents: Sequence[Agent],
        client: PoolsClient,
        pool: PoolId,
        never_seen: set[str],
    ) -> list[Removable]:
        """Look among the finished builds for the agents that no reading and no list has shown."""
        unseen = [
            entry.job
            for entry in entries
            if not entry.was_seen and not own_agents(entry.job, agents)
        ]
        if not unseen:
            return list(entries)
        try:
            names = {build.agent for build in await client.finished_builds(pool.number, COUNT)}
        except Failure as failure:
            log.warning(
                "cannot read the finished builds", pool=str(pool.number), why=failure.message
            )
            return list(entries)
        never_seen.update(job.uid for job in unseen if names.isdisjoint(job.pods))
        return [
            entry if names.isdisjoint(entry.job.pods) else replace(entry, was_seen=True)
            for entry in entries
        ]

    async def _settle(
        self, namespace: str, pool: PoolId, client: PoolsClient, removables: Removables
    ) -> list[Removable]:
        """Take each stored intent one step on. Returns the Jobs whose agents are all disabled."""
        steps: dict[str, set[Next]] = {}
        failures = []
        for intent in self._store.state.removals:
            if (intent.namespace, intent.organization, intent.pool) == (namespace, *pool):
                step = Next.WAIT
                try:
                    step = await self._take_on(intent, client, removables)
                except Failure as failure:
                    failures.append(failure)
                steps.setdefault(intent.job_uid, set()).add(step)
        if failures:
            raise failures[0]
        return [entry for uid, entry in removables().items() if steps.get(uid) == {Next.DELETE_JOB}]

    async def _take_on(self, intent: Removal, client: PoolsClient, removables: Removables) -> Next:
        age = self._clock.now() - intent.since
        exists = not self._may_delete or await self._job_exists(intent)
        agent = await client.agent(intent.pool, intent.agent)
        removable = intent.job_uid in removables()
        step = what_next(intent.step, age, agent, job_exists=exists, removable=removable)
        self._kube.check_may_write()
        if step is Next.ENABLE:
            (intent,) = await self._advance([intent], Step.ENABLING)
            await client.set_enabled(intent.pool, intent.agent, enabled=True)
        elif step is Next.DELETE_AGENT:
            await client.delete(intent.pool, intent.agent)
        if step not in (Next.WAIT, Next.DELETE_JOB):
            await self._replace([intent], [])
        return step

    async def _delete(
        self, namespace: str, entry: Removable, agents: Sequence[Agent], removables: Removables
    ) -> bool:
        """`agents` were read after the Job's own were disabled."""
        job, intents = Key(namespace, entry.job.name), self._intents_of(entry.job.uid)
        all_disabled = not any(agent.enabled for agent in own_agents(entry.job, agents))
        if all_disabled and has_no_work(entry, agents):
            intents = await self._advance(intents, Step.DELETING)
            if await self._if_unchanged(namespace, entry, removables):
                try:
                    is_deleted = await actions.delete_job(self._kube, job, entry.job.uid)
                except KubeError as error:
                    if 400 <= error.status < 500:
                        await self._advance(intents, Step.ENABLING)
                    raise
                if is_deleted:
                    log.info("removed an idle Job", job=str(job))
                return True
        await self._advance(intents, Step.ENABLING)
        return False

    async def _if_unchanged(
        self, namespace: str, entry: Removable, removables: Removables
    ) -> actions.LiveJob | None:
        """Read the Job again, and return it if the plan would still remove it."""
        job = Key(namespace, entry.job.name)
        live = await actions.live_job(self._kube, job, entry.job.uid, self._clock.now())
        if live is None or not is_unchanged(entry, live.job) or entry.job.uid not in removables():
            return None
        return live

    async def _job_exists(self, intent: Removal) -> bool:
        job = Key(intent.namespace, intent.job)
        return await actions.job_exists(self._kube, job, intent.job_uid)

    def _intents_of(self, uid: str) -> list[Removal]:
        return [intent for intent in self._store.state.removals if intent.job_uid == uid]

    async def _advance(self, intents: Sequence[Removal], step: Step) -> list[Removal]:
        now = self._clock.now()
        later = [
            each if each.step is step else replace(each, step=step, since=now) for each in intents
        ]
        await self._replace(intents, later)
        return later

    async def _replace(self, old: Collection[Removal], new: Sequence[Removal]) -> None:
        def change(state: StoredState) -> StoredState:
            return replace(state, removals=(*(r for r in state.removals if r not in old), *new))

        if old or new:
            await self._store.update(change)
