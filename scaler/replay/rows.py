"""The figures of a replay, and running its rows side by side."""

import math
import multiprocessing
import os
from collections.abc import Callable, MutableSequence, Sequence
from concurrent.futures import ProcessPoolExecutor, wait

from msgspec import Struct

from scaler.plan.warm.schedule import DAY
from scaler.replay.builds import Build
from scaler.replay.engine import Run, replay
from scaler.replay.setups import Assumed, Setup

HOUR = 3600

_done: MutableSequence[float] = []
"""In a worker process: the part of each row that is done, in memory that the parent reads."""


class Row(Struct, frozen=True, rename="camel"):
    name: str
    mean_wait: float
    p95_wait: float
    idle_hours: float | None
    jobs: int | None
    builds: int
    never_ran: int = 0
    """They still waited a day after the last build, and count with their wait until then."""
    notes: tuple[str, ...] = ()


class Result(Struct, frozen=True):
    row: Row
    idle_by_hour: dict[int, float] = {}
    """The mean number of idle agents, by hours since 1970."""


def recorded(builds: Sequence[Build], assumed: Assumed) -> Result | None:
    since = _counted_from(builds, assumed)
    waits = [build.waited for build in builds if build.queued >= since and build.waited is not None]
    return Result(Row("recorded", *_mean_and_p95(waits), None, None, len(waits))) if waits else None


def result_of(name: str, run: Run, builds: Sequence[Build], assumed: Assumed) -> Result:
    since, until = _counted_from(builds, assumed), builds[-1].queued
    counted = [(b, wait) for b, wait in zip(builds, run.waits, strict=True) if b.queued >= since]
    waits = [until + DAY - build.queued if wait is None else wait for build, wait in counted]
    idle: dict[int, float] = {}
    for began, ended in run.idle_spells:
        start, end = max(began, since), min(ended, until)
        for hour in range(int(start // HOUR), math.ceil(end / HOUR)) if start < end else ():
            idle[hour] = (
                idle.get(hour, 0) + (min(end, (hour + 1) * HOUR) - max(start, hour * HOUR)) / HOUR
            )
    jobs = sum(at >= since or not assumed.learn_days for at in run.created)
    never_ran = sum(wait is None for _, wait in counted)
    row = Row(
        name,
        *_mean_and_p95(waits),
        round(sum(idle.values()), 2),
        jobs,
        len(waits),
        never_ran,
        run.notes,
    )
    return Result(row, idle)


def run_all(
    builds: Sequence[Build],
    setups: Sequence[Setup],
    assumed: Assumed,
    progress: Callable[[float], None],
) -> list[Result]:
    """Each in a process of its own, as far as there are cores."""
    context = multiprocessing.get_context("spawn")
    done = context.Array("d", len(setups), lock=False)
    with ProcessPoolExecutor(
        min(len(setups), os.cpu_count() or 1), context, _share, (done,)
    ) as pool:
        runs = [
            pool.submit(_run, number, builds, setup, assumed) for number, setup in enumerate(setups)
        ]
        try:
            while wait(runs, timeout=0.5).not_done:
                progress(sum(done) / len(setups))
        finally:
            pool.shutdown(cancel_futures=True)
    progress(1)
    return [run.result() for run in runs]


def _share(done: MutableSequence[float]) -> None:
    global _done
    _done = done


def _run(number: int, builds: Sequence[Build], setup: Setup, assumed: Assumed) -> Result:
    run = replay(builds, setup, assumed, lambda part: _done.__setitem__(number, part))
    _done[number] = 1
    return result_of(setup.name, run, builds, assumed)


def _counted_from(builds: Sequence[Build], assumed: Assumed) -> float:
    return builds[0].queued + assumed.learn_days * DAY


def _mean_and_p95(waits: Sequence[float]) -> tuple[float, float]:
    return round(sum(waits) / len(waits), 2), round(
        sorted(waits)[math.ceil(len(waits) * 0.95) - 1], 2
    )
