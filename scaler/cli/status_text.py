"""The status in words, as `explain` prints it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import asdict

from scaler.control.report import BuildReport, PodReport, Report, Status, Unmatched
from scaler.plan.account.incidents import WITHOUT_AGENT
from scaler.plan.budget.allot import ShareUse, amount_text
from scaler.plan.reading import WaitingBuild, build_label
from scaler.table import table
from scaler.text import counted, duration, printable

_MOST_UNMATCHED = 5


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
        entries = [entry for entry in status.unmatched if entry.pool == pool]
        yield from (f"  {printable(line)}" for line in _unmatched(entries))
    if status.shares:
        yield ""
        yield from table(
            [
                ("share", "weight", "target", "held", "waiting", "in use"),
                *map(_share, status.shares),
            ]
        )


def render_found(status: Status) -> Iterator[str]:
    """One line for each build that was searched for."""
    pods = {pod.name: pod for report in status.scaled_jobs for pod in report.pods if pod.state}
    failed = {
        f"{report.namespace}/{report.name}": f"; the last pod to fail, {pod.name}: {pod.why}"
        for report in status.scaled_jobs
        for pod in report.pods
        if report.strikes and pod.reason in WITHOUT_AGENT
    }
    for build in status.builds:
        owner = f"{build.scaled_job}  " if build.scaled_job else ""
        detail = f": {pods[build.pod].why}" if build.pod in pods else ""
        if not detail and build.assigned_at is None:
            detail = failed.get(build.scaled_job or "", "")
        yield printable(owner + _build(build, status.now, with_pod=True) + detail)
    if more := status.builds_found - len(status.builds):
        yield f"the list is cut short, and {more} more fit the search; give an id or a run"


def _build(build: BuildReport, now: float, *, with_pod: bool) -> str:
    label = build_label(WaitingBuild(build.queued_at, build.id, build.name))
    if build.assigned_at is None:
        since = f"has waited {duration(now - build.queued_at)}"
    else:
        since = f"was assigned {duration(now - build.assigned_at)} ago"
    pod = f" (pod {build.pod})" if with_pod and build.pod and build.pod not in build.why else ""
    return f"{label} {since}: {build.why}{pod}{_more(build.alike, 'build')}"


def _pod(pod: PodReport, now: float) -> str:
    age = duration(now - pod.since)
    since = f"{pod.state} for {age}" if pod.state else f"{age} ago"
    return f"{pod.name}  {since}: {pod.why}{_more(pod.alike, 'pod')}"


def _unmatched(entries: Sequence[Unmatched]) -> Iterator[str]:
    counts: Counter[str] = Counter()
    oldest: dict[str, str] = {}
    for entry in entries:
        counts[entry.why] += len(entry.jobs)
        oldest.setdefault(entry.why, entry.label or f"build {entry.jobs[0]}")
    for why, label in list(oldest.items())[:_MOST_UNMATCHED]:
        yield f"{label} matches no ScaledJob: {why}{_more(counts.pop(why) - 1, 'build')}"
    if counts:
        yield f"and {counted(counts.total(), 'build')} for other reasons; --build explains one"


def _more(count: int, noun: str) -> str:
    return f"  [and {counted(count, f'more {noun}')}]" if count else ""


def _headline(report: Report) -> str:
    if report.errors:
        return "failing"
    return report.decision.summary() if report.decision else "no decision yet"


def _details(report: Report, status: Status) -> Iterator[str]:
    for error in report.errors:
        yield from error.splitlines()
    if report.unwatched:
        yield "sized by its work alone, as its namespace is not watched"
    elif report.alone and status.cluster_view:
        yield "a ScaledObject, so the number is its replicas, and no Jobs are looked at"
    if report.stale_because:
        yield f"on a reading that is {duration(report.reading_age or 0)} old: {report.stale_because}"
    if decision := report.decision:
        if decision.jobs and (
            jobs := [f"{n} {state}" for state, n in asdict(decision.jobs).items() if n]
        ):
            estimate = " (busy and idle are estimates: Service Bus does not say who has a message)"
            yield f"Jobs: {', '.join(jobs)}{estimate * decision.estimated}"
        if decision.oldest_queued_at is not None and not report.builds:
            yield f"its oldest build has waited {duration(status.now - decision.oldest_queued_at)}"
    named = {pod.name for pod in report.pods}
    for build in report.builds:
        yield _build(build, status.now, with_pod=build.pod not in named)
    yield from (_pod(pod, status.now) for pod in report.pods)
    yield from report.decision.notes if report.decision else ()
    if report.share:
        waited = "" if report.wait is None else f", has waited {duration(report.wait)} for room"
        yield f"share {report.share}, priority {report.priority}{waited}"
    if report.next_trial_at is not None:
        due = "is due" if report.next_trial_at > status.now else "has been allowed since"
        strikes = f"strike {report.strikes}; " if report.strikes else ""
        yield f"{strikes}the next retry {due} {clock_time(report.next_trial_at)}"


def _share(share: ShareUse) -> tuple[object, ...]:
    used = ", ".join(
        f"{amount_text(name, share.holding.get(name, 0))} of {amount_text(name, limit)}"
        for name, limit in share.limit.items()
    )
    name = "  " * share.path.count("/") + share.path.rpartition("/")[2]
    return name, share.weight, share.target, share.held, share.waiting, used


def clock_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%H:%M:%S UTC")
