"""A ScaledJob's totals since this replica began to answer, for a month's report."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from scaler.plan.job import Job
from scaler.plan.observe import Observation
from scaler.plan.reading import RunningBuild
from scaler.plan.states import ObservedJob, State

WAIT_BOUNDS = (5, 10, 20, 30, 45, 60, 90, 120, 180, 300, 600, 1200, 3600)
WARM_SECONDS = 10
"""A build that is assigned this soon, to a Job that was there before it, has found a warm agent."""


_STATES = tuple(State)


class Tally(Struct, frozen=True, gc=False, rename="camel"):
    waits: tuple[int, ...] = (0,) * (len(WAIT_BOUNDS) + 1)
    """The builds in each bucket of `WAIT_BOUNDS`, and those beyond the last."""
    wait_seconds: float = 0
    warm_builds: int = 0
    lost_builds: int = 0
    new_jobs: int = 0
    job_seconds: Mapping[State, float] = {}

    def with_builds(self, builds: Sequence[tuple[RunningBuild, Job]]) -> "Tally":
        buckets, seconds, warm = list(self.waits), self.wait_seconds, self.warm_builds
        for build, job in builds:
            wait = max(0, build.assigned_at - build.queued_at)
            buckets[bisect_left(WAIT_BOUNDS, wait)] += 1
            seconds += wait
            warm += wait <= WARM_SECONDS and job.created_at <= build.queued_at
        return replace(self, waits=tuple(buckets), wait_seconds=seconds, warm_builds=warm)


class JobTime(Struct, frozen=True, gc=False):
    """The seconds that Jobs have spent in each state."""

    at: float
    states: tuple[State, ...] = ()
    """Of the Jobs, at that time."""
    seconds: Mapping[State, float] = {}
    shown: Mapping[State, float] = {}
    """A counter must never fall. After a correction it stands still until `seconds` has caught up."""

    def totals(self, now: float) -> dict[State, float]:
        return {s: max(seconds, self.shown.get(s, 0)) for s, seconds in self._until(now).items()}

    def after(self, seen: Observation, now: float) -> "JobTime":
        """A poll shows a change late, so the time since the change is moved to the new state."""
        seconds = self._until(now)
        for each in seen.jobs:
            last = seen.previous.jobs.get(each.job.name)
            if last and last.state is not each.state and (since := _changed_at(each, last)):
                late = min(max(0, now - since), seen.scaled_job.polling_interval)
                seconds[last.state] -= late
                seconds[each.state] += late
        return JobTime(now, tuple(each.state for each in seen.jobs), seconds, self.totals(now))

    def _until(self, now: float) -> dict[State, float]:
        return {s: self.seconds.get(s, 0) + self.states.count(s) * (now - self.at) for s in _STATES}


def _changed_at(job: ObservedJob, last: ObservedJob) -> float | None:
    """Where Azure says so."""
    in_pools = job.in_pools.values()
    if job.state is State.IDLE and last.state is State.STARTING:
        return max(
            (agent.status_since or 0 for tie in in_pools for agent in tie.agents), default=None
        )
    return min((build.assigned_at for tie in in_pools for build in tie.builds), default=None)
