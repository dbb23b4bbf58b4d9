"""Which Job each agent of a pool belongs to. Azure hands out the builds, so demands say nothing here."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from scaler.plan.job import Job
from scaler.plan.reading import Agent, Reading, RunningBuild
from scaler.plan.scaled_job import Key, ScaledJob

# Kubernetes draws suffixes from these characters alone, which tells a pod from "build-linux-agent".
SUFFIX_LETTER = "[bcdfghjklmnpqrstvwxz2456789]"
ANY_POD = re.compile(rf".+(-{SUFFIX_LETTER}{{5}}){{2}}")
LONGEST_PREFIX = 58

JobId = tuple[Key, str]


class JobInPool(Struct, frozen=True, gc=False):
    """What one pool shows of one Job."""

    agents: tuple[Agent, ...] = ()
    builds: tuple[RunningBuild, ...] = ()
    past_builds: tuple[RunningBuild, ...] = ()
    """Azure still shows these on a pod of the Job that has ended."""
    certain: bool = True
    """False if the agent could as well be that of another pod."""

    @property
    def names(self) -> set[str]:
        return {agent.name for agent in self.agents} | {build.agent for build in self.builds}


@lru_cache(maxsize=4096)
def pods_of(name: str, letter: str = "[a-z0-9]") -> re.Pattern[str]:
    """A Job's name adds a suffix to the ScaledJob's, and a pod's to the Job's; long ones are cut."""
    for _ in ("Job", "pod"):
        name = f"{name}-"[:LONGEST_PREFIX] + "\0" * 5
    return re.compile(re.escape(name).replace("\0", letter))


def is_pod_of_job(pod: str, job: str) -> bool:
    """A pod's name is its Job's name, cut if it is long, and five more characters."""
    return pod[:-5] == f"{job}-"[:LONGEST_PREFIX]


def find_job_agents(pool: Reading, scaled_jobs: Sequence[ScaledJob]) -> dict[JobId, JobInPool]:
    """An agent is certain to be a pod's if it has the pod's name, or its host has."""
    if not pool.running and not pool.agents:
        return {}
    pods = {
        pod: ((scaled_job.key, job.name), job.finished_at is None and pod in job.pods)
        for scaled_job in scaled_jobs
        for job in scaled_job.finished + scaled_job.jobs
        for pod in job.ended_pods + job.pods
    }
    in_pools: dict[JobId, JobInPool] = defaultdict(JobInPool)
    others: list[tuple[str, str, JobInPool]] = []
    for build in pool.running:
        job, is_live = pods.get(build.agent) or pods.get(build.host) or (None, False)
        if job is None:
            others.append((build.agent, build.host, JobInPool(builds=(build,), certain=False)))
        elif is_live:
            in_pools[job] = replace(in_pools[job], builds=(*in_pools[job].builds, build))
        else:
            in_pools[job] = replace(in_pools[job], past_builds=(*in_pools[job].past_builds, build))
    busy = {build.agent for build in pool.running}
    for agent in sorted(pool.agents, key=lambda agent: not agent.enabled):
        job, is_live = pods.get(agent.name) or pods.get(agent.host) or (None, False)
        if job and is_live:
            in_pools[job] = replace(in_pools[job], agents=(*in_pools[job].agents, agent))
        elif job is None and agent.name not in busy:
            others.append((agent.name, agent.host, JobInPool(agents=(agent,), certain=False)))
    taken = {job for job, tie in in_pools.items() if tie.names}
    return (
        {**in_pools, **_by_likeness(pool, scaled_jobs, others, taken)} if others else dict(in_pools)
    )


def _by_likeness(
    pool: Reading,
    scaled_jobs: Sequence[ScaledJob],
    others: Iterable[tuple[str, str, JobInPool]],
    taken: set[JobId],
) -> dict[JobId, JobInPool]:
    """Give each agent that fits several pods to one of them, the oldest that has none.

    Windows cuts a host's name to 15 characters, and `agentNamePattern` fits every pod of its
    ScaledJob. Either way the number of busy Jobs is known, but not which they are.
    """
    by_host: dict[str, deque[JobId]] = defaultdict(deque)
    by_pattern, in_several_clusters = [], set()
    for scaled_job in scaled_jobs:
        jobs = sorted((job for job in scaled_job.jobs if job.any_started), key=_has_exited)
        for job in jobs:
            for host in job.hosts:
                by_host[host].append((scaled_job.key, job.name))
        for rule in scaled_job.triggers[pool.id]:
            if rule.is_our_agent:
                by_pattern.append(
                    (rule.is_our_agent, deque((scaled_job.key, j.name) for j in jobs))
                )
            if rule.clusters:
                in_several_clusters.add(scaled_job.key)
    in_pools: dict[JobId, JobInPool] = {}
    for name, host, tie in others:
        lines = [line for fits, line in by_pattern if line and fits(name)]
        for line in (*lines, by_host.get(host), by_host.get(name)):
            while line and (line[0] in taken or line[0] in in_pools):
                line.popleft()
            # In another cluster, the pods of the same ScaledJob have the same cut name.
            if line and not (line[0][0] in in_several_clusters and ANY_POD.fullmatch(name)):
                in_pools[line.popleft()] = tie
                break
    return in_pools


def _has_exited(job: Job) -> bool:
    return job.exited_at is not None or job.ending
