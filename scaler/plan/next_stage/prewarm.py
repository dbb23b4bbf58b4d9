"""Applies the rule of `prewarmNextStage` during a plan.

The rule only ever adds spares, so the scaling does not depend on it. If it raises an exception, the
group's ScaledJobs go without it for a quarter of an hour, and `explain` says so.
"""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from scaler.plan.assign.assignments import Assignment
from scaler.plan.memory import Memory
from scaler.plan.next_stage.followers import StepRun, with_runs
from scaler.plan.next_stage.runs import Run, Runs, follow_runs
from scaler.plan.next_stage.spares import Situation, decide_spares
from scaler.plan.next_stage.starting import Supply, find_supply
from scaler.plan.next_stage.state import NextStage
from scaler.plan.observe import Observation
from scaler.plan.policy import Policy
from scaler.plan.reading import PoolId, SourceId
from scaler.plan.scaled_job import Key
from scaler.plan.snapshot import Snapshot
from scaler.plan.warm.attribution import is_first_cluster, scaled_jobs_for_builds
from scaler.plan.warm.forecast_state import ForecastState
from scaler.plan.warm.learn import lead_seconds, max_spares

_PAUSE_AFTER_FAILURE_SECONDS = 900


class Prewarmed(NamedTuple):
    next_stages: Mapping[Key, NextStage]
    """What the rule has decided for the ScaledJobs that have `prewarmNextStage` and read a pool."""
    forecasts: Mapping[Key, ForecastState]
    """The forecast states of all ScaledJobs, with what the rule has added to their histories."""
    runs: Mapping[SourceId, Runs]


def prewarm(
    snapshot: Snapshot,
    memory: Memory,
    observations: Sequence[Observation],
    assignments: Mapping[Key, Sequence[Assignment]],
    levels: Mapping[Key, int],
    forecasts: Mapping[Key, ForecastState],
) -> Prewarmed:
    """`levels` has the number of Jobs that each ScaledJob may have without this rule."""
    opted_in = [
        observation
        for observation in observations
        if observation.scaled_job.settings.prewarm_next_stage
    ]
    for observation in opted_in:
        previous = observation.previous.next_stage
        if previous.failed_at and snapshot.now - previous.failed_at < _PAUSE_AFTER_FAILURE_SECONDS:
            return _without_the_rule(opted_in, forecasts, previous)

    try:
        supplies = {}
        for observation in observations:
            key = observation.scaled_job.key
            supplies[key] = find_supply(observation, assignments[key], levels[key])
        return _prewarm(snapshot, memory, observations, opted_in, supplies, forecasts)
    except Exception as error:
        note = f"prewarmNextStage has failed with {_describe(error)}, and is paused for 15 min"
        failure = NextStage(notes=(note,), failed_at=snapshot.now)
        return _without_the_rule(opted_in, forecasts, failure)


def _describe(error: Exception) -> str:
    """Say where the error was raised, for a bug report. Its message could hold users' data."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return f"{type(error).__name__} in {frame.f_code.co_name}, line {line}"


def _without_the_rule(
    opted_in: Sequence[Observation], forecasts: Mapping[Key, ForecastState], failure: NextStage
) -> Prewarmed:
    next_stages = {observation.scaled_job.key: failure for observation in opted_in}
    return Prewarmed(next_stages, forecasts, runs={})


def _prewarm(
    snapshot: Snapshot,
    memory: Memory,
    observations: Sequence[Observation],
    opted_in: Sequence[Observation],
    supplies: Mapping[Key, Supply],
    forecasts: Mapping[Key, ForecastState],
) -> Prewarmed:
    runs: dict[SourceId, Runs] = {}
    changed_runs: dict[SourceId, list[Run]] = {}
    for pool_id in {pool_id for observation in opted_in for pool_id in _pools_of(observation)}:
        pool = snapshot.readings[pool_id]
        find_scaled_jobs = partial(scaled_jobs_for_builds, pool, observations)
        previous_runs = memory.of_pool(pool_id).runs
        runs[pool_id], changed_runs[pool_id] = follow_runs(previous_runs, pool, find_scaled_jobs)

    builds_with_starting_job = {
        build_id for supply in supplies.values() for build_id in supply.builds_with_starting_job
    }
    next_stages = {}
    new_forecasts = dict(forecasts)
    for observation in opted_in:
        scaled_job = observation.scaled_job
        key = scaled_job.key
        pool_ids = _pools_of(observation)
        forecast = forecasts[key]
        if not pool_ids or forecast.history is None:
            continue

        changed = [run for pool_id in pool_ids for run in changed_runs[pool_id]]
        followers = with_runs(forecast.history.followers, _finished_steps(changed, key))

        forecast_spares = forecast.spares.count if forecast.spares else 0
        allowed_spares = max(0, max_spares(scaled_job) - forecast_spares)
        allowed_spares = _within_parallel_jobs(allowed_spares, pool_ids, snapshot.policy)
        situation = Situation(
            now=snapshot.now,
            scaled_job=key,
            followers=followers,
            lead=lead_seconds(forecast.history, scaled_job),
            builds_with_starting_job=builds_with_starting_job,
            max_spares=0 if supplies[key].has_backlog else allowed_spares,
            existing_spares=supplies[key].spares,
            is_first_cluster=partial(is_first_cluster, scaled_job, pool_ids[0], snapshot.policy),
        )
        steps = [
            step
            for pool_id in pool_ids
            for run in runs[pool_id].by_id.values()
            for step in run.steps
            if step.key in followers
        ]
        previous = observation.previous.next_stage
        next_stages[key], foreseen = decide_spares(steps, situation, previous)

        history = forecast.history.with_followers(followers, foreseen, snapshot.now)
        new_forecasts[key] = replace(forecast, history=history)
    return Prewarmed(next_stages, new_forecasts, runs)


def _pools_of(observation: Observation) -> list[PoolId]:
    return [source for source in observation.scaled_job.triggers if isinstance(source, PoolId)]


def _within_parallel_jobs(spares: int, pool_ids: Sequence[PoolId], policy: Policy) -> int:
    """Cap the spares at the number of builds that Azure runs at a time, if that number is known.

    With 4 parallel jobs, only 4 of 12 followers can start at once, so 4 spares are enough.
    """
    organizations = {pool_id.organization for pool_id in pool_ids}
    if any(url not in policy.organizations for url in organizations):
        return spares
    return min(spares, sum(policy.organizations[url].count for url in organizations))


def _finished_steps(runs: Sequence[Run], scaled_job: Key) -> Iterator[tuple[str, StepRun]]:
    """Yield the key of each finished step, with what this ScaledJob should remember of it."""
    for run in runs:
        for step in run.steps:
            if step.end is None:
                continue
            # A step that was never seen with an agent was very short, or was cancelled.
            started_at = step.started_at or step.end.earliest
            step_run = StepRun(
                queued_at=int(step.builds[0].queued_at),
                seconds=max(0, round(step.end.earliest - started_at)),
                followers=len(step.followers_for(scaled_job)),
            )
            yield step.key, step_run
