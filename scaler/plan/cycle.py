"""One cycle: observe → assign → want → admit → decide. No step changes what it is given."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from scaler.plan import reasons
from scaler.plan.assign.assignments import Assignment, assign
from scaler.plan.assign.overdue import add_overdue
from scaler.plan.budget.admit import admit
from scaler.plan.budget.allot import ShareUse
from scaler.plan.budget.claims import Admission
from scaler.plan.decision import Decision, JobCounts
from scaler.plan.job_counts import count_jobs, unable_jobs
from scaler.plan.memory import Memory, PoolMemory, ScaledJobMemory
from scaler.plan.observe import Observation, observe
from scaler.plan.parallel_jobs import Claimant, defer, measure_durations
from scaler.plan.policy import budget_of
from scaler.plan.removal.candidates import Keep, find_candidates
from scaler.plan.removal.out_of_date import find_out_of_date
from scaler.plan.removal.removable import Removable
from scaler.plan.scaled_job import Key
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import Cause
from scaler.plan.want import Want, want
from scaler.plan.warm.forecast_state import ForecastState
from scaler.plan.warm.history import MOST_STARTS
from scaler.plan.warm.learn import learn, start_times


class ScaledJobPlan(Struct, frozen=True, gc=False):
    decision: Decision
    observation: Observation
    assignments: tuple[Assignment, ...]
    admission: Admission | None
    error: str | None = None
    """Why its calls get no answer."""
    removable: tuple[Removable, ...] = ()
    pending_unneeded_since: float | None = None

    @property
    def next_retry_at(self) -> float | None:
        retries = self.observation.capacity.retries
        if retries is None or retries.retry_at is None:
            return None
        is_slowed = self.admission is not None and self.admission.allowance.slows_retries
        return retries.slow_retry_at if is_slowed else retries.retry_at


class GroupPlan(Struct, frozen=True):
    scaled_jobs: Mapping[Key, ScaledJobPlan]
    shares: tuple[ShareUse, ...]


def plan(snapshot: Snapshot, memory: Memory) -> tuple[GroupPlan, Memory]:
    """The memory that comes back has only this snapshot's ScaledJobs and pools."""
    observations, departures = observe(snapshot, memory)
    assigned = assign(snapshot, observations)
    forecast_states = learn(snapshot, observations)
    durations = measure_durations(snapshot, memory)

    # A build that its budget holds back needs no parallel job, so the budgets are asked first.
    undeferred: Mapping[Key, Admission] = {}
    deferring: Mapping[Key, tuple[Assignment, ...]] = {}
    if snapshot.policy.organizations:
        wants = _wants(snapshot, observations, assigned, forecast_states)
        undeferred = admit(snapshot, observations, wants).admissions
        claimants = _claimants(observations, assigned, wants, undeferred)
        deferring = defer(snapshot, claimants, durations)

    assigned, wait_times = add_overdue(snapshot, observations, {**assigned, **deferring}, memory)
    wants = _wants(snapshot, observations, assigned, forecast_states)
    admissions, shares = admit(snapshot, observations, wants)
    if deferring:
        admissions = {
            key: undeferred[key].revised(admission, may_rise=key not in deferring)
            for key, admission in admissions.items()
        }

    outcomes, memories = {}, {}
    for seen in observations:
        key = seen.scaled_job.key
        outcomes[key] = _decide(
            snapshot, seen, assigned[key], wants[key], admissions.get(key), forecast_states[key]
        )
        memories[key] = _remember(snapshot, outcomes[key], forecast_states[key])
    pools = {
        pool: PoolMemory(departures[pool], durations.get(pool), wait_times.get(pool, {}))
        for pool in departures
    }
    return GroupPlan(outcomes, shares), Memory(memories, pools)


def _wants(
    snapshot: Snapshot,
    observations: Sequence[Observation],
    assigned: Mapping[Key, tuple[Assignment, ...]],
    forecast_states: Mapping[Key, ForecastState],
) -> dict[Key, Want]:
    return {
        seen.scaled_job.key: _want(
            seen, assigned[seen.scaled_job.key], forecast_states[seen.scaled_job.key], snapshot.now
        )
        for seen in observations
    }


def _claimants(
    observations: Sequence[Observation],
    assigned: Mapping[Key, tuple[Assignment, ...]],
    wants: Mapping[Key, Want],
    admissions: Mapping[Key, Admission],
) -> list[Claimant]:
    def refused(seen: Observation) -> int:
        admission = admissions.get(seen.scaled_job.key)
        level = max(admission.allowance.level, seen.count) if admission else seen.scaled_job.maximum
        return max(0, wants[seen.scaled_job.key].for_items - level)

    return [Claimant(seen, assigned[seen.scaled_job.key], refused(seen)) for seen in observations]


def _want(
    seen: Observation, assigned: Sequence[Assignment], forecast_state: ForecastState, now: float
) -> Want:
    scaled_job = seen.scaled_job
    have = count_jobs(seen, assigned, now)
    needed = sum(part.jobs_needed for part in assigned)
    if scaled_job.keeps_only_warm_jobs:
        # No reading shows the builds in progress, but the Jobs that had one are no warm Jobs.
        needed = sum(job.cause is Cause.BUILD for job in seen.jobs)
    per_job = min((part.load.items_per_job for part in assigned), default=1)
    spares = -(-forecast_state.spares.count // per_job) if forecast_state.spares else 0
    return want(
        needed,
        have,
        scaled_job.settings,
        scaled_job.minimum,
        scaled_job.maximum,
        now=now,
        spares=spares,
    )


def _decide(
    snapshot: Snapshot,
    seen: Observation,
    assigned: tuple[Assignment, ...],
    wants: Want,
    admission: Admission | None,
    forecast_state: ForecastState,
) -> ScaledJobPlan:
    scaled_job, room, workers = seen.scaled_job, seen.capacity, seen.workers
    level, keep, reason = wants.level, wants.goal, None
    if admission:
        level = max(scaled_job.minimum, min(level, admission.allowance.level))
        keep, reason = min(keep, admission.allowance.target), admission.allowance.held_back_by
    is_held_by_budget = reason is not None and level < wants.level
    if room.backoff and not is_held_by_budget:
        reason = room.backoff.reason
    held_back = max(0, wants.wanted - max(level, seen.count))
    states = Counter(each.state.value for each in seen.jobs) + Counter(starting=room.expected_jobs)
    waiting = sum(part.waiting + part.unrunnable for part in assigned)
    locked = min(workers.locking, waiting)
    out_of_date = find_out_of_date(seen, snapshot.now)
    decision = Decision(
        wanted=wants.wanted,
        level=level,
        minimum=scaled_job.minimum,
        has_work=wants.need > 0,
        in_progress=sum(part.in_progress for part in assigned) + locked + workers.receivers,
        waiting=waiting - locked,
        warm=wants.warm,
        warm_strategy=scaled_job.settings.warm_strategy,
        oldest_queued_at=min((p.oldest for p in assigned if p.oldest is not None), default=None),
        jobs=JobCounts(**states),
        held_back=held_back,
        held_back_by=reason if held_back else None,
        notes=tuple(
            reasons.notes(seen, assigned, wants, forecast_state.spares, out_of_date, snapshot)
        ),
        spares=forecast_state.spares,
        out_of_date=out_of_date.jobs,
        estimated=scaled_job.workers,
    )

    # Removing a Job makes no room in a budget that is closed, or that the new Jobs can never fit.
    is_closed = budget_of(scaled_job.settings.share or "") in snapshot.closed_budgets
    could_start = not (is_closed or room.never_fits_reason or room.unavailable_reason)
    to_keep = Keep(
        goal=wants.goal,
        jobs=max(keep, scaled_job.minimum),
        unable=unable_jobs(assigned),
        out_of_date=out_of_date.to_replace,
        has_no_room=could_start and wants.missing > 0 and level <= seen.count,
    )
    removable, unneeded_since = find_candidates(seen, to_keep, snapshot)
    return ScaledJobPlan(
        decision,
        seen,
        assigned,
        admission,
        room.never_fits_reason,
        removable,
        unneeded_since,
    )


def _remember(
    snapshot: Snapshot, outcome: ScaledJobPlan, forecast_state: ForecastState
) -> ScaledJobMemory:
    seen, assigned, admission = outcome.observation, outcome.assignments, outcome.admission
    starts = start_times(seen, snapshot) if snapshot.policy.organizations else ()
    return ScaledJobMemory(
        generation=seen.scaled_job.generation,
        waiting_since=admission.waiting_since if admission else None,
        strikes=seen.capacity.strikes,
        last_start_at=seen.capacity.last_start_at,
        has_seen_agent=seen.has_seen_agent,
        newest_job_at=seen.capacity.newest_job_at,
        messages=seen.messages,
        unable={**seen.previous.unable, **{part.source: part.unable for part in assigned}},
        size=seen.capacity.size,
        jobs={each.job.name: each for each in seen.jobs + seen.finished},
        rounds=seen.workers.rounds,
        without_job_since={
            part.source: part.without_job_since for part in assigned if part.without_job_since
        },
        pending_unneeded_since=outcome.pending_unneeded_since,
        expectations=seen.capacity.expectations,
        forecast_state=forecast_state,
        starts=(*seen.previous.starts, *starts)[-MOST_STARTS:],
        first_seen_at=seen.previous.first_seen_at or snapshot.now,
    )
