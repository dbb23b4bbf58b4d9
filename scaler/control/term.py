"""One term as the Lease's holder: its answers, and the chores that follow from its plans."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from scaler.clock import Clock
from scaler.cluster import actions
from scaler.cluster.kube import Kube
from scaler.cluster.store import Store
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.control.calls import Answer, Call, Calls
from scaler.control.member import Member, Slot
from scaler.control.planner import Planner
from scaler.control.reader import Granter, Reader
from scaler.control.remover import Remover
from scaler.control.settings import Settings
from scaler.failure import Cause, Failure
from scaler.plan import backoff
from scaler.plan.fleet import Job, Key
from scaler.plan.work import Pool, PoolId
from scaler.text import quoted

REPLAN_SECONDS = 10
"""For ScaledJobs that KEDA polls rarely or never, so that the status stays true."""
RETRY_SECONDS = 15

log = structlog.get_logger()


class Term:
    def __init__(
        self,
        *,
        clock: Clock,
        settings: Settings,
        kube: Kube,
        store: Store,
        planner: Planner,
        calls: Calls,
        reader: Reader,
        granter: Granter | None,
        problem: Callable[[], str | None],
    ) -> None:
        """`problem` says why this replica may neither answer nor act now."""
        self._clock = clock
        self._settings = settings
        self._kube = kube
        self._calls = calls
        self._reader = reader
        self._granter = granter
        self._problem = problem
        self._remover = Remover(clock, kube, store, may_delete=settings.allow_job_deletion)
        self._chores: dict[Key, Callable[[], Awaitable[bool]]] = {}
        self._resting: dict[Key, float] = {}
        self.store = store
        self.planner = planner

    async def answer(self, member: Member, slot: Slot, call: Call, *, binding: bool) -> Answer:
        planner = self.planner
        planner.hear(member, slot, call)
        try:
            # The trigger that reports the level needs the others' work as it is now.
            reports = len(member.slots) > 1 and member.reports(slot, self._clock.now())
            others = (
                [(s, self._calls.of(*call.key, sent)) for s, sent in member.siblings(slot)]
                if reports
                else []
            )
            if others:
                await asyncio.gather(
                    *(self._read(member, *pair) for pair in [(slot, call), *others])
                )
            else:
                await self._read(member, slot, call)
            if slot.failure:
                raise slot.failure.again()
            if seconds := planner.rest(call.key):
                await self._clock.sleep(seconds)
            if problem := self._problem():
                raise Failure(Cause.UNAVAILABLE, problem)
            if planner.members.get(call.key) is not member or slot not in member.slots:
                raise Failure(Cause.UNAVAILABLE, "the ScaledJob changed during the call")
            answer = planner.answer(member, slot, binding=binding)
        except Failure:
            slot.answered_at = None
            raise
        self._note_chores(member, slot, call)
        return answer

    async def _read(self, member: Member, slot: Slot, call: Call) -> None:
        try:
            call.in_cluster = True
            self._check(member, call)
            self.planner.record(member, slot, await self._reader.read(call, self._granter))
        except Failure as failure:
            self.planner.record(member, slot, failure.again())

    def _check(self, member: Member, call: Call) -> None:
        source, problems, name = (
            call.trigger.source,
            member.conflicts.copy(),
            self._settings.cluster_name,
        )
        if call.trigger.fleet.idle_timeout_seconds and not self._settings.allow_job_deletion:
            problems.append(
                "idleTimeoutSeconds: the server deletes nothing without --allow-job-deletion"
            )
        if (
            isinstance(source, PipelinesSource)
            and source.rule.clusters
            and name not in source.rule.clusters
        ):
            ours = f"is {quoted(name)}" if name else "is not set"
            problems.append(f"clusters: must list the server's --cluster-name, which {ours}")
        if problems:
            raise Failure(Cause.UNFIT, "\n".join(problems))

    def _note_chores(self, member: Member, slot: Slot, call: Call) -> None:
        """Removals follow a poll, which brings the credential and a fresh reading."""
        outcome, work = member.outcome, slot.work
        if outcome is None or work is None or work.stale_because:
            return
        pool = work.value.id if isinstance(work.value, Pool) else None
        removable = self._settings.allow_job_deletion and (
            outcome.idle_to_remove or outcome.stuck_to_remove
        )
        due = removable or (pool and self._remover.unfinished(pool))
        if due and self._clock.now() >= self._resting.get(call.key, 0):
            self._chores[call.key] = lambda: self._tidy(call, pool)

    async def _tidy(self, call: Call, pool: PoolId | None) -> bool:
        """Returns whether anything was achieved."""

        def removable(*, idle: bool) -> tuple[Job, ...]:
            if (
                not self._settings.allow_job_deletion
                or self._problem()
                or call.key not in self.planner.members
            ):
                return ()
            outcome = self.planner.outcome(call.key)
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

    async def run_chores(self) -> None:
        while True:
            while self._chores:
                key = next(iter(self._chores))
                achieved = False
                try:
                    achieved = await self._chores[key]()
                except Failure as failure:
                    log.warning("a removal failed", scaled_job=str(key), why=failure.message)
                del self._chores[key]
                if not achieved:
                    self._resting[key] = self._clock.now() + RETRY_SECONDS
            now = self._clock.now()
            self._resting = {key: until for key, until in self._resting.items() if until > now}
            with suppress(Failure):
                await self._remover.abandon_old()
            await self._clock.sleep(0.5)

    async def run_upkeep(self) -> None:
        planner = self.planner
        while True:
            await self._clock.sleep(1)
            for key in list(planner.members):
                if (
                    key in planner.members
                    and planner.age(key) > REPLAN_SECONDS
                    and not self._problem()
                ):
                    planner.outcome(key)
                    await asyncio.sleep(0)
            # The store reports its own trouble.
            with suppress(Failure):
                await self.store.save(scaled_jobs=planner.kept())
            while planner.struck:
                await self._announce(planner.members.get(planner.struck.pop()))

    async def _announce(self, member: Member | None) -> None:
        rules = self._settings.config.policy.backoff
        if member is None or rules is None or (strikes := member.memory.strikes) is None:
            return
        message = f"Jobs do not start: {backoff.describe(strikes, rules)}"
        if not backoff.is_off(strikes, rules):
            message += f"; one trial Job follows in {strikes.trial_at - strikes.struck_at:.0f} s"
        log.warning("backoff", scaled_job=str(member.spec.key), why=message)
        try:
            await actions.post_warning(
                self._kube, member.spec, "BackOff", message, self._clock.now()
            )
        except Failure as failure:
            log.warning("cannot post an event", why=failure.message)
