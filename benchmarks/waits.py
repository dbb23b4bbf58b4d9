"""This benchmark shows how much idle time each way of keeping warm Jobs pays for shorter waits.

It replays two traces of real builds with the built-in trigger, with a fixed `warmJobs`, and with
`targetWaitSeconds`. Each row is compared with the fixed `warmJobs` that would give the same wait.
The benchmark fails if the replay disagrees with a formula, or if the forecast misses its goals.
"""

import math
import os
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.figures import markdown_table
from scaler.replay.builds import Build
from scaler.replay.charts import BLUE, GREY, ORANGE, svg
from scaler.replay.exports.read import read_build_file
from scaler.replay.rows import Row
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup
from scaler.replay.workers import replay_setups

TRACE_FOLDER = Path(os.environ.get("BUILD_TRACES", Path(__file__).parents[2] / "shared/traces"))
ASSUMPTIONS = Assumptions(start_seconds=90, learn_days=14)
INTERVAL_SECONDS = 10
POLL_OFFSET_SECONDS = 0.5
"""The replay polls this long after each multiple of the interval."""
SCALED_JOB = ReplayedScaledJob(
    "agents",
    ({"poolID": "1", "idleTimeoutSeconds": "300"},),
    maximum=1000,
    interval=INTERVAL_SECONDS,
)
TARGET_WAITS = (10, 20, 45)
MIN_REPLICA_COUNTS = (0, 2, 4, 8, 12, 13, 14, 15, 16, 20, 24, 27, 30)
GREEN = "#188038"
HEADING = ["Trace", "Setup", "Mean wait", "95th percentile", "Idle hours", "Against fixed", "Jobs"]


class Trace(NamedTuple):
    name: str
    warm_jobs: int
    """The smallest `warmJobs` with which the mean wait is under 21 s."""
    max_idle_ratio: float
    """The goal for `targetWaitSeconds: 20`, as a fraction of the idle time of a fixed `warmJobs`."""


TRACES = (
    Trace("office", warm_jobs=3, max_idle_ratio=0.45),
    Trace("bursts", warm_jobs=14, max_idle_ratio=0.65),
)


class Point(NamedTuple):
    mean_wait: float
    idle_hours: float


class TraceResults(NamedTuple):
    trace: Trace
    formula_curve: list[Point]
    """What the formula gives for `warmJobs` of 0, 1, 2 and so on."""
    built_in_default: list[Row]
    """One row for each of MIN_REPLICA_COUNTS. The same holds for `built_in_accurate`."""
    built_in_accurate: list[Row]
    fixed: Row
    forecasts: list[Row]
    """One row for each of TARGET_WAITS."""
    reused_agents: list[Row]
    slowest_replay_seconds: float
    """The longest time that replaying `fixed` or one of `forecasts` took."""


async def measure(chart_file: Path | None) -> str | None:
    if not TRACE_FOLDER.is_dir():
        print("Skipped waits: set BUILD_TRACES to a folder with office.csv and bursts.csv.")
        return None

    all_results = []
    table_rows = []
    for trace in TRACES:
        results = _replay_trace(trace)
        _check_goals(results)
        all_results.append(results)
        table_rows += _table_rows(results)
    if chart_file:
        chart_file.write_text(svg(_chart(all_results)))

    slowest_seconds = max(results.slowest_replay_seconds for results in all_results)
    return f"{markdown_table(HEADING, table_rows)}\n\nThe slowest row took {slowest_seconds:.0f} s."


def read_trace(trace: Trace) -> list[Build]:
    return read_build_file((TRACE_FOLDER / f"{trace.name}.csv").read_bytes()).builds


def _replay_trace(trace: Trace) -> TraceResults:
    builds = read_trace(trace)
    setups = [_scaler_setup(warmJobs=trace.warm_jobs)]
    setups += [_scaler_setup(targetWaitSeconds=wait) for wait in TARGET_WAITS]
    rows, slowest_seconds = _replay_and_time(builds, setups)

    reuse_setups = [_scaler_setup(), _scaler_setup(targetWaitSeconds=20)]
    return TraceResults(
        trace=trace,
        formula_curve=[_fixed_warm_jobs_formula(builds, warm_jobs) for warm_jobs in range(60)],
        built_in_default=_replay(builds, _built_in_setups("default")),
        built_in_accurate=_replay(builds, _built_in_setups("accurate")),
        fixed=rows[0],
        forecasts=rows[1:],
        reused_agents=_replay(builds, reuse_setups, replace(ASSUMPTIONS, reuse_agents=True)),
        slowest_replay_seconds=slowest_seconds,
    )


def _scaler_setup(**keys: int) -> Setup:
    """Return a setup in which this scaler has these trigger keys."""
    name = ", ".join(f"`{key}: {value}`" for key, value in keys.items())
    metadata = {key: str(value) for key, value in keys.items()}
    return Setup(name or "no warm Jobs", (SCALED_JOB.with_keys(metadata),))


def _built_in_setups(strategy: str) -> list[Setup]:
    setups = []
    for minimum in MIN_REPLICA_COUNTS:
        name = f"built-in, `{strategy}`, `minReplicaCount: {minimum}`"
        scaled_job = replace(SCALED_JOB, minimum=minimum, strategy=strategy)
        setups.append(Setup(name, (scaled_job,), trigger="built-in"))
    return setups


def _replay(
    builds: list[Build], setups: list[Setup], assumptions: Assumptions = ASSUMPTIONS
) -> list[Row]:
    results = replay_setups(builds, setups, assumptions, progress=lambda _fraction: None)
    return [result.row for result in results]


def _replay_and_time(builds: list[Build], setups: list[Setup]) -> tuple[list[Row], float]:
    """Return a row for each setup, and the seconds that the slowest setup took."""
    # A batch has one setup for each core, so the batch takes as long as its slowest setup.
    batch_size = os.cpu_count() or 1
    rows = []
    slowest_seconds = 0.0
    for start in range(0, len(setups), batch_size):
        started_at = time.perf_counter()
        rows += _replay(builds, setups[start : start + batch_size])
        slowest_seconds = max(slowest_seconds, time.perf_counter() - started_at)
    return rows, slowest_seconds


def _fixed_warm_jobs_formula(builds: list[Build], warm_jobs: int) -> Point:
    """Calculate the mean wait and the idle hours of a fixed `warmJobs`, without a replay.

    Every build causes one new Job at the next poll. With 3 warm Jobs, build 10 gets the agent that
    build 7 caused. If that agent is online 20 s after build 10 is queued, the build waits for 20 s.
    If the agent is online 20 s earlier, the agent is idle for 20 s.
    """
    measured_from = builds[0].queued + ASSUMPTIONS.learn_days * 86_400
    waits = []
    idle_times = []
    for earlier_build, build in zip(builds, builds[warm_jobs:], strict=False):
        if build.queued < measured_from:
            continue
        poll_number = math.ceil((earlier_build.queued - POLL_OFFSET_SECONDS) / INTERVAL_SECONDS)
        job_created_at = poll_number * INTERVAL_SECONDS + POLL_OFFSET_SECONDS
        online_at = job_created_at + ASSUMPTIONS.start_seconds
        waits.append(max(0, online_at - build.queued))
        idle_times.append(max(0, build.queued - online_at))
    return Point(mean_wait=sum(waits) / len(waits), idle_hours=sum(idle_times) / 3600)


def _idle_hours_at(curve: list[Point], wait: float) -> float | None:
    """Interpolate the curve's idle hours at this wait. Return None if the curve does not reach it.

    Between 100 hours at 30 s and 200 hours at 20 s, a wait of 25 s gives 150 hours.
    """
    for slower, faster in pairwise(sorted(curve, reverse=True)):
        wait_range = slower.mean_wait - faster.mean_wait
        if wait_range > 0 and faster.mean_wait <= wait <= slower.mean_wait:
            fraction = (slower.mean_wait - wait) / wait_range
            return slower.idle_hours + fraction * (faster.idle_hours - slower.idle_hours)
    return None


def _check_goals(results: TraceResults) -> None:
    # The table compares every row with the formula, so the formula must agree with the replay.
    formula = results.formula_curve[results.trace.warm_jobs]
    assert math.isclose(results.fixed.mean_wait, formula.mean_wait, rel_tol=0.05)
    assert math.isclose(results.fixed.idle_hours, formula.idle_hours, rel_tol=0.05)

    # A target of 20 s must give about that wait, with much less idle time than a fixed `warmJobs`.
    forecast = results.forecasts[TARGET_WAITS.index(20)]
    assert 15 <= forecast.mean_wait <= 25
    fixed_idle_hours = _idle_hours_at(results.formula_curve, forecast.mean_wait)
    assert forecast.idle_hours <= results.trace.max_idle_ratio * fixed_idle_hours


def _table_rows(results: TraceResults) -> list[list[str]]:
    built_in_rows = results.built_in_default + results.built_in_accurate
    fast_built_in_rows = [row for row in built_in_rows if row.mean_wait <= 25]
    cheapest_fast_built_in = min(fast_built_in_rows, key=lambda row: row.idle_hours)
    rows_without_reuse = [
        results.built_in_default[0],
        results.built_in_accurate[0],
        cheapest_fast_built_in,
        results.fixed,
        *results.forecasts,
    ]
    table_rows = [_table_row(results, row.name, row) for row in rows_without_reuse]
    for row in results.reused_agents:
        label = f"reused agents, {row.name}"
        table_rows.append(_table_row(results, label, row))
    return table_rows


def _table_row(results: TraceResults, label: str, row: Row) -> list[str]:
    fixed_idle_hours = _idle_hours_at(results.formula_curve, row.mean_wait)
    ratio_cell = f"{row.idle_hours / fixed_idle_hours:.2f}" if fixed_idle_hours else "-"
    return [
        results.trace.name,
        label,
        f"{row.mean_wait:.1f} s",
        f"{row.p95_wait:.0f} s",
        f"{row.idle_hours:,.0f}",
        ratio_cell,
        f"{row.jobs:,}",
    ]


def _chart(all_results: list[TraceResults]) -> Figure:
    """Return a chart of the idle time against the mean wait, with one panel for each trace."""
    figure = Figure(figsize=(9, 3.9), layout="constrained")
    all_axes = figure.subplots(1, len(all_results))
    for axes, results in zip(all_axes, all_results, strict=True):
        _draw_panel(axes, results)
    all_axes[0].set_ylabel("Idle agent-hours in four weeks")
    handles, labels = all_axes[-1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _draw_panel(axes: Axes, results: TraceResults) -> None:
    curves = (
        ("built-in, default", results.built_in_default, GREY, "s:"),
        ("built-in, accurate", results.built_in_accurate, GREY, "^--"),
        ("ours, warmJobs", results.formula_curve, BLUE, ".-"),
        ("ours, targetWaitSeconds", results.forecasts, ORANGE, "o-"),
        ("ours, reused agents", results.reused_agents, GREEN, "D"),
    )
    for label, points, colour, line_style in curves:
        waits = [point.mean_wait for point in points]
        idle_hours = [point.idle_hours for point in points]
        axes.plot(waits, idle_hours, line_style, color=colour, label=label, markersize=5)
    axes.set(
        title=f"{results.trace.name}.csv",
        xlabel="Mean wait, seconds",
        xlim=(0, 100),
        ylim=(0, 2 * results.fixed.idle_hours),
    )
    axes.spines[["top", "right"]].set_visible(False)
