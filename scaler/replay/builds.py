"""Defines the builds that `replay` takes, and the rows that `history` writes for them.

People open that CSV file in a spreadsheet, so no cell may look like a formula. The package
`exports` reads the file back, as well as the files that people export from Azure themselves.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from scaler.plan.reading import Origin
from scaler.plan.warm.schedule import DAY

ORIGIN_COLUMNS = ("pipeline", "run", "job")
COLUMNS = ("queued", "seconds", "waited", "demands", *ORIGIN_COLUMNS)
MAX_BYTES = 64 * 2**20
MAX_DAYS = 400

_PREFIXES_TO_ESCAPE = ("=", "+", "-", "@", "\t", "\r", "'", "#")
"""A spreadsheet takes a cell that starts with one of these for a formula, an escape or an error."""


class Build(NamedTuple):
    queued: float
    """When the build was queued, in Unix seconds."""
    seconds: float
    """How long the build ran."""
    waited: float | None = None
    """How many seconds the build really waited for an agent, if the file says."""
    demands: tuple[str, ...] = ()
    origin: Origin | None = None
    """Which job of which pipeline run the build is, if the file says."""


class BuildFile(NamedTuple):
    builds: list[Build]
    notes: list[str]
    """Sentences for the report that say what was left out of the file, and how it was read."""


def as_row(build: Build) -> tuple[str, ...]:
    """Return the cells of a build, in the order of `COLUMNS`."""
    queued = datetime.fromtimestamp(build.queued, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    waited = "" if build.waited is None else f"{build.waited:.0f}"
    demands = "; ".join(demand.replace(";", ";;") for demand in build.demands)
    origin = build.origin or ("", "", "")
    return queued, f"{build.seconds:.0f}", waited, _as_text(demands), *map(_as_text, origin)


def _as_text(cell: str) -> str:
    """A spreadsheet takes a cell that starts with an apostrophe as text."""
    return f"'{cell}" if cell.startswith(_PREFIXES_TO_ESCAPE) else cell


def has_runs(builds: Sequence[Build]) -> bool:
    """Return whether the file says of any build which pipeline run it belongs to."""
    return any(build.origin is not None for build in builds)


def days_spanned(builds: Sequence[Build]) -> float:
    """Return the days from the first build to the last. The builds must be sorted, oldest first."""
    return (builds[-1].queued - builds[0].queued) / DAY
