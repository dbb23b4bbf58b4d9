"""Runs one row of a replay: the recorded builds, on one setup, from the first to the last.

Six weeks have over 300,000 polls, and nearly all of them would find nothing new. So a ScaledJob is
polled at its first poll after each event or after spares for a next stage become due, and otherwise
only once a minute. Other rules that go by the time, such as `idleTimeoutSeconds`, can therefore take
effect up to a minute late.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from matchers import Needs
from scaler.config.trigger import parse_trigger
from scaler.plan.warm.schedule import DAY
from scaler.replay.abilities import Abilities
from scaler.replay.arrivals import Arrivals
from scaler.replay.builds import Build
from scaler.replay.scalers import BuiltInScaler, OurScaler
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup
from scaler.replay.simulated_pool import SimulatedPool

_MINUTE = 60
_POLL_OFFSET_SECONDS = 0.5
"""Recorded times are often whole seconds. A poll at the very moment of a build would be too lucky."""
_SMALLEST_STEP_SECONDS = 0.25


class ScaledJobRun(NamedTuple):
    spec: ReplayedScaledJob
    idle_periods: list[tuple[float, float]]
    created: list[float]
    """The time at which each Job was created."""


class Run(NamedTuple):
    waits: list[float | None]
    """The seconds that each build waited, or None if it never got an agent."""
    ends: list[float]
    """When each build ended. One that never got an agent is taken to start when the replay gives up."""
    ran_on: list[int]
    """For each build, the index of the ScaledJob that ran it, or else of one that should have."""
    scaled_jobs: list[ScaledJobRun]
    notes: tuple[str, ...]


def replay(
    builds: Sequence[Build],
    setup: Setup,
    assumptions: Assumptions,
    progress: Callable[[float], None] = lambda _: None,
) -> Run:
    """Replay the builds, which come oldest first. `progress` gets the finished part, from 0 to 1."""
    triggers = [
        [parse_trigger(metadata, resolved=False) for metadata in scaled_job.triggers]
        for scaled_job in setup.scaled_jobs
    ]
    abilities = Abilities(setup.scaled_jobs)
    kinds = [abilities.of(build.demands) for build in builds]
    scaled_jobs_that_can_run = {kind.needs: kind.can_run for kind in kinds}

    def can_run(index: int, needs: Needs) -> bool:
        return index in scaled_jobs_that_can_run[needs]

    pairs = list(zip(builds, kinds, strict=True))
    arrivals = Arrivals(builds, [kind.needs for kind in kinds])
    pool = SimulatedPool(arrivals, len(triggers), can_run, assumptions)
    scaler: OurScaler | BuiltInScaler
    if setup.trigger == "ours":
        scaler = OurScaler(pool, setup.scaled_jobs, triggers)
    else:
        demands_as_written = {kind.needs: build.demands for build, kind in pairs}
        scaler = BuiltInScaler(pool, setup.scaled_jobs, triggers, demands_as_written)

    intervals = [scaled_job.interval for scaled_job in setup.scaled_jobs]
    first_queued = builds[0].queued
    last_queued = builds[-1].queued
    give_up_at = last_queued + DAY

    # The replay starts early, so that the warm Jobs are online when the first build comes.
    now = first_queued - assumptions.start_seconds - 3 * max(intervals)
    poll_after = [now] * len(intervals)
    progress_shown_at = first_queued

    while now <= last_queued or ((pool.waiting or arrivals.remaining_count) and now <= give_up_at):
        next_polls = []
        for earliest, interval in zip(poll_after, intervals, strict=True):
            wake_at = max(min(earliest, pool.next_event_time()), now + _SMALLEST_STEP_SECONDS)
            next_polls.append(_first_poll_from(wake_at, interval))
        now = min(*next_polls, give_up_at + 1)

        if pool.advance(now):
            # Every ScaledJob must see the event at its next poll.
            poll_after = [now] * len(intervals)

        polled = [index for index, poll_at in enumerate(next_polls) if poll_at == now]
        for index in polled:
            poll_after[index] = now - now % _MINUTE + _MINUTE
        if scaler.poll(polled):
            poll_after = [now] * len(intervals)
        poll_after = [min(earliest, scaler.next_due_at) for earliest in poll_after]

        if progress_shown_at + DAY < now < last_queued:
            progress_shown_at = now
            progress((now - first_queued) / (last_queued - first_queued))

    pool.close()
    waits = [pool.waits.get(position) for position in range(len(builds))]
    ends = [
        pool.ends.get(position, give_up_at + build.seconds) for position, build in enumerate(builds)
    ]
    ran_on = [
        pool.ran_on.get(position, min(kind.matched_by, default=0))
        for position, kind in enumerate(kinds)
    ]
    parts = zip(setup.scaled_jobs, pool.idle_periods, pool.created, strict=True)
    return Run(waits, ends, ran_on, [ScaledJobRun(*part) for part in parts], scaler.notes)


def _first_poll_from(moment: float, interval: int) -> float:
    polls = math.ceil((moment - _POLL_OFFSET_SECONDS) / interval)
    return polls * interval + _POLL_OFFSET_SECONDS
