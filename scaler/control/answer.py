"""The one path of a poll: find the caller's ScaledJob, read its backlogs, plan, and promise."""

import asyncio

import structlog

from scaler.clock import Clock
from scaler.cluster.kube import Kube
from scaler.config.scaled_job import CLUSTER_KEYS, cluster_refusal
from scaler.control.calls import Answer, Call, Calls, log_decision
from scaler.control.groups import Groups
from scaler.control.leader import Leader
from scaler.control.reader import Reader
from scaler.control.registry import KnownScaledJob, KnownTrigger
from scaler.control.settings import Settings
from scaler.failure import ErrorKind, Failure
from scaler.plan.decision import Decision
from scaler.plan.reading import Reading
from scaler.plan.scale_target import ScaleTarget
from scaler.plan.without_cluster_state import decide_without_cluster_state
from scaler.sources.azure import Azure
from scaler.sources.clients import Clients
from scaler.sources.shared import Freshness
from scaler.supervise import supervise

DEADLINE_SECONDS = 9
"""KEDA sets no deadline, and a call that is never answered stops that ScaledJob for good."""
_SAME_POLL_SECONDS = 5
_SWEEP_SECONDS = 30

log = structlog.get_logger()


class Scaler:
    def __init__(
        self, settings: Settings, clock: Clock, clients: Clients, kube: Kube | None
    ) -> None:
        """Without `kube` there is no cluster view, and every call is answered alone."""
        self.clock = clock
        self.settings = settings
        self.calls = Calls(clock, settings.config)
        self.leader = leader = Leader(clock, settings, kube) if kube else None
        refresh = settings.refresh_seconds
        azure = Azure(
            clock, Freshness(refresh, refresh, settings.max_stale_seconds), clients, leader
        )
        grants = leader.lookups.grant if leader and settings.trigger_authentication else None
        self.reader = Reader(clock, settings.config, azure, grants)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            if self.leader:
                group.create_task(self.leader.run(self.reader, self.calls))
            group.create_task(supervise(self.clock, "sweep", self._sweep))

    async def _sweep(self) -> None:
        while True:
            await self.clock.sleep(_SWEEP_SECONDS)
            self.calls.sweep()
            if self.leader:
                self.leader.sweep()
            await self.reader.azure.sweep()

    async def close(self) -> None:
        if self.leader:
            await self.leader.close()
        await self.reader.azure.close()

    def unready(self) -> str | None:
        """A replica that only waits for the Lease is ready, or a rolling update could not finish."""
        return self.leader.watched.problem if self.leader else None

    def problem(self) -> str | None:
        return self.leader.problem() if self.leader else None

    def state_problem(self) -> str | None:
        return self.leader.store.problem if self.leader and self.leader.groups else None

    async def metric(self, call: Call) -> int:
        call.unconfirmed = None
        answer = await self._answer(call, binding=True)
        call.unconfirmed = (answer, self.clock.now())
        return answer.metric

    async def is_active(self, call: Call) -> bool:
        """KEDA asks this right after the metric, and acts on the pair."""
        last, call.unconfirmed = call.unconfirmed, None
        if last and self.clock.now() - last[1] < _SAME_POLL_SECONDS and not self.problem():
            return last[0].active
        return await self.is_active_now(call)

    async def is_active_now(self, call: Call) -> bool:
        return (await self._answer(call, binding=False)).active

    async def _answer(self, call: Call, *, binding: bool) -> Answer:
        """A binding answer is one that KEDA will act on."""
        call.heard_at = self.clock.now()
        try:
            try:
                async with self.clock.timeout(DEADLINE_SECONDS):
                    decision = await self._decide(call, binding=binding)
            except TimeoutError:
                raise Failure(
                    ErrorKind.TIMEOUT, "Azure or the cluster did not answer in time"
                ) from None
        except Failure as failure:
            if call.failure is None or call.failure.message != failure.message:
                log.warning("cannot answer", scaled_job=str(call.key), why=failure.message)
            call.failure = failure.copy()
            raise
        call.failure = None
        return Answer(decision.metric, decision.active) if decision else Answer(0, active=False)

    async def _decide(self, call: Call, *, binding: bool) -> Decision | None:
        """None for a trigger whose ScaledJob's level is reported by an earlier one."""
        leader = self.leader
        found = await leader.find(call.id) if leader else None
        call.in_cluster = found is not None
        if leader is None or found is None:
            return await self._decide_alone(call)
        groups, scaled_job, trigger = found
        groups.hear(scaled_job, trigger, call)
        try:
            await self._read_triggers(groups, scaled_job, trigger, call)
            if trigger.failure and not scaled_job.keeps_warm_through(trigger):
                raise trigger.failure.copy()
            if seconds := groups.rest(call.key):
                await self.clock.sleep(seconds)
            # Nothing is awaited from here on, so no other poll comes between a plan and its promise.
            if leader.groups_for(call.key) is not groups or not groups.registry.has(
                scaled_job, trigger
            ):
                raise Failure(ErrorKind.UNAVAILABLE, "the ScaledJob changed during the call")
            outcome = groups.outcome(call.key)
            if outcome.error:
                raise Failure(ErrorKind.UNFIT, outcome.error)
            # While Azure is unavailable, only a call that can start a missing warm Job is answered.
            # All others fail, so that KEDA goes on reporting the outage.
            if trigger.failure and outcome.decision.level <= len(outcome.observation.jobs):
                raise trigger.failure.copy()
        except Failure:
            trigger.answered_at = None
            raise
        if binding:
            trigger.answered_at = self.clock.now()
        if not scaled_job.reports(trigger, self.clock.now()):
            return None
        if binding:
            groups.promise(call.key, outcome.decision)
        return outcome.decision

    async def _read_triggers(
        self, groups: Groups, scaled_job: KnownScaledJob, caller: KnownTrigger, call: Call
    ) -> None:
        """The trigger that reports the level needs the others' work as it is now."""

        async def read(trigger: KnownTrigger, its_call: Call) -> None:
            its_call.in_cluster = True
            try:
                refusal = cluster_refusal(its_call.trigger, self.settings.cluster_name)
                if problems := [*scaled_job.conflicts, *([refusal] if refusal else [])]:
                    raise Failure(ErrorKind.UNFIT, "\n".join(problems))
                groups.record(scaled_job, trigger, await self._read(its_call))
            except Failure as failure:
                groups.record(scaled_job, trigger, failure.copy())

        if len(scaled_job.triggers) > 1 and scaled_job.reports(caller, self.clock.now()):
            others = [
                (t, self.calls.of(*call.key, sent)) for t, sent in scaled_job.siblings(caller)
            ]
            await asyncio.gather(read(caller, call), *(read(*other) for other in others))
        else:
            await read(caller, call)

    async def _decide_alone(self, call: Call) -> Decision:
        trigger = call.trigger
        if trigger.optional_key_problems:
            # There is no ScaledJob to post a warning on, so only an error would reach the user.
            raise Failure(ErrorKind.INVALID, "\n".join(trigger.optional_key_problems))
        if misplaced := [key for key in CLUSTER_KEYS if key in trigger.keys]:
            why = (
                "works only in a trigger of a ScaledJob that the server watches, and this call matches none"
                if self.leader
                else "needs a cluster view; run the server in a pod or with --kubeconfig"
            )
            raise Failure(ErrorKind.UNFIT, "\n".join(f"{key}: {why}" for key in misplaced))
        target = await self._scale_target(call)
        backlog, before = await self._read(call), call.alone
        if self.leader and self.leader.groups:
            self.leader.groups.record_alone(backlog)
        if before and before[1] is backlog and not trigger.scaled_job_settings.schedule:
            return before[0]
        rule = trigger.source.settings
        if target and not rule.workers:
            call.waits = self.calls.waits_of(call.key)
            call.waits.count(backlog, target, rule)
        decision = decide_without_cluster_state(
            call.key.name,
            rule,
            trigger.scaled_job_settings,
            trigger.minimum,
            backlog,
            self.clock.now(),
            target,
        )
        log_decision(call.key, before[0] if before else None, decision)
        call.alone = (decision, backlog)
        return decision

    async def _scale_target(self, call: Call) -> ScaleTarget | None:
        """Return what a call that matches no ScaledJob scales, or None if it may still be a ScaledJob's."""
        if self.leader is None or not self.leader.watched.covers(call.key.namespace):
            return None
        if call.trigger.source.settings.workers:
            # Service Bus does not say who has a message, so the names of the pods are of no use.
            return ScaleTarget(call.key.name)
        return await self.leader.lookups.scale_target(call.key)

    async def _read(self, call: Call) -> Reading:
        return await self.reader.read(call.id, call.trigger, call.caller)
