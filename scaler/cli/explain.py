"""Ask a running server how many Jobs each ScaledJob gets, and why."""

import argparse
import sys
import time

import httpx
import msgspec
from msgspec.structs import replace

from scaler.cli.status_text import clock_time, render, render_found
from scaler.control.report import Status
from scaler.failure import ErrorKind, Failure
from scaler.plan.policy import budget_of
from scaler.text import printable, quoted

WATCH_SECONDS = 2
_MOST_FAILING = 5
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
    build = arguments.build
    if build is not None and not build.strip(" #"):
        raise Failure(ErrorKind.INVALID, "--build: give an id, or a part of a pipeline or run")

    def output() -> str:
        status = _select(_fetch(arguments.url, build), arguments.name)
        if build and not status.builds_found and not status.not_answering:
            raise Failure(ErrorKind.NOT_FOUND, _not_found(build, status))
        if arguments.json:
            return msgspec.json.encode(status).decode()
        return "\n".join(render_found(status) if status.builds_found else render(status))

    if not arguments.watch:
        print(output())
        return 0
    shown = None
    while True:
        try:
            text, stream = output(), sys.stdout
        except Failure as failure:
            text, stream = failure.message, sys.stderr
        if text != shown:
            heading = "" if arguments.json else f"--- {clock_time(time.time())}\n"
            print(heading + text, file=stream, flush=True)
            shown = text
        time.sleep(WATCH_SECONDS)


def _not_found(build: str, status: Status) -> str:
    failing = [
        printable(
            f"{report.namespace}/{report.name} is failing, and may miss it: {report.errors[0]}"
        )
        for report in status.scaled_jobs
        if report.errors
    ]
    elsewhere = (
        f"no build that waits or runs has the id, pipeline or run {quoted(build)}; it may have "
        "finished, wait for an approval or an earlier stage, or be in a pool that no trigger reads"
    )
    return "\n".join([*failing[:_MOST_FAILING], elsewhere])


def _fetch(url: str, build: str | None) -> Status:
    base = (url if "://" in url else f"http://{url}").strip().rstrip("/").removesuffix("/status")
    try:
        query = {"build": build[:200]} if build else None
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


def _select(status: Status, name: str | None) -> Status:
    if name is None or status.not_answering:
        return status
    name = name.strip().lower()
    reports = tuple(r for r in status.scaled_jobs if name in (r.name, f"{r.namespace}/{r.name}"))
    if not reports:
        raise Failure(
            ErrorKind.NOT_FOUND,
            f"the server knows no ScaledJob {quoted(name)}; check its namespace, and that its "
            "trigger is external with this server's scalerAddress",
        )
    pools = {pool for report in reports for pool in report.pools}
    budgets = {budget_of(report.share) for report in reports if report.share}
    owners = {None, *(f"{report.namespace}/{report.name}" for report in reports)}
    builds = tuple(build for build in status.builds if build.scaled_job in owners)
    return replace(
        status,
        builds=builds,
        builds_found=status.builds_found - len(status.builds) + len(builds),
        scaled_jobs=reports,
        unmatched=tuple(entry for entry in status.unmatched if entry.pool in pools),
        shares=tuple(share for share in status.shares if budget_of(share.path) in budgets),
    )
