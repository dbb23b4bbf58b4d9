"""Says why each build that the plan gave to a ScaledJob is still waiting.

Azure decides which agent gets which build, so the pairing here is only the likely one: the oldest
build goes to the Job that will be ready first. A build that is paired with a Job waits for that Job.
For the builds that are left over, the condition says why no Job is started.
"""

from collections.abc import Iterator

from matchers import Needs
from scaler.plan import reasons
from scaler.plan.assign.assignments import Assignment
from scaler.plan.assign.unmatched import demands_text
from scaler.plan.capacity import JOBS_NOT_CREATED
from scaler.plan.conditions.condition import Condition, Reason
from scaler.plan.conditions.pods import condition_of_job, pod_name
from scaler.plan.cycle import ScaledJobPlan
from scaler.plan.observe import Observation
from scaler.plan.reading import Reading, WaitingBuild
from scaler.plan.states import Cause, ObservedJob, State
from scaler.text import counted

ASSIGN_SECONDS = 20
"""While a parallel job is free, Azure gives a build to an idle agent well within this time."""

_OBSTACLES = {
    "Unschedulable": "cannot be scheduled",
    "ImageNotPulled": "cannot pull its image",
    "ContainerNotCreated": "cannot create a container",
}


def conditions_of_waiting_builds(
    plan: ScaledJobPlan, assignment: Assignment, pool: Reading
) -> Iterator[tuple[WaitingBuild, Condition]]:
    """Yield each build of the assignment with the reason for its wait, oldest first."""
    observation = plan.observation
    jobs = _jobs_in_order_of_readiness(observation, assignment)
    jobs_to_come = _jobs_to_come(plan)

    for position, (build, needs) in enumerate(assignment.builds()):
        job_position = position // assignment.load.items_per_job
        if job_position < len(jobs):
            yield build, _waits_for_job(build, needs, jobs[job_position], pool)
        elif job_position < len(jobs) + jobs_to_come:
            yield build, _waits(build, "KEDA is told to start a Job for it")
        else:
            is_deferred = position >= assignment.not_deferred
            yield build, _gets_no_job(build, plan, assignment, is_deferred=is_deferred)

    idle_pods = [pod_name(job) for job in observation.jobs if job.cause is Cause.ONLINE]
    pod = idle_pods[0] if idle_pods else None
    for items in assignment.unrunnable_builds:
        message = _agent_cannot_run(items.needs)
        for build in items.builds:
            yield build, _waits(build, message, pod, Reason.AGENT_UNABLE)


def _waits(
    build: WaitingBuild, message: str, pod: str | None = None, reason: Reason | None = None
) -> Condition:
    """There is no `reason` if the wait is normal, or if the pod's own event says it all."""
    return Condition(reason, message, build.queued_at, pod, build=build)


def _jobs_in_order_of_readiness(
    observation: Observation, assignment: Assignment
) -> list[ObservedJob]:
    able = [job for job in observation.jobs if job.job.name not in assignment.unable_jobs]
    jobs = [job for job in able if job.state is State.IDLE]
    jobs += [job for job in able if job.state is State.STARTING]
    if observation.capacity.is_failing:
        # During a backoff a stuck Job is not replaced at once, so it is what its build waits for.
        jobs += [job for job in observation.jobs if job.state is State.STUCK]
    return jobs


def _jobs_to_come(plan: ScaledJobPlan) -> int:
    """Return how many Jobs KEDA is about to create."""
    capacity = plan.observation.capacity
    if capacity.unavailable_reason or capacity.never_fits_reason or capacity.has_creation_failed:
        return 0
    return max(capacity.expected_jobs, plan.decision.level - len(plan.observation.jobs))


def _waits_for_job(
    build: WaitingBuild, needs: Needs, observed: ObservedJob, pool: Reading
) -> Condition:
    pod = pod_name(observed)
    obstacle = observed.job.obstacle
    if obstacle and observed.state is not State.IDLE:
        return _waits(build, f"its Job {_OBSTACLES[obstacle.reason]}", pod)
    if observed.state is State.STUCK and condition_of_job(observed):
        # The pod has a condition of its own, which gives the details.
        return _waits(build, "its Job is stuck", pod)
    if observed.cause is not Cause.ONLINE:
        return _waits(build, f"its Job is {observed.state}, as {observed.cause.text}", pod)

    both_waiting_since = max(observed.since, build.queued_at)
    if pool.at - both_waiting_since < ASSIGN_SECONDS:
        return _waits(build, "an agent is idle, and should get it now", pod)

    in_pool = observed.in_pools.get(pool.id)
    is_listed_for_build = in_pool is not None and not needs.agents.isdisjoint(in_pool.agent_names)
    if needs.any_agent or is_listed_for_build:
        message = (
            "an idle agent is able to run it, so the organization's parallel jobs seem used up; "
            f"this pool runs {counted(len(pool.running), 'build')}"
        )
        return _waits(build, message, pod, Reason.PARALLEL_JOBS_USED_UP)
    return _waits(build, _agent_cannot_run(needs), pod)


def _agent_cannot_run(needs: Needs) -> str:
    return (
        f"{demands_text(needs)}, and Azure says that this ScaledJob's agent cannot run it; "
        "check that the image really has what the trigger lists"
    )


def _gets_no_job(
    build: WaitingBuild, plan: ScaledJobPlan, assignment: Assignment, *, is_deferred: bool
) -> Condition:
    capacity = plan.observation.capacity
    held_back_by = plan.decision.held_back_by

    if obstacle := capacity.unavailable_reason or capacity.never_fits_reason:
        return _waits(build, f"its ScaledJob takes no new work: {obstacle}", reason=Reason.NO_ROOM)
    if capacity.has_creation_failed:
        # KEDA is getting another try, but nothing suggests that this one will go better.
        return _waits(build, JOBS_NOT_CREATED, reason=Reason.NO_ROOM)
    if retries := capacity.limiting_retries:
        return _waits(build, f"its Job is held back: {held_back_by or retries.reason}")
    if assignment.load.jobs_for(assignment.items) == 0:
        return _waits(build, reasons.within_threshold(assignment.load))
    if is_deferred:
        return _waits(build, reasons.PARALLEL_JOBS, reason=Reason.PARALLEL_JOBS_USED_UP)
    if held_back_by:
        return _waits(build, f"its Job is held back: {held_back_by}", reason=Reason.NO_ROOM)

    maximum = plan.observation.scaled_job.maximum
    message = f"its ScaledJob is at its maxReplicaCount of {maximum}"
    return _waits(build, message, reason=Reason.NO_ROOM)
