"""Searches for the warm settings that beat today's setup.

There are two goals: the shortest wait for today's cost, and the lowest cost for today's wait. Each
ScaledJob is held to its own cost and its own wait, so no team pays for another team's gain.

The search goes in rounds. Each round picks the most promising setting of every ScaledJob for each
goal, replays those two setups, and corrects the estimates with the results. It ends when no setting
promises more than a replayed one, or after a few rounds.

No formula tells what `prewarmNextStage` gains, because that depends on the shape of the pipelines. If
the file has runs, the key is therefore replayed alone before the first round.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from scaler.config.keys import canonical_key
from scaler.replay.builds import Build, has_runs
from scaler.replay.estimates import (
    NEXT_STAGE_ALONE,
    NO_WARM_JOBS,
    Figures,
    WarmSetting,
    estimate_settings,
    figures_of_fixed_counts,
)
from scaler.replay.rows import Result, counted_period
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup
from scaler.replay.workers import Progress, Replayer

ROUNDS = 5
IDLE_TIMEOUT_SECONDS = 300
"""Without a timeout, a spare that is no longer needed would stay until a build takes it."""

_WORTHWHILE_GAIN = 0.03
_MARGIN_PER_ROUND = 0.005
"""Later rounds aim a little inside the limit, because a result just outside it is of no use."""
_WARM_KEYS = ("warmJobs", "warmSchedule", "targetWaitSeconds", "maxWarmJobs")

_Goal: TypeAlias = Callable[[Figures], tuple[float, float]]
"""Picks from some figures the one that is limited, and the one that should be as low as possible."""


def _shortest_wait(figures: Figures) -> tuple[float, float]:
    return figures.idle_hours, figures.mean_wait


def _lowest_cost(figures: Figures) -> tuple[float, float]:
    return figures.mean_wait, figures.idle_hours


@dataclass
class _Candidates:
    """What the search knows about one ScaledJob."""

    today: Figures
    fixed: Sequence[Figures]
    replayed: dict[WarmSetting, Figures] = field(default_factory=dict)

    def next_setting(self, goal: _Goal, round_number: int) -> WarmSetting:
        """Return the best replayed setting, unless another promises to be clearly better."""
        limit, _ = goal(self.today)
        best = _best_within(self.replayed, goal, limit)

        # The last round only combines the settings that were best for the single ScaledJobs.
        if round_number == ROUNDS - 1 and best is not None:
            return best

        estimates = estimate_settings(self.fixed, self.replayed)
        promising = _best_within(estimates, goal, limit * (1 - _MARGIN_PER_ROUND * round_number))
        if promising is None:
            return best or NO_WARM_JOBS
        if best is None:
            return promising
        _, promised = goal(estimates[promising])
        _, reached = goal(self.replayed[best])
        return promising if promised < reached * (1 - _WORTHWHILE_GAIN) else best


def _best_within(
    figures: Mapping[WarmSetting, Figures], goal: _Goal, limit: float
) -> WarmSetting | None:
    within = [setting for setting in figures if goal(figures[setting])[0] <= limit]
    return min(within, key=lambda setting: goal(figures[setting])[1], default=None)


def search(
    builds: Sequence[Build],
    scaled_jobs: Sequence[ReplayedScaledJob],
    assumptions: Assumptions,
    today: Result,
    next_stage_alone: Result | None,
    replayer: Replayer,
    progress: Progress,
) -> list[Result]:
    """Return the result of every setup that the search has replayed.

    `next_stage_alone` is the result of `setup_with_next_stage`, or None if the file has no runs.
    """
    period = counted_period(builds, assumptions)
    all_candidates = []
    for index, part in enumerate(today.row.scaled_jobs):
        pairs = zip(builds, today.ran_on, strict=True)
        queue_times = [build.queued for build, ran_on in pairs if ran_on == index]
        fixed = figures_of_fixed_counts(
            queue_times, scaled_jobs[index], assumptions.start_seconds, period
        )
        all_candidates.append(_Candidates(Figures(part.mean_wait, part.idle_hours), fixed))

    results = []
    tried: set[tuple[WarmSetting, ...]] = set()

    def learn_from(choice: tuple[WarmSetting, ...], result: Result) -> None:
        tried.add(choice)
        parts = result.row.scaled_jobs
        for candidates, setting, part in zip(all_candidates, choice, parts, strict=True):
            candidates.replayed[setting] = Figures(part.mean_wait, part.idle_hours)

    if next_stage_alone is not None:
        learn_from((NEXT_STAGE_ALONE,) * len(scaled_jobs), next_stage_alone)

    for round_number in range(ROUNDS):
        choices = [
            tuple(candidates.next_setting(goal, round_number) for candidates in all_candidates)
            for goal in (_shortest_wait, _lowest_cost)
        ]
        new_choices = [choice for choice in dict.fromkeys(choices) if choice not in tried]
        if not new_choices:
            break

        setups = [
            setup_with(scaled_jobs, choice, with_runs=has_runs(builds)) for choice in new_choices
        ]
        replayed = replayer(setups, partial(_progress_in_round, progress, round_number))
        for choice, result in zip(new_choices, replayed, strict=True):
            results.append(result)
            learn_from(choice, result)
    progress(1)
    return results


def _progress_in_round(progress: Progress, round_number: int, fraction: float) -> None:
    progress((round_number + fraction) / ROUNDS)


def setup_with_next_stage(scaled_jobs: Sequence[ReplayedScaledJob]) -> Setup:
    """Return the setup in which `prewarmNextStage` is every ScaledJob's only warm setting."""
    return setup_with(scaled_jobs, [NEXT_STAGE_ALONE] * len(scaled_jobs), with_runs=True)


def setups_with_shorter_waits(
    scaled_jobs: Sequence[ReplayedScaledJob], assumptions: Assumptions, *, with_runs: bool
) -> list[Setup]:
    """Return setups that show what shorter waits would cost, where there is no cost to save.

    The target waits are a half and a sixth of the start time: 30 s and 10 s for a start of 60 s.
    If the file has runs, the shorter target is also tried with `prewarmNextStage`.
    """
    targets = {max(1, round(assumptions.start_seconds / divisor)) for divisor in (2, 6)}
    settings = [WarmSetting("warmJobs", 1)]
    settings += [WarmSetting("targetWaitSeconds", target) for target in sorted(targets)]
    if with_runs:
        settings.append(WarmSetting("targetWaitSeconds", min(targets), next_stage=True))
    return [
        setup_with(scaled_jobs, [setting] * len(scaled_jobs), with_runs=with_runs)
        for setting in settings
    ]


def setup_with(
    scaled_jobs: Sequence[ReplayedScaledJob],
    settings: Sequence[WarmSetting],
    *,
    with_runs: bool = False,
) -> Setup:
    """Return the setup in which each ScaledJob has this warm setting, and no other.

    A file without runs cannot show what `prewarmNextStage` is worth, so a trigger then keeps that key.
    """
    replaced_keys = (*_WARM_KEYS, "prewarmNextStage") if with_runs else _WARM_KEYS
    pairs = list(zip(scaled_jobs, settings, strict=True))
    if len(set(settings)) == 1:
        name = str(settings[0])
    else:
        name = "; ".join(f"{scaled_job.name}: {setting}" for scaled_job, setting in pairs)
    changed = [
        scaled_job.with_keys(_keys_for(scaled_job, setting, replaced_keys))
        for scaled_job, setting in pairs
    ]
    return Setup(name, tuple(changed))


def _keys_for(
    scaled_job: ReplayedScaledJob, setting: WarmSetting, replaced_keys: Sequence[str]
) -> dict[str, str]:
    """Return the keys to change. An empty value removes a key."""
    present = {canonical_key(key) for metadata in scaled_job.triggers for key in metadata}
    keys = {key: "" for key in replaced_keys if key in present}
    if "warmStrategy" in present:
        # A pasted value replaces the `absorb` of `migrate`, while a comment could be overlooked.
        keys["warmStrategy"] = "buffer"
    if scaled_job.minimum:
        keys["minReplicaCount"] = "0"
    if setting.value:
        keys[setting.key] = str(setting.value)
    if setting.next_stage:
        keys["prewarmNextStage"] = "true"
    may_leave_spares = setting.key == "targetWaitSeconds" or setting.next_stage
    if may_leave_spares and "idleTimeoutSeconds" not in present:
        keys["idleTimeoutSeconds"] = str(IDLE_TIMEOUT_SECONDS)
    return keys
