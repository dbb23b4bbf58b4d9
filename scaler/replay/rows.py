"""Turns the run of one setup into a row of figures.

A row holds the waits of the builds, the time that agents spent idle, and what that time costs. It has
the same figures for each ScaledJob, because an idle GPU hour and an idle CPU hour are not alike. Busy
time is left out of the cost, because the builds run equally long in every row.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from scaler.plan.warm.schedule import DAY
from scaler.replay.builds import Build
from scaler.replay.engine import Run, ScaledJobRun
from scaler.replay.setups import Assumptions
from scaler.replay.stages import recorded_end, run_delays

HOUR = 3600


class ScaledJobRow(Struct, frozen=True, rename="camel"):
    """The figures of one ScaledJob. Its builds are those that its agents ran in this row."""

    name: str
    mean_wait: float
    p95_wait: float
    idle_hours: float
    cost: float
    """The idle hours times the price of an hour. Without prices, the idle hours themselves."""
    jobs: int
    builds: int
    keys: dict[str, str] = {}
    """The keys that differ from the manifest. An empty value means that the key is removed."""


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
    cost: float | None = None
    scaled_jobs: tuple[ScaledJobRow, ...] = ()
    mean_run_delay: float | None = None
    """The mean time that waiting for agents adds to a pipeline run. None if the file has no runs."""


class Result(Struct, frozen=True):
    row: Row
    idle_by_hour: tuple[dict[int, float], ...] = ()
    """For each ScaledJob, the mean number of idle agents in each hour since 1970."""
    ran_on: list[int] = []
    """For each build, the index of its ScaledJob."""


def counted_period(builds: Sequence[Build], assumptions: Assumptions) -> tuple[float, float]:
    """Return the time that the figures cover: from the end of `--learn-days` to the last build.

    The recorded queue times decide which builds count, even if a replay queues a build at another
    time. So every row counts the same builds, and the same period.
    """
    return builds[0].queued + assumptions.learn_days * DAY, builds[-1].queued


def recorded_result(builds: Sequence[Build], assumptions: Assumptions) -> Result | None:
    """Return the row of the waits that the builds really had, or None if the file has none."""
    start, _ = counted_period(builds, assumptions)
    waits = [build.waited for build in builds if build.queued >= start and build.waited is not None]
    if not waits:
        return None
    row = Row(
        name="recorded",
        mean_wait=_mean(waits),
        p95_wait=_p95(waits),
        idle_hours=None,
        jobs=None,
        builds=len(waits),
        mean_run_delay=_mean_run_delay(builds, [recorded_end(build) for build in builds], start),
    )
    return Result(row)


def result_of(name: str, run: Run, builds: Sequence[Build], assumptions: Assumptions) -> Result:
    start, end = counted_period(builds, assumptions)

    waits_by_scaled_job: list[list[float]] = [[] for _ in run.scaled_jobs]
    never_ran = 0
    for build, seconds_waited, index in zip(builds, run.waits, run.ran_on, strict=True):
        if build.queued < start:
            continue
        if seconds_waited is None:
            # The replay gives up a day after the last build.
            never_ran += 1
            waits_by_scaled_job[index].append(end + DAY - build.queued)
        else:
            waits_by_scaled_job[index].append(seconds_waited)

    # Without `--learn-days`, the warm Jobs that were created before the first build count too.
    jobs_from = start if assumptions.learn_days else -math.inf
    idle_by_hour = [_idle_agents_by_hour(part.idle_periods, start, end) for part in run.scaled_jobs]
    parts = [
        _scaled_job_row(part, waits, sum(idle.values()), jobs_from)
        for part, waits, idle in zip(
            run.scaled_jobs, waits_by_scaled_job, idle_by_hour, strict=True
        )
    ]

    all_waits = [wait for waits in waits_by_scaled_job for wait in waits]
    row = Row(
        name=name,
        mean_wait=_mean(all_waits),
        p95_wait=_p95(all_waits),
        idle_hours=round(sum(part.idle_hours for part in parts), 2),
        jobs=sum(part.jobs for part in parts),
        builds=len(all_waits),
        never_ran=never_ran,
        notes=run.notes,
        cost=round(sum(part.cost for part in parts), 2),
        scaled_jobs=tuple(parts),
        mean_run_delay=_mean_run_delay(builds, run.ends, start),
    )
    return Result(row, tuple(idle_by_hour), run.ran_on)


def _scaled_job_row(
    run: ScaledJobRun, waits: Sequence[float], idle_hours: float, jobs_from: float
) -> ScaledJobRow:
    price = 1 if run.spec.price is None else run.spec.price
    return ScaledJobRow(
        name=run.spec.name,
        mean_wait=_mean(waits),
        p95_wait=_p95(waits),
        idle_hours=round(idle_hours, 2),
        cost=round(idle_hours * price, 2),
        jobs=sum(created_at >= jobs_from for created_at in run.created),
        builds=len(waits),
        keys=dict(run.spec.changed_keys),
    )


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


def _mean_run_delay(builds: Sequence[Build], ends: Sequence[float], start: float) -> float | None:
    delays = run_delays(builds, ends, counted_from=start)
    return _mean(delays) if delays else None


def _mean(waits: Sequence[float]) -> float:
    return round(sum(waits) / len(waits), 2) if waits else 0


def _p95(waits: Sequence[float]) -> float:
    """Return the wait that 95% of the builds do not exceed. Of 200 waits, it is the 190th shortest."""
    if not waits:
        return 0
    rank = math.ceil(len(waits) * 0.95)
    return round(sorted(waits)[rank - 1], 2)
