"""Run recorded builds through this scaler, and find the settings that save waiting or money.

The command takes a file of past builds, and the manifests of the pool's agents. It replays them with
KEDA's built-in trigger and with this scaler, and then searches for better warm settings. It needs
neither Azure nor a cluster. The simulation itself is in `scaler/replay/`.
"""

import argparse
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

import msgspec

from scaler.cli.replay_manifests import read_scaled_jobs
from scaler.cli.replay_prices import with_prices
from scaler.cli.replay_tries import parse_try
from scaler.failure import ErrorKind, Failure
from scaler.replay import report
from scaler.replay.abilities import Abilities
from scaler.replay.builds import MAX_BYTES, Build, BuildFile, days_spanned
from scaler.replay.comparison import Comparison, compare
from scaler.replay.exports.read import read_build_file
from scaler.replay.setups import Assumptions, ReplayedScaledJob
from scaler.replay.start_time import (
    DEFAULT_START_SECONDS,
    LONGEST_START_SECONDS,
    estimate_start_seconds,
)
from scaler.replay.workers import worker_processes
from scaler.text import printable, quoted

_MATPLOTLIB = "matplotlib>=3.9"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "builds", metavar="BUILDS", help="the file that `history` wrote, or an export from Azure"
    )
    parser.add_argument(
        "manifests",
        nargs="+",
        metavar="MANIFEST",
        help="the pool's ScaledJobs or ScaledObjects, with built-in triggers or this scaler's",
    )
    parser.add_argument(
        "--start-seconds",
        type=_number_up_to(LONGEST_START_SECONDS),
        metavar="N",
        help="the time from a Job's creation until its agent is online (default: an estimate "
        f"from the file's waits, or else {DEFAULT_START_SECONDS})",
    )
    parser.add_argument(
        "--price",
        dest="prices",
        action="append",
        default=[],
        metavar="[SCALEDJOB=]AMOUNT",
        help="what one Job costs for an hour; can be repeated (default: count idle hours)",
    )
    parser.add_argument(
        "--try",
        dest="tries",
        action="append",
        default=[],
        metavar="[SCALEDJOB:]KEY=VALUE[,KEY=VALUE]",
        help="add a row with these trigger keys; can be repeated (default: search for the best)",
    )
    parser.add_argument(
        "--learn-days",
        type=_number_up_to(400),
        default=0,
        metavar="N",
        help="leave the first N days out of the figures, so that the forecast has time to learn",
    )
    parser.add_argument(
        "--reuse-agents", action="store_true", help="assume that an agent runs many builds, not one"
    )
    parser.add_argument("--json", action="store_true", help="print the rows as JSON")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page with charts")


def run(arguments: argparse.Namespace) -> int:
    # A replay can take minutes, so every mistake in the flags is looked for first.
    if arguments.html:
        _require_page_can_be_written(arguments.html)
    scaled_jobs, manifest_notes = read_scaled_jobs(arguments.manifests)
    scaled_jobs = with_prices(scaled_jobs, arguments.prices)
    tries = [parse_try(text, scaled_jobs) for text in dict.fromkeys(arguments.tries)]

    # The builds that no trigger matches ran on agents outside these manifests.
    all_builds, file_notes = _read_builds_file(arguments.builds)
    abilities = Abilities(scaled_jobs)
    builds = [build for build in all_builds if abilities.of(build.demands).matched_by]
    _require_builds_to_count(builds, arguments.learn_days, file_notes)

    start_seconds, start_notes = _start_seconds(arguments.start_seconds, builds, scaled_jobs)
    assumptions = Assumptions(start_seconds, arguments.learn_days, arguments.reuse_agents)
    with worker_processes(builds, assumptions) as replayer:
        progress = _ProgressPrinter().show
        comparison = compare(builds, scaled_jobs, assumptions, tries, replayer, progress)

    unmatched_count = len(all_builds) - len(builds)
    assumed = [
        *report.describe_assumptions(builds, unmatched_count, scaled_jobs, assumptions),
        *file_notes,
        *start_notes,
        *abilities.assumptions(build.demands for build in builds),
        *manifest_notes,
    ]
    if arguments.json:
        print(_as_json(comparison, assumed))
    else:
        print("\n".join(report.text_report(comparison, assumed)))
    if arguments.html:
        # This imports matplotlib, which is optional.
        from scaler.replay.page import render_page

        _write_page(arguments.html, render_page(comparison, builds, assumed))
    return 0


def _require_page_can_be_written(path: Path) -> None:
    if not find_spec("matplotlib"):
        command = shlex.join([sys.executable, "-m", "pip", "install", _MATPLOTLIB])
        raise Failure(
            ErrorKind.MISCONFIGURED, f"--html needs matplotlib. Install it with:\n  {command}"
        )
    if not path.parent.is_dir():
        message = f"--html: there is no folder {quoted(str(path.parent))}; create it first"
        raise Failure(ErrorKind.MISCONFIGURED, message)


def _read_builds_file(path: str) -> BuildFile:
    try:
        with Path(path).open("rb") as file:
            # One byte beyond the limit is enough to tell that the file is too large.
            return read_build_file(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise Failure(
            ErrorKind.INVALID, f"{printable(path)}: cannot be read: {error.strerror}"
        ) from None
    except ValueError as error:
        raise Failure(ErrorKind.INVALID, f"{printable(path)}: {error}") from None


def _require_builds_to_count(
    builds: Sequence[Build], learn_days: float, file_notes: Sequence[str]
) -> None:
    """Raise Failure if no build would be left for the figures."""
    if not builds:
        message = (
            "no build matches a trigger of these manifests; "
            "compare the file's column demands with the triggers"
        )
        # The notes may hold the cause, such as demands that were lost in the export.
        raise Failure(ErrorKind.INVALID, "\n  ".join([message, *file_notes]))
    days = days_spanned(builds)
    if days < learn_days:
        raise Failure(
            ErrorKind.INVALID,
            f"--learn-days: the builds span only {days:.1f} days; choose a lower number",
        )


def _start_seconds(
    given: float | None, builds: Sequence[Build], scaled_jobs: Sequence[ReplayedScaledJob]
) -> tuple[float, list[str]]:
    """Return the start time to assume, and a note on where it comes from unless it was given."""
    if given is not None:
        return given, []
    interval = min(scaled_job.interval for scaled_job in scaled_jobs)
    estimate = estimate_start_seconds(builds, interval)
    advice = "If you know better, give --start-seconds."
    if estimate is None:
        note = f"The start time is a guess, as the file has too few waits to show it. {advice}"
        return DEFAULT_START_SECONDS, [note]
    return estimate, [
        f"The start time is estimated from the most common waits in the file. {advice}"
    ]


def _as_json(comparison: Comparison, assumed: Sequence[str]) -> str:
    rows = []
    for row in comparison.rows:
        fields = msgspec.to_builtins(row)
        if row.cost is not None:
            monthly = comparison.per_30_days(row.cost)
            fields["costPer30Days"] = None if monthly is None else round(monthly, 2)
            fields["hoursOfWaitingSaved"] = round(comparison.hours_of_waiting_saved(row), 2)
        rows.append(fields)

    start, end = comparison.period
    document = {
        "rows": rows,
        "today": comparison.today.name,
        "recommended": comparison.recommended.name,
        "cheapest": comparison.cheapest.name,
        "period": {"start": start, "end": end, "days": round(comparison.days, 2)},
        "assumed": assumed,
    }
    return msgspec.json.encode(document).decode()


def _write_page(path: Path, html: str) -> None:
    try:
        path.write_text(html, "utf-8")
    except OSError as error:
        raise Failure(
            ErrorKind.MISCONFIGURED, f"--html: the file cannot be written: {error.strerror}"
        ) from None


class _ProgressPrinter:
    """Shows progress on stderr. A terminal gets one line that changes, and a log a line for each 10%."""

    def __init__(self) -> None:
        self._tenths_printed = 0

    def show(self, fraction: float) -> None:
        line = f"replaying: {fraction:.0%}"
        if sys.stderr.isatty():
            if fraction >= 1:
                # The table takes the place of the line.
                line = " " * len(line)
            print(line, end="\r", file=sys.stderr, flush=True)
            return

        tenths = int(fraction * 10)
        if tenths > self._tenths_printed:
            self._tenths_printed = tenths
            print(line, file=sys.stderr, flush=True)


def _number_up_to(maximum: int) -> Callable[[str], float]:
    """Return an argparse type for a plain decimal number from 0 to `maximum`."""

    def parse(text: str) -> float:
        if not re.fullmatch(r"[0-9]*\.?[0-9]+", text.strip()) or float(text) > maximum:
            raise argparse.ArgumentTypeError(f"{quoted(text)} is not a number from 0 to {maximum}")
        return float(text)

    return parse
