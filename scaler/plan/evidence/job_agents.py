"""Finds out which Job each agent of a pool belongs to.

Azure does not know about Jobs, and it may give any build to any agent, so only names connect an agent
to a Job. An agent certainly belongs to a pod if the agent or its host has the name of the pod. Two
cases are less clear: Windows cuts a host name to 15 characters, and `agentNamePattern` fits every pod
of its ScaledJob. Such an agent is counted for one of the Jobs that it fits, so that the number of
busy Jobs is right even though it is not known which Jobs they are.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from scaler.plan.job import Job
from scaler.plan.reading import Agent, Reading, RunningBuild
from scaler.plan.scaled_job import Key, ScaledJob

SUFFIX_CHARACTER = "[bcdfghjklmnpqrstvwxz2456789]"
"""Kubernetes makes random suffixes of only these, which tells a pod from "build-linux-agent"."""
_SUFFIX_LENGTH = 5
ANY_POD_NAME = re.compile(rf".+(-{SUFFIX_CHARACTER}{{{_SUFFIX_LENGTH}}}){{2}}")
"""Matches the name of a pod of any ScaledJob, such as "agents-x7k2p-9fz4m"."""
LONGEST_PREFIX = 58
"""Kubernetes cuts a generated name to this length before the suffix, to stay within 63 characters."""

JobId: TypeAlias = tuple[Key, str]
"""The key of a ScaledJob, and the name of one of its Jobs."""


class JobInPool(Struct, frozen=True, gc=False):
    """The agents and builds of one Job in one pool."""

    agents: tuple[Agent, ...] = ()
    builds: tuple[RunningBuild, ...] = ()
    past_builds: tuple[RunningBuild, ...] = ()
    """Builds that Azure still shows as running, although their pod has ended."""
    is_certain: bool = True
    """False if the agent could just as well belong to another pod."""

    @property
    def agent_names(self) -> set[str]:
        """The names of the Job's agents, whether they are listed or only known from a build."""
        return {agent.name for agent in self.agents} | {build.agent for build in self.builds}


class _Pod(Struct, frozen=True, gc=False):
    job_id: JobId
    has_ended: bool


class _UnmatchedAgent(NamedTuple):
    """An agent whose name and host name are not the name of any pod."""

    name: str
    host: str
    in_pool: JobInPool
    """What to record for the Job that the agent is counted for."""


@lru_cache(maxsize=4096)
def pod_name_pattern(name: str, letter: str = "[a-z0-9]") -> re.Pattern[str]:
    """Return a pattern for the names of the pods of the ScaledJob with this name.

    The ScaledJob "agents" has Jobs like "agents-x7k2p" and pods like "agents-x7k2p-9fz4m". A long
    name is cut before each suffix is added. `letter` is the pattern for one character of a suffix.
    """
    # The cut may fall within the Job's suffix, so each random character needs a stand-in of length 1.
    stand_in = "\0"
    suffix = stand_in * _SUFFIX_LENGTH
    job_name = _name_prefix(name) + suffix
    pod_name = _name_prefix(job_name) + suffix
    return re.compile(re.escape(pod_name).replace(stand_in, letter))


def is_pod_of_job(pod: str, job: str) -> bool:
    """Return whether a pod's name is one that Kubernetes could have generated from a Job's name."""
    return pod[:-_SUFFIX_LENGTH] == _name_prefix(job)


def _name_prefix(owner_name: str) -> str:
    """Return what comes before the random suffix in a name that is generated from this one."""
    return f"{owner_name}-"[:LONGEST_PREFIX]


def find_job_agents(pool: Reading, scaled_jobs: Sequence[ScaledJob]) -> dict[JobId, JobInPool]:
    """Return the agents and builds of every Job that has any in this pool."""
    if not pool.running and not pool.agents:
        return {}
    jobs_in_pool, unmatched_agents = _match_by_pod_name(pool, _pods_by_name(scaled_jobs))
    if unmatched_agents:
        jobs_with_agent = {
            job_id for job_id, in_pool in jobs_in_pool.items() if in_pool.agent_names
        }
        jobs_in_pool |= _match_by_guess(pool, scaled_jobs, unmatched_agents, jobs_with_agent)
    return jobs_in_pool


def _pods_by_name(scaled_jobs: Sequence[ScaledJob]) -> dict[str, _Pod]:
    pods = {}
    for scaled_job in scaled_jobs:
        for job in scaled_job.finished + scaled_job.jobs:
            for pod_name in job.ended_pods + job.pods:
                has_ended = job.finished_at is not None or pod_name not in job.pods
                pods[pod_name] = _Pod((scaled_job.key, job.name), has_ended)
    return pods


def _match_by_pod_name(
    pool: Reading, pods: dict[str, _Pod]
) -> tuple[dict[JobId, JobInPool], list[_UnmatchedAgent]]:
    """Return the Jobs whose agents are named after their pods, and the agents that are not."""
    jobs_in_pool: dict[JobId, JobInPool] = defaultdict(JobInPool)
    unmatched_agents = []

    for build in pool.running:
        pod = pods.get(build.agent) or pods.get(build.host)
        if pod is None:
            in_pool = JobInPool(builds=(build,), is_certain=False)
            unmatched_agents.append(_UnmatchedAgent(build.agent, build.host, in_pool))
            continue
        in_pool = jobs_in_pool[pod.job_id]
        if pod.has_ended:
            jobs_in_pool[pod.job_id] = replace(in_pool, past_builds=(*in_pool.past_builds, build))
        else:
            jobs_in_pool[pod.job_id] = replace(in_pool, builds=(*in_pool.builds, build))

    # If there are more unmatched agents than Jobs, busy agents count first and disabled agents last.
    busy_agent_names = {build.agent for build in pool.running}
    for agent in sorted(pool.agents, key=lambda agent: not agent.enabled):
        pod = pods.get(agent.name) or pods.get(agent.host)
        if pod is None:
            if agent.name not in busy_agent_names:
                in_pool = JobInPool(agents=(agent,), is_certain=False)
                unmatched_agents.append(_UnmatchedAgent(agent.name, agent.host, in_pool))
        elif not pod.has_ended:
            in_pool = jobs_in_pool[pod.job_id]
            jobs_in_pool[pod.job_id] = replace(in_pool, agents=(*in_pool.agents, agent))
    return dict(jobs_in_pool), unmatched_agents


def _match_by_guess(
    pool: Reading,
    scaled_jobs: Sequence[ScaledJob],
    agents: Sequence[_UnmatchedAgent],
    jobs_with_agent: set[JobId],
) -> dict[JobId, JobInPool]:
    """Count each agent for the oldest Job that the agent fits and that has no agent yet."""
    possible_jobs = _PossibleJobs(pool, scaled_jobs)
    in_several_clusters = {
        scaled_job.key
        for scaled_job in scaled_jobs
        if any(trigger.clusters for trigger in scaled_job.triggers[pool.id])
    }

    guesses: dict[JobId, JobInPool] = {}
    for agent in agents:
        for job_ids in possible_jobs.for_agent(agent):
            while job_ids and (job_ids[0] in jobs_with_agent or job_ids[0] in guesses):
                job_ids.popleft()
            if not job_ids:
                continue
            # The pods of the same ScaledJob in another cluster have the same cut host name. An
            # agent that is named like a pod, but not like any pod here, belongs to that cluster.
            scaled_job_key, _ = job_ids[0]
            if scaled_job_key in in_several_clusters and ANY_POD_NAME.fullmatch(agent.name):
                continue
            guesses[job_ids.popleft()] = agent.in_pool
            break
    return guesses


class _PossibleJobs:
    """The Jobs that an agent could belong to, by their host names and by `agentNamePattern`."""

    def __init__(self, pool: Reading, scaled_jobs: Sequence[ScaledJob]) -> None:
        self._by_host: dict[str, deque[JobId]] = defaultdict(deque)
        self._by_pattern: list[tuple[Callable[[str], bool], deque[JobId]]] = []
        for scaled_job in scaled_jobs:
            # The oldest Job comes first, but a Job that has exited comes after those that run.
            jobs = sorted((job for job in scaled_job.jobs if job.any_started), key=_has_exited)
            for job in jobs:
                for host in job.hosts:
                    self._by_host[host].append((scaled_job.key, job.name))
            for trigger in scaled_job.triggers[pool.id]:
                if trigger.is_our_agent:
                    job_ids = deque((scaled_job.key, job.name) for job in jobs)
                    self._by_pattern.append((trigger.is_our_agent, job_ids))

    def for_agent(self, agent: _UnmatchedAgent) -> list[deque[JobId]]:
        """Return the lists of Jobs to try in turn. The caller removes the Jobs that are taken."""
        job_lists = [
            job_ids
            for fits_pattern, job_ids in self._by_pattern
            if job_ids and fits_pattern(agent.name)
        ]
        job_lists += [
            self._by_host[name] for name in (agent.host, agent.name) if name in self._by_host
        ]
        return job_lists


def _has_exited(job: Job) -> bool:
    return job.exited_at is not None or job.ending
