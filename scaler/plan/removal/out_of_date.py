"""Finds the idle agents that should be replaced before they get a build.

An idle agent stays until a build takes it, which causes two problems. After an edit of the
ScaledJob, the build would run on the old image. And Kubernetes kills a Job at its
`activeDeadlineSeconds`, so an agent that has idled for most of that time would be killed in the
middle of its build.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from scaler.plan.job import Job
from scaler.plan.observe import Observation
from scaler.plan.reading import Agent
from scaler.plan.states import Cause, ObservedJob, State


class OutOfDate(NamedTuple):
    jobs: int = 0
    """The number of idle Jobs that are of an older spec, or have used half of their deadline."""
    to_replace: frozenset[str] = frozenset()
    """The names of the out-of-date Jobs that the scaler is allowed and able to replace."""
    deadline_is_too_short: bool = False
    """A Job near its deadline is not replaced, because a start takes too much of that deadline."""


def find_out_of_date(observation: Observation, now: float) -> OutOfDate:
    """Count the ScaledJob's out-of-date Jobs, and say which of them to replace."""
    scaled_job = observation.scaled_job
    count = 0
    to_replace = set()
    deadline_is_too_short = False
    for observed in observation.jobs:
        if observed.state is not State.IDLE:
            continue
        job = observed.job
        has_current_spec = scaled_job.is_current(job)
        is_near_deadline = job.deadline is not None and now >= job.deadline.half_used_at
        if has_current_spec and not is_near_deadline:
            continue

        count += 1
        if has_current_spec and _starts_take_too_long(observation, job):
            deadline_is_too_short = True
        elif scaled_job.removes_idle_jobs and is_provably_idle(observed):
            to_replace.add(job.name)
    return OutOfDate(count, frozenset(to_replace), deadline_is_too_short)


def _starts_take_too_long(observation: Observation, job: Job) -> bool:
    """Return whether even the fastest start took more than a quarter of this Job's deadline.

    Replacing agents would then never end. With a deadline of 400 s and starts of 105 s, a new agent
    is out of date 95 s after it has come online, which is before its own replacement could start.
    """
    if job.deadline is None:
        return False

    # Only Jobs that this replica has watched from their creation count. For older Jobs, the scaler
    # may not know when their agents came online.
    watched_since = observation.previous.first_seen_at or math.inf
    start_seconds = []
    for observed in observation.jobs:
        if observed.online_since is None or observed.job.deadline is None:
            continue
        if observed.job.created_at >= watched_since:
            start_seconds.append(observed.online_since - observed.job.deadline.counts_from)
    return min(start_seconds, default=0) > job.deadline.seconds / 4


def is_provably_idle(observed: ObservedJob) -> bool:
    """Return whether every pod of the Job has an idle agent that cannot belong to another pod."""
    job = observed.job
    if observed.cause is not Cause.ONLINE or job.suspended or job.lacks_pods:
        return False
    agents = [agent for in_pool in observed.in_pools.values() for agent in in_pool.agents]
    return has_agent_in_each_pod(job, agents)


def has_agent_in_each_pod(job: Job, agents: Sequence[Agent]) -> bool:
    """Return whether the Job has pods, and each pod's name is the name or host of an online agent."""
    if not job.pods:
        return False
    names_and_hosts = set()
    for agent in agents:
        if agent.online:
            names_and_hosts.add(agent.name)
            names_and_hosts.add(agent.host)
    return names_and_hosts.issuperset(job.pods)
