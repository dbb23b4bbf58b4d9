"""Runs the replays that a report needs, and picks the rows to recommend.

Every row is compared with today's setup. `recommended` is the row with the shortest mean wait that
costs no more than today's. `cheapest` is the cheapest row whose mean wait is no longer than today's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from scaler.plan.warm.schedule import DAY
from scaler.replay.builds import Build, has_runs
from scaler.replay.rows import HOUR, Result, Row, counted_period, recorded_result
from scaler.replay.search import search, setup_with_next_stage, setups_with_shorter_waits
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup
from scaler.replay.workers import Progress, Replayer

BUILT_IN = "built-in"
OURS = "ours"
TUNED_FOR_WAITS = "tuned for waits"
TUNED_FOR_COST = "tuned for cost"
"""The names of the search's rows for several ScaledJobs, whose settings would not fit in a table."""

_FIRST_ROWS_PART = 0.15
"""The part of the progress bar for the rows that come before a search."""


@dataclass(frozen=True)
class Comparison:
    results: Sequence[Result]
    """The rows to show, in order."""
    today: Row
    recommended: Row
    cheapest: Row
    period: tuple[float, float]
    scaled_jobs: Sequence[ReplayedScaledJob]
    """As the manifests have them."""

    @property
    def has_prices(self) -> bool:
        return _have_prices(self.scaled_jobs)

    @property
    def rows(self) -> list[Row]:
        return [result.row for result in self.results]

    @property
    def days(self) -> float:
        start, end = self.period
        return (end - start) / DAY

    def per_30_days(self, amount: float) -> float | None:
        """Scale an amount of the period to 30 days. Less than a day says nothing about a month."""
        return amount * 30 / self.days if self.days >= 1 else None

    def hours_of_waiting_saved(self, row: Row) -> float:
        """Return how much less all builds of the period wait together than with today's setup."""
        return (self.today.mean_wait - row.mean_wait) * row.builds / HOUR


def compare(
    builds: Sequence[Build],
    scaled_jobs: tuple[ReplayedScaledJob, ...],
    assumptions: Assumptions,
    tries: Sequence[Setup],
    replayer: Replayer,
    progress: Progress,
) -> Comparison:
    """Replay the manifests with both triggers, and then the `tries`. Without any, search."""
    with_built_in = tuple(map(_with_built_in_trigger, scaled_jobs))
    setups = [Setup(BUILT_IN, with_built_in, trigger="built-in"), Setup(OURS, scaled_jobs), *tries]
    tries_next_stage = not tries and has_runs(builds)
    if tries_next_stage:
        setups.append(setup_with_next_stage(scaled_jobs))
    part = 1 if tries else _FIRST_ROWS_PART
    results = replayer(setups, lambda fraction: progress(fraction * part))
    is_migrated = not any(scaled_job.has_built_in_trigger for scaled_job in scaled_jobs)
    today = results[1] if is_migrated else results[0]

    def later_progress(fraction: float) -> None:
        progress(part + (1 - part) * fraction)

    searched: list[Result] = []
    if not tries and today.row.idle_hours:
        next_stage_alone = results[-1] if tries_next_stage else None
        searched = search(
            builds, scaled_jobs, assumptions, today, next_stage_alone, replayer, later_progress
        )
    elif not tries:
        quicker = setups_with_shorter_waits(scaled_jobs, assumptions, with_runs=tries_next_stage)
        results += replayer(quicker, later_progress)

    rows = [result.row for result in results + searched]
    acceptable = _acceptable(rows, today.row, has_prices=_have_prices(scaled_jobs))
    recommended = _recommended(acceptable)
    cheapest = _cheapest(acceptable, today.row)

    # The other rows of a search are near misses of these two, and would only crowd the report.
    for found in searched:
        is_recommended = found.row is recommended
        is_cheapest = found.row is cheapest
        if not is_recommended and not is_cheapest:
            continue
        shown = found
        if len(scaled_jobs) > 1:
            shown = _with_short_name(found, TUNED_FOR_WAITS if is_recommended else TUNED_FOR_COST)
        results.append(shown)
        if is_recommended:
            recommended = shown.row
        if is_cheapest:
            cheapest = shown.row

    if recorded := recorded_result(builds, assumptions):
        results.insert(0, recorded)
    period = counted_period(builds, assumptions)
    return Comparison(results, today.row, recommended, cheapest, period, scaled_jobs)


def _have_prices(scaled_jobs: Sequence[ReplayedScaledJob]) -> bool:
    return any(scaled_job.price is not None for scaled_job in scaled_jobs)


def _with_built_in_trigger(scaled_job: ReplayedScaledJob) -> ReplayedScaledJob:
    """The built-in trigger has no key for warm Jobs, so a ScaledObject keeps its minimum."""
    if scaled_job.scaled_object_minimum is None:
        return scaled_job
    return replace(scaled_job, minimum=scaled_job.scaled_object_minimum, strategy="accurate")


def _with_short_name(result: Result, name: str) -> Result:
    """Rename a row, and keep its old name, which lists every ScaledJob's setting, as a note."""
    notes = (result.row.name, *result.row.notes)
    return structs.replace(result, row=structs.replace(result.row, name=name, notes=notes))


def _recommended(rows: Sequence[Row]) -> Row:
    return min(rows, key=lambda row: (row.mean_wait, _cost(row)))


def _cheapest(rows: Sequence[Row], today: Row) -> Row:
    quick_enough = [row for row in rows if row.mean_wait <= today.mean_wait]
    return min(quick_enough, key=lambda row: (_cost(row), row.mean_wait))


def _acceptable(rows: Sequence[Row], today: Row, *, has_prices: bool) -> list[Row]:
    """Return the rows that cost no more than today's, and leave no more builds without an agent.

    Today's row comes first, and so wins a tie.
    """

    def is_affordable(row: Row) -> bool:
        if has_prices:
            return _cost(row) <= _cost(today)
        # Without prices, an idle hour of one ScaledJob cannot be traded for one of another.
        pairs = zip(row.scaled_jobs, today.scaled_jobs, strict=True)
        return all(part.idle_hours <= todays.idle_hours for part, todays in pairs)

    others = [row for row in rows if row.never_ran <= today.never_ran and is_affordable(row)]
    return [today, *others]


def _cost(row: Row) -> float:
    return row.cost or 0
