"""Puts the results of a replay into words: the table, the notes below it and the assumptions.

A replay simplifies a lot, so its figures are always shown with a list of what was assumed. The
terminal output, the JSON and the HTML page all take their text from here.
"""

from collections.abc import Iterator, Sequence

from scaler.replay.builds import Build, days_spanned
from scaler.replay.rows import Row
from scaler.replay.setups import Assumptions, ReplayedScaledJob
from scaler.table import table
from scaler.text import counted, printable

HEADING = ("", "Mean wait", "95th percentile", "Idle agent-hours", "Jobs")


def lines(rows: Sequence[Row]) -> list[str]:
    """Return the table and its notes, as lines for a terminal."""
    table_lines = table([HEADING, *(cells(row) for row in rows)])
    note_lines = [printable(note) for note in notes(rows)]
    return [*table_lines, *note_lines]


def cells(row: Row) -> tuple[str, ...]:
    """Return the text of a row, in the order of `HEADING`."""
    idle_hours = "-" if row.idle_hours is None else f"{row.idle_hours:,.1f}"
    jobs = "-" if row.jobs is None else f"{row.jobs:,}"
    return row.name, f"{row.mean_wait:,.1f} s", f"{row.p95_wait:,.0f} s", idle_hours, jobs


def notes(rows: Sequence[Row]) -> Iterator[str]:
    """Yield the problems that the table does not show, each after the name of its row."""
    for row in rows:
        if row.never_ran:
            yield f"{row.name}: {counted(row.never_ran, 'build')} never got an agent"
        for note in row.notes:
            yield f"{row.name}: {note}"


def describe_assumptions(
    builds: Sequence[Build],
    unmatched_count: int,
    scaled_jobs: Sequence[ReplayedScaledJob],
    assumptions: Assumptions,
) -> Iterator[str]:
    """Yield sentences that say which builds were replayed, and what the replay assumed."""
    span = f"{counted(len(builds), 'build')} in {days_spanned(builds):.1f} days"
    if assumptions.learn_days:
        yield f"{span}, of which the first {assumptions.learn_days:g} are left out of the figures."
    else:
        yield f"{span}."
    if unmatched_count:
        yield f"Left out, as no trigger matches: {counted(unmatched_count, 'build')}."

    runs = "runs many builds" if assumptions.reuse_agents else "runs one build"
    yield f"An agent is online {assumptions.start_seconds:g} s after its Job is created, and {runs}."

    intervals = sorted({scaled_job.interval for scaled_job in scaled_jobs})
    seconds = " or ".join(str(interval) for interval in intervals)
    yield f"KEDA polls every {seconds} s. Job deletion is allowed. Times without a zone are UTC."
    yield "Nodes and parallel jobs never run out, and an agent can run whatever its trigger matches."
    yield "The built-in trigger is that of KEDA 2.20, which leaves running builds out of its count."
