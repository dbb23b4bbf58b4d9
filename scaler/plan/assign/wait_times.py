"""Measures how long each build has waited for an agent, leaving out the time that no Job could save.

A build that waits for one of the organization's parallel jobs, or beside an idle agent that can run
it, would not start sooner with another Job. Its stopwatch is stopped for that time.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from matchers import Needs
from scaler.plan.assign.ability import classes_with_idle_agent
from scaler.plan.assign.assignments import Assignment
from scaler.plan.assign.stopwatch import Stopwatch, WaitTimes
from scaler.plan.parallel_jobs import are_used_up
from scaler.plan.reading import Reading, requirements_of
from scaler.plan.snapshot import Snapshot

WaitStarts: TypeAlias = dict[Needs, Counter[float]]
"""For each class of one ScaledJob's items, how many have been waiting since each time."""


class TimedBuilds(NamedTuple):
    running: list[WaitStarts]
    """For each part, the builds whose stopwatches are running."""
    remembered: WaitTimes


def time_builds(
    snapshot: Snapshot, pool: Reading, parts: Sequence[Assignment], previous: WaitTimes
) -> TimedBuilds:
    """`parts` are the shares of this pool that its ScaledJobs were given."""
    has_idle_agent = classes_with_idle_agent(part.idle_agents for part in parts)
    has_no_parallel_job = are_used_up(snapshot, pool)

    running = []
    remembered = {}
    for part in parts:
        own: WaitStarts = defaultdict(Counter)
        for items in part.given_builds:
            is_beside_idle_agent = requirements_of(items.needs) in has_idle_agent
            for build in items.builds:
                stopwatch = previous.get(build.id) or Stopwatch(build.queued_at)
                needs_parallel_job = has_no_parallel_job and not build.public
                if is_beside_idle_agent or needs_parallel_job or part.is_deferred(build):
                    stopwatch = stopwatch.stopped(pool.at)
                else:
                    stopwatch = stopwatch.running(pool.at)
                    own[items.needs][stopwatch.counts_from] += 1
                if stopwatch != (build.queued_at, None):
                    remembered[build.id] = stopwatch
        running.append(own)
    return TimedBuilds(running, remembered)
