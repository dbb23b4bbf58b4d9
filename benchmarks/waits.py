"""Waits and idle time on real arrivals of builds, at real start times."""

import math
import os
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.figures import markdown
from scaler.replay.builds import Build, read_builds
from scaler.replay.page import BLUE, GREY, ORANGE, svg
from scaler.replay.rows import Row, replay_setups
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup

TRACES = Path(os.environ.get("BUILD_TRACES", Path(__file__).parents[2] / "shared/traces"))
ASSUMED, INTERVAL = Assumptions(start_seconds=90, learn_days=14), 10
KIND = ReplayedScaledJob(
    "agents", ({"poolID": "1", "idleTimeoutSeconds": "300"},), maximum=1000, interval=INTERVAL
)
FIXED = {"office": 3, "bursts": 14}
"""The smallest `warmJobs` that waits under 21 s."""
TARGETS = (10, 20, 45)
MOST_IDLE = {"office": 0.45, "bursts": 0.65}
"""Against a fixed count, when asking for 20 s."""


def closed_form(builds: list[Build], warm: int) -> tuple[float, float]:
    """The mean wait and idle hours if a build gets the agent that was ordered `warm` builds before it."""
    since = builds[0].queued + ASSUMED.learn_days * 86_400
    gaps = [
        math.ceil((ordering.queued - 0.5) / INTERVAL) * INTERVAL
        + 0.5
        + ASSUMED.start_seconds
        - build.queued
        for ordering, build in zip(builds, builds[warm:], strict=False)
        if build.queued >= since
    ]
    return sum(max(0, gap) for gap in gaps) / len(gaps), sum(max(0, -gap) for gap in gaps) / 3600


def idle_at(curve: list[tuple[float, float]], wait: float) -> float | None:
    """Between the two points of a curve that are nearest to this wait."""
    for (slow, less), (quick, more) in pairwise(sorted(curve, reverse=True)):
        if quick <= wait <= slow and quick < slow:
            return less + (more - less) * (slow - wait) / (slow - quick)
    return None


def _rows(builds: list[Build], setups: list[Setup], assumed: Assumptions = ASSUMED) -> list[Row]:
    return [result.row for result in replay_setups(builds, setups, assumed, lambda _: None)]


def _ours(**keys: int) -> Setup:
    name = ", ".join(f"`{key}: {value}`" for key, value in keys.items()) or "no warm Jobs"
    return Setup(name, (KIND.with_keys({key: str(value) for key, value in keys.items()}),))


def _built_in(builds: list[Build]) -> dict[str, list[Row]]:
    counts = (0, 2, 4, 8, 12, 13, 14, 15, 16, 20, 24, 27, 30)
    return {
        strategy: _rows(
            builds,
            [
                Setup(
                    f"built-in, `{strategy}`, `minReplicaCount: {n}`",
                    (replace(KIND, minimum=n, strategy=strategy),),
                    "built-in",
                )
                for n in counts
            ],
        )
        for strategy in ("default", "accurate")
    }


async def measure(chart: Path | None) -> str | None:
    if not TRACES.is_dir():
        print("Skipped: BUILD_TRACES names no folder with office.csv and bursts.csv.")
        return None
    figure, table, slowest = Figure(figsize=(9, 3.9), layout="constrained"), [], 0.0
    for axes, (name, count) in zip(figure.subplots(1, 2), FIXED.items(), strict=True):
        builds = read_builds((TRACES / f"{name}.csv").read_bytes())
        fixed, built_in = [closed_form(builds, warm) for warm in range(60)], _built_in(builds)
        setups = [_ours(warmJobs=count), *(_ours(targetWaitSeconds=wait) for wait in TARGETS)]
        ours = []
        for first in range(0, len(setups), os.cpu_count()):
            began = time.perf_counter()
            ours += _rows(builds, setups[first : first + os.cpu_count()])
            slowest = max(slowest, time.perf_counter() - began)
        assert math.isclose(ours[0].mean_wait, fixed[count][0], rel_tol=0.05)
        assert math.isclose(ours[0].idle_hours, fixed[count][1], rel_tol=0.05)
        at_20 = ours[1 + TARGETS.index(20)]
        assert 15 <= at_20.mean_wait <= 25
        assert at_20.idle_hours <= MOST_IDLE[name] * idle_at(fixed, at_20.mean_wait)
        reused = _rows(
            builds, [_ours(), _ours(targetWaitSeconds=20)], replace(ASSUMED, reuse_agents=True)
        )
        every = [row for rows in built_in.values() for row in rows]
        best = min((row for row in every if row.mean_wait <= 25), key=lambda row: row.idle_hours)
        shown = [
            (row.name, row)
            for row in (built_in["default"][0], built_in["accurate"][0], best, *ours)
        ]
        for label, row in [*shown, *((f"reused agents, {row.name}", row) for row in reused)]:
            same_wait = idle_at(fixed, row.mean_wait)
            ratio = f"{row.idle_hours / same_wait:.2f}" if same_wait else "-"
            waits = (f"{row.mean_wait:.1f} s", f"{row.p95_wait:.0f} s")
            table.append([name, label, *waits, f"{row.idle_hours:,.0f}", ratio, f"{row.jobs:,}"])
        for label, points, colour, style in (
            ("built-in, default", _points(built_in["default"]), GREY, "s:"),
            ("built-in, accurate", _points(built_in["accurate"]), GREY, "^--"),
            ("ours, warmJobs", fixed, BLUE, ".-"),
            ("ours, targetWaitSeconds", _points(ours[1:]), ORANGE, "o-"),
            ("ours, reused agents", _points(reused), "#188038", "D"),
        ):
            axes.plot(*zip(*points, strict=True), style, color=colour, label=label, markersize=5)
        axes.set(
            title=f"{name}.csv",
            xlabel="Mean wait, seconds",
            xlim=(0, 100),
            ylim=(0, 2 * ours[0].idle_hours),
        )
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("Idle agent-hours in four weeks")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    if chart:
        chart.write_text(svg(figure))
    heading = [
        "Trace",
        "Setup",
        "Mean wait",
        "95th percentile",
        "Idle hours",
        "Against fixed",
        "Jobs",
    ]
    return f"{markdown(heading, table)}\n\nThe slowest row took {slowest:.0f} s."


def _points(rows: list[Row]) -> list[tuple[float, float]]:
    return [(row.mean_wait, row.idle_hours) for row in rows]
