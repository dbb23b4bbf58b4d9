"""Finds the idle agents that should be replaced before they get a build.

An idle agent stays until a build takes it. After an edit of the ScaledJob, that build would run on
the old image. And Kubernetes kills a Job at its `activeDeadlineSeconds`, so an agent that has idled
for most of that time would be killed in the middle of its build.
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
    """The idle Jobs that are of an older spec, or have used half of their deadline."""
    to_replace: frozenset[str] = frozenset()
    """The names of those that the server can and will replace."""
    deadline_is_too_short: bool = False


def find_out_of_date(observation: Observation, now: float) -> OutOfDate:
    scaled_job = observation.scaled_job
    count = 0
    to_replace = set()
    deadline_is_too_short = False
    for observed in observation.jobs:
        job = observed.job
        is_near_deadline = job.deadline is not None and now >= job.deadline.half_used_at
        if observed.state is not State.IDLE or (
            scaled_job.is_current(job) and not is_near_deadline
        ):
            continue
        count += 1
        if scaled_job.is_current(job) and _starts_take_too_long(observation, job):
            deadline_is_too_short = True
        elif scaled_job.removes_idle_jobs and is_provably_idle(observed):
            to_replace.add(job.name)
    return OutOfDate(count, frozenset(to_replace), deadline_is_too_short)


def _starts_take_too_long(observation: Observation, job: Job) -> bool:
    """If a start takes over a quarter of the deadline, a new agent would soon be out of date too."""
    # After a restart, we may not know when the agents that were already there came online.
    watched_since = observation.previous.first_seen_at or math.inf
    start_seconds = (
        other.online_since - other.job.deadline.counts_from
        for other in observation.jobs
        if other.online_since is not None and other.job.deadline is not None
        if other.job.created_at >= watched_since
    )
    return job.deadline is not None and min(start_seconds, default=0) > job.deadline.seconds / 4


def is_provably_idle(observed: ObservedJob) -> bool:
    """Return whether every pod of the Job has an idle agent that can be no other pod's."""
    job = observed.job
    agents = [agent for tie in observed.in_pools.values() for agent in tie.agents]
    is_complete = not job.suspended and not job.lacks_pods
    return observed.cause is Cause.ONLINE and is_complete and has_agent_in_each_pod(job, agents)


def has_agent_in_each_pod(job: Job, agents: Sequence[Agent]) -> bool:
    names = {name for agent in agents if agent.online for name in (agent.name, agent.host)}
    return bool(job.pods) and names.issuperset(job.pods)
