"""Runs the plan once per change, for the group that the change can affect. It does no I/O."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from scaler.clock import Clock
from scaler.cluster.records import ScaledJob
from scaler.cluster.store import Kept, Store
from scaler.cluster.view import View
from scaler.control.calls import Call, log_decision
from scaler.control.links import Links, budget_link, pool_links
from scaler.control.registry import KnownScaledJob, KnownTrigger, Registry, newest
from scaler.control.settings import Settings
from scaler.failure import Failure
from scaler.plan import backoff
from scaler.plan.backlog import Backlog, BacklogId, PoolId
from scaler.plan.budget.allot import ShareUse
from scaler.plan.cycle import Outcome, plan
from scaler.plan.decision import Decision
from scaler.plan.evidence.departures import Departures
from scaler.plan.fleet import Key
from scaler.plan.memory import FleetMemory, Memory
from scaler.plan.snapshot import Snapshot

PLAN_SECONDS = 1
"""Time changes plans too, through timeouts and ages, so none is kept for longer."""
_REST = 3
"""A group rests this many times as long as its plan took, so that planning never starves calls."""


class Event(NamedTuple):
    """A warning for `kubectl describe`."""

    scaled_job: ScaledJob
    reason: str
    message: str


@dataclass(slots=True)
class _LastPlan:
    """Shared by the ScaledJobs of one group, so that a change to any of them ends it for all."""

    made_at: float
    took: float
    backlogs: dict[BacklogId, Backlog]
    valid: bool = True


@dataclass(slots=True)
class _Said:
    """What users have been told of one ScaledJob."""

    decision: Decision | None = None
    warnings: tuple[str, ...] = ()


class Groups:
    def __init__(
        self, clock: Clock, settings: Settings, view: View, store: Store, admit_from: float
    ) -> None:
        self._clock = clock
        self._policy = replace(settings.config.policy, cluster_name=settings.cluster_name)
        self._view = view
        self._store = store
        self._admit_from = admit_from
        self._links = Links()
        self._last: dict[Key, _LastPlan] = {}
        self._said: dict[Key, _Said] = {}
        self._pools: dict[BacklogId, Departures] = {}
        self._planned = asyncio.Event()
        self.plans = 0
        self.registry = Registry(settings, view)
        self.memories: dict[Key, FleetMemory] = {}
        self.outcomes: dict[Key, Outcome] = {}
        self.shares: dict[str, ShareUse] = {}
        self.events: asyncio.Queue[Event] = asyncio.Queue()
        for key, spec in view.scaled_jobs.items():
            self.changed(key)
            kept = store.state.scaled_jobs.get(str(key))
            if kept and kept.uid == spec.uid and key in self.memories:
                self.memories[key] = FleetMemory(kept.generation, kept.waiting_since, kept.strikes)
        view.on_change = self.changed

    def changed(self, key: Key) -> None:
        """Take in a change to a ScaledJob or to its Jobs."""
        self._invalidate([key])
        before = self.registry.scaled_jobs.get(key)
        if not self.registry.follow(key, self._clock.now()):
            return
        known = self.registry.scaled_jobs.get(key)
        if known is not before:
            for table in (self.memories, self.outcomes, self._last, self._said):
                table.pop(key, None)
            if known:
                self.memories[key], self._said[key] = FleetMemory(), _Said()
        self._invalidate(self._links.sharing(self._links.update(key, known)))

    def hear(self, scaled_job: KnownScaledJob, trigger: KnownTrigger, call: Call) -> None:
        now, warnings = self._clock.now(), scaled_job.warnings
        was_silent = scaled_job.is_silent(now)
        scaled_job.hear(trigger, call, now)
        if was_silent or scaled_job.warnings != warnings:
            self._invalidate([call.key])

    def record(
        self, scaled_job: KnownScaledJob, trigger: KnownTrigger, read: Backlog | Failure
    ) -> None:
        """Take in a trigger's reading, or why it has none."""
        if not self.registry.has(scaled_job, trigger):
            trigger.failure = read if isinstance(read, Failure) else None
            return
        key, before, failed = scaled_job.spec.key, trigger.reading, trigger.failure
        if isinstance(read, Failure):
            trigger.failure = read
            self._invalidate([] if failed else [key])
            return
        trigger.reading, trigger.failure = read, None
        last = self._last.get(key)
        planned = last.backlogs if last else {}
        if before is None or (before.id, before.name) != (read.id, read.name):
            scaled_job.review()
            added = self._links.update(key, scaled_job)
            # A first call changes nothing for a trigger that stood in for its group's only pool.
            if planned.keys() != {read.id}:
                self._invalidate([key, *self._links.sharing(added)])
        if failed or self._is_news(key, planned.get(read.id), read):
            self._invalidate([key])

    def _is_news(self, key: Key, planned: Backlog | None, read: Backlog) -> bool:
        if planned is None or planned.at >= read.at:
            return planned is None
        if isinstance(read.id, PoolId) or replace(read, at=planned.at) != planned:
            return True
        # The same count is news if a worker has finished since, whose message was taken off it.
        return any((job.finished_at or 0) > planned.at for job in self._view.jobs(key).finished)

    def rest(self, key: Key) -> float:
        """How long a caller should wait, so that changes which come in a flood share one plan."""
        last = self._last.get(key)
        if last is None or last.valid:
            return 0
        due = last.made_at + min(PLAN_SECONDS, last.took * (1 + _REST))
        return max(0, due - self._clock.now())

    def outcome(self, key: Key) -> Outcome:
        last = self._last.get(key)
        if last is None or not last.valid or self.age(key) >= PLAN_SECONDS:
            self._plan(sorted(self._links.group(key)))
        return self.outcomes[key]

    def promise(self, key: Key, answer: Decision) -> None:
        """The plan has counted on these Jobs already, so it stays valid."""
        memory, existing = self.memories[key], len(self._view.jobs(key).unfinished)
        promises = memory.promises.after(
            answer, existing, self._view.created[key], self._clock.now()
        )
        self.memories[key] = replace(memory, promises=promises)

    def age(self, key: Key) -> float:
        """Of the ScaledJob's last plan."""
        last = self._last.get(key)
        return self._clock.now() - last.made_at if last else float("inf")

    async def plan_after(self, plans: int, at_most: float) -> None:
        """Wait until `self.plans` has passed this number, or for so many seconds."""
        if self.plans == plans:
            with suppress(TimeoutError):
                async with self._clock.timeout(at_most):
                    await self._planned.wait()

    def oldest_without_build(self, pool: Backlog) -> float | None:
        return self.registry.oldest_without_build(self._links.sharing(pool_links(pool)), pool)

    def kept(self) -> dict[str, Kept]:
        known = self.registry.scaled_jobs
        return {
            str(key): Kept(known[key].spec.uid, each.generation, each.waiting_since, each.strikes)
            for key, each in self.memories.items()
            if each.strikes or each.waiting_since is not None
        }

    def share_uses(self) -> tuple[ShareUse, ...]:
        return tuple(u for u in self.shares.values() if self._links.is_used(budget_link(u.path)))

    def sweep(self) -> None:
        read = {backlog for last in self._last.values() for backlog in last.backlogs}
        self._pools = {pool: memory for pool, memory in self._pools.items() if pool in read}

    def _plan(self, keys: list[Key]) -> None:
        now, known = self._clock.now(), self.registry.scaled_jobs
        backlogs = newest(reading for key in keys for reading in known[key].readings(now))
        removing = frozenset(removal.job_uid for removal in self._store.state.removals)
        fleets = tuple(self.registry.fleet(key, backlogs, removing, now) for key in keys)
        snapshot = Snapshot(now, fleets, backlogs, self._policy, admitting=now >= self._admit_from)
        outcomes, memory = plan(snapshot, Memory(self.memories, self._pools))
        last = _LastPlan(now, self._clock.now() - now, backlogs)
        for key in keys:
            if known[key].has_called:
                self._tell(known[key], outcomes.fleets[key].decision, memory.fleets[key])
            self._last[key] = last
        self.outcomes.update(outcomes.fleets)
        self.memories.update(memory.fleets)
        self._pools.update(memory.pools)
        self.shares.update((share.path, share) for share in outcomes.shares)
        self.plans += 1
        self._planned.set()
        self._planned.clear()

    def _tell(self, known: KnownScaledJob, decision: Decision, memory: FleetMemory) -> None:
        spec, said = known.spec, self._said[known.spec.key]
        log_decision(spec.key, said.decision, decision)
        if memory.strikes and memory.strikes != self.memories[spec.key].strikes:
            message = backoff.announcement(memory.strikes, self._policy.pace)
            self.events.put_nowait(Event(spec, "BackOff", message))
        for warning in known.warnings:
            if warning not in said.warnings:
                self.events.put_nowait(Event(spec, "SettingIgnored", warning))
        said.decision, said.warnings = decision, known.warnings

    def _invalidate(self, keys: Iterable[Key]) -> None:
        for key in keys:
            if last := self._last.get(key):
                last.valid = False
