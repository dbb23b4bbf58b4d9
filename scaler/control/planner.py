"""Keeps the records up to date, and runs the plan when a caller needs a current one.

A plan covers a whole group of ScaledJobs, and KEDA calls for each of them separately. So the planner
does not plan at every call. Whatever changes an input marks the group's last plan as outdated, and
the next caller causes one new plan, which the others then share. The planner does no I/O.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import structlog
from msgspec.structs import replace

from scaler.clock import Clock
from scaler.cluster.store import StateStore, StoredState
from scaler.cluster.watcher import ClusterWatcher
from scaler.control import saved_state
from scaler.control.after_plan import PendingEvent, after_plan
from scaler.control.calls import Call
from scaler.control.groups import Groups
from scaler.control.last_plan import LastPlan
from scaler.control.learnt_histories import LearntHistories, note_pool_was_read
from scaler.control.record import ScaledJobRecord
from scaler.control.registry import Registry
from scaler.control.settings import Settings
from scaler.control.snapshots import Snapshots
from scaler.control.trigger_record import TriggerRecord
from scaler.failure import ErrorKind, Failure
from scaler.plan.budget.shares import ShareUsage
from scaler.plan.cycle import ScaledJobPlan, plan
from scaler.plan.decision import Decision
from scaler.plan.memory import Memory, PoolMemory
from scaler.plan.reading import PoolId, Reading, SourceId
from scaler.plan.scaled_job import Key
from scaler.plan.snapshot import Snapshot
from scaler.plan.warm.history import History

HANDOVER_SECONDS = 15
"""Budgets stay closed for this long after a takeover. KEDA may still be creating the Jobs that the
previous leader asked for, and we cannot see those yet."""

_PAUSE_FACTOR = 3
_LONGEST_PAUSE_SECONDS = 1

log = structlog.get_logger()


class Planner:
    def __init__(
        self,
        clock: Clock,
        settings: Settings,
        watcher: ClusterWatcher,
        store: StateStore,
        *,
        took_over: bool,
    ) -> None:
        self._clock = clock
        self._watcher = watcher
        self._store = store
        self.config = settings.config
        self.registry = Registry(settings)
        self.records = self.registry.records
        self.groups = Groups(settings.config.policy)
        self.pending_events: asyncio.Queue[PendingEvent] = asyncio.Queue()
        self.plans_made = 0

        budgets_open_at = clock.now() + (HANDOVER_SECONDS if took_over else 0)
        self._snapshots = Snapshots(settings, watcher, store, budgets_open_at)
        self._histories = LearntHistories(self.records)
        self._pool_memory: dict[SourceId, PoolMemory] = {}
        self._share_usages: dict[str, ShareUsage] = {}
        self._planned_removals = store.state.removals
        self._restored_store_reads = store.read_count
        self._paused_until = 0.0
        self._plan_made = asyncio.Event()

        for key in watcher.view.scaled_jobs:
            self.note_cluster_change(key)
        watcher.view.on_change = self.note_cluster_change
        watcher.on_problem_change = lambda: self._outdate_plans(self.records)

    # Getting a plan

    async def wait_before_planning(self, record: ScaledJobRecord) -> None:
        """If a new plan is needed, wait for the pause after the previous plan to end.

        In a large group something changes all the time. After a plan that took 0.2 s, callers
        wait for up to 0.6 s and then share one plan. Otherwise planning would take all the time.

        The pause holds up every group that needs a new plan, and not only the group that was just
        planned. That is intended. A new ScaledJob has no earlier plan, so with a pause per group,
        new ScaledJobs that join a huge group would cause one plan after another with no pause.
        """
        pause = self._paused_until - self._clock.now()
        if pause > 0 and not self._has_current_plan(record):
            await self._clock.sleep(pause)

    def current_plan(self, record: ScaledJobRecord, asked_at: float | None = None) -> ScaledJobPlan:
        """Return the ScaledJob's part of a current plan, and plan its group if there is none.

        A caller that has waited gives `asked_at`. Any plan made after that time is good enough.
        """
        last_plan = record.last_plan
        is_shared = last_plan is not None and asked_at is not None and last_plan.made_at > asked_at
        if last_plan is None or not (is_shared or self._has_current_plan(record)):
            last_plan = self._plan_group_of(record)

        if last_plan.failure:
            raise last_plan.failure.copy()
        assert record.plan is not None  # noqa: S101 (a plan that did not fail has set it)
        return record.plan

    def expect_jobs(self, record: ScaledJobRecord, answer: Decision) -> None:
        """Note that KEDA will act on this answer, so that its new Jobs count before they appear.

        The current plan has allowed for these Jobs already, so it stays valid.
        """
        view = self._watcher.view
        existing = len(view.jobs(record.key).unfinished)
        expectations = record.memory.expectations.after_answer(
            answer, existing, view.created_job_counts[record.key], self._clock.now()
        )
        record.memory = replace(record.memory, expectations=expectations)

    async def wait_for_plan_after(self, plans_made: int, at_most: float) -> None:
        """Wait until `self.plans_made` has passed this number, or for `at_most` seconds."""
        if self.plans_made == plans_made:
            with suppress(TimeoutError):
                async with self._clock.timeout(at_most):
                    await self._plan_made.wait()

    # Taking in changes to the inputs

    def note_cluster_change(self, key: Key) -> None:
        """Take in a change to a ScaledJob, or to one of its Jobs or pods."""
        self._outdate_plans([key])
        spec = self._watcher.view.scaled_jobs.get(key)
        previous = self.records.get(key)
        if previous and previous.spec is spec:
            return

        record = self.registry.update(key, spec, self._clock.now())
        if previous and previous is not record:
            self._histories.keep_from(previous)
            self.groups.remove(key)
        if record and record is not previous:
            saved_state.restore(record, self._store.state)
            self._histories.give_to(record)
        if record:
            self._regroup(record)

    def note_call(self, record: ScaledJobRecord, trigger: TriggerRecord, call: Call) -> None:
        now = self._clock.now()
        was_known = trigger.has_called and not record.is_silent(now)
        was_valid = trigger.parsed is not None
        record.note_call(trigger, call, now)
        if not was_known or was_valid != (trigger.parsed is not None):
            self._regroup(record)

    def note_reading(
        self, record: ScaledJobRecord, trigger: TriggerRecord, reading: Reading
    ) -> None:
        if not self.registry.still_has(record, trigger):
            return
        previous = trigger.reading
        has_recovered = trigger.failure is not None
        trigger.reading = reading
        trigger.failure = None

        if previous is None or (previous.id, previous.name) != (reading.id, reading.name):
            # Only a reading shows which pool a trigger really means.
            record.update_warnings()
            self._regroup(record)

        # Every reading is noted here, because a reading that shows nothing new causes no plan.
        is_learnt_from = record.learns and isinstance(reading.id, PoolId)
        ends_outage = is_learnt_from and note_pool_was_read(record, reading.at)

        last_plan = record.last_plan
        is_planned = last_plan and last_plan.agrees_with(reading, record.spec.polling_interval)
        if has_recovered or ends_outage or not is_planned:
            self._outdate_plans([record.key])

    def note_failure(
        self, record: ScaledJobRecord, trigger: TriggerRecord, failure: Failure
    ) -> None:
        if trigger.failure is None:
            self._outdate_plans([record.key])
        trigger.failure = failure

    def note_scaled_object_reading(self, reading: Reading) -> None:
        """A ScaledObject is not planned, but its builds use the same parallel jobs as ours."""
        pool = reading.id
        if (
            not isinstance(pool, PoolId)
            or pool.organization not in self.config.policy.organizations
        ):
            return
        previous = self._snapshots.scaled_object_pools.get(pool)
        self._snapshots.scaled_object_pools[pool] = reading
        if previous is None or previous.running != reading.running:
            self._outdate_plans(self.groups.users_of_parallel_jobs(pool.organization))

    def set_registration_warning(
        self, record: ScaledJobRecord, pool: PoolId, warning: str | None
    ) -> None:
        if record.registration_warnings.get(pool) != warning:
            record.registration_warnings[pool] = warning
            record.update_warnings()
            self._outdate_plans([record.key])

    # What outlives the process

    def state_to_store(self, stored: StoredState) -> StoredState:
        """Return the stored state with the records' present waits and strikes."""
        if self._restored_store_reads != self._store.read_count:
            # The state was read late, or read again because somebody else had written to it.
            self._restored_store_reads = self._store.read_count
            for record in self.records.values():
                saved_state.restore(record, stored)
            self._outdate_plans(self.records)
        return saved_state.with_records(stored, self.records.values(), self._watcher.problems)

    def histories(self) -> dict[str, History]:
        return self._histories.all(self._clock.now())

    def merge_histories(self, histories: Mapping[str, History]) -> None:
        self._histories.merge(histories)
        self._outdate_plans(self.records)

    def share_usages(self) -> tuple[ShareUsage, ...]:
        uses = self._share_usages.values()
        return tuple(use for use in uses if self.groups.is_budget_used(use.path))

    def forget_unused_pools(self) -> None:
        last_plans = {record.last_plan for record in self.records.values() if record.last_plan}
        used = {source for last_plan in last_plans for source in last_plan.readings}
        for pool in self._pool_memory.keys() - used:
            del self._pool_memory[pool]

    # Planning

    def _has_current_plan(self, record: ScaledJobRecord) -> bool:
        # The Jobs that are being removed are an input too, and the store does not report changes.
        if self._planned_removals != self._store.state.removals:
            self._planned_removals = self._store.state.removals
            self._outdate_plans(self.records)
        if record.last_plan is None:
            return False
        return record.last_plan.is_current(record.spec.polling_interval, self._clock.now())

    def _plan_group_of(self, caller: ScaledJobRecord) -> LastPlan:
        started_at = self._clock.now()
        group = [self.records[key] for key in self.groups.group_of(caller.key)]
        last_plan = LastPlan(started_at, readings={})
        try:
            snapshot = self._snapshots.take(group, started_at)
            last_plan.readings = snapshot.readings
            self._plan(group, snapshot)
        except Exception as error:
            # A bug must fail only this group, and must not fill the log at every poll.
            if not (caller.last_plan and caller.last_plan.failure):
                log.exception("a plan failed unexpectedly", scaled_job=str(group[0].key))
            message = f"the scaler's plan failed with {type(error).__name__}; see its log"
            last_plan.failure = Failure(ErrorKind.INTERNAL, message)
            for record in group:
                record.plan = None

        for record in group:
            record.last_plan = last_plan
        self.plans_made += 1
        self._plan_made.set()
        self._plan_made.clear()

        now = self._clock.now()
        pause = min(_PAUSE_FACTOR * (now - started_at), _LONGEST_PAUSE_SECONDS)
        self._paused_until = max(self._paused_until, now + pause)
        return last_plan

    def _plan(self, group: Sequence[ScaledJobRecord], snapshot: Snapshot) -> None:
        memory = Memory({record.key: record.memory for record in group}, self._pool_memory)
        group_plan, memory = plan(snapshot, memory)

        for record in group:
            record.plan = group_plan.scaled_jobs[record.key]
            record.memory = memory.scaled_jobs[record.key]
        self._pool_memory.update(memory.pools)
        for use in group_plan.shares:
            self._share_usages[use.path] = use

        for event in after_plan(group, snapshot):
            self.pending_events.put_nowait(event)

    def _regroup(self, record: ScaledJobRecord) -> None:
        """The ScaledJob may have joined other ScaledJobs, whose plans do not allow for it yet."""
        newly_linked = self.groups.update(record)
        self._outdate_plans([record.key, *newly_linked])

    def _outdate_plans(self, keys: Iterable[Key]) -> None:
        for key in keys:
            record = self.records.get(key)
            if record and record.last_plan:
                record.last_plan.inputs_changed = True
