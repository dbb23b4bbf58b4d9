"""Turns the server's status into the lines that `explain` prints.

Each ScaledJob gets one line with its decision, and indented lines for the details. Names and messages
come from users' pipelines and pods, so every line goes through `printable` before it reaches a
terminal.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import asdict

from scaler.control.status.report import BuildReport, PodReport, Report, Status, Unmatched
from scaler.plan.budget.shares import ShareUsage, amount_text
from scaler.plan.conditions.condition import POD_WITHOUT_AGENT
from scaler.plan.decision import Decision
from scaler.plan.reading import WaitingBuild, build_label
from scaler.table import table
from scaler.text import counted, duration, printable

_MOST_UNMATCHED = 5
_SHARE_COLUMNS = ("share", "weight", "target", "held", "waiting", "in use")


def render(status: Status) -> Iterator[str]:
    """Yield the lines of the whole status."""
    for problem in _server_problems(status):
        yield printable(problem)
    if not status.scaled_jobs and not status.not_answering:
        yield "no ScaledJob has called yet"

    headlines = table([(report.full_name, _headline(report)) for report in status.scaled_jobs])
    for headline, report in zip(headlines, status.scaled_jobs, strict=True):
        yield headline
        for detail in _details(report, status):
            yield f"  {printable(detail)}"

    for pool in sorted({entry.pool for entry in status.unmatched}):
        yield printable(f"pool {pool}")
        for line in _unmatched_lines([entry for entry in status.unmatched if entry.pool == pool]):
            yield f"  {printable(line)}"

    if status.shares:
        yield ""
        yield from table([_SHARE_COLUMNS, *map(_share_row, status.shares)])


def render_found(status: Status) -> Iterator[str]:
    """Yield one line for each build that `--build` has found."""
    for build in status.builds:
        owner = f"{build.scaled_job}  " if build.scaled_job else ""
        line = _build_line(build, status.now, with_pod=True)
        yield printable(owner + line + _pod_problem(build, status))

    not_shown = status.builds_found - len(status.builds)
    if not_shown:
        yield f"the list is cut short, and {not_shown} more fit the search; give an id or a run"


def _pod_problem(build: BuildReport, status: Status) -> str:
    """Return what is wrong with the pod that the build waits for, to end the build's line."""
    for report in status.scaled_jobs:
        for pod in report.pods:
            if pod.name == build.pod and pod.state:
                return f": {pod.why}"

    # During a backoff the build may have no pod. The pod that failed last then explains the wait.
    for report in status.scaled_jobs:
        if report.full_name == build.scaled_job and report.strikes and build.assigned_at is None:
            failed = [pod for pod in report.pods if pod.reason in POD_WITHOUT_AGENT]
            if failed:
                return f"; the last pod to fail, {failed[-1].name}: {failed[-1].why}"
    return ""


def _server_problems(status: Status) -> Iterator[str]:
    if status.not_answering:
        yield f"not answering: {status.not_answering}"
    if status.state_problem:
        yield status.state_problem
    for namespace, problem in sorted(status.namespace_problems.items()):
        yield f"namespace {namespace}: {problem}"


def _headline(report: Report) -> str:
    if report.errors:
        return "failing"
    return report.decision.summary() if report.decision else "no decision yet"


def _details(report: Report, status: Status) -> Iterator[str]:
    now = status.now
    decision = report.decision
    for error in report.errors:
        yield from error.splitlines()

    if report.unwatched:
        yield "its namespace is not watched, so its Jobs are not looked at"
    elif report.without_cluster_state and status.cluster_view:
        yield "a ScaledObject, so the number is its replicas, and no Jobs are looked at"
    if report.stale_because:
        age = duration(report.reading_age or 0)
        yield f"on a reading that is {age} old: {report.stale_because}"

    if decision:
        yield from _job_counts(decision)
        if decision.oldest_queued_at is not None and not report.builds:
            yield f"its oldest build has waited {duration(now - decision.oldest_queued_at)}"

    pods_with_own_line = {pod.name for pod in report.pods}
    for build in report.builds:
        yield _build_line(build, now, with_pod=build.pod not in pods_with_own_line)
    for pod in report.pods:
        yield _pod_line(pod, now)
    if decision:
        yield from decision.notes

    if report.share:
        waited = (
            "" if report.wait is None else f", has waited {duration(report.wait)} for its budget"
        )
        yield f"share {report.share}, priority {report.priority}{waited}"
    if report.next_retry_at is not None:
        strikes = f"strike {report.strikes}; " if report.strikes else ""
        is_due = "is due" if report.next_retry_at > now else "has been allowed since"
        yield f"{strikes}the next retry {is_due} {clock_time(report.next_retry_at)}"


def _job_counts(decision: Decision) -> Iterator[str]:
    if decision.jobs is None:
        return
    counts = [f"{count} {state}" for state, count in asdict(decision.jobs).items() if count]
    if not counts:
        return
    line = f"Jobs: {', '.join(counts)}"
    if decision.estimated:
        line += " (busy and idle are estimates: Service Bus does not say who has a message)"
    yield line


def _build_line(build: BuildReport, now: float, *, with_pod: bool) -> str:
    label = build_label(WaitingBuild(build.queued_at, build.id, build.name))
    if build.assigned_at is None:
        line = f"{label} has waited {duration(now - build.queued_at)}: {build.why}"
    else:
        line = f"{label} was assigned {duration(now - build.assigned_at)} ago: {build.why}"
    if with_pod and build.pod and build.pod not in build.why:
        line += f" (pod {build.pod})"
    return line + _and_more(build.alike, "build")


def _pod_line(pod: PodReport, now: float) -> str:
    age = duration(now - pod.since)
    when = f"{pod.state} for {age}" if pod.state else f"{age} ago"
    return f"{pod.name}  {when}: {pod.why}{_and_more(pod.alike, 'pod')}"


def _unmatched_lines(entries: Sequence[Unmatched]) -> Iterator[str]:
    """Yield a line for the oldest build with each explanation."""
    counts: Counter[str] = Counter()
    oldest: dict[str, str] = {}
    for entry in entries:
        counts[entry.why] += len(entry.build_ids)
        oldest.setdefault(entry.why, entry.label or f"build {entry.build_ids[0]}")

    for explanation, label in list(oldest.items())[:_MOST_UNMATCHED]:
        others = counts.pop(explanation) - 1
        yield f"{label} matches no ScaledJob: {explanation}{_and_more(others, 'build')}"
    if counts:
        yield f"and {counted(counts.total(), 'build')} for other reasons; --build explains one"


def _and_more(count: int, noun: str) -> str:
    return f"  [and {counted(count, f'more {noun}')}]" if count else ""


def _share_row(share: ShareUsage) -> tuple[object, ...]:
    # The shares form a tree, so `root/dev` is shown as an indented `dev`.
    depth = share.path.count("/")
    name = "  " * depth + share.path.rpartition("/")[2]
    in_use = [
        f"{amount_text(resource, share.holding.get(resource, 0))} of {amount_text(resource, limit)}"
        for resource, limit in share.limit.items()
    ]
    return name, share.weight, share.target, share.held, share.waiting, ", ".join(in_use)


def clock_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%H:%M:%S UTC")
