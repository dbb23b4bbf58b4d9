"""Decides when the remover runs: after a poll, which brings the credential and a fresh reading."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from scaler.clock import Clock
from scaler.control.calls import Call
from scaler.control.member import Member, Slot
from scaler.control.planner import Planner
from scaler.control.reader import Granter, Reader
from scaler.control.remover import Remover
from scaler.failure import Failure
from scaler.plan.fleet import Job, Key
from scaler.plan.work import Pool, PoolId

RETRY_SECONDS = 15

log = structlog.get_logger()


class Removals:
    def __init__(
        self,
        clock: Clock,
        remover: Remover,
        planner: Planner,
        reader: Reader,
        granter: Granter | None,
        problem: Callable[[], str | None],
    ) -> None:
        self._clock = clock
        self._remover = remover
        self._planner = planner
        self._reader = reader
        self._granter = granter
        self._problem = problem
        self._due: dict[Key, Callable[[], Awaitable[bool]]] = {}
        self._resting: dict[Key, float] = {}

    def note(self, member: Member, slot: Slot, call: Call) -> None:
        outcome, work = member.outcome, slot.work
        if outcome is None or work is None or work.stale_because:
            return
        pool = work.value.id if isinstance(work.value, Pool) else None
        removable = self._remover.may_delete and (outcome.idle_to_remove or outcome.stuck_to_remove)
        due = removable or (pool and self._remover.unfinished(pool))
        if due and self._clock.now() >= self._resting.get(call.key, 0):
            self._due[call.key] = lambda: self._tidy(call, pool)

    async def _tidy(self, call: Call, pool: PoolId | None) -> bool:
        """Returns whether anything was achieved."""

        def removable(*, idle: bool) -> tuple[Job, ...]:
            if (
                not self._remover.may_delete
                or self._problem()
                or call.key not in self._planner.members
            ):
                return ()
            outcome = self._planner.outcome(call.key)
            return outcome.idle_to_remove if idle else outcome.stuck_to_remove

        def still(*, idle: bool) -> Callable[[Job], bool]:
            return lambda job: any(job.uid == other.uid for other in removable(idle=idle))

        namespace, achieved = call.key.namespace, False
        for job in removable(idle=False):
            achieved |= await self._remover.remove_stuck(namespace, job, still(idle=False))
        if pool:
            pools = await self._reader.pools(call, self._granter)
            achieved |= bool(self._remover.unfinished(pool))
            await self._remover.finish(pool, pools)
            if jobs := removable(idle=True):
                achieved |= await self._remover.remove_idle(
                    namespace, jobs, pool, pools, still(idle=True)
                )
        return achieved

    async def run(self) -> None:
        while True:
            while self._due:
                key = next(iter(self._due))
                achieved = False
                try:
                    achieved = await self._due[key]()
                except Failure as failure:
                    log.warning("a removal failed", scaled_job=str(key), why=failure.message)
                del self._due[key]
                if not achieved:
                    self._resting[key] = self._clock.now() + RETRY_SECONDS
            now = self._clock.now()
            self._resting = {key: until for key, until in self._resting.items() if until > now}
            with suppress(Failure):
                await self._remover.abandon_old()
            await self._clock.sleep(0.5)
