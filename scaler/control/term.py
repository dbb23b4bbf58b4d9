"""One term as the Lease's holder: its answers, and the upkeep of its plans and its state."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from scaler.clock import Clock
from scaler.cluster import actions
from scaler.cluster.kube import Kube
from scaler.cluster.store import Store
from scaler.config.scaled_job import unmet_needs
from scaler.control.calls import Answer, Call, Calls
from scaler.control.member import Member, Slot
from scaler.control.planner import Planner
from scaler.control.reader import Granter, Reader
from scaler.control.removals import Removals
from scaler.control.settings import Settings
from scaler.failure import Cause, Failure
from scaler.plan import backoff

REPLAN_SECONDS = 10
"""For ScaledJobs that KEDA polls rarely or never, so that the status stays true."""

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
        removals: Removals,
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
        self.removals = removals
        self.store = store
        self.planner = planner

    async def answer(self, member: Member, slot: Slot, call: Call, *, binding: bool) -> Answer:
        planner = self.planner
        planner.hear(member, slot, call)
        try:
            if others := self._read_along(member, slot):
                await asyncio.gather(self._read(member, slot, call), *others)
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
        self.removals.note(member, slot, call)
        return answer

    def _read_along(self, member: Member, caller: Slot) -> list[Awaitable[None]]:
        """The trigger that reports the level needs the others' work as it is now."""
        if len(member.slots) == 1 or not member.reports(caller, self._clock.now()):
            return []
        calls = [(s, self._calls.of(*member.spec.key, sent)) for s, sent in member.siblings(caller)]
        return [self._read(member, slot, call) for slot, call in calls]

    async def _read(self, member: Member, slot: Slot, call: Call) -> None:
        try:
            call.in_cluster = True
            settings = self._settings
            unmet = unmet_needs(
                call.trigger, settings.cluster_name, may_delete=settings.allow_job_deletion
            )
            if problems := member.conflicts + unmet:
                raise Failure(Cause.UNFIT, "\n".join(problems))
            self.planner.record(member, slot, await self._reader.read(call, self._granter))
        except Failure as failure:
            self.planner.record(member, slot, failure.again())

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
