"""This benchmark shows what `prewarmNextStage` saves in waiting, and what it costs in idle time.

It replays a trace of real pipeline runs, the same builds without their runs, and made-up pipelines
with long stages. Each is replayed with and without the key. The benchmark fails if the key misses one
of its goals, or if it changes anything for a file without runs.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.figures import markdown_table
from benchmarks.waits import TRACE_FOLDER
from scaler.replay.builds import Build, days_spanned
from scaler.replay.exports.read import read_build_file
from scaler.replay.rows import Row
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup
from scaler.replay.workers import replay_setups
from tests.support.made_up_runs import made_up_runs

START_SECONDS = 85
INTERVAL_SECONDS = 10
COUNTED_DAYS = 29

MAX_WAIT_ALONE = 40
MAX_IDLE_HOURS_ALONE = 100
MAX_IDLE_RATIO_WITH_TARGET = 0.8
MAX_IDLE_RATIO_TO_FIXED = 0.25
"""The idle hours of made-up pipelines depend on their number, so this goal is a ratio."""

NO_SPARES: dict[str, str] = {}
NEXT_STAGE = {"prewarmNextStage": "true"}
TARGET = {"targetWaitSeconds": "20"}
FIXED_FOR_TRACE = {"warmJobs": "13"}
FIXED_FOR_MADE_UP = {"warmJobs": "4"}
"""Both fixed counts give a mean wait of about 20 s."""

HEADING = ["Builds", "Setup", "Mean wait", "95th percentile", "Run delay", "Idle hours", "Jobs"]


class Case(NamedTuple):
    name: str
    rows: list[Row]
    missed_goals: list[str]


async def measure() -> str:
    cases = []
    if TRACE_FOLDER.is_dir():
        cases += [real_runs(), without_runs()]
    else:
        print("Skipped the traces: set BUILD_TRACES to a folder with runs.csv and bursts.csv.")
    cases.append(made_up_pipelines())

    table = markdown_table(HEADING, [_cells(case, row) for case in cases for row in case.rows])
    missed = [f"{case.name}: {goal}" for case in cases for goal in case.missed_goals]
    assert not missed, "\n".join(["These goals were missed:", *missed, table])
    return table


def real_runs() -> Case:
    all_keys = [TARGET, TARGET | NEXT_STAGE, NO_SPARES, NEXT_STAGE, FIXED_FOR_TRACE]
    target, both, no_spares, alone, fixed = _replay(_read_trace("runs.csv"), all_keys)

    missed = list(_missed_goals_alone(alone, no_spares))
    if alone.idle_hours > MAX_IDLE_HOURS_ALONE:
        missed.append(f"the key alone idles for at most {MAX_IDLE_HOURS_ALONE} hours")
    if not 15 <= both.mean_wait <= 25:
        missed.append("with a target of 20 s, the mean wait is from 15 to 25 s")
    if both.idle_hours > MAX_IDLE_RATIO_WITH_TARGET * target.idle_hours:
        missed.append(f"the key cuts a target's idle time to {MAX_IDLE_RATIO_WITH_TARGET:.0%}")
    return Case("runs.csv", [no_spares, alone, fixed, target, both], missed)


def without_runs() -> Case:
    no_spares, alone = _replay(_read_trace("bursts.csv"), [NO_SPARES, NEXT_STAGE])

    missed = []
    if _figures(alone) != _figures(no_spares):
        missed.append("the key changes nothing for a file without runs")
    return Case("bursts.csv", [no_spares, alone], missed)


def made_up_pipelines() -> Case:
    builds = made_up_runs(days=33, runs_a_day=8)
    all_keys = [NO_SPARES, NEXT_STAGE, FIXED_FOR_MADE_UP]
    no_spares, alone, fixed = _replay(builds, all_keys, kinds=("cpu", "gpu"))

    missed = list(_missed_goals_alone(alone, no_spares))
    if alone.idle_hours > MAX_IDLE_RATIO_TO_FIXED * fixed.idle_hours:
        missed.append(f"the key needs {MAX_IDLE_RATIO_TO_FIXED:.0%} of a fixed count's idle time")
    return Case("made up", [no_spares, alone, fixed], missed)


def _missed_goals_alone(alone: Row, no_spares: Row) -> Iterator[str]:
    if alone.mean_wait > MAX_WAIT_ALONE:
        yield f"the key alone gives a mean wait of at most {MAX_WAIT_ALONE} s"
    if alone.mean_run_delay >= no_spares.mean_run_delay:
        yield "the key alone lowers the run delay"


def _read_trace(file_name: str) -> list[Build]:
    return read_build_file((TRACE_FOLDER / file_name).read_bytes()).builds


def _replay(
    builds: list[Build], all_keys: list[dict[str, str]], kinds: tuple[str, ...] = ("cpu",)
) -> list[Row]:
    """Return a row for each set of keys. There is one ScaledJob for each kind of agent."""
    scaled_jobs = [_scaled_job(kind) for kind in kinds]
    setups = []
    for keys in all_keys:
        name = ", ".join(f"`{key}: {value}`" for key, value in keys.items()) or "no spares"
        setups.append(Setup(name, tuple(scaled_job.with_keys(keys) for scaled_job in scaled_jobs)))

    assumptions = Assumptions(START_SECONDS, learn_days=days_spanned(builds) - COUNTED_DAYS)
    results = replay_setups(builds, setups, assumptions, progress=lambda _fraction: None)
    return [result.row for result in results]


def _scaled_job(kind: str) -> ReplayedScaledJob:
    trigger = {"poolID": "1", "demands": kind, "idleTimeoutSeconds": "300"}
    return ReplayedScaledJob(kind, (trigger,), maximum=1000, interval=INTERVAL_SECONDS)


def _figures(row: Row) -> Row:
    """Return a row without the parts that name its keys."""
    return replace(row, name="", scaled_jobs=())


def _cells(case: Case, row: Row) -> list[str]:
    return [
        case.name,
        row.name,
        f"{row.mean_wait:.1f} s",
        f"{row.p95_wait:.0f} s",
        "-" if row.mean_run_delay is None else f"{row.mean_run_delay:.0f} s",
        f"{row.idle_hours:,.0f}",
        f"{row.jobs:,}",
    ]
