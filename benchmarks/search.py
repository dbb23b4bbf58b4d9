"""This benchmark checks that the search in `replay` finds nearly the best settings, and quickly.

Today's setup is the built-in trigger with `accurate` and two warm Jobs. The benchmark runs the search,
and then replays every setting of a grid. It fails if the grid has a row that is more than 10% better
than the recommended or the cheapest one.
"""

import time

from benchmarks.figures import markdown_table
from benchmarks.waits import TRACE_FOLDER, TRACES, read_trace
from scaler.replay.comparison import compare
from scaler.replay.estimates import WarmSetting
from scaler.replay.rows import Row
from scaler.replay.search import setup_with
from scaler.replay.setups import Assumptions, ReplayedScaledJob
from scaler.replay.workers import worker_processes

ASSUMPTIONS = Assumptions(start_seconds=90, learn_days=7)
TODAY = ReplayedScaledJob(
    "agents",
    ({"poolID": "1"},),
    minimum=2,
    maximum=60,
    interval=10,
    strategy="accurate",
    has_built_in_trigger=True,
)
# Three warm Jobs already cost more than today's setup, and a start takes no more than 95 s.
GRID = [WarmSetting("warmJobs", count) for count in range(4)]
GRID += [WarmSetting("targetWaitSeconds", target) for target in range(5, 95, 5)]
TOLERANCE = 1.1
HEADING = ["Trace", "Row", "Setup", "Mean wait", "Idle hours"]


async def measure() -> str | None:
    if not TRACE_FOLDER.is_dir():
        print("Skipped: set BUILD_TRACES to a folder with office.csv and bursts.csv.")
        return None

    table = []
    durations = []
    misses = []
    for trace in TRACES:
        builds = read_trace(trace)
        with worker_processes(builds, ASSUMPTIONS) as replayer:
            started_at = time.perf_counter()
            found = compare(builds, (TODAY,), ASSUMPTIONS, [], replayer, lambda _: None)
            durations.append(f"{time.perf_counter() - started_at:.0f} s for {trace.name}")
            results = replayer([setup_with([TODAY], [setting]) for setting in GRID], lambda _: None)

        today = found.today
        grid = [today, *(result.row for result in results)]
        affordable = [row for row in grid if row.idle_hours <= today.idle_hours]
        quick_enough = [row for row in grid if row.mean_wait <= today.mean_wait]
        quickest = min(affordable, key=lambda row: row.mean_wait)
        cheapest = min(quick_enough, key=lambda row: row.idle_hours)

        if found.recommended.mean_wait > TOLERANCE * quickest.mean_wait:
            misses.append(f"{trace.name}: recommended")
        if found.cheapest.idle_hours > TOLERANCE * cheapest.idle_hours:
            misses.append(f"{trace.name}: cheapest")
        table += [
            _cells(trace.name, "today", today),
            _cells("", "recommended", found.recommended),
            _cells("", "the grid's shortest wait for today's cost", quickest),
            _cells("", "cheapest", found.cheapest),
            _cells("", "the grid's lowest cost for today's wait", cheapest),
        ]

    text = f"{markdown_table(HEADING, table)}\n\nThe search took {' and '.join(durations)}."
    assert not misses, f"The grid is more than 10% better for {misses}:\n{text}"
    return text


def _cells(trace: str, role: str, row: Row) -> list[str]:
    return [trace, role, row.name, f"{row.mean_wait:.1f} s", f"{row.idle_hours:,.0f}"]
