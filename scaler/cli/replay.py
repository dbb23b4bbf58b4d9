"""Run recorded builds through this scaler and the built-in trigger, and compare waits and idle time."""

import argparse
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import msgspec

from scaler.cli.kinds import read_kinds
from scaler.config.fields import nearest
from scaler.config.keys import COMMON_KEYS, PIPELINES_KEYS, proper_key
from scaler.config.trigger import parse_trigger
from scaler.failure import ErrorKind, Failure
from scaler.replay import report
from scaler.replay.builds import MAX_BYTES, Build, read_builds
from scaler.replay.rows import recorded, run_all
from scaler.replay.setups import OWN_KEYS, Assumed, Kind, Setup, spread
from scaler.text import printable, quoted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("builds", metavar="BUILDS.csv", help="as `history` writes it")
    parser.add_argument(
        "manifests",
        nargs="+",
        metavar="MANIFEST",
        help="the pool's ScaledJobs, with built-in triggers or ours",
    )
    parser.add_argument(
        "--start-seconds",
        type=_number(3600),
        default=60,
        metavar="N",
        help="from a Job's creation to its agent being online (%(default)s)",
    )
    parser.add_argument(
        "--try",
        dest="tries",
        action="append",
        default=[],
        metavar="KEY=VALUE[,KEY=VALUE]",
        help="one more row, with these trigger keys; repeatable. Without it, a useful spread",
    )
    parser.add_argument(
        "--learn-days",
        type=_number(400),
        default=0,
        metavar="N",
        help="leave the first days out of the figures",
    )
    parser.add_argument(
        "--reuse-agents", action="store_true", help="agents run many builds, not one each"
    )
    parser.add_argument("--json", action="store_true", help="print the rows as JSON")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page with charts")


def run(arguments: argparse.Namespace) -> int:
    if arguments.html and not find_spec("matplotlib"):
        raise Failure(ErrorKind.UNFIT, '--html needs matplotlib, which comes with the extra "html"')
    assumed = Assumed(arguments.start_seconds, arguments.learn_days, arguments.reuse_agents)
    (kinds, remarks), all_builds = read_kinds(arguments.manifests), _read(arguments.builds)
    builds = report.runnable(all_builds, kinds)
    if not builds:
        raise Failure(ErrorKind.INVALID, "no build matches a trigger of these manifests")
    days = (builds[-1].queued - builds[0].queued) / 86_400
    if days < assumed.learn_days:
        raise Failure(ErrorKind.INVALID, f"--learn-days: the builds span only {days:.1f} days")
    setups = [Setup("built-in", kinds, "built-in"), Setup("ours", kinds)]
    setups += [_trying(text, kinds) for text in arguments.tries or spread(kinds, assumed)]
    results = [
        *filter(None, [recorded(builds, assumed)]),
        *run_all(builds, setups, assumed, _Progress()),
    ]
    said = [*report.assumptions(builds, len(all_builds), kinds, assumed), *remarks]
    rows = [result.row for result in results]
    if arguments.json:
        print(msgspec.json.encode({"rows": rows, "assumed": said}).decode())
    else:
        print(
            *report.lines(rows),
            "",
            "Assumed:",
            *(f"  {printable(line)}" for line in said),
            sep="\n",
        )
    if arguments.html:
        from scaler.replay.page import page

        try:
            arguments.html.write_text(page(results, builds, assumed, said), "utf-8")
        except OSError as error:
            raise Failure(
                ErrorKind.UNFIT, f"--html: the file cannot be written: {error.strerror}"
            ) from None
    return 0


def _read(name: str) -> list[Build]:
    try:
        with Path(name).open("rb") as file:
            return read_builds(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise Failure(
            ErrorKind.INVALID, f"{printable(name)}: cannot be read: {error.strerror}"
        ) from None
    except ValueError as error:
        raise Failure(ErrorKind.INVALID, f"{printable(name)}: {error}") from None


def _trying(text: str, kinds: Sequence[Kind]) -> Setup:
    try:
        keys = dict(_pairs(text))
        tried = tuple(kind.trying(keys) for kind in kinds)
        triggers = [parse_trigger(each, resolved=False) for kind in tried for each in kind.triggers]
        if left_out := keys.keys() & {"share", "priorityClass", "clusters", "takeoverSeconds"}:
            raise ValueError(f"{min(left_out)}: budgets and clusters are left out of a replay")
        if "maxWarmJobs" in keys and not any(
            each.scaled_job_settings.target_wait_seconds for each in triggers
        ):
            raise ValueError("maxWarmJobs: has no effect without targetWaitSeconds")
    except (Failure, ValueError) as error:
        raise Failure(ErrorKind.INVALID, f"--try {quoted(text)}: {error}") from None
    return Setup(text, tried)


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    """A comma starts a new pair only before a key and `=`, as values have commas too."""
    pairs: list[list[str]] = []
    own_keys = {key.casefold(): key for key in OWN_KEYS}
    for part in text.split(","):
        name, sign, value = part.partition("=")
        if sign and (key := own_keys.get(name.strip().casefold()) or proper_key(name)):
            pairs.append([key, value])
            continue
        is_a_pair = sign and re.fullmatch(r" *\w+ *", name)
        if (
            is_a_pair
            and (meant := nearest(name.strip(), [*OWN_KEYS, *COMMON_KEYS, *PIPELINES_KEYS]))
            and len(name) > 4
        ):
            raise ValueError(f"{quoted(name.strip())} is no key; did you mean {meant}?")
        if not pairs or (is_a_pair and pairs[-1][0] not in ("demands", "capabilities")):
            raise ValueError(f"{quoted(part)} is not a trigger's KEY=VALUE")
        pairs[-1][1] += f",{part}"
    return ((key, value.strip()) for key, value in pairs)


class _Progress:
    """One line that is rewritten on a terminal. Elsewhere, a line for each tenth."""

    shown = 0

    def __call__(self, part: float) -> None:
        if sys.stderr.isatty():
            print(
                f"replaying: {part:.0%}" if part < 1 else " " * 15,
                end="\r",
                file=sys.stderr,
                flush=True,
            )
        elif int(part * 10) > self.shown:
            self.shown = int(part * 10)
            print(f"replaying: {part:.0%}", file=sys.stderr, flush=True)


def _number(most: int) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if not re.fullmatch(r"[0-9]*\.?[0-9]+", text.strip()) or float(text) > most:
            raise argparse.ArgumentTypeError(f"{quoted(text)} is not a number from 0 to {most}")
        return float(text)

    return parse
