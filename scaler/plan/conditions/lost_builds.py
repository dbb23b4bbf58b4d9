"""Finds the builds whose agent has died while they ran.

Azure goes on showing such a build as running for up to ten minutes, and then fails it without saying
why. We can tell sooner and name the cause, by comparing the pods that have ended with the builds
that the pool still shows. A build is "lost" when that is certain. It is "in doubt" while it may
still succeed, because an offline agent can reconnect, and an agent can outlive a helper container.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.conditions.condition import Condition, Reason
from scaler.plan.evidence.job_agents import is_pod_of_job
from scaler.plan.job import PodEnd
from scaler.plan.observe import Observation
from scaler.plan.reading import Reading, RunningBuild
from scaler.plan.scaled_job import AZURE_LAG_SECONDS
from scaler.plan.states import ObservedJob

KEPT_SECONDS = 900
"""An ended pod and a lost build are remembered for this long."""


class RunningBuilds(NamedTuple):
    """The running builds of one pool, indexed once for all ScaledJobs that read the pool."""

    read_at: float
    by_id: Mapping[int, RunningBuild]
    by_agent: Mapping[str, RunningBuild]
    """Each build is listed under the name of its agent and under the name of the agent's host."""
    on_offline_agents: tuple[RunningBuild, ...]


def index_running_builds(pool: Reading) -> RunningBuilds:
    return RunningBuilds(
        read_at=pool.at,
        by_id={build.id: build for build in pool.running},
        by_agent={name: build for build in pool.running for name in (build.host, build.agent)},
        on_offline_agents=tuple(build for build in pool.running if build.agent_offline),
    )


class _EndedPod(NamedTuple):
    end: PodEnd
    builds: tuple[RunningBuild, ...]
    """The builds that were last seen running on the pod."""


class _Doubt(NamedTuple):
    build: RunningBuild
    pod: str
    since: float
    cause: str


class LostBuilds(Struct, frozen=True, gc=False):
    """What one ScaledJob remembers from plan to plan. The pod is often gone before Azure reacts."""

    ended_pods: Mapping[str, _EndedPod] = {}
    lost: Mapping[int, Condition] = {}
    doubts: Mapping[int, _Doubt] = {}

    def conditions(self) -> dict[int, Condition]:
        """Return a condition for each build that is lost or in doubt, by the build's id."""
        conditions = {}
        for build_id, doubt in self.doubts.items():
            message = f"may be lost, as {doubt.cause}"
            conditions[build_id] = Condition(
                Reason.BUILD_IN_DOUBT, message, doubt.since, doubt.pod, build=doubt.build
            )
        conditions.update(self.lost)
        return conditions


def follow_lost_builds(
    previous: LostBuilds, observation: Observation, pools: Sequence[RunningBuilds], now: float
) -> LostBuilds:
    """Return `previous`, updated with what one plan has observed."""
    ended_pods = _ended_pods(observation, previous.ended_pods, now)

    lost = dict(previous.lost)
    for build_id, condition in _lost_with_their_pod(observation, ended_pods, pools):
        lost.setdefault(build_id, condition)
    for build_id, condition in _failed_while_offline(previous.doubts, pools, now):
        lost.setdefault(build_id, condition)

    # A lost build is kept for as long as its pool shows it. Otherwise it would be found again.
    lost = {
        build_id: condition
        for build_id, condition in lost.items()
        if now - condition.since < KEPT_SECONDS or _is_running(build_id, pools)
    }
    return LostBuilds(ended_pods, lost, _doubts(observation, ended_pods, pools, previous.doubts))


def _ended_pods(
    observation: Observation, previous: Mapping[str, _EndedPod], now: float
) -> dict[str, _EndedPod]:
    """Return the recently ended pods by name, including those whose Job has been deleted."""
    ended = {name: pod for name, pod in previous.items() if now - pod.end.at < KEPT_SECONDS}

    deleted_jobs = dict(observation.previous.jobs)
    for observed in observation.jobs + observation.finished:
        earlier = deleted_jobs.pop(observed.job.name, observed)
        end = observed.job.end
        if end is None or now - end.at >= KEPT_SECONDS:
            continue
        if end.pod in ended and end == earlier.job.end:
            continue
        # Kubernetes rounds the time of an end down to a whole second.
        builds = _builds_of(earlier) + _builds_of(observed)
        running_at_end = tuple(build for build in builds if build.assigned_at <= end.at + 1)
        ended[end.pod] = _EndedPod(end, running_at_end)

    for deleted in deleted_jobs.values():
        for name in deleted.job.pods:
            end = PodEnd(name, now, "its Job was deleted", killed=True)
            ended[name] = _EndedPod(end, _builds_of(deleted))
    return ended


def _lost_with_their_pod(
    observation: Observation, ended_pods: Mapping[str, _EndedPod], pools: Sequence[RunningBuilds]
) -> Iterator[tuple[int, Condition]]:
    if not ended_pods:
        return
    living_pods = {pod for observed in observation.jobs for pod in observed.job.pods}

    # A Job can be seen to finish before its pod does. The pod's last known exit is then that of a
    # helper container, so the end of the Job is the better time.
    job_finished_at = {
        pod: job.finished_at for job in observation.scaled_job.finished for pod in job.ended_pods
    }

    for pod, (end, builds) in ended_pods.items():
        if pod in living_pods:
            # Only a container has ended. It may be a helper beside an agent that is still working.
            read_since_end = []
        else:
            ended_at = max(end.at, job_finished_at.get(pod) or 0)
            read_since_end = [
                pool for pool in pools if pool.read_at >= ended_at + AZURE_LAG_SECONDS
            ]

        for build in builds:
            if end.killed or _is_running(build.id, read_since_end):
                yield _lost(build, end.at, pod, f"is lost, as {end.text}")

        # We may not have seen the build while the pod was alive.
        for pool in read_since_end:
            if build_on_pod := pool.by_agent.get(pod):
                came_after_end = build_on_pod.assigned_at > end.at
                outcome = "was given to a dead agent" if came_after_end else "is lost"
                since = max(end.at, build_on_pod.assigned_at)
                yield _lost(build_on_pod, since, pod, f"{outcome}, as {end.text}")


def _failed_while_offline(
    doubts: Mapping[int, _Doubt], pools: Sequence[RunningBuilds], now: float
) -> Iterator[tuple[int, Condition]]:
    """A build that leaves its pool while its agent is offline has been failed by Azure."""
    for build_id, doubt in doubts.items():
        if pools and doubt.build.agent_offline and not _is_running(build_id, pools):
            yield _lost(doubt.build, now, doubt.pod, f"is lost, as {doubt.cause}")


def _doubts(
    observation: Observation,
    ended_pods: Mapping[str, _EndedPod],
    pools: Sequence[RunningBuilds],
    previous: Mapping[int, _Doubt],
) -> dict[int, _Doubt]:
    doubts = {}
    for pod, (end, builds) in ended_pods.items():
        for build in builds:
            if end.out_of_memory and _is_running(build.id, pools):
                doubts[build.id] = _Doubt(build, pod, end.at, end.text)

    for pool in pools:
        for build in pool.on_offline_agents:
            # A doubt keeps its first cause and time.
            doubt = doubts.get(build.id) or previous.get(build.id)
            if doubt:
                doubts[build.id] = doubt._replace(build=build)
            elif _runs_on_our_pod(build, observation, ended_pods):
                cause = "its agent has gone offline"
                doubts[build.id] = _Doubt(build, build.agent, pool.read_at, cause)
    return doubts


def _runs_on_our_pod(
    build: RunningBuild, observation: Observation, ended_pods: Mapping[str, _EndedPod]
) -> bool:
    """The ScaledJob's name is not enough, as another namespace or cluster may use it too."""
    if build.agent in ended_pods:
        return True
    jobs = observation.jobs + observation.finished
    return any(is_pod_of_job(build.agent, observed.job.name) for observed in jobs)


def _is_running(build_id: int, pools: Sequence[RunningBuilds]) -> bool:
    return any(build_id in pool.by_id for pool in pools)


def _lost(build: RunningBuild, since: float, pod: str, message: str) -> tuple[int, Condition]:
    return build.id, Condition(Reason.BUILD_LOST, message, since, pod, build=build)


def _builds_of(observed: ObservedJob) -> tuple[RunningBuild, ...]:
    """Return the builds that certainly run on this Job, and not on another with a similar name."""
    return tuple(
        build
        for in_pool in observed.in_pools.values()
        if in_pool.is_certain
        for build in in_pool.builds
    )
