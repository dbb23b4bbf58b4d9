"""Removes idle agents and stuck Jobs, and never one that has work.

Azure can give an agent a build at any moment. So the agent is disabled first, and its Job is
deleted only if a read after that shows no request. The intent is stored before anything is
touched, so that whoever holds the Lease next can undo or finish it.
"""

from collections.abc import Callable, Sequence

import structlog

from scaler.clock import Clock
from scaler.cluster import actions
from scaler.cluster.kube import Kube
from scaler.cluster.store import Removal, Store
from scaler.failure import Cause, Failure
from scaler.plan.fleet import Job, Key
from scaler.plan.work import PoolId
from scaler.sources.pools import Pools

SETTLE_SECONDS = 2
"""For an assignment that Azure had begun before the agent was disabled."""
ABANDON_SECONDS = 86_400

log = structlog.get_logger()


class Remover:
    """Its caller runs one operation at a time."""

    def __init__(self, clock: Clock, kube: Kube, store: Store, *, may_delete: bool) -> None:
        self._clock = clock
        self._kube = kube
        self._store = store
        self.may_delete = may_delete

    def unfinished(self, pool: PoolId) -> list[Removal]:
        return [r for r in self._store.state.removals if (r.organization, r.pool) == pool]

    async def remove_idle(
        self,
        namespace: str,
        jobs: Sequence[Job],
        pool: PoolId,
        pools: Pools,
        is_surplus: Callable[[Job], bool],
    ) -> bool:
        """`is_surplus` is asked last of all. Returns whether any Job went."""
        agents, now = await pools.agents(pool.number), self._clock.now()
        intents: list[tuple[Job, list[Removal]]] = []
        for job in jobs:
            own = [agent for agent in agents if agent.name in job.pods or agent.host in job.pods]
            # Somebody who disabled an agent by hand wants it kept.
            if own and all(agent.enabled and not agent.busy for agent in own):
                intents.append(
                    (job, [Removal(namespace, job.name, job.uid, *pool, a.id, now) for a in own])
                )
        removals = [removal for _, own_removals in intents for removal in own_removals]
        if not removals:
            return False
        await self._store.save(removals=(*self._store.state.removals, *removals))
        deleted = False
        try:
            for removal in removals:
                await pools.set_enabled(removal.pool, removal.agent, enabled=False)
            await self._clock.sleep(SETTLE_SECONDS)
            for job, own_removals in intents:
                busy = [
                    await pools.is_busy(removal.pool, removal.agent) for removal in own_removals
                ]
                if not any(busy) and is_surplus(job):
                    await actions.delete_job(self._kube, Key(namespace, job.name), job.uid)
                    log.info("removed an idle Job", job=f"{namespace}/{job.name}")
                    deleted = True
        except Failure:
            await self.finish(pool, pools)
            raise
        await self.finish(pool, pools)
        return deleted

    async def finish(self, pool: PoolId, pools: Pools) -> None:
        """Close the pool's stored intents: an agent follows its Job out, or is enabled again."""
        done, failures = [], []
        for removal in self.unfinished(pool):
            try:
                await self._finish(removal, pools)
                done.append(removal)
            except Failure as failure:
                failures.append(failure)
        await self._drop(done)
        if failures:
            raise failures[0]

    async def _finish(self, removal: Removal, pools: Pools) -> None:
        job = Key(removal.namespace, removal.job)
        keep = not self.may_delete or await actions.job_exists(self._kube, job, removal.job_uid)
        if keep or await _is_busy(pools, removal):
            await pools.set_enabled(removal.pool, removal.agent, enabled=True)
        else:
            await pools.delete(removal.pool, removal.agent)

    async def abandon_old(self) -> None:
        """Drop old intents whose Job is gone, and whose pool no trigger reads any more."""
        await self._drop(
            [
                removal
                for removal in self._store.state.removals
                if self._clock.now() - removal.since > ABANDON_SECONDS
                and not await actions.job_exists(
                    self._kube, Key(removal.namespace, removal.job), removal.job_uid
                )
            ]
        )

    async def remove_stuck(self, namespace: str, job: Job, is_stuck: Callable[[Job], bool]) -> bool:
        key = Key(namespace, job.name)
        if await actions.has_started(self._kube, key) or not is_stuck(job):
            return False
        await actions.delete_job(self._kube, key, job.uid)
        log.info("removed a stuck Job", job=str(key))
        return True

    async def _drop(self, done: Sequence[Removal]) -> None:
        if done:
            await self._store.save(
                removals=tuple(r for r in self._store.state.removals if r not in done)
            )


async def _is_busy(pools: Pools, removal: Removal) -> bool:
    """An agent with a fixed name may be another pod's by now. One that is gone is not busy."""
    try:
        return await pools.is_busy(removal.pool, removal.agent)
    except Failure as failure:
        if failure.cause is Cause.NOT_FOUND:
            return False
        raise
