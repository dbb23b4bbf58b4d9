"""Makes the last checks before a Job that the plan has chosen is really deleted.

Since the plan was made, the Job's agent may have taken a build, or its pending pod may have
started. So the agents and the Job are read again just before the deletion. The functions here say
whether those fresh reads still show a Job that has no work.
"""

from collections.abc import Sequence

from msgspec import Struct

from scaler.plan.job import Job
from scaler.plan.reading import Agent, PoolId
from scaler.plan.removal.out_of_date import has_agent_in_each_pod


class Removable(Struct, frozen=True):
    """A Job that the plan has chosen for removal."""

    job: Job
    """The Job as the plan saw it."""
    pool: PoolId | None = None
    """The pool of the Job's agents. None for a pending Job, which has no agent."""
    exited: bool = False
    """A container of the Job exited some time ago, so the Job may be deleted though it has no agent."""
    agent_was_seen: bool = False
    """The Job's agent has been seen in `pool`."""
    is_stuck: bool = False
    """The Job is pending and has timed out. This decides only how its removal is logged."""


def find_agents_of_job(job: Job, agents: Sequence[Agent]) -> list[Agent]:
    """Return the agents whose name or host is exactly the name of one of the Job's pods."""
    return [agent for agent in agents if agent.name in job.pods or agent.host in job.pods]


def has_no_work(removable: Removable, agents: Sequence[Agent]) -> bool:
    """Return whether a fresh list of the pool's agents proves that the Job runs no build."""
    job = removable.job
    job_agents = find_agents_of_job(job, agents)
    if any(agent.busy for agent in job_agents):
        return False
    if has_agent_in_each_pod(job, job_agents):
        return True

    # Some pod has no online agent. The Job may be deleted only if that is because its agent has exited.
    if not removable.exited:
        return False

    # The container that has exited may not be the agent's. If the agent was never seen in this
    # pool, it may be working in another pool, as after a change to the Secret that names the pool.
    if not removable.agent_was_seen and not job_agents:
        return False

    # The agent may also be running under a longer name, such as "linux-" and the name of its pod.
    active_agents = [agent for agent in agents if agent.online or agent.busy]
    return not any(_is_named_after_pod(agent, job) for agent in active_agents)


def _is_named_after_pod(agent: Agent, job: Job) -> bool:
    return any(pod in agent.name or pod in agent.host for pod in job.pods)


def is_unchanged(removable: Removable, live_job: Job) -> bool:
    """Return whether a fresh read of the Job and its pods shows the Job as the plan saw it."""
    # Whoever has suspended the Job may want to resume it, so it stays.
    if live_job.suspended:
        return False

    was_pending = removable.pool is None
    if was_pending:
        return live_job.pending_since is not None and not live_job.any_started

    # A new pod or a restarted container may run an agent that nobody has checked.
    # If a Job of several pods lacks one, Kubernetes is about to create such a new pod.
    if live_job.lacks_pods:
        return False
    has_same_pods = set(live_job.pods) == set(removable.job.pods)
    return has_same_pods and live_job.started_at == removable.job.started_at
