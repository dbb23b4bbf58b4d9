"""Which Jobs may be removed, and what a fresh read must show before one is.

The plan's readings are seconds old, so what it lists is only a candidate. Every timeout here is
counted on the server's own clock from what it has seen, so no clock that is off can shorten one.
"""

from collections.abc import Container, Iterator, Sequence

from msgspec import Struct

from scaler.plan.backlog import Agent, PoolId
from scaler.plan.fleet import Job
from scaler.plan.observe import Observation
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import Cause, Observed, State


class Removable(Struct, frozen=True):
    job: Job
    pool: PoolId | None = None
    """Where its agents are. None for a Job that has never started."""
    exited: bool = False
    """A container has exited long enough ago that it may go without an agent that is online."""
    was_tied: bool = False
    """Its agent has been seen with the pod's name, so one with another name is not its own."""


def removable(
    seen: Observation, keep: int, unable: Container[str], snapshot: Snapshot
) -> tuple[Removable, ...]:
    """`keep` Jobs of use stay. The `unable` ones are of no use."""
    fleet = seen.fleet
    backlogs = [snapshot.backlogs[backlog] for backlog in fleet.rules]
    is_polled = fleet.has_called and not (fleet.paused or fleet.silent or fleet.in_error)
    if not fleet.may_remove or not is_polled or any(each.stale_because for each in backlogs):
        return ()
    backoff = snapshot.policy.backoff
    found = [
        Removable(each.job)
        for each in seen.jobs
        if backoff and each.cause is Cause.NOT_STARTED and not each.job.any_started
        if snapshot.now - each.unchanged_since >= backoff.pods_ready_timeout_seconds
    ]
    timeout = fleet.rule.idle_timeout_seconds
    if timeout and len(backlogs) == 1 and isinstance(pool := backlogs[0].id, PoolId):
        found += _agents(seen, keep, unable, pool, backlogs[0].at, timeout)
    return tuple(found)


def _agents(
    seen: Observation, keep: int, unable: Container[str], pool: PoolId, now: float, timeout: int
) -> Iterator[Removable]:
    fleet = seen.fleet

    def described(each: Observed) -> Removable:
        job, was_tied = each.job, each.online is not None and each.online[0] == pool
        exited = (
            job.exited_at is not None
            and now - each.unchanged_since >= fleet.rule.agent_timeout
            # The agent of an older spec may be at work in another pool.
            and (was_tied or fleet.generation in (job.generation, 1))
        )
        return Removable(job, pool, exited, was_tied)

    of_use = (each for each in seen.jobs if each.state not in (State.SPENT, State.STUCK))
    surplus = sum(each.job.name not in unable for each in of_use) - max(keep, fleet.minimum)
    for each in sorted(seen.jobs, key=lambda each: each.job.generation):
        if each.job.suspended or each.job.lacks_pods:
            continue
        if each.cause is Cause.REMOVING:
            yield described(each)
        elif now - each.since < timeout:
            continue
        elif each.cause in (Cause.EXITED, Cause.EXITED_UNSEEN):
            if (entry := described(each)).exited:
                yield entry
        elif each.cause is Cause.ONLINE and _has_agent_in_each_pod(
            each.job, each.ties[pool].agents
        ):
            if each.job.name in unable:
                yield described(each)
            elif surplus > 0:
                surplus -= 1
                yield described(each)


def own_agents(job: Job, agents: Sequence[Agent]) -> list[Agent]:
    return [agent for agent in agents if agent.name in job.pods or agent.host in job.pods]


def has_no_work(entry: Removable, agents: Sequence[Agent]) -> bool:
    """Whether a fresh list of all the pool's agents shows that the Job runs no build."""
    own = own_agents(entry.job, agents)
    if any(agent.busy for agent in own):
        return False
    if _has_agent_in_each_pod(entry.job, own):
        return True
    active = (agent for agent in agents if agent.online or agent.busy)
    return entry.exited and not any(_could_be_own(agent, entry) for agent in active)


def _has_agent_in_each_pod(job: Job, agents: Sequence[Agent]) -> bool:
    names = {name for agent in agents if agent.online for name in (agent.name, agent.host)}
    return bool(job.pods) and names.issuperset(job.pods)


def _could_be_own(agent: Agent, entry: Removable) -> bool:
    """Any agent could, unless it is named after another pod or was online before the Job existed."""
    job, names = entry.job, (agent.name, agent.host)
    if any(pod in name for pod in job.pods for name in names):
        return True
    if entry.was_tied or agent.of_a_pod:
        return False
    return not agent.online or agent.status_since is None or agent.status_since >= job.created_at


def is_unchanged(entry: Removable, live: Job) -> bool:
    """Whether a live read of the Job and its pods shows it as the plan saw it."""
    if live.suspended:
        return False
    if entry.pool is None:
        return live.pending_since is not None and not live.any_started
    same_pods = set(live.pods) == set(entry.job.pods) and not live.lacks_pods
    return same_pods and live.started_at == entry.job.started_at
