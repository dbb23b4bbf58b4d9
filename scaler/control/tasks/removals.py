"""Decides when the remover works on a pool, and with whose credential."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import structlog

from scaler.clock import Clock
from scaler.control.groups import Groups
from scaler.control.reader import Reader, TriggerId
from scaler.control.tasks.remover import Remover
from scaler.failure import Failure
from scaler.plan.reading import PoolId
from scaler.plan.removal.removable import Removable
from scaler.plan.removal.steps import LANDING_SECONDS
from scaler.plan.scaled_job import Key
from scaler.sources.pipelines import Organization
from scaler.supervise import supervise

RETRY_SECONDS = 15

log = structlog.get_logger()


class Removals:
    def __init__(
        self,
        clock: Clock,
        groups: Groups,
        reader: Reader,
        remover: Remover,
        problem: Callable[[], str | None],
    ) -> None:
        self._clock = clock
        self._groups = groups
        self._reader = reader
        self._remover = remover
        self._problem = problem
        self._next_try: dict[tuple[str, PoolId | None], float] = {}
        self._next_start: dict[tuple[str, PoolId | None], float] = {}

    async def run(self) -> None:
        """Each pool is worked on in a task of its own, so that a slow one holds up no other."""
        running: dict[tuple[str, PoolId | None], asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                plans = self._groups.plans
                running = {place: task for place, task in running.items() if not task.done()}
                for place, keys in self._due().items():
                    if place not in running:
                        work = partial(self._work_on, *place, keys)
                        running[place] = tasks.create_task(supervise(self._clock, "removal", work))
                with suppress(Failure):
                    await self._remover.abandon_old()
                await self._groups.plan_after(plans, at_most=RETRY_SECONDS)
                await self._clock.sleep(0.5)

    def _due(self) -> dict[tuple[str, PoolId | None], set[Key]]:
        """By namespace and pool, the ScaledJobs with Jobs to remove. A stored intent is due too."""
        now = self._clock.now()
        self._next_try = {place: at for place, at in self._next_try.items() if at > now}
        self._next_start = {place: at for place, at in self._next_start.items() if at > now}
        due: dict[tuple[str, PoolId | None], set[Key]] = defaultdict(set)
        due.update((place, set()) for place in self._remover.unsettled())
        for key, outcome in self._groups.outcomes.items():
            for entry in outcome.removable:
                due[key.namespace, entry.pool].add(key)
        return {place: keys for place, keys in due.items() if place not in self._next_try}

    async def _work_on(self, namespace: str, pool: PoolId | None, keys: set[Key]) -> None:
        place, removed = (namespace, pool), False

        def removable() -> dict[str, Removable]:
            """By the Job's uid, as the plan has it at this moment."""
            known = keys & self._groups.registry.scaled_jobs.keys() if not self._problem() else ()
            found = (
                entry for key in sorted(known) for entry in self._groups.outcome(key).removable
            )
            return {entry.job.uid: entry for entry in found if entry.pool == pool}

        if self._problem():
            return
        try:
            if pool is None:
                removed = await self._remover.remove_pending(namespace, removable)
            elif azure := await self._organization(namespace, pool, keys):
                may_start = place not in self._next_start
                removed = await self._remover.remove_agents(
                    namespace, pool, azure, removable, may_start=may_start
                )
        except Failure as failure:
            log.warning(
                "a removal failed",
                scaled_job=str(min(keys, default=namespace)),
                why=failure.message,
            )
            if failure.kind.is_transient:
                # A request to enable an agent may still be on its way, and must not meet a new removal.
                self._next_start[place] = self._clock.now() + LANDING_SECONDS
        if not removed:
            self._next_try[place] = self._clock.now() + RETRY_SECONDS

    async def _organization(
        self, namespace: str, pool: PoolId, keys: set[Key]
    ) -> Organization | None:
        """With the credential of a trigger on this pool, if possible of one that removes agents."""
        known = sorted(
            self._groups.registry.scaled_jobs.values(),
            key=lambda each: (
                each.spec.key not in keys,
                each.spec.key.namespace != namespace,
                each.settings.idle_timeout_seconds is None,
            ),
        )
        for each in known:
            for trigger in each.triggers:
                reading, is_own = trigger.reading, each.spec.key.namespace == namespace
                if trigger.parsed and (reading.id == pool if reading else is_own):
                    with suppress(Failure):
                        caller = TriggerId(each.spec.key, trigger.declared.signature)
                        if found := await self._reader.organization(caller, trigger.parsed, pool):
                            return found
        return None
