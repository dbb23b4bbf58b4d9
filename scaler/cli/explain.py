"""Ask a running server how many Jobs each ScaledJob gets, and why."""

import argparse
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime

import httpx
import msgspec
from msgspec.structs import asdict, replace

from scaler.control.report import Report, Status
from scaler.failure import Cause, Failure
from scaler.plan.budget.allot import ShareUse, amount_text
from scaler.plan.policy import budget_of
from scaler.table import table
from scaler.text import printable, quoted

WATCH_SECONDS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAMESPACE/NAME", help="only this ScaledJob")
    parser.add_argument(
        "--url", default="http://127.0.0.1:8080", help="the server's HTTP port (%(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print the status as JSON, on one line")
    parser.add_argument("--watch", action="store_true", help="print again whenever it changes")


def run(arguments: argparse.Namespace) -> int:
    def output() -> str:
        status = _select(_fetch(arguments.url), arguments.name)
        return msgspec.json.encode(status).decode() if arguments.json else "\n".join(render(status))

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
            heading = "" if arguments.json else f"--- {_clock_time(time.time())}\n"
            print(heading + text, file=stream, flush=True)
            shown = text
        time.sleep(WATCH_SECONDS)


def _fetch(url: str) -> Status:
    base = (url if "://" in url else f"http://{url}").strip().rstrip("/").removesuffix("/status")
    try:
        reply = httpx.get(f"{base}/status", timeout=10, trust_env=False).raise_for_status()
        return msgspec.json.decode(reply.content, type=Status)
    except (httpx.HTTPError, httpx.InvalidURL, msgspec.DecodeError) as error:
        raise Failure(
            Cause.UNAVAILABLE,
            f"no status at {quoted(base)} ({type(error).__name__}); give the server's HTTP "
            "port with --url, or run this in its pod: kubectl -n keda-azure-scaler exec "
            "svc/keda-azure-scaler -- keda-azure-scaler explain",
        ) from None


def _select(status: Status, name: str | None) -> Status:
    if name is None or status.not_answering:
        return status
    name = name.strip().lower()
    reports = tuple(r for r in status.scaled_jobs if name in (r.name, f"{r.namespace}/{r.name}"))
    if not reports:
        raise Failure(
            Cause.NOT_FOUND,
            f"the server knows no ScaledJob {quoted(name)}; check its namespace, and that its "
            "trigger is external with this server's scalerAddress",
        )
    pools = {pool for report in reports for pool in report.pools}
    budgets = {budget_of(report.share) for report in reports if report.share}
    return replace(
        status,
        scaled_jobs=reports,
        unmatched=tuple(entry for entry in status.unmatched if entry.pool in pools),
        shares=tuple(share for share in status.shares if budget_of(share.path) in budgets),
    )


def render(status: Status) -> Iterator[str]:
    for problem in (
        status.not_answering and f"not answering: {status.not_answering}",
        status.state_problem,
        *(f"namespace {name}: {why}" for name, why in sorted(status.namespace_problems.items())),
    ):
        if problem:
            yield printable(problem)
    if not status.scaled_jobs and not status.not_answering:
        yield "no ScaledJob has called yet"
    lines = table(
        [(f"{report.namespace}/{report.name}", _headline(report)) for report in status.scaled_jobs]
    )
    for line, report in zip(lines, status.scaled_jobs, strict=True):
        yield line
        yield from (f"  {printable(detail)}" for detail in _details(report, status))
    for pool in sorted({entry.pool for entry in status.unmatched}):
        yield printable(f"pool {pool}")
        jobs = sorted((job, e.why) for e in status.unmatched if e.pool == pool for job in e.jobs)
        yield from (printable(f"  job {job} matches no ScaledJob: {why}") for job, why in jobs)
    if status.shares:
        yield ""
        yield from table(
            [
                ("share", "weight", "target", "held", "waiting", "in use"),
                *map(_share, status.shares),
            ]
        )


def _headline(report: Report) -> str:
    if report.errors:
        return "failing"
    return report.decision.summary() if report.decision else "no decision yet"


def _details(report: Report, status: Status) -> Iterator[str]:
    for error in report.errors:
        yield from error.splitlines()
    if report.alone and status.cluster_view:
        yield "answered alone: its calls match no ScaledJob that the server watches"
    if report.stale_because:
        yield f"on a reading that is {_duration(report.reading_age or 0)} old: {report.stale_because}"
    if decision := report.decision:
        if decision.jobs and (
            jobs := [f"{n} {state}" for state, n in asdict(decision.jobs).items() if n]
        ):
            yield f"Jobs: {', '.join(jobs)}"
        if decision.oldest_queued_at is not None:
            yield f"its oldest build has waited since {_clock_time(decision.oldest_queued_at)}"
        yield from decision.notes
    if report.share:
        waited = "not waiting" if report.wait is None else f"has waited {_duration(report.wait)}"
        yield f"share {report.share}, priority {report.priority}, {waited}"
    if report.next_trial_at is not None:
        due = "is due" if report.next_trial_at > status.now else "has been allowed since"
        yield f"strike {report.strikes}; the trial Job {due} {_clock_time(report.next_trial_at)}"


def _share(share: ShareUse) -> tuple[object, ...]:
    used = ", ".join(
        f"{amount_text(name, share.holding.get(name, 0))} of {amount_text(name, limit)}"
        for name, limit in share.limit.items()
    )
    name = "  " * share.path.count("/") + share.path.rpartition("/")[2]
    return name, share.weight, share.target, share.held, share.waiting, used


def _duration(seconds: float) -> str:
    minutes = int(seconds // 60)
    return (
        f"{minutes // 60} h {minutes % 60} min"
        if minutes >= 60
        else f"{minutes} min"
        if minutes
        else f"{seconds:.0f} s"
    )


def _clock_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%H:%M:%S UTC")
