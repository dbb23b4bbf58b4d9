"""Measures how long each build has waited for an agent, leaving out the time that no Job could save.

A build that waits for one of the organization's parallel jobs, or beside an idle agent that can run
it, would not start sooner with another Job. Its stopwatch is stopped for that time, so that
`overdue.py` does not bring in another ScaledJob for nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from matchers import Needs
from scaler.plan.assign.ability import requirements_with_idle_agent
from scaler.plan.assign.assignments import Assignment
from scaler.plan.assign.stopwatch import Stopwatch, WaitTimes
from scaler.plan.parallel_jobs import parallel_jobs_are_used_up
from scaler.plan.reading import Reading, requirements_of
from scaler.plan.snapshot import Snapshot

WaitStarts: TypeAlias = dict[Needs, Counter[float]]
"""For each kind of one ScaledJob's items, how many have been waiting since each time."""


class TimedBuilds(NamedTuple):
    wait_starts: list[WaitStarts]
    """For each assignment, the builds whose stopwatches are running."""
    stopwatches: WaitTimes
    """The stopwatches to remember for the next plan."""


def time_builds(
    snapshot: Snapshot, pool: Reading, assignments: Sequence[Assignment], previous: WaitTimes
) -> TimedBuilds:
    """Stop or start the stopwatch of every build in the assignments of one pool."""
    with_idle_agent = requirements_with_idle_agent(
        assignment.idle_agents for assignment in assignments
    )
    are_used_up = parallel_jobs_are_used_up(snapshot, pool)

    wait_starts_by_assignment = []
    stopwatches = {}
    for assignment in assignments:
        wait_starts: WaitStarts = defaultdict(Counter)
        for items in assignment.given_builds:
            has_idle_agent = requirements_of(items.needs) in with_idle_agent
            for build in items.builds:
                never_stopped = Stopwatch(build.queued_at)
                stopwatch = previous.get(build.id, never_stopped)
                lacks_parallel_job = are_used_up and not build.public
                if has_idle_agent or lacks_parallel_job or assignment.is_deferred(build):
                    stopwatch = stopwatch.stopped(pool.at)
                else:
                    stopwatch = stopwatch.running(pool.at)
                    wait_starts[items.needs][stopwatch.counts_from] += 1
                if stopwatch != never_stopped:
                    stopwatches[build.id] = stopwatch
        wait_starts_by_assignment.append(wait_starts)
    return TimedBuilds(wait_starts_by_assignment, stopwatches)
