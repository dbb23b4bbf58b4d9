"""Writes the report of `replay`, for a reader who decides on costs and does not know the settings.

A replay runs the same builds under several setups, and each setup is one row of the report. The report
says what the recommended row gains, shows all rows, lists what was assumed, and ends with the trigger
keys to paste. The terminal output and the HTML page both take their text from here.
"""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from scaler.plan.next_stage.steps import FOLLOWER_SECONDS
from scaler.replay.builds import Build, days_spanned, has_runs
from scaler.replay.comparison import BUILT_IN, Comparison
from scaler.replay.rows import Row, ScaledJobRow
from scaler.replay.setups import SPEC_FIELDS, Assumptions, ReplayedScaledJob
from scaler.replay.stages import builds_by_run, find_followers
from scaler.table import table
from scaler.text import counted, printable

HEADING = ("", "Mean wait", "95th percentile", "Idle agent-hours", "Jobs")
LEGEND = (
    'The row "built-in" is the trigger that comes with KEDA, and "ours" is keda-azure-scaler with '
    "the same settings. "
    "Each further row is keda-azure-scaler with the change that it names."
)
RUN_DELAY_HEADING = "Run delay"
RUN_DELAY_MEANING = "The mean time that waiting for agents adds to a whole run of a pipeline."


class Table(NamedTuple):
    title: str
    lines: list[tuple[str, ...]]
    """The heading, and then the cells of each row."""


def text_report(comparison: Comparison, assumed: Sequence[str]) -> Iterator[str]:
    """Yield the lines of the whole report, for a terminal."""
    yield period(comparison)
    yield ""
    yield from map(printable, summary(comparison))
    for title, cells_by_line in tables(comparison):
        yield ""
        if title:
            yield printable(title)
        yield from table(cells_by_line)
    yield ""
    yield LEGEND
    if comparison.today.mean_run_delay is not None:
        yield f"{RUN_DELAY_HEADING}: {RUN_DELAY_MEANING}"
    yield from map(printable, notes(comparison.rows))

    yield ""
    yield "Assumed:"
    for sentence in assumed:
        yield f"  {printable(sentence)}"

    for heading, yaml_lines in keys_to_paste(comparison):
        yield ""
        yield printable(heading)
        for line in yaml_lines:
            yield f"  {printable(line)}"


def period(comparison: Comparison) -> str:
    first, last = (datetime.fromtimestamp(time, UTC) for time in comparison.period)
    builds = _builds_text(comparison.today.builds)
    return f"From {first:%d %b %Y} to {last:%d %b %Y}: {builds} in {_length(comparison.days)}."


def _builds_text(count: int) -> str:
    return "1 build" if count == 1 else f"{count:,} builds"


def _length(days: float) -> str:
    return f"{days:.1f} days" if days >= 1 else f"{days * 24:.1f} hours"


def summary(comparison: Comparison) -> Iterator[str]:
    """Yield a sentence each on today's setup, on the recommended row and on the cheapest."""
    today = comparison.today
    yield f"Today ({today.name}): {_wait_and_cost(comparison, today)}."

    recommended = comparison.recommended
    if recommended is not today:
        saved = comparison.hours_of_waiting_saved(recommended)
        yield (
            f"Recommended ({recommended.name}): {_wait_and_cost(comparison, recommended)}. "
            f"That saves {amount_text(saved)} hours of waiting in this period."
        )
    if comparison.cheapest not in (today, recommended):
        cheapest = comparison.cheapest
        yield f"Cheapest ({cheapest.name}): {_wait_and_cost(comparison, cheapest)}."

    if not today.idle_hours:
        yield "No agent idles today, so there is no cost to save."
        for row in _quicker_than_recommended(comparison):
            yield f"A shorter wait ({row.name}): {_wait_and_cost(comparison, row)}."
    elif recommended is today:
        yield "No row waits less than today's setup without costing more."


def _quicker_than_recommended(comparison: Comparison) -> list[Row]:
    """Return the rows of this scaler that wait less than the recommended one, the slowest first."""
    replayed = [row for row in comparison.rows if row.scaled_jobs and row.name != BUILT_IN]
    quicker = [row for row in replayed if row.mean_wait < comparison.recommended.mean_wait]
    return sorted(quicker, key=lambda row: row.mean_wait, reverse=True)


def _wait_and_cost(comparison: Comparison, row: Row) -> str:
    return f"a build waits {row.mean_wait:,.0f} s on average, and {_cost_in_words(comparison, row)}"


def _cost_in_words(comparison: Comparison, row: Row) -> str:
    if not row.idle_hours:
        return "no agent idles"
    is_monthly = comparison.per_30_days(1) is not None
    when = "per 30 days" if is_monthly else "in this period"

    amount = partial(_cost_text, comparison)

    if comparison.has_prices:
        return f"idle agents cost {amount(row.cost or 0)} {when}"
    if len(row.scaled_jobs) == 1:
        return f"agents idle for {amount(row.idle_hours)} hours {when}"
    hours = ", ".join(f"{part.name} {amount(part.idle_hours)}" for part in row.scaled_jobs)
    return f"the idle hours {when} are: {hours}"


def _cost_text(comparison: Comparison, cost: float) -> str:
    """Return the cost per 30 days, or the cost of the period if that is too short to scale up."""
    monthly = comparison.per_30_days(cost)
    return amount_text(cost if monthly is None else monthly)


def amount_text(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 else f"{value:,.1f}"


def label(comparison: Comparison, row: Row) -> str:
    """Return a row's name, with the roles that it has. Every table and chart shows this name."""
    roles = []
    if row is comparison.today:
        roles.append("today")
    if row is comparison.recommended:
        roles.append("recommended")
    if row is comparison.cheapest:
        roles.append("cheapest")
    return f"{row.name} ({', '.join(roles)})" if roles else row.name


def tables(comparison: Comparison) -> Iterator[Table]:
    """Yield one table for all builds and, if there are several ScaledJobs, one for each of them."""
    scaled_jobs = comparison.today.scaled_jobs
    whole = [(label(comparison, row), row) for row in comparison.rows]
    if len(scaled_jobs) == 1:
        yield Table("", _table_lines(comparison, whole, with_idle_hours=True))
        return

    # The idle hours of different ScaledJobs are never added up. Only money can be.
    yield Table("All builds", _table_lines(comparison, whole, with_idle_hours=False))
    for index, scaled_job in enumerate(scaled_jobs):
        parts = [(name, row.scaled_jobs[index]) for name, row in whole if row.scaled_jobs]
        yield Table(scaled_job.name, _table_lines(comparison, parts, with_idle_hours=True))


def _table_lines(
    comparison: Comparison,
    rows: Sequence[tuple[str, Row | ScaledJobRow]],
    *,
    with_idle_hours: bool,
) -> list[tuple[str, ...]]:
    is_monthly = comparison.per_30_days(1) is not None
    heading = ["", "Mean wait", "95th percentile"]
    # A run may use several ScaledJobs, so only a whole row has a run delay.
    run_delays = [row.mean_run_delay if isinstance(row, Row) else None for _, row in rows]
    with_run_delay = any(delay is not None for delay in run_delays)
    if with_run_delay:
        heading.append(RUN_DELAY_HEADING)
    if with_idle_hours:
        heading.append("Idle agent-hours")

    # Without prices, a row's cost is its idle hours.
    cost_heading = None
    if comparison.has_prices:
        cost_heading = "Cost per 30 days" if is_monthly else "Cost"
    elif with_idle_hours and is_monthly:
        cost_heading = "Idle hours per 30 days"
    if cost_heading:
        heading.append(cost_heading)

    lines = [(*heading, "Jobs")]
    for (name, row), run_delay in zip(rows, run_delays, strict=True):
        _, mean_wait, p95_wait, idle_hours, jobs = cells(row)
        line = [name, mean_wait, p95_wait]
        if with_run_delay:
            line.append("-" if run_delay is None else f"{run_delay:,.0f} s")
        if with_idle_hours:
            line.append(idle_hours)
        if cost_heading:
            line.append("-" if row.cost is None else _cost_text(comparison, row.cost))
        lines.append((*line, jobs))
    return lines


def lines(rows: Sequence[Row]) -> list[str]:
    """Return a plain table of some rows and their notes, without any comparison."""
    table_lines = table([HEADING, *(cells(row) for row in rows)])
    return [*table_lines, *map(printable, notes(rows))]


def cells(row: Row | ScaledJobRow) -> tuple[str, ...]:
    """Return the text of a row, in the order of `HEADING`."""
    idle_hours = "-" if row.idle_hours is None else f"{row.idle_hours:,.1f}"
    jobs = "-" if row.jobs is None else f"{row.jobs:,}"
    if not row.builds:
        return row.name, "no builds", "-", idle_hours, jobs
    return row.name, f"{row.mean_wait:,.1f} s", f"{row.p95_wait:,.0f} s", idle_hours, jobs


def notes(rows: Sequence[Row]) -> Iterator[str]:
    """Yield the problems that the table does not show, each after the name of its row."""
    for row in rows:
        if row.never_ran:
            yield f"{row.name}: {counted(row.never_ran, 'build')} never got an agent"
        for note in row.notes:
            yield f"{row.name}: {note}"


def keys_to_paste(comparison: Comparison) -> Iterator[tuple[str, list[str]]]:
    """Yield a heading and lines of YAML for each row worth adopting. The recommended one is last."""
    others = [comparison.cheapest]
    if not comparison.today.idle_hours:
        # There is no cost to save, so the user chooses among the shorter waits.
        others = _quicker_than_recommended(comparison)
    rows = [row for row in others if row is not comparison.recommended] + [comparison.recommended]

    first_steps = []
    if any(scaled_job.has_built_in_trigger for scaled_job in comparison.scaled_jobs):
        first_steps.append("run `keda-azure-scaler migrate`")
    if any(scaled_job.scaled_object_minimum is not None for scaled_job in comparison.scaled_jobs):
        first_steps.append("run `keda-azure-scaler convert`")

    for row in rows:
        if row is comparison.today or row.name == BUILT_IN:
            continue
        yaml_lines = [line for part in row.scaled_jobs for line in _yaml_of(part)]
        steps = [*first_steps, "set these keys"] if yaml_lines else first_steps
        yield f"For {label(comparison, row)}, {' and then '.join(steps)}.", yaml_lines


def _yaml_of(part: ScaledJobRow) -> Iterator[str]:
    spec_fields = {key: value for key, value in part.keys.items() if key in SPEC_FIELDS}
    trigger_keys = {key: value for key, value in part.keys.items() if key not in SPEC_FIELDS}
    if spec_fields:
        yield f"# {part.name}, in spec"
        for key, value in spec_fields.items():
            yield f"{key}: {value}"
    if trigger_keys:
        yield f"# {part.name}, in the trigger's metadata"
        for key, value in trigger_keys.items():
            # A JSON string is a quoted YAML string too, whatever the value holds.
            yield f"{key}: {json.dumps(value)}" if value else f"# remove {key}"
    if trigger_keys.get("idleTimeoutSeconds"):
        yield "# idleTimeoutSeconds needs the chart value allowJobDeletion: true"


def describe_assumptions(
    builds: Sequence[Build],
    unmatched_count: int,
    scaled_jobs: Sequence[ReplayedScaledJob],
    assumptions: Assumptions,
) -> Iterator[str]:
    """Yield sentences that say which builds were replayed, and what the replay assumed."""
    span = f"{_builds_text(len(builds))} in {_length(days_spanned(builds))}"
    if assumptions.learn_days:
        yield f"{span}, of which the first {assumptions.learn_days:g} days are left out of the figures."
    else:
        yield f"{span}."
    if unmatched_count:
        yield f"Left out, as no trigger matches: {counted(unmatched_count, 'build')}."
    yield from _describe_runs(builds)

    runs = "runs many builds" if assumptions.reuse_agents else "runs one build"
    yield f"An agent is online {assumptions.start_seconds:g} s after its Job is created, and {runs}."

    intervals = sorted({scaled_job.interval for scaled_job in scaled_jobs})
    seconds = " or ".join(str(interval) for interval in intervals)
    yield f"KEDA polls every {seconds} s. Job deletion is allowed. Times without a zone are UTC."
    yield "There are always enough nodes, and enough of Azure's licences for parallel jobs."
    yield "Only idle agents count as cost. Starting and running builds cost about the same in every row."
    priced = [scaled_job for scaled_job in scaled_jobs if scaled_job.price is not None]
    if priced:
        prices = ", ".join(f"{scaled_job.price:g} for {scaled_job.name}" for scaled_job in priced)
        yield f"An hour of one agent costs {prices}. All costs are in the currency of these prices."
    yield (
        "The built-in trigger is that of KEDA 2.20. With its default strategy, it starts no Job "
        "until more builds wait than there are Jobs above minReplicaCount."
    )


def _describe_runs(builds: Sequence[Build]) -> Iterator[str]:
    if not has_runs(builds):
        yield (
            "The file does not give the pipeline, run and job of its builds. So every build is queued "
            "at its recorded time, and prewarmNextStage changes nothing."
        )
        return

    run_count = len(builds_by_run(builds))
    follower_count = len(find_followers(builds))
    yield (
        f"The file has {counted(run_count, 'pipeline run')}. A build that was queued within "
        f"{FOLLOWER_SECONDS} s of the end of another job of its run follows that job in the replay too. "
        f"That applies to {_builds_text(follower_count)}."
    )
    if any(build.origin is not None and build.waited is None for build in builds):
        yield (
            "The file lacks the waits of some builds. They are taken to have started at once, so the "
            "builds that followed them may not be recognized."
        )
