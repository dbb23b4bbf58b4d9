"""Why each build that a ScaledJob was given still waits.

Azure decides which agent gets which build. The oldest builds are taken to go to the Jobs that will
be ready first.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matchers import Needs
from scaler.plan import reasons
from scaler.plan.account.incidents import Reason, of_job, pod_of
from scaler.plan.assign.assignments import Assignment
from scaler.plan.assign.unmatched import demands_text
from scaler.plan.cycle import ScaledJobPlan
from scaler.plan.reading import Reading, WaitingBuild
from scaler.plan.states import Cause, ObservedJob, State
from scaler.text import counted

ASSIGN_SECONDS = 20
"""With a parallel job to spare, Azure gives an able agent its build well within this."""

_OBSTACLES = {
    "Unschedulable": "cannot be scheduled",
    "ImageNotPulled": "cannot pull its image",
    "ContainerNotCreated": "cannot create a container",
}


class Why(NamedTuple):
    text: str
    pod: str | None = None
    reason: Reason | None = None
    """For an event, unless one about the pod says it all."""


def why_waiting(
    outcome: ScaledJobPlan, part: Assignment, pool: Reading
) -> Iterator[tuple[WaitingBuild, Why]]:
    """`pool` is the latest reading, which says what the plan's did."""
    seen, per_job = outcome.observation, part.load.items_per_job
    usable = [
        job
        for job in seen.jobs
        if job.state in (State.IDLE, State.STARTING) and job.job.name not in part.unable_jobs
    ]
    usable.sort(key=lambda job: job.state is not State.IDLE)
    stuck = [job for job in seen.jobs if job.state is State.STUCK and seen.capacity.failing]
    jobs, builds = usable + stuck, part.builds()
    ordered = len(jobs) + max(seen.capacity.expected_jobs, outcome.decision.level - len(seen.jobs))
    if seen.capacity.unavailable_reason or seen.capacity.never_fits_reason:
        ordered = 0
    for place, (build, needs) in enumerate(builds):
        if place // per_job < len(jobs):
            yield build, _of_job(jobs[place // per_job], build, needs, pool)
        elif place // per_job < ordered:
            yield build, Why("KEDA is told to start a Job for it")
        else:
            yield build, _without_job(outcome, part, is_deferred=place >= part.allowed)
    idle = (job for job in seen.jobs if job.cause is Cause.ONLINE)
    pod = next(map(pod_of, idle), None)
    for items in part.unrunnable_builds:
        yield from ((build, _lacking(items.needs, pod, Reason.UNABLE)) for build in items.builds)


def _of_job(job: ObservedJob, build: WaitingBuild, needs: Needs, pool: Reading) -> Why:
    pod = pod_of(job)
    if job.job.obstacle and job.state is not State.IDLE:
        return Why(f"its Job {_OBSTACLES[job.job.obstacle.reason]}", pod)
    if job.cause is not Cause.ONLINE:
        detail = "" if of_job(job) and job.state is State.STUCK else f", as {job.cause.text}"
        return Why(f"its Job is {job.state}{detail}", pod)
    if pool.at - max(job.since, build.queued_at) < ASSIGN_SECONDS:
        return Why("an agent is idle, and should get it now", pod)
    tie = job.in_pools.get(pool.id)
    if needs.any_agent or (tie and not needs.agents.isdisjoint(tie.names)):
        text = (
            "an idle agent is able to run it, so the organization's parallel jobs seem used up; "
            f"this pool runs {counted(len(pool.running), 'build')}"
        )
        return Why(text, pod, Reason.PARALLEL_JOBS)
    return _lacking(needs, pod, None)


def _lacking(needs: Needs, pod: str | None, reason: Reason | None) -> Why:
    text = (
        f"{demands_text(needs)}, and Azure does not list this ScaledJob's agent as able, "
        "so that lacks something which its trigger claims"
    )
    return Why(text, pod, reason)


def _without_job(outcome: ScaledJobPlan, part: Assignment, *, is_deferred: bool) -> Why:
    room, decision = outcome.observation.capacity, outcome.decision
    if why := room.unavailable_reason or room.never_fits_reason:
        return Why(f"its ScaledJob takes no new work: {why}", reason=Reason.NO_ROOM)
    if room.backoff:
        return Why(f"its Job is held back: {decision.held_back_by or room.backoff.reason}")
    if not part.load.jobs_for(part.in_progress + part.waiting):
        return Why(reasons.within_threshold(part.load))
    if is_deferred:
        return Why(reasons.PARALLEL_JOBS, reason=Reason.PARALLEL_JOBS)
    if decision.held_back_by:
        return Why(f"its Job is held back: {decision.held_back_by}", reason=Reason.NO_ROOM)
    maximum = outcome.observation.scaled_job.maximum
    return Why(f"its ScaledJob is at its maxReplicaCount of {maximum}", reason=Reason.NO_ROOM)


def alike(whys: Iterator[tuple[WaitingBuild, Why]]) -> Sequence[tuple[WaitingBuild, Why, int]]:
    """For each text the oldest build, with the number of builds that it stands for."""
    found: dict[str, tuple[WaitingBuild, Why, int]] = {}
    for build, why in whys:
        oldest, its_why, count = found.get(why.text, (build, why, 0))
        found[why.text] = (oldest, its_why, count + 1)
    return list(found.values())
