"""Run recorded builds through this scaler and the built-in trigger, and compare waits and idle time.

The command takes the CSV file that `history` wrote, and the manifests of the pool's ScaledJobs. It
prints one row for the built-in trigger, one for this scaler, and one for each `--try`. It needs neither
Azure nor a cluster. The simulation itself is in `scaler/replay/`.
"""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import msgspec

from scaler.cli.replay_manifests import read_scaled_jobs
from scaler.cli.replay_tries import parse_try
from scaler.config.trigger import parse_trigger
from scaler.failure import ErrorKind, Failure
from scaler.replay import report
from scaler.replay.builds import MAX_BYTES, Build, days_spanned, needs_of, read_builds
from scaler.replay.rows import Result, Row, recorded_result, replay_setups
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup, default_tries
from scaler.text import printable, quoted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("builds", metavar="BUILDS.csv", help="the file that `history` wrote")
    parser.add_argument(
        "manifests",
        nargs="+",
        metavar="MANIFEST",
        help="the pool's ScaledJobs, with built-in triggers or this scaler's",
    )
    parser.add_argument(
        "--start-seconds",
        type=_number_up_to(3600),
        default=60,
        metavar="N",
        help="the time from a Job's creation until its agent is online (default: %(default)s)",
    )
    parser.add_argument(
        "--try",
        dest="tries",
        action="append",
        default=[],
        metavar="KEY=VALUE[,KEY=VALUE]",
        help="add a row with these trigger keys; can be repeated "
        "(default: a few values of warmJobs and targetWaitSeconds)",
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
    # A replay can take minutes, so this is checked first.
    if arguments.html and not find_spec("matplotlib"):
        raise Failure(
            ErrorKind.MISCONFIGURED,
            '--html needs matplotlib; install it with: pip install ".[html]"',
        )

    assumptions = Assumptions(arguments.start_seconds, arguments.learn_days, arguments.reuse_agents)
    scaled_jobs, manifest_notes = read_scaled_jobs(arguments.manifests)
    all_builds = _read_builds_file(arguments.builds)
    builds = _matching_builds(all_builds, scaled_jobs)
    _require_builds_to_count(builds, assumptions)

    results = _replay_all_setups(builds, scaled_jobs, arguments.tries, assumptions)
    rows = [result.row for result in results]
    unmatched_count = len(all_builds) - len(builds)
    sentences = [
        *report.describe_assumptions(builds, unmatched_count, scaled_jobs, assumptions),
        *manifest_notes,
    ]

    if arguments.json:
        print(msgspec.json.encode({"rows": rows, "assumed": sentences}).decode())
    else:
        _print_table(rows, sentences)
    if arguments.html:
        # This imports matplotlib, which is optional.
        from scaler.replay.page import render_page

        _write_page(arguments.html, render_page(results, builds, assumptions, sentences))
    return 0


def _read_builds_file(path: str) -> list[Build]:
    try:
        with Path(path).open("rb") as file:
            # One byte beyond the limit is enough to tell that the file is too large.
            return read_builds(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise Failure(
            ErrorKind.INVALID, f"{printable(path)}: cannot be read: {error.strerror}"
        ) from None
    except ValueError as error:
        raise Failure(ErrorKind.INVALID, f"{printable(path)}: {error}") from None


def _matching_builds(
    builds: Sequence[Build], scaled_jobs: Sequence[ReplayedScaledJob]
) -> list[Build]:
    """Return the builds that some trigger matches. The others ran on agents outside the manifests."""
    matchers = [
        parse_trigger(metadata, resolved=False).source.settings.matcher
        for scaled_job in scaled_jobs
        for metadata in scaled_job.triggers
    ]

    @cache
    def is_matched(demands: tuple[str, ...]) -> bool:
        return any(matcher.fit(needs_of(demands)) for matcher in matchers)

    return [build for build in builds if is_matched(build.demands)]


def _require_builds_to_count(builds: Sequence[Build], assumptions: Assumptions) -> None:
    """Raise Failure if no build would be left for the figures."""
    if not builds:
        raise Failure(
            ErrorKind.INVALID,
            "no build matches a trigger of these manifests; "
            "compare the file's column demands with the triggers",
        )
    days = days_spanned(builds)
    if days < assumptions.learn_days:
        raise Failure(
            ErrorKind.INVALID,
            f"--learn-days: the builds span only {days:.1f} days; choose a lower number",
        )


def _replay_all_setups(
    builds: Sequence[Build],
    scaled_jobs: tuple[ReplayedScaledJob, ...],
    tries: Sequence[str],
    assumptions: Assumptions,
) -> list[Result]:
    """Return the rows in order: `recorded` if the file has waits, `built-in`, `ours` and the tries."""
    setups = [Setup("built-in", scaled_jobs, trigger="built-in"), Setup("ours", scaled_jobs)]
    setups += [
        parse_try(text, scaled_jobs) for text in tries or default_tries(scaled_jobs, assumptions)
    ]
    results = replay_setups(builds, setups, assumptions, _ProgressPrinter().show)

    recorded = recorded_result(builds, assumptions)
    if recorded is not None:
        results.insert(0, recorded)
    return results


def _print_table(rows: Sequence[Row], sentences: Sequence[str]) -> None:
    for line in report.lines(rows):
        print(line)
    print("\nAssumed:")
    for sentence in sentences:
        print(f"  {printable(sentence)}")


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
