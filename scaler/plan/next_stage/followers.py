"""Remembers how long each step of a pipeline took, and how many builds followed it.

A step is a job of a pipeline, or a stage of parallel jobs. Each ScaledJob has its own record, which
counts only the followers that this ScaledJob would get. So the record of a GPU ScaledJob may
say that the job "compile", which runs on other agents, takes ten minutes and has four followers.
"""

import heapq
from collections.abc import Iterable, Mapping
from functools import lru_cache
from statistics import median_low
from typing import NamedTuple, TypeAlias

RUNS_KEPT = 20
RUNS_NEEDED = 3
MAX_STEPS = 1000
"""The most steps in one ScaledJob's record. Beyond that, the least recently run are dropped."""


class StepRun(NamedTuple):
    """One run of a step. These sort oldest first."""

    queued_at: int
    seconds: int
    followers: int


RunsByStep: TypeAlias = Mapping[str, tuple[StepRun, ...]]
"""The latest runs of each step, by the step's key. A step that had no follower in them is left out."""


class Usual(NamedTuple):
    """What a step usually does."""

    followers: int
    seconds: int
    """The duration of a fast run: the lower quartile of the runs that had followers."""
    longest_seconds: int


@lru_cache(maxsize=4096)
def usual(runs: tuple[StepRun, ...]) -> Usual | None:
    """Return what the step usually does, if it has run three times and most runs had followers."""
    if len(runs) < RUNS_NEEDED:
        return None
    followers = median_low(run.followers for run in runs)
    if followers < 1:
        return None

    # A run without followers has probably failed, hung or been cancelled, so its duration misleads.
    durations = sorted(run.seconds for run in runs if run.followers)
    return Usual(followers, seconds=durations[len(durations) // 4], longest_seconds=durations[-1])


def with_runs(known: RunsByStep, new_runs: Iterable[tuple[str, StepRun]]) -> RunsByStep:
    """Return the record with these runs, each of which comes with the key of its step.

    A run replaces an earlier entry with the same queue time. So a run can be recorded as soon as it
    ends, and again when its followers appear, and it is never counted twice after a restart.
    """
    changed: dict[str, tuple[StepRun, ...]] = {}
    for key, new_run in new_runs:
        runs = changed.get(key, known.get(key, ()))
        if new_run in runs or (not runs and new_run.followers == 0):
            continue
        other_runs = [run for run in runs if run.queued_at != new_run.queued_at]
        changed[key] = tuple(sorted([*other_runs, new_run])[-RUNS_KEPT:])
    if not changed:
        return known

    record = {**known, **changed}
    for key, runs in changed.items():
        if not any(run.followers for run in runs):
            del record[key]
    return latest_steps(record, MAX_STEPS)


def merged(older: RunsByStep, newer: RunsByStep) -> RunsByStep:
    """Return the runs of both records. Where both have the same run, the newer record counts."""
    runs = [(key, run) for key, runs_of_step in newer.items() for run in runs_of_step]
    # A step is taken in only with a run that had followers, so those runs go first.
    return with_runs(older, sorted(runs, key=lambda pair: pair[1].followers == 0))


def latest_steps(record: RunsByStep, count: int) -> RunsByStep:
    """Return the record with only the `count` steps that ran last."""
    if len(record) <= count:
        return record
    keys = heapq.nlargest(count, record, key=lambda key: record[key][-1].queued_at)
    return {key: record[key] for key in keys}
