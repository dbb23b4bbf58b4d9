"""How many Jobs a ScaledJob could add, whatever its work, and why none."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from scaler.plan.backoff import Strikes, next_strikes
from scaler.plan.budget.allot import misfit
from scaler.plan.evidence.message_count import MessageCount
from scaler.plan.fleet import Fleet
from scaler.plan.memory import FleetMemory
from scaler.plan.policy import Policy, Resources, budget_of
from scaler.plan.promises import Promises
from scaler.plan.retries import Retries, find_retries
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import Observed, State


class Room(Struct, frozen=True, kw_only=True):
    jobs: int
    why_none: str | None
    """Why KEDA will start no Job for it, whatever the level."""
    misfit: str | None
    """Why its budget can never admit a Job."""
    size: Resources
    """What a new Job will request."""
    promises: Promises
    promised: int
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


def find_room(
    fleet: Fleet,
    jobs: Sequence[Observed],
    finished: Sequence[Observed],
    previous: FleetMemory,
    messages: MessageCount | None,
    snapshot: Snapshot,
) -> Room:
    now = snapshot.now
    newest_jobs = fleet.jobs[-1:] + fleet.finished[-1:]
    newest_job_at = max([previous.newest_job_at, *(job.created_at for job in newest_jobs)])
    if previous.strikes:
        # After a restart, the Job that caused the strike may no longer be in the cluster.
        newest_job_at = max(newest_job_at, previous.strikes.job_created_at)
    promises = previous.promises.renewed(newest_job_at)
    promised = promises.outstanding(fleet.created, now)

    all_jobs = (*jobs, *finished)
    current = [observed for observed in all_jobs if fleet.is_current(observed.job)]
    start_times = (observed.verdict.started_at or 0 for observed in current)
    last_start_at = max([previous.last_start_at, *start_times])

    # Until KEDA has called, the pool in which we look for its agents is only assumed.
    strikes = previous.strikes
    if fleet.has_called:
        strikes = next_strikes(
            fleet, current, strikes, last_start_at, messages, snapshot.policy, now
        )
    retries = None
    if strikes:
        retries = find_retries(
            fleet,
            all_jobs,
            strikes,
            messages,
            snapshot,
            newest_job_at=newest_job_at,
            requested=promised,
        )

    size, never_fits = _size(fleet, previous.size, snapshot.policy)
    why_none = _why_none(fleet, previous, now)
    free = max(0, fleet.maximum - len(jobs) - promised)
    if why_none or never_fits:
        free = 0
    elif retries and retries.holds_back:
        free = min(free, retries.first_tries + retries.retry_jobs)

    return Room(
        jobs=free,
        why_none=why_none,
        misfit=never_fits,
        size=size,
        promises=promises,
        promised=promised,
        last_start_at=last_start_at,
        newest_job_at=newest_job_at,
        strikes=strikes,
        retries=retries,
    )


def _why_none(fleet: Fleet, before: FleetMemory, now: float) -> str | None:
    if fleet.paused:
        return "it is paused"
    if fleet.in_error:
        return "its triggers fail"
    if fleet.silent:
        return "KEDA has stopped polling it"
    if before.promises.broken(fleet.created, now):
        return "KEDA does not create the Jobs that it is asked for; see the ScaledJob's events"
    return None


def _size(fleet: Fleet, learnt: Resources | None, policy: Policy) -> tuple[Resources, str | None]:
    """What a new Job will request, and why that can never fit.

    Admission can enlarge pods, so the newest pod is believed over the template, and is remembered
    for the next burst from zero. A size that can never fit is not: no pod would come to correct it.
    """
    share = fleet.rule.share
    if share is None:
        return fleet.size, None
    budget = policy.budgets[budget_of(share)]
    shown = (
        j for j in fleet.finished + fleet.jobs if fleet.is_current(j) and j.pods + j.ended_pods
    )
    if newest := max(shown, key=lambda job: job.created_at, default=None):
        same = newest.size == fleet.size
        size = fleet.size if same else dict(Counter(fleet.size) | Counter(newest.size))
        return size, misfit(size, share, budget)
    if learnt is not None and not misfit(learnt, share, budget):
        return learnt, None
    return fleet.size, misfit(fleet.size, share, budget)


def covers(job: Observed, room: Room) -> bool:
    """Return whether a waiting item may rely on the Job while other ScaledJobs have room."""
    if job.state is State.STARTING:
        # A Job that was created after a failure may well fail too.
        return room.retries is None or job.job.created_at < room.retries.failing_since
    return job.state in (State.IDLE, State.BUSY)
