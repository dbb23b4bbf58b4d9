"""Measures how long each build has waited for an agent, leaving out the time that no Job could save.

A build that waits for one of the organization's parallel jobs, or beside an idle agent that can run
it, would not start sooner with another Job. Its stopwatch is stopped for that time.
"""

from collections.abc import Sequence
from typing import NamedTuple

from matchers import Needs
from scaler.plan.assign.backlogs import Assigned
from scaler.plan.assign.stopwatch import Stopwatch, WaitTimes
from scaler.plan.backlog import Backlog, requirements_of
from scaler.plan.parallel_jobs import are_used_up
from scaler.plan.snapshot import Snapshot


class TimedBuilds(NamedTuple):
    running: list[dict[Needs, list[float]]]
    """For each part and class, the times from which the running stopwatches count."""
    remembered: WaitTimes


def time_builds(
    snapshot: Snapshot, pool: Backlog, parts: Sequence[Assigned], previous: WaitTimes
) -> TimedBuilds:
    """`parts` are the shares of this pool that its ScaledJobs were given."""
    has_idle_agent = {
        requirements
        for part in parts
        for can_run in part.idle_agents.values()
        for requirements, is_able in can_run.items()
        if is_able
    }
    has_no_parallel_job = are_used_up(snapshot, pool)

    running = []
    remembered = {}
    for part in parts:
        own: dict[Needs, list[float]] = {}
        for items in part.given_builds:
            is_beside_idle_agent = requirements_of(items.needs) in has_idle_agent
            for build in items.builds:
                stopwatch = previous.get(build.id) or Stopwatch(build.queued_at)
                needs_parallel_job = has_no_parallel_job and not build.public
                if is_beside_idle_agent or needs_parallel_job or part.is_deferred(build):
                    stopwatch = stopwatch.stopped(pool.at)
                else:
                    stopwatch = stopwatch.running(pool.at)
                    own.setdefault(items.needs, []).append(stopwatch.counts_from)
                if stopwatch != (build.queued_at, None):
                    remembered[build.id] = stopwatch
        running.append(own)
    return TimedBuilds(running, remembered)
