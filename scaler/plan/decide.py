"""The last step of a plan: settles the level of one ScaledJob, and records the reasons.

The earlier steps said how many Jobs the ScaledJob wants and how many its budget allows. This step
takes the lower number, and collects the counts and notes that `explain` and `/status` show. The
step also chooses the Jobs that may be removed.
"""

from collections import Counter
from collections.abc import Sequence

from scaler.plan import reasons
from scaler.plan.assign.assignments import Assignment
from scaler.plan.budget.claims import Admission
from scaler.plan.decision import Decision, JobCounts
from scaler.plan.job_counts import unable_jobs
from scaler.plan.next_stage.state import NextStage
from scaler.plan.observe import Observation
from scaler.plan.policy import budget_of
from scaler.plan.removal.candidates import JobsToKeep, find_candidates
from scaler.plan.removal.out_of_date import find_out_of_date
from scaler.plan.removal.removable import Removable
from scaler.plan.snapshot import Snapshot
from scaler.plan.want import Want
from scaler.plan.warm.forecast import Spares


def decide(
    snapshot: Snapshot,
    observation: Observation,
    assignments: Sequence[Assignment],
    want: Want,
    admission: Admission | None,
    spares: Spares | None,
    next_stage: NextStage,
) -> tuple[Decision, tuple[Removable, ...], float | None]:
    """Return the decision, the removable Jobs, and since when a pending Job has been unneeded."""
    scaled_job = observation.scaled_job
    level = want.level
    jobs_to_keep = want.goal
    if admission:
        level = max(scaled_job.minimum, min(level, admission.allowance.level))
        jobs_to_keep = min(jobs_to_keep, admission.allowance.target)

    held_back = max(0, want.wanted - max(level, observation.job_count))
    in_progress, waiting = _count_items(observation, assignments)
    out_of_date = find_out_of_date(observation, snapshot.now)
    notes = reasons.notes(observation, assignments, want, spares, out_of_date, snapshot)
    decision = Decision(
        wanted=want.wanted,
        level=level,
        minimum=scaled_job.minimum,
        has_work=want.need > 0,
        in_progress=in_progress,
        waiting=waiting,
        warm=want.warm,
        warm_strategy=scaled_job.settings.warm_strategy,
        oldest_queued_at=_oldest_queued_at(assignments),
        jobs=_count_states(observation),
        held_back=held_back,
        held_back_by=_held_back_by(observation, want, admission, level) if held_back else None,
        notes=(*notes, *next_stage.notes),
        spares=spares,
        next_stage_spares=next_stage.spares,
        out_of_date=out_of_date.jobs,
        estimated=scaled_job.has_workers,
    )

    is_refused_a_job = want.missing > 0 and level <= observation.job_count
    keep = JobsToKeep(
        goal=want.goal,
        must_stay=max(jobs_to_keep, scaled_job.minimum),
        cannot_run_builds=unable_jobs(assignments),
        out_of_date=out_of_date.to_replace,
        is_at_job_limit=is_refused_a_job and _removal_would_free_capacity(observation, snapshot),
    )
    removable, pending_unneeded_since = find_candidates(observation, keep, snapshot)
    return decision, removable, pending_unneeded_since


def _held_back_by(
    observation: Observation, want: Want, admission: Admission | None, level: int
) -> str | None:
    """Return why Jobs are held back. If a budget and a backoff both apply, name the stricter."""
    budget_reason = admission.allowance.held_back_by if admission else None
    if budget_reason is not None and level < want.level:
        return budget_reason
    retries = observation.capacity.limiting_retries
    return retries.reason if retries else budget_reason


def _count_items(observation: Observation, assignments: Sequence[Assignment]) -> tuple[int, int]:
    """Return how many of the ScaledJob's items are in progress, and how many are waiting."""
    in_progress = observation.workers.with_deleted_message
    waiting = 0
    for assignment in assignments:
        in_progress += assignment.in_progress
        waiting += assignment.waiting + assignment.unrunnable

    # Service Bus still counts a message that a worker has locked, but that message is in progress.
    locked = min(observation.workers.with_locked_message, waiting)
    return in_progress + locked, waiting - locked


def _oldest_queued_at(assignments: Sequence[Assignment]) -> float | None:
    times = [
        assignment.oldest_queued_at
        for assignment in assignments
        if assignment.oldest_queued_at is not None
    ]
    return min(times, default=None)


def _count_states(observation: Observation) -> JobCounts:
    """Count the Jobs in each state. Jobs that are expected but not visible count as starting."""
    counts = Counter(observed.state.value for observed in observation.jobs)
    counts["starting"] += observation.capacity.expected_jobs
    return JobCounts(**counts)


def _removal_would_free_capacity(observation: Observation, snapshot: Snapshot) -> bool:
    """Return whether a new Job could start if one of the ScaledJob's Jobs were removed."""
    budget = budget_of(observation.scaled_job.settings.share or "")
    if budget in snapshot.closed_budgets:
        return False
    capacity = observation.capacity
    return not capacity.never_fits_reason and not capacity.unavailable_reason
