"""Works out how many more Jobs a ScaledJob could start, however much work it has.

The limit is normally `maxReplicaCount`, less the Jobs that exist or are expected. A backoff lowers
the limit, and a ScaledJob that is paused or broken can start nothing. Waiting items are assigned by
this free capacity, so that they go to a ScaledJob which can really start a Job for them.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from scaler.plan.backoff import Strikes, next_strikes
from scaler.plan.budget.shares import why_job_never_fits
from scaler.plan.evidence.message_count import MessageCount
from scaler.plan.expectations import Expectations
from scaler.plan.job import Job
from scaler.plan.memory import ScaledJobMemory
from scaler.plan.policy import Policy, Resources, budget_of
from scaler.plan.retries import Retries, find_retries
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import ObservedJob, State

JOBS_NOT_CREATED = "KEDA does not create the Jobs that it is asked for; see the ScaledJob's events"


class Capacity(Struct, frozen=True, kw_only=True):
    """The free capacity of one ScaledJob, and the facts that limit it."""

    free_jobs: int
    """How many more Jobs the ScaledJob could start."""
    unavailable_reason: str | None
    """Why KEDA will start no Job for the ScaledJob, whatever the level."""
    never_fits_reason: str | None
    """Why the ScaledJob's budget can never admit a Job of this size."""
    has_creation_failed: bool
    """Whether KEDA has created no Job since it failed to. This is reported, and limits nothing."""
    size: Resources
    """The resources that a new Job will request."""
    expectations: Expectations
    expected_jobs: int
    """The Jobs that KEDA was asked for and that are not visible yet."""
    last_start_at: float
    """When a Job of the present spec last started."""
    newest_job_at: float
    """When the newest Job was created."""
    strikes: Strikes | None
    retries: Retries | None
    """Set whenever the ScaledJob has strikes, whether or not they limit its new Jobs.

    Strikes always put a ScaledJob after the others (`is_failing`). Usually they also limit it to one
    retry per period (`is_backing_off`). Some failures of workers do not, such as a crash that one bad
    message may have caused. `backoff.holds_jobs_back` has that rule.
    """

    @property
    def is_failing(self) -> bool:
        """Return whether the ScaledJob's Jobs fail, so that other ScaledJobs get work first."""
        return self.retries is not None

    @property
    def is_backing_off(self) -> bool:
        """Return whether the ScaledJob's failures also limit how many Jobs it may start."""
        return self.limiting_retries is not None

    @property
    def limiting_retries(self) -> Retries | None:
        """Return `retries` if they limit how many Jobs may start, and otherwise None."""
        if self.retries is not None and self.retries.holds_back:
            return self.retries
        return None


def find_capacity(
    scaled_job: ScaledJob,
    jobs: Sequence[ObservedJob],
    finished: Sequence[ObservedJob],
    previous: ScaledJobMemory,
    messages: MessageCount | None,
    snapshot: Snapshot,
) -> Capacity:
    """Return the ScaledJob's free capacity, given its unfinished and its finished Jobs."""
    now = snapshot.now
    newest_job_at = _newest_job_at(scaled_job, previous)
    expectations = previous.expectations.extended(newest_job_at)
    expected_jobs = expectations.expected_jobs(scaled_job.jobs_created, now)

    all_jobs = (*jobs, *finished)
    current_jobs = [observed for observed in all_jobs if scaled_job.is_current(observed.job)]
    start_times = [observed.start_result.started_at or 0 for observed in current_jobs]
    last_start_at = max([previous.last_start_at, *start_times])

    # Until KEDA has called, the pool in which we look for the agents is only assumed. A Job may then
    # look failed when it is not, so the strikes stay as they are.
    strikes = previous.strikes
    if scaled_job.has_called:
        strikes = next_strikes(
            scaled_job, current_jobs, strikes, last_start_at, messages, snapshot.policy, now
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
            expected_jobs=expected_jobs,
        )

    size, never_fits_reason = _size_of_new_job(scaled_job, previous.size, snapshot.policy)
    unavailable_reason = _unavailable_reason(scaled_job, previous.expectations, now)
    free_jobs = max(0, scaled_job.maximum - len(jobs) - expected_jobs)
    if unavailable_reason or never_fits_reason:
        free_jobs = 0
    elif retries and retries.holds_back:
        free_jobs = min(free_jobs, retries.first_tries + retries.retry_jobs)

    return Capacity(
        free_jobs=free_jobs,
        unavailable_reason=unavailable_reason,
        never_fits_reason=never_fits_reason,
        has_creation_failed=expectations.has_creation_failed(scaled_job.jobs_created, now),
        size=size,
        expectations=expectations,
        expected_jobs=expected_jobs,
        last_start_at=last_start_at,
        newest_job_at=newest_job_at,
        strikes=strikes,
        retries=retries,
    )


def covers(observed: ObservedJob, capacity: Capacity) -> bool:
    """Return whether an item may rely on this Job although other ScaledJobs could start one."""
    if observed.state is State.STARTING:
        # A Job that was created after a failure may well fail too.
        retries = capacity.retries
        return retries is None or observed.job.created_at < retries.failing_since
    return observed.state in (State.IDLE, State.BUSY)


def _newest_job_at(scaled_job: ScaledJob, previous: ScaledJobMemory) -> float:
    """Return when the newest Job was created, even if that Job has since been deleted."""
    times = [previous.newest_job_at]
    if scaled_job.jobs:
        times.append(scaled_job.jobs[-1].created_at)
    if scaled_job.finished:
        times.append(scaled_job.finished[-1].created_at)
    if previous.strikes:
        # After a restart, the Job that caused the strike may no longer be in the cluster.
        times.append(previous.strikes.job_created_at)
    return max(times)


def _unavailable_reason(
    scaled_job: ScaledJob, expectations: Expectations, now: float
) -> str | None:
    """Return why KEDA will start no Job for the ScaledJob, or None if KEDA will."""
    if scaled_job.paused:
        return "it is paused"
    if scaled_job.in_error:
        return "its triggers fail"
    if scaled_job.silent:
        return "KEDA has stopped polling it"
    if expectations.is_creation_failing(scaled_job.jobs_created, now):
        return JOBS_NOT_CREATED
    return None


def _size_of_new_job(
    scaled_job: ScaledJob, remembered_size: Resources | None, policy: Policy
) -> tuple[Resources, str | None]:
    """Return what a new Job will request, and the reason if that can never fit its budget.

    Admission controllers can enlarge pods, so the newest pod is trusted over the pod template. That
    pod's size is remembered for the next time that the ScaledJob scales up from zero.
    """
    template_size = scaled_job.size
    share = scaled_job.settings.share
    if share is None:
        return template_size, None
    budget = policy.budgets[budget_of(share)]

    newest_job = _newest_job_with_pod(scaled_job)
    if newest_job is not None:
        size = template_size
        if newest_job.size != template_size:
            # The union of two Counters has the larger amount of each resource.
            size = dict(Counter(template_size) | Counter(newest_job.size))
        return size, why_job_never_fits(size, share, budget)

    # A remembered size that can never fit is dropped, because no pod would start to correct it.
    if remembered_size is not None and not why_job_never_fits(remembered_size, share, budget):
        return remembered_size, None
    return template_size, why_job_never_fits(template_size, share, budget)


def _newest_job_with_pod(scaled_job: ScaledJob) -> Job | None:
    """Return the newest Job of the present spec that has or had a pod."""
    jobs_with_pod = (
        job
        for job in scaled_job.finished + scaled_job.jobs
        if scaled_job.is_current(job) and (job.pods or job.ended_pods)
    )
    return max(jobs_with_pod, key=lambda job: job.created_at, default=None)
