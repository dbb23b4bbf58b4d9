"""How many Jobs a ScaledJob could add, whatever its work, and why none."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from scaler.plan.backoff import Strikes, next_strikes
from scaler.plan.budget.allot import misfit
from scaler.plan.evidence.message_count import MessageCount
from scaler.plan.expectations import Expectations
from scaler.plan.memory import ScaledJobMemory
from scaler.plan.policy import Policy, Resources, budget_of
from scaler.plan.retries import Retries, find_retries
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import ObservedJob, State


class Capacity(Struct, frozen=True, kw_only=True):
    jobs: int
    unavailable_reason: str | None
    """Why KEDA will start no Job for it, whatever the level."""
    never_fits_reason: str | None
    """Why its budget can never admit a Job."""
    size: Resources
    """What a new Job will request."""
    expectations: Expectations
    expected_jobs: int
    last_start_at: float
    newest_job_at: float
    strikes: Strikes | None
    retries: Retries | None

    @property
    def failing(self) -> bool:
        """Whether it comes after the other ScaledJobs."""
        return self.retries is not None

    @property
    def backoff(self) -> Retries | None:
        """Its retries, if they limit how many Jobs it may start."""
        return self.retries if self.retries and self.retries.holds_back else None


def find_capacity(
    scaled_job: ScaledJob,
    jobs: Sequence[ObservedJob],
    finished: Sequence[ObservedJob],
    previous: ScaledJobMemory,
    messages: MessageCount | None,
    snapshot: Snapshot,
) -> Capacity:
    now = snapshot.now
    newest_jobs = scaled_job.jobs[-1:] + scaled_job.finished[-1:]
    newest_job_at = max([previous.newest_job_at, *(job.created_at for job in newest_jobs)])
    if previous.strikes:
        # After a restart, the Job that caused the strike may no longer be in the cluster.
        newest_job_at = max(newest_job_at, previous.strikes.job_created_at)
    expectations = previous.expectations.renewed(newest_job_at)
    expected_jobs = expectations.outstanding(scaled_job.created, now)

    all_jobs = (*jobs, *finished)
    current = [observed for observed in all_jobs if scaled_job.is_current(observed.job)]
    start_times = (observed.verdict.started_at or 0 for observed in current)
    last_start_at = max([previous.last_start_at, *start_times])

    # Until KEDA has called, the pool in which we look for its agents is only assumed.
    strikes = previous.strikes
    if scaled_job.has_called:
        strikes = next_strikes(
            scaled_job, current, strikes, last_start_at, messages, snapshot.policy, now
        )
    retries = None
    if strikes:
        retries = find_retries(
            scaled_job,
            all_jobs,
            strikes,
            messages,
            snapshot,
            newest_job_at=newest_job_at,
            requested=expected_jobs,
        )

    size, never_fits = _size(scaled_job, previous.size, snapshot.policy)
    unavailable_reason = _unavailable_reason(scaled_job, previous, now)
    free = max(0, scaled_job.maximum - len(jobs) - expected_jobs)
    if unavailable_reason or never_fits:
        free = 0
    elif retries and retries.holds_back:
        free = min(free, retries.first_tries + retries.retry_jobs)

    return Capacity(
        jobs=free,
        unavailable_reason=unavailable_reason,
        never_fits_reason=never_fits,
        size=size,
        expectations=expectations,
        expected_jobs=expected_jobs,
        last_start_at=last_start_at,
        newest_job_at=newest_job_at,
        strikes=strikes,
        retries=retries,
    )


def _unavailable_reason(scaled_job: ScaledJob, before: ScaledJobMemory, now: float) -> str | None:
    if scaled_job.paused:
        return "it is paused"
    if scaled_job.in_error:
        return "its triggers fail"
    if scaled_job.silent:
        return "KEDA has stopped polling it"
    if before.expectations.broken(scaled_job.created, now):
        return "KEDA does not create the Jobs that it is asked for; see the ScaledJob's events"
    return None


def _size(
    scaled_job: ScaledJob, learnt: Resources | None, policy: Policy
) -> tuple[Resources, str | None]:
    """What a new Job will request, and why that can never fit.

    Admission can enlarge pods, so the newest pod is believed over the template, and is remembered
    for the next burst from zero. A size that can never fit is not: no pod would come to correct it.
    """
    share = scaled_job.settings.share
    if share is None:
        return scaled_job.size, None
    budget = policy.budgets[budget_of(share)]
    shown = (
        j
        for j in scaled_job.finished + scaled_job.jobs
        if scaled_job.is_current(j) and j.pods + j.ended_pods
    )
    if newest := max(shown, key=lambda job: job.created_at, default=None):
        same = newest.size == scaled_job.size
        size = scaled_job.size if same else dict(Counter(scaled_job.size) | Counter(newest.size))
        return size, misfit(size, share, budget)
    if learnt is not None and not misfit(learnt, share, budget):
        return learnt, None
    return scaled_job.size, misfit(scaled_job.size, share, budget)


def covers(job: ObservedJob, room: Capacity) -> bool:
    """Return whether a waiting item may rely on the Job while other ScaledJobs have room."""
    if job.state is State.STARTING:
        # A Job that was created after a failure may well fail too.
        return room.retries is None or job.job.created_at < room.retries.failing_since
    return job.state in (State.IDLE, State.BUSY)
