"""Replays several setups side by side, and turns each run into one row of figures.

A replay of a month of builds keeps a core busy for a while, so each setup runs in a worker process.
The workers report their progress through shared memory. A row holds the waits of the builds, the time
that agents spent idle and the number of Jobs.
"""

import math
import multiprocessing
import os
from collections.abc import Callable, MutableSequence, Sequence
from concurrent.futures import ProcessPoolExecutor, wait

from msgspec import Struct

from scaler.plan.warm.schedule import DAY
from scaler.replay.builds import Build
from scaler.replay.engine import Run, replay
from scaler.replay.setups import Assumptions, Setup

HOUR = 3600

_shared_progress: MutableSequence[float] = []
"""The fraction of each setup that is done. Worker processes write it, and their parent reads it."""


class Row(Struct, frozen=True, rename="camel"):
    """The figures of one setup, as `replay --json` prints them. Waits are in seconds."""

    name: str
    mean_wait: float
    p95_wait: float
    idle_hours: float | None
    """The total time for which agents were online without a build. None in the row `recorded`."""
    jobs: int | None
    """How many Jobs were created. None in the row `recorded`."""
    builds: int
    never_ran: int = 0
    """How many builds still waited a day after the last build. Their waits count up to that time."""
    notes: tuple[str, ...] = ()


class Result(Struct, frozen=True):
    row: Row
    idle_by_hour: dict[int, float] = {}
    """The mean number of idle agents in each hour. The hours are counted from 1970."""


def replay_setups(
    builds: Sequence[Build],
    setups: Sequence[Setup],
    assumptions: Assumptions,
    progress: Callable[[float], None],
) -> list[Result]:
    """Replay every setup, on all cores. Call `progress` twice a second with the fraction done."""
    context = multiprocessing.get_context("spawn")
    progress_by_setup = context.Array("d", len(setups), lock=False)
    with ProcessPoolExecutor(
        max_workers=min(len(setups), os.cpu_count() or 1),
        mp_context=context,
        initializer=_set_up_worker,
        initargs=(progress_by_setup,),
    ) as executor:
        futures = [
            executor.submit(_run_in_worker, index, builds, setup, assumptions)
            for index, setup in enumerate(setups)
        ]
        try:
            while wait(futures, timeout=0.5).not_done:
                progress(sum(progress_by_setup) / len(setups))
        finally:
            # After Ctrl-C, the setups that have not begun must not be started.
            executor.shutdown(cancel_futures=True)
    progress(1)
    return [future.result() for future in futures]


def recorded_result(builds: Sequence[Build], assumptions: Assumptions) -> Result | None:
    """Return the row of the waits that the builds really had, or None if the file has none."""
    start = _start_of_figures(builds, assumptions)
    waits = [build.waited for build in builds if build.queued >= start and build.waited is not None]
    if not waits:
        return None
    row = Row("recorded", _mean(waits), _p95(waits), idle_hours=None, jobs=None, builds=len(waits))
    return Result(row)


def result_of(name: str, run: Run, builds: Sequence[Build], assumptions: Assumptions) -> Result:
    """Return the figures of a run, from the end of `--learn-days` until the last build."""
    start = _start_of_figures(builds, assumptions)
    end = builds[-1].queued

    waits = []
    never_ran = 0
    for build, seconds_waited in zip(builds, run.waits, strict=True):
        if build.queued < start:
            continue
        if seconds_waited is None:
            # The replay gives up a day after the last build.
            never_ran += 1
            waits.append(end + DAY - build.queued)
        else:
            waits.append(seconds_waited)

    # Without `--learn-days`, the warm Jobs that were created before the first build count too.
    jobs = len(run.created)
    if assumptions.learn_days:
        jobs = sum(created_at >= start for created_at in run.created)

    idle_by_hour = _idle_agents_by_hour(run.idle_periods, start, end)
    row = Row(
        name=name,
        mean_wait=_mean(waits),
        p95_wait=_p95(waits),
        idle_hours=round(sum(idle_by_hour.values()), 2),
        jobs=jobs,
        builds=len(waits),
        never_ran=never_ran,
        notes=run.notes,
    )
    return Result(row, idle_by_hour)


def _set_up_worker(progress_by_setup: MutableSequence[float]) -> None:
    """Keep the shared memory, which can be passed to a process only when the process starts."""
    global _shared_progress
    _shared_progress = progress_by_setup


def _run_in_worker(
    index: int, builds: Sequence[Build], setup: Setup, assumptions: Assumptions
) -> Result:
    def report_progress(fraction: float) -> None:
        _shared_progress[index] = fraction

    run = replay(builds, setup, assumptions, report_progress)
    report_progress(1)
    return result_of(setup.name, run, builds, assumptions)


def _start_of_figures(builds: Sequence[Build], assumptions: Assumptions) -> float:
    return builds[0].queued + assumptions.learn_days * DAY


def _idle_agents_by_hour(
    idle_periods: Sequence[tuple[float, float]], start: float, end: float
) -> dict[int, float]:
    """Spread the idle time between `start` and `end` over the hours in which it fell.

    An agent that idles from 09:30 to 10:15 adds 0.5 to the hour from 09:00, and 0.25 to the next.
    """
    idle_by_hour: dict[int, float] = {}
    for period_start, period_end in idle_periods:
        idle_from = max(period_start, start)
        idle_until = min(period_end, end)
        if idle_from >= idle_until:
            continue
        for hour in range(int(idle_from // HOUR), math.ceil(idle_until / HOUR)):
            seconds = min(idle_until, (hour + 1) * HOUR) - max(idle_from, hour * HOUR)
            idle_by_hour[hour] = idle_by_hour.get(hour, 0) + seconds / HOUR
    return idle_by_hour


def _mean(waits: Sequence[float]) -> float:
    return round(sum(waits) / len(waits), 2)


def _p95(waits: Sequence[float]) -> float:
    """Return the wait that 95% of the builds do not exceed. Of 200 waits, it is the 190th shortest."""
    rank = math.ceil(len(waits) * 0.95)
    return round(sorted(waits)[rank - 1], 2)
