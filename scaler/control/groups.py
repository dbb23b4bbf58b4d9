"""Runs the plan once per change, for the parts of a group that the change affects. It does no I/O."""

import asyncio
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress

import structlog
from msgspec.structs import replace

from scaler.clock import Clock
from scaler.cluster.store import Store, StoredState
from scaler.cluster.watched import Watched
from scaler.control.calls import Call
from scaler.control.last_plan import LastPlan
from scaler.control.links import Links, budget_link, organization_link, pool_links
from scaler.control.memories import Memories
from scaler.control.news import News
from scaler.control.registry import KnownScaledJob, KnownTrigger, Registry
from scaler.control.settings import Settings
from scaler.control.snapshots import Snapshots
from scaler.failure import ErrorKind, Failure
from scaler.plan.account.ledger import account
from scaler.plan.budget.allot import ShareUse
from scaler.plan.cycle import GroupPlan, ScaledJobPlan, plan
from scaler.plan.decision import Decision
from scaler.plan.memory import Memory
from scaler.plan.reading import PoolId, Reading, SourceId
from scaler.plan.scaled_job import Key
from scaler.plan.snapshot import Snapshot
from scaler.plan.warm.history import History

HANDOVER_SECONDS = 15
"""For the answers of the previous holder of the Lease to turn into Jobs."""

log = structlog.get_logger()


class Groups:
    def __init__(
        self, clock: Clock, settings: Settings, watched: Watched, store: Store, *, took_over: bool
    ) -> None:
        self._clock = clock
        self._policy = settings.config.policy
        self._watched = watched
        self._view = watched.view
        self._store = store
        self._removals = store.state.removals
        admit_from = clock.now() + HANDOVER_SECONDS * (took_over and bool(self._policy.budgets))
        self._links = Links(self._policy)
        self._last: dict[Key, LastPlan] = {}
        self._shares: dict[str, ShareUse] = {}
        self._planned = asyncio.Event()
        self.plans = 0
        self.registry = Registry(settings, watched.view)
        self._snapshots = Snapshots(settings, self.registry, watched, store, admit_from)
        self.memories = Memories(self.registry, store)
        self.news = News(self._policy)
        self.outcomes: dict[Key, ScaledJobPlan] = {}
        for key in watched.view.scaled_jobs:
            self.changed(key)
        watched.view.on_change = self.changed
        watched.on_problem = lambda: self._invalidate(self._last)

    def changed(self, key: Key) -> None:
        """Take in a change to a ScaledJob or to its Jobs."""
        self._invalidate([key])
        before = self.registry.scaled_jobs.get(key)
        if not self.registry.follow(key, self._clock.now()):
            return
        known = self.registry.scaled_jobs.get(key)
        if known is not before:
            for table in (self.outcomes, self._last):
                table.pop(key, None)
            self.memories.end(key)
            self.news.forget(key)
            if known:
                self.memories.begin(key)
        self._invalidate(self._links.sharing(self._links.update(key, known)))

    def hear(self, scaled_job: KnownScaledJob, trigger: KnownTrigger, call: Call) -> None:
        now = self._clock.now()
        before = (scaled_job.warnings, trigger.parsed is None, scaled_job.is_silent(now))
        is_first = not trigger.has_called
        scaled_job.hear(trigger, call, now)
        if before != (scaled_job.warnings, trigger.parsed is None, False):
            self._invalidate(
                [call.key, *self._links.sharing(self._links.update(call.key, scaled_job))]
            )
        elif is_first:
            self._invalidate([call.key])

    def record(
        self, scaled_job: KnownScaledJob, trigger: KnownTrigger, read: Reading | Failure
    ) -> None:
        """Take in a trigger's reading, or why it has none."""
        key, before, failed = scaled_job.spec.key, trigger.reading, trigger.failure
        trigger.failure = read if isinstance(read, Failure) else None
        if not self.registry.has(scaled_job, trigger):
            return
        if isinstance(read, Failure):
            self._invalidate([] if failed else [key])
            return
        trigger.reading = read
        # This is noted here and not by the plan, because an unchanged reading causes no new plan.
        is_evidence = scaled_job.learns and isinstance(read.id, PoolId)
        interval = scaled_job.spec.polling_interval
        if is_evidence and self.memories.note_reading(key, read.at, interval):
            self._invalidate([key])
        planned = self.planned(key) if key in self._last else {}
        if before is None or (before.id, before.name) != (read.id, read.name):
            scaled_job.review()
            added = self._links.update(key, scaled_job)
            # If the plan had just this pool, it already took the trigger to read it.
            if planned.keys() != {read.id}:
                self._invalidate([key, *self._links.sharing(added)])
        if failed or (key in self._last and not self._last[key].covers(read, interval)):
            self._invalidate([key])

    def record_alone(self, read: Reading) -> None:
        """A ScaledObject's pool has no Jobs here, but its builds use parallel jobs too."""
        if isinstance(read.id, PoolId) and read.id.organization in self._policy.organizations:
            pools = self._snapshots.read_alone
            before, pools[read.id] = pools.get(read.id), read
            if before is None or before.running != read.running:
                self._invalidate(self._links.sharing({organization_link(read.id)}))

    def warn_of_upkeep(self, scaled_job: KnownScaledJob, pool: PoolId, warning: str | None) -> None:
        if scaled_job.upkeep_warnings.get(pool) != warning:
            scaled_job.upkeep_warnings[pool] = warning
            scaled_job.review()
            self._invalidate([scaled_job.spec.key])

    def planned(self, key: Key) -> Mapping[SourceId, Reading]:
        """The readings of the ScaledJob's last plan, or later ones that say the same."""
        return self._last[key].readings

    def rest(self, key: Key) -> float:
        return 0

    def outcome(self, key: Key) -> ScaledJobPlan:
        if self._removals != self._store.state.removals:
            self._removals = self._store.state.removals
            self._invalidate(self._last)
        last = self._last.get(key)
        interval = self.registry.scaled_jobs[key].spec.polling_interval
        if last is None or not last.is_current(interval, self._clock.now()):
            last = self._plan(sorted(self._links.group(key)))
        if last.failure:
            raise last.failure.copy()
        return self.outcomes[key]

    def failure(self, key: Key) -> Failure | None:
        """Why the ScaledJob's last plan could not be made."""
        return self._last[key].failure if key in self._last else None

    def promise(self, key: Key, answer: Decision) -> None:
        """The plan has counted on these Jobs already, so it need not be made again at once."""
        memory, existing = self.memories.scaled_jobs[key], len(self._view.jobs(key).unfinished)
        created, now = self._view.created[key], self._clock.now()
        expectations = memory.expectations.after(answer, existing, created, now)
        self.memories.scaled_jobs[key] = replace(memory, expectations=expectations)

    def age(self, key: Key) -> float:
        """Of the ScaledJob's last plan."""
        return self._clock.now() - self._last[key].made_at if key in self._last else math.inf

    async def plan_after(self, plans: int, at_most: float) -> None:
        """Wait until `self.plans` has passed this number, or for so many seconds."""
        if self.plans == plans:
            with suppress(TimeoutError):
                async with self._clock.timeout(at_most):
                    await self._planned.wait()

    def oldest_without_build(self, pool: Reading) -> float | None:
        return self.registry.oldest_without_build(self._links.sharing(pool_links(pool)), pool)

    def learns_from(self, pool: Reading) -> bool:
        """Return whether some ScaledJob learns its spares from the builds of this pool."""
        for key in self._links.sharing(pool_links(pool)):
            known = self.registry.scaled_jobs[key]
            is_learning = known.learns and not known.spec.paused
            if is_learning and any(known.reads(trigger, pool) for trigger in known.triggers):
                return True
        return False

    def stored(self, state: StoredState) -> StoredState:
        if self.memories.catch_up():
            self._invalidate(self._last)
        return self.memories.stored(state, self._watched.problems)

    def adopt(self, histories: Mapping[str, History]) -> None:
        self.memories.adopt(histories)
        self._invalidate(self._last)

    def histories(self) -> dict[str, History]:
        return self.memories.histories(self._clock.now())

    def share_uses(self) -> tuple[ShareUse, ...]:
        return tuple(u for u in self._shares.values() if self._links.is_used(budget_link(u.path)))

    def sweep(self) -> None:
        self.memories.keep_pools({pool for key in self._last for pool in self.planned(key)})

    def _plan(self, group: list[Key]) -> LastPlan:
        now, first = self._clock.now(), group[0]
        last = LastPlan(now, {})
        try:
            snapshot = self._snapshots.of(group, now)
            last.readings = snapshot.readings
            self._keep(snapshot, *plan(snapshot, self.memories.whole))
        except Exception as error:
            if not self.failure(first):
                log.exception("a plan failed unexpectedly", scaled_job=str(first))
            why = f"the scaler's plan failed with {type(error).__name__}; see its log"
            last.failure = Failure(ErrorKind.INTERNAL, why)
            for key in group:
                self.outcomes.pop(key, None)
        self._last.update(dict.fromkeys(group, last))
        self.plans += 1
        self._planned.set()
        self._planned.clear()
        return last

    def _keep(self, snapshot: Snapshot, outcomes: GroupPlan, memory: Memory) -> None:
        for key, outcome in outcomes.scaled_jobs.items():
            if (known := self.registry.scaled_jobs[key]).has_called:
                strikes = memory.scaled_jobs[key].strikes
                is_new = strikes != self.memories.scaled_jobs[key].strikes
                self.news.tell(known, outcome.decision, strikes if is_new else None)
        self.outcomes.update(outcomes.scaled_jobs)
        self.memories.update(memory)
        self._shares.update((share.path, share) for share in outcomes.shares)
        ledgers = self.memories.ledgers
        try:
            ledgers.update(account(snapshot, outcomes.scaled_jobs, ledgers))
        except Exception:
            first = min(outcomes.scaled_jobs, default="")
            log.exception("the accounts failed unexpectedly", scaled_job=str(first))

    def _invalidate(self, keys: Iterable[Key]) -> None:
        for key in keys:
            if key in self._last:
                self._last[key].inputs_changed = True
