"""Runs the plan once per change, for the ScaledJobs that the change can affect. It does no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from scaler.clock import Clock
from scaler.cluster.store import Kept
from scaler.cluster.view import View
from scaler.config.file import Config
from scaler.control.calls import Answer, Call, Work, log_decision
from scaler.control.member import Member, Slot
from scaler.failure import Cause, Failure
from scaler.plan.budget import ShareUse
from scaler.plan.cycle import plan
from scaler.plan.fleet import Key
from scaler.plan.policy import budget_of
from scaler.plan.snapshot import Memory, Outcome, PoolReading, Snapshot
from scaler.plan.work import Pool, PoolId

PLAN_SECONDS = 1
"""Time changes plans too, through timeouts and ages, so none is kept for longer."""
_REST = 3
"""A group rests this many times as long as its plan took, so that planning never starves calls."""


@dataclass(slots=True)
class _Validity:
    """Shared by the ScaledJobs of one plan, so that a change to any of them ends it for all."""

    made_at: float
    read_at: dict[PoolId, float]
    took: float
    valid: bool = True


class Planner:
    def __init__(
        self, clock: Clock, config: Config, view: View, kept: Mapping[str, Kept], admit_from: float
    ) -> None:
        self._clock = clock
        self._config = config
        self._view = view
        self._kept = dict(kept)
        self._admit_from = admit_from
        self._validity: dict[Key, _Validity] = {}
        self._links: dict[Key, frozenset[object]] = {}
        self._linked: dict[object, set[Key]] = defaultdict(set)
        self.members: dict[Key, Member] = {}
        self.shares: dict[str, ShareUse] = {}
        self.struck: set[Key] = set()
        """The ScaledJobs with a strike that nobody has been told of yet."""
        for key in view.scaled_jobs:
            self.changed(key)
        view.on_change = self.changed

    def changed(self, key: Key) -> None:
        """Take in a change to a ScaledJob or to its Jobs."""
        self._invalidate(key)
        spec, member = self._view.scaled_jobs.get(key), self.members.get(key)
        if member and spec is member.spec:
            return
        if spec is None or not spec.triggers:
            self.members.pop(key, None)
            self._validity.pop(key, None)
        elif member and member.spec.uid == spec.uid:
            member.declare(spec)
        else:
            kept, memory = self._kept.pop(str(key), None), Memory()
            if kept and kept.uid == spec.uid:
                memory = Memory(kept.generation, kept.waiting_since, kept.strikes)
            self.members[key] = Member(spec, self._config, memory, self._clock.now())
        self._relink(key)

    def hear(self, member: Member, slot: Slot, call: Call) -> None:
        key, now = member.spec.key, self._clock.now()
        if member.is_silent(now):
            self._invalidate(key)
        member.hear(slot, call, now)

    def record(self, member: Member, slot: Slot, result: Work | Failure) -> None:
        """Take in a trigger's reading, or why it has none."""
        key, before, failed = member.spec.key, slot.work, slot.failure
        if isinstance(result, Failure):
            slot.failure = result
            if failed is None:
                self._invalidate(key)
            return
        slot.work, slot.failure = result, None
        value, validity = result.value, self._validity.get(key)
        if isinstance(value, Pool):
            # The plan has the pool's newest reading, which another trigger may have brought.
            planned = validity.read_at if validity else {}
            news = planned.get(value.id, 0) < result.at
            if before is None or value.id.number not in self._links.get(key, ()):
                # A first call changes nothing for a trigger that stood in for its only pool.
                self._relink(key, regroups=planned.keys() != {value.id})
        else:
            finished = (job.finished_at or 0 for job in self._view.jobs(key).finished)
            news = (
                not before
                or before.value != value
                or before.at < min(result.at, max(finished, default=0))
            )
        if news or failed:
            self._invalidate(key)

    def rest(self, key: Key) -> float:
        """How long a caller should wait, so that changes which come in a flood share one plan."""
        validity = self._validity.get(key)
        if validity is None or validity.valid:
            return 0
        due = validity.made_at + min(PLAN_SECONDS, validity.took * (1 + _REST))
        return max(0, due - self._clock.now())

    def answer(self, member: Member, slot: Slot, *, binding: bool) -> Answer:
        """A binding answer is one that KEDA will act on."""
        key, now = member.spec.key, self._clock.now()
        outcome = self.outcome(key)
        if outcome.misfit:
            raise Failure(Cause.UNFIT, outcome.misfit)
        if binding:
            slot.answered_at = now
        if not member.reports(slot, now):
            return Answer(0, active=False)
        decision, existing = outcome.decision, len(self._view.jobs(key).unfinished)
        if binding:
            # Below minReplicaCount KEDA fills up to that, and leaves the metric for its next poll.
            level = decision.minimum if existing < decision.minimum else decision.level
            member.promises.make(level, level - existing, self._view.created[key], now)
        return Answer(decision.metric, decision.active)

    def outcome(self, key: Key) -> Outcome:
        member, validity = self.members[key], self._validity.get(key)
        current = (
            validity and validity.valid and self._clock.now() - validity.made_at < PLAN_SECONDS
        )
        if member.outcome and current:
            return member.outcome
        return self._plan(self._group(key))[key]

    def age(self, key: Key) -> float:
        """Of the ScaledJob's last plan."""
        validity = self._validity.get(key)
        return self._clock.now() - validity.made_at if validity else float("inf")

    def kept(self) -> dict[str, Kept]:
        return {
            str(key): Kept(member.spec.uid, memory.generation, memory.waiting_since, memory.strikes)
            for key, member in self.members.items()
            if (memory := member.memory).strikes or memory.waiting_since is not None
        }

    def _plan(self, keys: set[Key]) -> Mapping[Key, Outcome]:
        now, view = self._clock.now(), self._view
        members = {key: self.members[key] for key in keys}
        readings = newest_readings(slot.work for m in members.values() for slot in m.slots)
        pools = [reading.pool for reading in readings]
        result = plan(
            Snapshot(
                now=now,
                fleets=tuple(
                    m.fleet(view.jobs(key), view.created[key], pools, now)
                    for key, m in members.items()
                ),
                pools=readings,
                policy=self._config.policy,
                memories={key: member.memory for key, member in members.items()},
                admitting=now >= self._admit_from,
            )
        )
        validity = _Validity(
            now, {reading.pool.id: reading.at for reading in readings}, self._clock.now() - now
        )
        for key, outcome in result.outcomes.items():
            member = members[key]
            if not member.unheard:
                log_decision(key, member.logged, outcome.decision)
                member.logged = outcome.decision
            if outcome.memory.strikes and outcome.memory.strikes != member.memory.strikes:
                self.struck.add(key)
            member.outcome, member.memory, self._validity[key] = outcome, outcome.memory, validity
        self.shares.update((share.path, share) for share in result.shares)
        return result.outcomes

    def _group(self, key: Key) -> set[Key]:
        group, pending = {key}, set(self._links[key])
        followed = set(pending)
        while pending:
            for other in self._linked[pending.pop()] - group:
                group.add(other)
                pending |= self._links[other] - followed
                followed |= self._links[other]
        return group

    def _relink(self, key: Key, *, regroups: bool = True) -> None:
        before = self._links.pop(key, frozenset())
        after = self.members[key].links() if key in self.members else frozenset()
        if key in self.members:
            self._links[key] = after
        for link in before - after:
            self._linked[link].remove(key)
            if not self._linked[link]:
                del self._linked[link]
        for link in after - before:
            for other in self._linked[link] if regroups else ():
                self._invalidate(other)
            self._linked[link].add(key)
        if regroups and before != after:
            self._invalidate(key)
            self.shares = {
                p: use for p, use in self.shares.items() if ("budget", budget_of(p)) in self._linked
            }

    def _invalidate(self, key: Key) -> None:
        if validity := self._validity.get(key):
            validity.valid = False


def newest_readings(works: Iterable[Work | None]) -> tuple[PoolReading, ...]:
    """Triggers with different credentials read a pool apart, but must share one picture of it."""
    newest: dict[PoolId, PoolReading] = {}
    for work in works:
        if work and isinstance(pool := work.value, Pool):
            known = newest.get(pool.id)
            if known is None or known.at < work.at:
                newest[pool.id] = PoolReading(pool, work.at)
    return tuple(newest[pool] for pool in sorted(newest))
