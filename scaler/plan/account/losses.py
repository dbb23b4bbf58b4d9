"""Builds whose agent has died under them. Azure shows one as running for up to ten minutes more."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from scaler.plan.account.incidents import Incident, Reason
from scaler.plan.evidence.job_agents import is_pod_of_job
from scaler.plan.job import PodEnd
from scaler.plan.observe import Observation
from scaler.plan.reading import Reading, RunningBuild, build_label
from scaler.plan.scaled_job import REPORT_SECONDS
from scaler.plan.states import ObservedJob

KEPT_SECONDS = 900


class Ended(NamedTuple):
    end: PodEnd
    builds: tuple[RunningBuild, ...]
    """Those that were last seen on it."""


class Doubt(NamedTuple):
    build: RunningBuild
    pod: str
    since: float
    why: str

    @property
    def incident(self) -> Incident:
        text, label = f"may be lost, as {self.why}", build_label(self.build)
        return Incident(Reason.IN_DOUBT, self.since, self.pod, text, build=label)


class InProgress(NamedTuple):
    """A pool's builds, to look up."""

    at: float
    by_id: Mapping[int, RunningBuild]
    by_agent: Mapping[str, RunningBuild]
    """By the name of the agent, and by that of its host."""
    on_offline: tuple[RunningBuild, ...]


def in_progress(pool: Reading) -> InProgress:
    return InProgress(
        pool.at,
        {build.id: build for build in pool.running},
        {name: build for build in pool.running for name in (build.host, build.agent)},
        tuple(build for build in pool.running if build.agent_offline),
    )


def ended_pods(seen: Observation, before: Mapping[str, Ended], now: float) -> Mapping[str, Ended]:
    """By name, with those whose Job has since been deleted."""
    ended = {pod: each for pod, each in before.items() if now - each.end.at < KEPT_SECONDS}
    gone = dict(seen.previous.jobs)
    for each in seen.jobs + seen.finished:
        last, end = gone.pop(each.job.name, each), each.job.end
        if end and now - end.at < KEPT_SECONDS and (end.pod not in ended or end != last.job.end):
            builds = (b for b in _builds(last) + _builds(each) if b.assigned_at <= end.at + 1)
            ended[end.pod] = Ended(end, tuple(builds))
    for last in gone.values():
        for pod in last.job.pods:
            ended[pod] = Ended(PodEnd(pod, now, "its Job was deleted", killed=True), _builds(last))
    return ended


def lost_builds(
    seen: Observation, ended: Mapping[str, Ended], pools: list[InProgress]
) -> Iterator[tuple[int, Incident]]:
    """With their ids."""
    if not ended:
        return
    # A container that has ended may be a helper, beside an agent that is alive and well.
    alive = {pod for each in seen.jobs for pod in each.job.pods}
    # A Job can be seen to finish before its pod does. The pod's last known exit is then a helper's.
    finished_at = {
        pod: job.finished_at for job in seen.scaled_job.finished for pod in job.ended_pods
    }
    for pod, (end, builds) in ended.items():
        ended_at = max(end.at, finished_at.get(pod) or 0)
        later = [pool for pool in pools if pool.at >= ended_at + REPORT_SECONDS]
        for build in builds:
            if end.killed or (pod not in alive and any(build.id in p.by_id for p in later)):
                yield _lost(build, end.at, pod, f"is lost, as {end.text}")
        for pool in () if pod in alive else later:
            if late := pool.by_agent.get(pod):
                what = "was given to a dead agent" if late.assigned_at > end.at else "is lost"
                yield _lost(late, max(end.at, late.assigned_at), pod, f"{what}, as {end.text}")


def doubts(
    seen: Observation,
    ended: Mapping[str, Ended],
    pools: list[InProgress],
    before: Mapping[int, Doubt],
) -> dict[int, Doubt]:
    """The builds in progress that may yet succeed, as an agent can reconnect or outlive a helper."""
    found = {}
    for pod, (end, builds) in ended.items():
        for build in builds if end.out_of_memory else ():
            if any(build.id in pool.by_id for pool in pools):
                found[build.id] = Doubt(build, pod, end.at, end.text)
    for pool in pools:
        for build in pool.on_offline:
            if build.id in found or build.id in before or _is_own_pod(build, seen, ended):
                first = Doubt(build, build.agent, pool.at, "its agent has gone offline")
                doubt = found.get(build.id) or before.get(build.id) or first
                found[build.id] = doubt._replace(build=build)
    return found


def _is_own_pod(build: RunningBuild, observation: Observation, ended: Mapping[str, Ended]) -> bool:
    """The ScaledJob's name is not enough, as another namespace or cluster may use it too."""
    if build.agent in ended:
        return True
    jobs = observation.jobs + observation.finished
    return any(is_pod_of_job(build.agent, observed.job.name) for observed in jobs)


def ended_offline(
    before: Mapping[int, Doubt], pools: list[InProgress], now: float
) -> Iterator[tuple[int, Incident]]:
    """A build that leaves its pool while its agent is offline has been failed by Azure."""
    for number, doubt in before.items():
        if pools and doubt.build.agent_offline and all(number not in p.by_id for p in pools):
            yield _lost(doubt.build, now, doubt.pod, f"is lost, as {doubt.why}")


def _lost(build: RunningBuild, at: float, pod: str, what: str) -> tuple[int, Incident]:
    return build.id, Incident(Reason.LOST, at, pod, what, build=build_label(build))


def _builds(job: ObservedJob) -> tuple[RunningBuild, ...]:
    return tuple(b for tie in job.in_pools.values() if tie.certain for b in tie.builds)
