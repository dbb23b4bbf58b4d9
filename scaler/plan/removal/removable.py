"""Says what a fresh read must show before a Job that the plan has chosen is really deleted."""

from collections.abc import Sequence

from msgspec import Struct

from scaler.plan.job import Job
from scaler.plan.reading import Agent, PoolId
from scaler.plan.removal.out_of_date import has_agent_in_each_pod


class Removable(Struct, frozen=True):
    job: Job
    pool: PoolId | None = None
    """Where its agents are. None for a Job that has never started."""
    exited: bool = False
    """One of its containers exited some time ago, so its agent need not be online for it to go."""
    was_seen: bool = False
    """Its own agent has been seen in this pool."""
    is_stuck: bool = False


def own_agents(job: Job, agents: Sequence[Agent]) -> list[Agent]:
    return [agent for agent in agents if agent.name in job.pods or agent.host in job.pods]


def has_no_work(entry: Removable, agents: Sequence[Agent]) -> bool:
    """Return whether a fresh list of the pool's agents shows that the Job runs no build."""
    own = own_agents(entry.job, agents)
    if any(agent.busy for agent in own):
        return False
    if has_agent_in_each_pod(entry.job, own):
        return True

    # The container that has exited may be a helper. If the Job's agent was never seen in this pool,
    # it may be at work in another one, as after a change to the Secret that names the pool.
    if not entry.exited or not (entry.was_seen or own):
        return False
    active = (agent for agent in agents if agent.online or agent.busy)
    return not any(_is_named_after_pod(agent, entry.job) for agent in active)


def _is_named_after_pod(agent: Agent, job: Job) -> bool:
    return any(pod in name for pod in job.pods for name in (agent.name, agent.host))


def is_unchanged(entry: Removable, live: Job) -> bool:
    """Whether a live read of the Job and its pods shows it as the plan saw it."""
    if live.suspended:
        return False
    if entry.pool is None:
        return live.pending_since is not None and not live.any_started
    same_pods = set(live.pods) == set(entry.job.pods) and not live.lacks_pods
    return same_pods and live.started_at == entry.job.started_at
