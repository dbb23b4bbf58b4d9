"""Ask a running server how many Jobs each ScaledJob gets, and why.

This is the first command to run when a build waits. It reads the server's `/status` over HTTP, keeps
the part that was asked for, and prints it in words or as JSON.
"""

import argparse
import sys
import time
from typing import NoReturn

import httpx
import msgspec
from msgspec.structs import replace

from scaler.cli.not_found_text import build_not_found
from scaler.cli.status_text import clock_time, render, render_found
from scaler.control.status.report import Status
from scaler.failure import ErrorKind, Failure
from scaler.plan.policy import budget_of
from scaler.text import quoted

WATCH_SECONDS = 2
_LONGEST_SEARCH = 200
_IN_THE_POD = "kubectl -n keda-azure-scaler exec svc/keda-azure-scaler -- keda-azure-scaler explain"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAMESPACE/NAME", help="only this ScaledJob")
    parser.add_argument(
        "--url", default="http://127.0.0.1:8080", help="the server's HTTP port (%(default)s)"
    )
    parser.add_argument(
        "--build",
        metavar="TEXT",
        help="only the builds with this id (from the run's URL, or the request's), pipeline or run",
    )
    parser.add_argument("--json", action="store_true", help="print the status as JSON, on one line")
    parser.add_argument("--watch", action="store_true", help="print again whenever it changes")


def run(arguments: argparse.Namespace) -> int:
    if arguments.build is not None and not arguments.build.strip(" #"):
        raise Failure(ErrorKind.INVALID, "--build: give an id, or a part of a pipeline or run")
    if arguments.watch:
        _watch(arguments)
    print(_explanation(arguments))
    return 0


def _watch(arguments: argparse.Namespace) -> NoReturn:
    """Print the explanation whenever it changes. An error is printed too, and does not end this."""
    last_printed = None
    while True:
        try:
            text = _explanation(arguments)
            stream = sys.stdout
        except Failure as failure:
            text = failure.message
            stream = sys.stderr
        if text != last_printed:
            heading = "" if arguments.json else f"--- {clock_time(time.time())}\n"
            print(heading + text, file=stream, flush=True)
            last_printed = text
        time.sleep(WATCH_SECONDS)


def _explanation(arguments: argparse.Namespace) -> str:
    status = _fetch(arguments.url, arguments.build)
    if arguments.name is not None and not status.not_answering:
        status = _only_scaled_job(status, arguments.name)
    if arguments.build and not status.builds_found and not status.not_answering:
        raise Failure(ErrorKind.NOT_FOUND, build_not_found(arguments.build, status))

    if arguments.json:
        return msgspec.json.encode(status).decode()
    lines = render_found(status) if status.builds_found else render(status)
    return "\n".join(lines)


def _fetch(url: str, build: str | None) -> Status:
    if "://" not in url:
        url = f"http://{url}"
    base = url.strip().rstrip("/").removesuffix("/status")
    query = {"build": build[:_LONGEST_SEARCH]} if build else None
    try:
        # The server is in the same pod or behind a port-forward, so a proxy would be in the way.
        reply = httpx.get(f"{base}/status", params=query, timeout=10, trust_env=False)
        if reply.status_code == httpx.codes.FORBIDDEN:
            raise Failure(
                ErrorKind.FORBIDDEN,
                f"the server at {quoted(base)} refused to show its status, which by default it shows "
                f"only on loopback. Run this in its pod:\n  {_IN_THE_POD}\n"
                "Or use kubectl port-forward, or add your network to the server's --status-from "
                "(the chart's statusFrom).",
            )
        return msgspec.json.decode(reply.raise_for_status().content, type=Status)
    except (httpx.HTTPError, httpx.InvalidURL, msgspec.DecodeError) as error:
        raise Failure(
            ErrorKind.UNAVAILABLE,
            f"no status at {quoted(base)} ({type(error).__name__}); give the server's HTTP "
            f"port with --url, or run this in its pod: {_IN_THE_POD}",
        ) from None


def _only_scaled_job(status: Status, name: str) -> Status:
    """Return the parts of the status that concern one ScaledJob, its pools and its budget."""
    name = name.strip().lower()
    reports = tuple(
        report for report in status.scaled_jobs if name in (report.name, report.full_name)
    )
    if not reports:
        raise Failure(
            ErrorKind.NOT_FOUND,
            f"the server knows no ScaledJob {quoted(name)}; check its namespace, and that its "
            "trigger is external with this server's scalerAddress",
        )
    pools = {pool for report in reports for pool in report.pools}
    budgets = {budget_of(report.share) for report in reports if report.share}

    # A build without a ScaledJob is kept, because it may have been meant for this one.
    names = {report.full_name for report in reports}
    builds = tuple(
        build for build in status.builds if build.scaled_job is None or build.scaled_job in names
    )
    builds_left_out = len(status.builds) - len(builds)
    return replace(
        status,
        builds=builds,
        builds_found=status.builds_found - builds_left_out,
        scaled_jobs=reports,
        unmatched=tuple(entry for entry in status.unmatched if entry.pool in pools),
        shares=tuple(share for share in status.shares if budget_of(share.path) in budgets),
    )
