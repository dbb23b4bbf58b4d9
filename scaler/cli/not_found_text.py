"""Says what it means when `explain --build` has found no build.

The scaler sees a build only in a pool that it reads, and it reads a pool only when KEDA polls it.
So the build may well be waiting, and the answer names each ScaledJob whose builds could be missing.
"""

from scaler.control.status.report import Report, Status
from scaler.text import counted, duration, printable, quoted

_MOST_NAMED = 5
_OLD_READING_SECONDS = 90
"""Three polls at KEDA's default interval. Without cluster state, the real interval is unknown."""
_OTHER_CAUSES = (
    "it may have finished, wait for an approval or an earlier stage, "
    "or be in a pool that no trigger reads"
)


def build_not_found(build: str, status: Status) -> str:
    not_found = f"no build that waits or runs has the id, pipeline or run {quoted(build)}"
    if not status.scaled_jobs:
        return f"{not_found}; no ScaledJob has called yet, so no pool is being read"

    causes = [cause for report in status.scaled_jobs if (cause := _why_missed(report, status))]
    if not causes:
        return f"{not_found}; {_OTHER_CAUSES}"

    lines = [printable(cause) for cause in causes[:_MOST_NAMED]]
    if len(causes) > _MOST_NAMED:
        others = counted(len(causes) - _MOST_NAMED, "more ScaledJob")
        lines.append(f"{others} may not see it either; run explain without --build")
    lines.append(f"{not_found}; unless it is in a pool of the ScaledJobs above, {_OTHER_CAUSES}")
    return "\n".join(lines)


def _why_missed(report: Report, status: Status) -> str | None:
    """Return why a build in this ScaledJob's pool could be missing, or None if it could not."""
    subject = f"{report.full_name} may not see it, because its pool"

    # This comes first, because the error of a trigger that is not polled may be out of date.
    if reason := report.pool_not_read_because:
        if problem := status.namespace_problems.get(report.namespace):
            # KEDA may well be calling, but calls for such a namespace are refused.
            reason = f"namespace {report.namespace}: {problem}"
        return f"{subject} is not being read: {reason}"
    if report.errors:
        return f"{report.full_name} is failing, and may not see it: {report.errors[0]}"

    if not report.pools or report.reading_age is None:
        return None
    last_read = f"{subject} was last read {duration(report.reading_age)} ago"
    if report.stale_because:
        return f"{last_read}: {report.stale_because}"
    if report.without_cluster_state and report.reading_age > _OLD_READING_SECONDS:
        return f"{last_read}: KEDA has not polled it since"
    return None
