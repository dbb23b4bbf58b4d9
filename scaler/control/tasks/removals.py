"""Decides when the remover works on a pool, and with whose credential.

The plan says which Jobs may be removed, and `remover.py` removes them safely. This task sits between
the two. It gives each namespace and pool a task of its own, so that a slow pool holds up no other,
and it leaves a pause after an attempt that removed nothing.

To remove an agent's Job, the remover first disables the agent, so that it takes no build. It then
deletes the Job or, if a build has come in the meantime, enables the agent again. Each such removal
is stored in the cluster until it has ended, so that the next leader can finish it after a crash.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import structlog

from scaler.clock import Clock
from scaler.control.planner import Planner
from scaler.control.reader import Reader, TriggerId
from scaler.control.record import ScaledJobRecord
from scaler.control.tasks.remover import Remover
from scaler.failure import Failure
from scaler.plan.reading import PoolId
from scaler.plan.removal.removable import Removable
from scaler.plan.removal.steps import MAX_WRITE_DELAY_SECONDS
from scaler.plan.scaled_job import Key
from scaler.sources.pipelines import Organization
from scaler.supervise import supervise

RETRY_SECONDS = 15

log = structlog.get_logger()


class _Scope(NamedTuple):
    """What one removal task works on."""

    namespace: str
    pool: PoolId | None
    """None for Jobs whose pods have not started, and which therefore have no agent."""


class Removals:
    def __init__(
        self,
        clock: Clock,
        planner: Planner,
        reader: Reader,
        remover: Remover,
        why_not_leading: Callable[[], str | None],
    ) -> None:
        self._clock = clock
        self._planner = planner
        self._reader = reader
        self._remover = remover
        self._why_not_leading = why_not_leading
        self._paused_until: dict[_Scope, float] = {}
        self._no_new_removals_until: dict[_Scope, float] = {}
        """Until then, only the removals that are already under way are finished or undone."""

    async def run(self) -> None:
        running: dict[_Scope, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                plans_made = self._planner.plans_made
                running = {scope: task for scope, task in running.items() if not task.done()}
                self._forget_ended_pauses()

                for scope, keys in self._scopes_with_work().items():
                    if scope not in running and scope not in self._paused_until:
                        work = partial(self._work_on, scope, keys)
                        running[scope] = tasks.create_task(supervise(self._clock, "removal", work))

                with suppress(Failure):
                    await self._remover.abandon_old_removals()
                await self._planner.wait_for_plan_after(plans_made, at_most=RETRY_SECONDS)
                # Plans can follow each other quickly, and this loop need not run after every one.
                await self._clock.sleep(0.5)

    def _forget_ended_pauses(self) -> None:
        now = self._clock.now()
        for pauses in (self._paused_until, self._no_new_removals_until):
            for scope, until in list(pauses.items()):
                if until <= now:
                    del pauses[scope]

    def _scopes_with_work(self) -> dict[_Scope, set[Key]]:
        """Return each namespace and pool that has work, with the ScaledJobs that have Jobs to remove.

        A pool that only has a stored removal to finish is listed with no ScaledJobs.
        """
        scopes: dict[_Scope, set[Key]] = defaultdict(set)
        for namespace, pool in self._remover.pools_with_stored_removals():
            scopes[_Scope(namespace, pool)] = set()
        for key, record in self._planner.records.items():
            for removable in record.plan.removable if record.plan else ():
                scopes[_Scope(key.namespace, removable.pool)].add(key)
        return scopes

    async def _work_on(self, scope: _Scope, keys: set[Key]) -> None:
        if self._why_not_leading():
            return
        removed_any = False
        try:
            removed_any = await self._remove(scope, keys)
        except Failure as failure:
            scaled_job = str(min(keys, default=scope.namespace))
            log.warning("a removal failed", scaled_job=scaled_job, why=failure.message)
            if failure.kind.is_transient:
                # A request to enable an agent may still be on its way. If it arrived during a new
                # removal, the agent could get a build just before its Job is deleted.
                self._no_new_removals_until[scope] = self._clock.now() + MAX_WRITE_DELAY_SECONDS
        if not removed_any:
            self._paused_until[scope] = self._clock.now() + RETRY_SECONDS

    async def _remove(self, scope: _Scope, keys: set[Key]) -> bool:
        """Return whether any Job was removed."""
        removable_now = partial(self._removable_now, keys, scope.pool)
        if scope.pool is None:
            return await self._remover.remove_pending(scope.namespace, removable_now)

        azure = await self._organization(scope.namespace, scope.pool, keys)
        if azure is None:
            return False
        may_start = scope not in self._no_new_removals_until
        return await self._remover.remove_agents(
            scope.namespace, scope.pool, azure, removable_now, may_start=may_start
        )

    def _removable_now(self, keys: set[Key], pool: PoolId | None) -> dict[str, Removable]:
        """Return the Jobs that a current plan would remove, by their uid."""
        if self._why_not_leading():
            return {}
        by_uid = {}
        for key in sorted(keys & self._planner.records.keys()):
            plan = self._planner.current_plan(self._planner.records[key])
            for removable in plan.removable:
                if removable.pool == pool:
                    by_uid[removable.job.uid] = removable
        return by_uid

    async def _organization(
        self, namespace: str, pool: PoolId, keys: set[Key]
    ) -> Organization | None:
        """Return a client with the credential of some trigger that reads this pool.

        The ScaledJob of a stored removal may have been deleted, and its agent must still be enabled
        again. So other ScaledJobs are tried too. Those of the same namespace come first, and among
        them those with an idle timeout, whose credential is meant to disable agents.
        """

        def preference(record: ScaledJobRecord) -> tuple[bool, bool, bool]:
            return (
                record.key not in keys,
                record.key.namespace != namespace,
                record.settings.idle_timeout_seconds is None,
            )

        for record in sorted(self._planner.records.values(), key=preference):
            for trigger in record.triggers:
                if trigger.reading:
                    may_read_pool = trigger.reading.id == pool
                else:
                    # The trigger has not read Azure yet, so its pool is not known. In the same
                    # namespace it is worth a try; `organization` refuses a trigger of another pool.
                    may_read_pool = record.key.namespace == namespace
                if trigger.parsed is None or not may_read_pool:
                    continue
                trigger_id = TriggerId(record.key, trigger.declared.signature)
                with suppress(Failure):
                    if azure := await self._reader.organization(trigger_id, trigger.parsed, pool):
                        return azure
        return None
