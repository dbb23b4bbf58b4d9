"""Estimates the wait and the idle time of a warm setting, without replaying it.

A replay takes about half a minute, so the search can afford only a few. These estimates choose which
ones. They start from a formula, and are corrected by every replay that has been made. No estimate is
ever shown to the user.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from scaler.replay.rows import HOUR
from scaler.replay.setups import ReplayedScaledJob
from scaler.text import counted

MOST_WARM_JOBS = 100
_IDLE_TIME_OF_A_FORECAST = 0.5
"""The first guess: a forecast needs half the idle time of a fixed count that gives the same wait."""
_LONGEST_USEFUL_WAIT_WITH_NEXT_STAGE = 0.97
"""Unless `prewarmNextStage` alone cuts the wait to this fraction, it is not tried with a target."""


class WarmSetting(NamedTuple):
    """One way to keep a ScaledJob's agents warm."""

    key: Literal["warmJobs", "targetWaitSeconds"]
    value: int
    next_stage: bool = False
    """Whether `prewarmNextStage` is set too."""

    def __str__(self) -> str:
        if not self.value:
            return "next stage" if self.next_stage else "no warm Jobs"
        if self.key == "targetWaitSeconds":
            name = f"target wait {self.value} s"
        else:
            name = counted(self.value, "warm Job")
        return f"{name} and next stage" if self.next_stage else name


NO_WARM_JOBS = WarmSetting("warmJobs", 0)
NEXT_STAGE_ALONE = WarmSetting("warmJobs", 0, next_stage=True)


class Figures(NamedTuple):
    mean_wait: float
    idle_hours: float


def figures_of_fixed_counts(
    queue_times: Sequence[float],
    scaled_job: ReplayedScaledJob,
    start_seconds: float,
    period: tuple[float, float],
) -> list[Figures]:
    """Return the figures for 0, 1, 2 and more warm Jobs, until builds hardly wait any more.

    Each build causes one new Job. With 3 warm Jobs, a build therefore gets the agent that was started
    for the third build before it. If that agent is online earlier it idles, and otherwise the build
    waits. This is exact for agents that run one build, while `maxReplicaCount` is not reached.
    """
    start, end = period
    interval = scaled_job.interval
    online_times = [math.ceil(time / interval) * interval + start_seconds for time in queue_times]
    counted_builds = sum(time >= start for time in queue_times)
    most = min(MOST_WARM_JOBS, MOST_WARM_JOBS if scaled_job.maximum is None else scaled_job.maximum)

    figures = []
    for warm_jobs in range(most + 1):
        # The first warm Jobs are there from the start, and the last ones stay until the end.
        agents = [start] * warm_jobs + online_times
        wait_seconds = 0.0
        idle_seconds = sum(max(0, end - max(start, at)) for at in agents[len(queue_times) :])
        for queued_at, online_at in zip(queue_times, agents, strict=False):
            if queued_at >= start:
                wait_seconds += max(0, online_at - queued_at)
                idle_seconds += max(0, queued_at - max(start, online_at))
        figures.append(Figures(wait_seconds / max(1, counted_builds), idle_seconds / HOUR))
        if figures[-1].mean_wait < 1:
            break
    return figures


def estimate_settings(
    fixed: Sequence[Figures], replayed: Mapping[WarmSetting, Figures]
) -> dict[WarmSetting, Figures]:
    """Return figures for every setting that is worth a look. A replayed one keeps its real figures."""
    by_formula = {WarmSetting("warmJobs", count): figures for count, figures in enumerate(fixed)}
    for target in range(1, math.floor(fixed[0].mean_wait)):
        idle_hours = _IDLE_TIME_OF_A_FORECAST * _idle_hours_for_wait(fixed, target)
        by_formula[WarmSetting("targetWaitSeconds", target)] = Figures(target, idle_hours)
    if NEXT_STAGE_ALONE in replayed:
        by_formula |= _targets_with_next_stage(fixed, alone=replayed[NEXT_STAGE_ALONE])

    estimates = {}
    for setting, formula in by_formula.items():
        errors = list(_errors_of_formula(setting, by_formula, replayed))
        extra_wait = _interpolate([(value, wait) for value, wait, _ in errors], setting.value, 0)
        idle_factor = _interpolate([(value, idle) for value, _, idle in errors], setting.value, 1)
        estimates[setting] = Figures(
            formula.mean_wait + extra_wait, formula.idle_hours * idle_factor
        )
    return estimates | dict(replayed)


def _targets_with_next_stage(
    fixed: Sequence[Figures], alone: Figures
) -> dict[WarmSetting, Figures]:
    """Return a first guess for each target wait together with `prewarmNextStage`.

    Suppose that the key alone cuts the wait from 90 s to 30 s. The forecast then has to serve only a
    third of the builds. For a target of 20 s, those may wait 60 s, so the guess is the idle time of a
    target of 60 s, plus that of the key.
    """
    cold_wait = fixed[0].mean_wait
    if alone.mean_wait >= _LONGEST_USEFUL_WAIT_WITH_NEXT_STAGE * cold_wait:
        return {}

    guesses = {}
    for target in range(1, math.floor(alone.mean_wait)):
        wait_of_the_rest = target * cold_wait / alone.mean_wait
        forecast_hours = _IDLE_TIME_OF_A_FORECAST * _idle_hours_for_wait(fixed, wait_of_the_rest)
        setting = WarmSetting("targetWaitSeconds", target, next_stage=True)
        guesses[setting] = Figures(target, alone.idle_hours + forecast_hours)
    return guesses


def _errors_of_formula(
    like: WarmSetting,
    by_formula: Mapping[WarmSetting, Figures],
    replayed: Mapping[WarmSetting, Figures],
) -> Iterator[tuple[int, float, float]]:
    """Yield the value, the extra wait and the idle time's factor of each replay with these keys."""
    for setting, real in replayed.items():
        formula = by_formula.get(setting)
        has_same_keys = setting.key == like.key and setting.next_stage == like.next_stage
        if has_same_keys and formula is not None and formula.idle_hours > 0:
            extra_wait = real.mean_wait - formula.mean_wait
            yield setting.value, extra_wait, real.idle_hours / formula.idle_hours


def _idle_hours_for_wait(fixed: Sequence[Figures], wait: float) -> float:
    points = [(figures.mean_wait, figures.idle_hours) for figures in fixed]
    return _interpolate(points, wait, default=0)


def _interpolate(points: Sequence[tuple[float, float]], at: float, default: float) -> float:
    """Return the value on the straight line between the nearest points, or that of the outermost."""
    if not points:
        return default
    ordered = sorted(points)
    if at <= ordered[0][0]:
        return ordered[0][1]
    for (left, left_value), (right, right_value) in pairwise(ordered):
        if at <= right:
            return left_value + (right_value - left_value) * (at - left) / (right - left)
    return ordered[-1][1]
