"""The words and the table of a replay."""

from collections.abc import Iterator, Sequence
from functools import cache

from scaler.config.trigger import parse_trigger
from scaler.replay.builds import Build
from scaler.replay.engine import needs_of
from scaler.replay.rows import Row
from scaler.replay.setups import Assumed, Kind
from scaler.table import table
from scaler.text import counted, printable

HEADING = ("", "Mean wait", "95th percentile", "Idle agent-hours", "Jobs")


def runnable(builds: Sequence[Build], kinds: Sequence[Kind]) -> list[Build]:
    """Those that some trigger matches. The others ran on machines that the replay does not know."""
    triggers = (parse_trigger(keys, resolved=False) for kind in kinds for keys in kind.triggers)
    matchers = [trigger.source.settings.matcher for trigger in triggers]

    @cache
    def matches(demands: tuple[str, ...]) -> bool:
        return any(matcher.fit(needs_of(demands)) for matcher in matchers)

    return [build for build in builds if matches(build.demands)]


def assumptions(
    builds: Sequence[Build], read: int, kinds: Sequence[Kind], assumed: Assumed
) -> Iterator[str]:
    days = (builds[-1].queued - builds[0].queued) / 86_400
    learning = f", of which the first {assumed.learn_days:g} are left out of the figures"
    yield f"{counted(len(builds), 'build')} in {days:.1f} days{learning * bool(assumed.learn_days)}."
    if read > len(builds):
        yield f"Left out, as no trigger matches: {counted(read - len(builds), 'build')}."
    runs = "runs many builds" if assumed.reuse_agents else "runs one build"
    yield f"An agent is online {assumed.start_seconds:g} s after its Job is created, and {runs}."
    intervals = " or ".join(map(str, sorted({kind.interval for kind in kinds})))
    yield f"KEDA polls every {intervals} s. Job deletion is allowed. Times without a zone are UTC."
    yield "Nodes and parallel jobs never run out, and an agent can run whatever its trigger matches."
    yield "The built-in trigger is that of KEDA 2.20, which leaves running builds out of its count."


def cells(row: Row) -> tuple[str, ...]:
    idle = "-" if row.idle_hours is None else f"{row.idle_hours:,.1f}"
    jobs = "-" if row.jobs is None else f"{row.jobs:,}"
    return row.name, f"{row.mean_wait:,.1f} s", f"{row.p95_wait:,.0f} s", idle, jobs


def remarks(rows: Sequence[Row]) -> Iterator[str]:
    for row in rows:
        if row.never_ran:
            yield f"{row.name}: {counted(row.never_ran, 'build')} never got an agent"
        yield from (f"{row.name}: {note}" for note in row.notes)


def lines(rows: Sequence[Row]) -> list[str]:
    return [*table([HEADING, *map(cells, rows)]), *map(printable, remarks(rows))]
