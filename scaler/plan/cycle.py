"""One cycle: observe → assign → want → admit → decide. No step changes what it is given."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from scaler.plan import backoff, reasons
from scaler.plan.assign.backlogs import Assigned, assign
from scaler.plan.budget.admit import admit
from scaler.plan.budget.allot import ShareUse
from scaler.plan.budget.claims import Admission
from scaler.plan.deadlines import holds_until
from scaler.plan.decision import Decision, JobCounts
from scaler.plan.fleet import Key
from scaler.plan.memory import FleetMemory, Memory
from scaler.plan.observe import Observation, observe
from scaler.plan.parallel_jobs import Claimant, defer
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import State
from scaler.plan.upkeep.removable import Removable, removable
from scaler.plan.want import Have, Want, want
from scaler.plan.warm.history import MOST_STARTS
from scaler.plan.warm.learn import learn, start_times
from scaler.plan.warm.warmth import Warmth


class Outcome(Struct, frozen=True, gc=False):
    decision: Decision
    seen: Observation
    assigned: tuple[Assigned, ...]
    admission: Admission | None
    holds_until: float
    """Unless a reading or a Job changes."""
    error: str | None = None
    """Why its calls get no answer."""
    removable: tuple[Removable, ...] = ()


class Outcomes(Struct, frozen=True):
    fleets: Mapping[Key, Outcome]
    shares: tuple[ShareUse, ...]
    moved: frozenset[Key]
    """Those with a standing claim whose allowance has changed. The outcomes hold only if none has."""


def plan(snapshot: Snapshot, memory: Memory) -> tuple[Outcomes, Memory]:
    """The memory that comes back has only this snapshot's ScaledJobs and pools."""
    observations, departures = observe(snapshot, memory)
    assigned = assign(snapshot, observations)
    warmths = learn(snapshot, observations)
    wants = _wants(snapshot, observations, assigned, warmths)
    admissions, shares, moved = admit(snapshot, observations, wants)
    if snapshot.policy.organizations and (
        deferring := defer(
            snapshot, _claimants(observations, assigned, wants, admissions), departures
        )
    ):
        # Which builds can get a Job was known only after the budgets, which now have room to spare.
        assigned = {**assigned, **deferring}
        wants = _wants(snapshot, observations, assigned, warmths)
        again, shares, moved = admit(snapshot, observations, wants)
        admissions = {
            k: admissions[k].revised(each, may_rise=k not in deferring) for k, each in again.items()
        }
    outcomes, memories = {}, {}
    for seen in observations:
        key = seen.fleet.key
        outcomes[key] = _decide(
            snapshot, seen, assigned[key], wants[key], admissions.get(key), warmths[key]
        )
        memories[key] = _remember(snapshot, seen, assigned[key], admissions.get(key), warmths[key])
    return Outcomes(outcomes, shares, moved), Memory(memories, departures)


def _wants(
    snapshot: Snapshot,
    observations: Sequence[Observation],
    assigned: Mapping[Key, tuple[Assigned, ...]],
    warmths: Mapping[Key, Warmth],
) -> dict[Key, Want]:
    return {
        seen.fleet.key: _want(seen, assigned[seen.fleet.key], warmths[seen.fleet.key], snapshot.now)
        for seen in observations
    }


def _claimants(
    observations: Sequence[Observation],
    assigned: Mapping[Key, tuple[Assigned, ...]],
    wants: Mapping[Key, Want],
    admissions: Mapping[Key, Admission],
) -> list[Claimant]:
    def refused(seen: Observation) -> int:
        admission = admissions.get(seen.fleet.key)
        level = max(admission.allowance.level, seen.count) if admission else seen.fleet.maximum
        return max(0, wants[seen.fleet.key].for_items - level)

    return [Claimant(seen, assigned[seen.fleet.key], refused(seen)) for seen in observations]


def _want(seen: Observation, assigned: Sequence[Assigned], warmth: Warmth, now: float) -> Want:
    fleet, room = seen.fleet, seen.room
    stuck = [fleet.is_current(each.job) for each in seen.jobs if each.state is State.STUCK]
    have = Have(
        jobs=seen.count,
        dead=sum(each.state is State.SPENT for each in seen.jobs) + stuck.count(False),
        set_aside=stuck.count(True) - room.doubts + len(_unable_jobs(assigned)),
        in_doubt=room.doubts,
        receivers=seen.workers.receivers,
        backing_off=room.strikes is not None,
        trial_due=room.trial_due,
        has_trial_work=any(part.has_trial_work for part in assigned),
    )
    work = [part.work for part in assigned]
    per_job = min((part.load.items_per_job for part in assigned), default=1)
    spares = -(-warmth.spares.count // per_job) if warmth.spares else 0
    return want(work, have, fleet.rule, fleet.minimum, fleet.maximum, now=now, spares=spares)


def _unable_jobs(assigned: Sequence[Assigned]) -> set[str]:
    return {name for part in assigned for name in part.unable_jobs}


def _decide(
    snapshot: Snapshot,
    seen: Observation,
    assigned: tuple[Assigned, ...],
    wants: Want,
    admission: Admission | None,
    warmth: Warmth,
) -> Outcome:
    fleet, room, workers = seen.fleet, seen.room, seen.workers
    level, keep, reason = wants.level, wants.goal, None
    if admission:
        level = max(fleet.minimum, min(level, admission.allowance.level))
        keep, reason = min(keep, admission.allowance.target), admission.allowance.held_back_by
    if room.strikes:
        reason = backoff.describe(room.strikes, snapshot.policy.pace)
    held_back = max(0, wants.wanted - max(level, seen.count))
    states = Counter(each.state.value for each in seen.jobs) + Counter(starting=room.promised)
    waiting = sum(part.waiting + part.unrunnable for part in assigned)
    locked = min(workers.locking, waiting)
    decision = Decision(
        wanted=wants.wanted,
        level=level,
        minimum=fleet.minimum,
        has_work=wants.need > 0,
        in_progress=sum(part.in_progress for part in assigned) + locked + workers.receivers,
        waiting=waiting - locked,
        warm=wants.warm,
        warm_strategy=fleet.rule.warm_strategy,
        oldest_queued_at=min((p.oldest for p in assigned if p.oldest is not None), default=None),
        jobs=JobCounts(**states),
        held_back=held_back,
        held_back_by=reason if held_back else None,
        notes=tuple(reasons.notes(seen, assigned, wants, warmth.spares, snapshot)),
        spares=warmth.spares,
        estimated=fleet.workers,
    )
    to_remove = removable(seen, keep, _unable_jobs(assigned), snapshot)
    until = holds_until(snapshot, seen, assigned, warmth)
    return Outcome(decision, seen, assigned, admission, until, room.misfit, to_remove)


def _remember(
    snapshot: Snapshot,
    seen: Observation,
    assigned: Sequence[Assigned],
    admission: Admission | None,
    warmth: Warmth,
) -> FleetMemory:
    starts = start_times(seen, snapshot) if snapshot.policy.organizations else ()
    return FleetMemory(
        generation=seen.fleet.generation,
        waiting_since=admission.waiting_since if admission else None,
        strikes=seen.room.strikes,
        good_start=seen.room.good_start,
        unable={**seen.before.unable, **{part.backlog: part.unable for part in assigned}},
        size=seen.room.size,
        jobs={each.job.name: each for each in seen.jobs + seen.finished},
        rounds=seen.workers.rounds,
        promises=seen.room.promises,
        warmth=warmth,
        starts=(*seen.before.starts, *starts)[-MOST_STARTS:],
        first_seen_at=seen.before.first_seen_at or snapshot.now,
    )
