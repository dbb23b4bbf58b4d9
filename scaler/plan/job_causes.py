"""Decides which state a Job is in, and for which cause.

The state says whether a Job can take work, and the cause tells users why. This module implements
the table of states in docs/concepts/sizing.md. An agent's state comes from its pod and from Azure. A queue
says nothing about its workers, so a worker's state comes from its pod only.
"""

from scaler.plan.evidence.departures import ExitEvidence
from scaler.plan.job import Job
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import Cause, ObservedJob, why_pod_is_not_running

_CAUSES_FROM_AGENT_LIST = (
    Cause.DONE,
    Cause.OFFLINE,
    Cause.DISABLED,
    Cause.NOT_REGISTERED,
    Cause.EXITED_UNSEEN,
)
"""A Job keeps one of these causes for as long as the pool's agents cannot be listed."""


def cause_of_agent(
    scaled_job: ScaledJob,
    observed: ObservedJob,
    pools_read_at: float | None,
    agents_listed_at: float | None,
    snapshot: Snapshot,
) -> Cause:
    """Return the cause for an agent's Job. `observed.cause` is still that of the previous plan.

    `pools_read_at` is None if no pool could be read, and `agents_listed_at` is None if the agents
    of some pool were not listed.
    """
    job = observed.job
    in_pools = observed.in_pools.values()
    if job.finished_at is None and any(in_pool.builds for in_pool in in_pools):
        return Cause.BUILD
    if job.ending or job.finished_at is not None:
        return Cause.ENDING
    if job.uid in scaled_job.removing:
        return Cause.REMOVING

    agents = [agent for in_pool in in_pools for agent in in_pool.agents]
    if agents and not job.suspended:
        return Cause.ONLINE if any(agent.enabled for agent in agents) else Cause.DISABLED

    # The Job has no agent online. Its pod may show why.
    if job.exited_at is None or job.suspended:
        pod_trouble = _trouble_of_agent_pod(observed, snapshot)
        if pod_trouble is not None:
            return pod_trouble
    elif _has_agent_exited(scaled_job, observed):
        return Cause.EXITED

    if agents_listed_at is None:
        return _cause_without_agent_list(scaled_job, observed, pools_read_at, snapshot.now)
    return _cause_of_unlisted_agent(scaled_job, observed, agents_listed_at)


def _was_online_since(observed: ObservedJob, moment: float) -> bool:
    """Return whether an agent was seen online in a pod that started at this moment or later."""
    if observed.last_online is None:
        return False
    _, pod_started_at = observed.last_online
    return pod_started_at >= moment


def _trouble_of_agent_pod(observed: ObservedJob, snapshot: Snapshot) -> Cause | None:
    """Return why the pod does not run. A crash is forgiven if the agent had started before it."""
    crash = observed.job.crash
    ran_well = False
    if crash is not None and observed.start_result.has_started:
        container_started_at = crash.at - crash.ran_seconds
        ran_well = _was_online_since(observed, container_started_at)
    timeout = snapshot.policy.backoff_or_default.pods_ready_timeout_seconds
    return why_pod_is_not_running(observed.job, timeout, snapshot.now, ran_well=ran_well)


def _has_agent_exited(scaled_job: ScaledJob, observed: ObservedJob) -> bool:
    """Return whether the container that has exited can be taken for an agent that was online."""
    job = observed.job
    if observed.had_build or _was_online_since(observed, job.started_at or 0):
        return True
    if observed.exit in (ExitEvidence.DEPARTURE, ExitEvidence.UNWATCHED):
        # The agent may have come online and run a build without being seen.
        return True
    # Without Azure, only the container shows whether a warm agent is still there.
    return scaled_job.is_waiting_for_azure and scaled_job.main_container in job.exits


def _cause_without_agent_list(
    scaled_job: ScaledJob, observed: ObservedJob, pools_read_at: float | None, now: float
) -> Cause:
    """Keep what Azure last showed about the Job, or else go by how long the pod has run."""
    previous_cause = observed.cause
    if previous_cause in _CAUSES_FROM_AGENT_LIST:
        return previous_cause
    if previous_cause is Cause.BUILD and pools_read_at is None:
        return previous_cause

    running_seconds = (pools_read_at or now) - (observed.job.started_at or 0)
    if running_seconds >= scaled_job.settings.startup_seconds:
        return Cause.PAST_STARTUP
    return Cause.WARMING_UP


def _cause_of_unlisted_agent(
    scaled_job: ScaledJob, observed: ObservedJob, agents_listed_at: float
) -> Cause:
    """Return the cause for a Job whose agent is missing from the list of online agents."""
    job = observed.job
    started_at = job.started_at or 0
    if _was_online_since(observed, started_at):
        return Cause.DONE if observed.had_build else Cause.OFFLINE
    if agents_listed_at - started_at < scaled_job.settings.agent_timeout:
        return Cause.WARMING_UP
    return Cause.NOT_REGISTERED if job.exited_at is None else Cause.EXITED_UNSEEN


def cause_of_worker(scaled_job: ScaledJob, job: Job, snapshot: Snapshot) -> Cause:
    """Return the cause for a worker's Job. Which workers are busy is estimated afterwards."""
    if job.ending or job.finished_at is not None:
        return Cause.ENDING
    if scaled_job.main_container in job.exits:
        return Cause.WORKER_EXITED

    now = snapshot.now
    startup_seconds = scaled_job.settings.startup_seconds
    is_past_startup = job.running_since is not None and now - job.running_since >= startup_seconds
    if is_past_startup and not job.suspended:
        return Cause.PAST_STARTUP

    crashed_after_startup = job.crash is not None and job.crash.ran_seconds >= startup_seconds
    ran_well = crashed_after_startup and job.exited_at is None
    timeout = snapshot.policy.backoff_or_default.pods_ready_timeout_seconds
    pod_trouble = why_pod_is_not_running(job, timeout, now, ran_well=ran_well)
    if pod_trouble is Cause.NOT_STARTED and job.in_init and not job.crash:
        # Some workers do their work in an init container, and they look the same as a slow start.
        return Cause.PAST_STARTUP
    return pod_trouble or Cause.WARMING_UP
