"""Answers one call from KEDA. `api/service.py` receives the call, and passes it to `Scaler.metric`.

1. Find the ScaledJob that has the calling trigger. If there is none, as for a ScaledObject,
   `without_cluster_state.py` sizes the call.
2. Read the trigger's pool or queue.
3. Get a current plan for the ScaledJob's group.
4. Expect the Jobs that KEDA will create, and answer with the plan's decision.

Everything runs on one event loop, so no locks are needed. But the cluster can change at any `await`.
"""

import asyncio

import structlog

from scaler.clock import Clock
from scaler.cluster.kube import KubeClient
from scaler.config.scaled_job import cluster_name_error
from scaler.control.calls import Answer, Call, Calls
from scaler.control.leader import CallingTrigger, Leader
from scaler.control.planner import Planner
from scaler.control.reader import Reader
from scaler.control.record import ScaledJobRecord
from scaler.control.settings import Settings
from scaler.control.trigger_record import TriggerRecord
from scaler.control.without_cluster_state import WithoutClusterState
from scaler.failure import ErrorKind, Failure
from scaler.plan.decision import Decision
from scaler.sources.azure import Azure
from scaler.sources.clients import Clients
from scaler.sources.shared import Freshness
from scaler.supervise import supervise

DEADLINE_SECONDS = 9
"""KEDA sets no deadline itself. If a call never returned, KEDA would never poll that object again."""
_SAME_POLL_SECONDS = 5
_SWEEP_SECONDS = 30

log = structlog.get_logger()


class Scaler:
    def __init__(
        self, settings: Settings, clock: Clock, clients: Clients, kube: KubeClient | None
    ) -> None:
        """`kube` is None if the server has no access to a cluster. It then has no leader either."""
        self.clock = clock
        self.settings = settings
        self.calls = Calls(clock, settings.config)
        self.leader = Leader(clock, settings, kube) if kube else None

        freshness = Freshness(
            refresh_seconds=settings.refresh_seconds,
            retry_seconds=settings.refresh_seconds,
            max_stale_seconds=settings.max_stale_seconds,
        )
        azure = Azure(clock, freshness, clients, self.leader)
        resolve_authentication = None
        if self.leader and settings.trigger_authentication:
            resolve_authentication = self.leader.lookups.resolve_authentication
        self.reader = Reader(clock, settings.config, azure, resolve_authentication)
        self._without_cluster_state = WithoutClusterState(clock, self.reader, self.leader)

    async def metric(self, call: Call) -> int:
        """Answer `GetMetrics`, the first call of a poll. KEDA creates Jobs from this number."""
        call.answer_for_is_active = None
        answer = await self._answer_and_note_failure(call, creates_jobs=True)
        call.answer_for_is_active = (answer, self.clock.now())
        return answer.metric

    async def is_active(self, call: Call) -> bool:
        """Answer `IsActive`. KEDA asks this right after the metric, so both come from one decision."""
        same_poll = call.answer_for_is_active
        call.answer_for_is_active = None
        if same_poll is not None and self.why_not_answering() is None:
            answer, answered_at = same_poll
            if self.clock.now() - answered_at < _SAME_POLL_SECONDS:
                return answer.active
        return await self.is_active_now(call)

    async def is_active_now(self, call: Call) -> bool:
        answer = await self._answer_and_note_failure(call, creates_jobs=False)
        return answer.active

    async def _answer_and_note_failure(self, call: Call, *, creates_jobs: bool) -> Answer:
        """Return the answer, or raise a `Failure`. A failure is logged once and kept for `explain`."""
        call.last_called_at = self.clock.now()
        try:
            decision = await self._with_deadline(call, creates_jobs=creates_jobs)
        except Failure as failure:
            if call.failure is None or call.failure.message != failure.message:
                log.warning("cannot answer", scaled_job=str(call.key), why=failure.message)
            call.failure = failure.copy()
            raise
        call.failure = None
        if decision is None:
            return Answer(metric=0, active=False)
        return Answer(decision.metric, decision.active)

    async def _with_deadline(self, call: Call, *, creates_jobs: bool) -> Decision | None:
        """Run `_read_and_plan`, and raise a `Failure` if it takes longer than the deadline."""
        try:
            async with self.clock.timeout(DEADLINE_SECONDS):
                return await self._read_and_plan(call, creates_jobs=creates_jobs)
        except TimeoutError:
            message = "Azure or the cluster did not answer in time"
            raise Failure(ErrorKind.TIMEOUT, message) from None

    async def _read_and_plan(self, call: Call, *, creates_jobs: bool) -> Decision | None:
        """Do the four steps that the top of this module lists.

        Return the decision, or None if another trigger of the same ScaledJob reports it.
        """
        calling = await self.leader.find_trigger(call.id) if self.leader else None
        call.has_scaled_job = calling is not None
        if self.leader is None or calling is None:
            return await self._without_cluster_state.decide(call)

        planner, record, trigger = calling
        planner.note_call(record, trigger, call)
        try:
            await self._read_triggers(calling, call)
            decision = await self._wait_for_plan(self.leader, calling)
        except Failure:
            # The ScaledJob's next trigger takes over reporting the level.
            trigger.answered_at = None
            raise

        # Nothing is awaited between the plan and `expect_jobs`. Otherwise another poll could be
        # given the same free capacity.
        now = self.clock.now()
        if creates_jobs:
            trigger.answered_at = now
        if not record.reporting_trigger_is(trigger, now):
            return None
        if creates_jobs:
            planner.expect_jobs(record, decision)
        return decision

    async def _read_triggers(self, calling: CallingTrigger, call: Call) -> None:
        planner, record, trigger = calling
        has_others = len(record.triggers) > 1
        if not (has_others and record.reporting_trigger_is(trigger, self.clock.now())):
            await self._read(planner, record, trigger, call)
            return

        # This trigger reports the level for the whole ScaledJob, so it needs the others' work too.
        to_read = [(trigger, call)]
        for other, metadata in record.other_triggers(trigger):
            to_read.append((other, self.calls.of(*record.key, metadata)))
        await asyncio.gather(*(self._read(planner, record, *pair) for pair in to_read))

    async def _read(
        self, planner: Planner, record: ScaledJobRecord, trigger: TriggerRecord, call: Call
    ) -> None:
        """Give the planner the trigger's reading, or the reason why there is none."""
        call.has_scaled_job = True
        try:
            problems = list(record.conflicts)
            if refusal := cluster_name_error(call.trigger, self.settings.cluster_name):
                problems.append(refusal)
            if problems:
                raise Failure(ErrorKind.MISCONFIGURED, "\n".join(problems))
            reading = await self.reader.read(call.id, call.trigger, call.caller)
        except Failure as failure:
            planner.note_failure(record, trigger, failure.copy())
        else:
            planner.note_reading(record, trigger, reading)

    async def _wait_for_plan(self, leader: Leader, calling: CallingTrigger) -> Decision:
        """Get a plan for the ScaledJob's group, and return the plan's decision for the ScaledJob."""
        planner, record, trigger = calling
        if trigger.failure and not record.keeps_warm_jobs_through(trigger):
            raise trigger.failure.copy()

        asked_at = self.clock.now()
        await planner.wait_before_planning(record)

        # While we read and waited, the Lease may have been lost, or the ScaledJob edited.
        is_same_leadership = leader.planner_for(record.key) is planner
        if not is_same_leadership or not planner.registry.still_has(record, trigger):
            raise Failure(ErrorKind.UNAVAILABLE, "the ScaledJob changed during the call")

        plan = planner.current_plan(record, asked_at)
        if plan.error:
            raise Failure(ErrorKind.MISCONFIGURED, plan.error)

        # While Azure is unavailable, only a call that can start a missing warm Job is answered.
        # All others fail, so that KEDA goes on reporting the outage.
        if trigger.failure and plan.decision.level <= len(plan.observation.jobs):
            raise trigger.failure.copy()
        return plan.decision

    async def run(self) -> None:
        """Run the background work until this is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            if self.leader:
                tasks.create_task(self.leader.run(self.reader, self.calls))
            tasks.create_task(supervise(self.clock, "sweep", self._forget_what_is_unused))

    async def _forget_what_is_unused(self) -> None:
        while True:
            await self.clock.sleep(_SWEEP_SECONDS)
            self.calls.sweep()
            self._without_cluster_state.sweep()
            if self.leader:
                self.leader.sweep()
            await self.reader.azure.sweep()

    async def close(self) -> None:
        if self.leader:
            await self.leader.close()
        await self.reader.azure.close()

    def why_not_ready(self) -> str | None:
        """A replica that only waits for the Lease is ready. A rolling update depends on that."""
        return self.leader.watcher.problem if self.leader else None

    def why_not_answering(self) -> str | None:
        return self.leader.why_not_leading() if self.leader else None

    def state_problem(self) -> str | None:
        """Return why the leader cannot read or save the stored state, or None if it can."""
        if self.leader is None or self.leader.planner is None:
            return None
        return self.leader.store.problem
